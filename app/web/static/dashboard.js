// Live updates, shortcut keys and menus. Every page also works without this file.
"use strict";

const REFRESH_MS = 3000;
const FOCUSABLE = "a[href], button, input, select, summary, [tabindex]";

async function refresh() {
  const main = document.querySelector("main");
  if (!main.hasAttribute("data-live")) return;
  const busy = () => document.hidden || main.querySelector("details[open]") || String(getSelection());
  try {
    const response = busy() ? null : await fetch(location.href, { headers: { Accept: "text/html" } });
    if (response?.ok) {
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      if (!busy()) swap(main, page.querySelector("main"));
    }
  } catch {
    // The service may be restarting. The next round will tell.
  }
  setTimeout(refresh, REFRESH_MS);
}

function swap(main, fresh) {
  const all = (root, selector) => [...root.querySelectorAll(selector)];
  const focused = all(main, FOCUSABLE).indexOf(document.activeElement);
  const href = document.activeElement.href;
  const offsets = all(main, ".scroll").map((box) => box.scrollLeft);
  main.replaceWith(fresh);
  all(fresh, ".scroll").forEach((box, index) => (box.scrollLeft = offsets[index] ?? 0));
  const targets = all(fresh, FOCUSABLE);
  const same = href && targets[focused]?.href !== href && targets.find((each) => each.href === href);
  if (focused >= 0) (same || targets[focused])?.focus({ preventScroll: true });
}

function closeMenus(except) {
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu === except;
}

document.addEventListener("click", (event) => closeMenus(event.target.closest(".menu")));

document.addEventListener("keydown", (event) => {
  const typing = event.target.matches("input, select, textarea");
  if (event.key === "Escape" || (typing && event.key === "Enter" && event.target.closest(".answers"))) {
    event.target.closest(".menu")?.querySelector("summary").focus();
    closeMenus();
    if (typing) event.target.blur();
    return;
  }
  // A held key would label trace after trace unseen.
  if (typing || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const target = document.querySelector(`[data-key="${CSS.escape(event.key)}"]`);
  if (!target) return;
  event.preventDefault();
  if (target.matches("input")) target.focus();
  else target.click();
});

// A second key press, while the next trace loads, must not change this trace's label.
document.addEventListener("submit", (event) => {
  if (event.target.dataset.once === "sent") event.preventDefault();
  else if ("once" in event.target.dataset) event.target.dataset.once = "sent";
});
addEventListener("pageshow", () => {
  for (const form of document.querySelectorAll("[data-once]")) form.dataset.once = "";
});

setTimeout(refresh, REFRESH_MS);
