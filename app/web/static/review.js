// Shortcut keys and careful saving for the review. Its pages also work without this file.
"use strict";

(() => {
  const DOUBLE_PRESS_MS = 300;
  const PATIENCE_MS = 30000;
  const review = document.querySelector("[data-address]");
  const answers = document.querySelector("form.answers");
  let busy = false;
  let sent = Promise.resolve();

  // Back, Forward and a reload must show this trace again, and not whichever is next by then.
  if (review) history.replaceState(null, "", review.dataset.address + location.hash);
  // A page from the browser's memory may show a label, or a scene, that has since changed.
  addEventListener("pageshow", (event) => {
    busy = false;
    if (event.persisted && review) location.reload();
  });

  document.addEventListener("keydown", (event) => {
    if (event.target.matches("input:not([type=range]), select, textarea")) {
      if (event.key === "Escape" || event.key === "Enter") event.target.blur();
      if (event.key === "Enter") event.preventDefault();
      return;
    }
    // A held key would label trace after trace unseen.
    if (busy || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
    const target = document.querySelector(`[data-key="${CSS.escape(event.key)}"]`);
    if (!target) return;
    event.preventDefault();
    if (target.matches("input")) target.focus();
    else target.click();
  });

  answers?.elements.reviewer?.addEventListener("input", ({ target }) => {
    const name = encodeURIComponent(target.value.toWellFormed?.() ?? target.value);
    document.cookie = `flipgrade_reviewer=${name}; path=/; max-age=31536000; samesite=lax`;
  });

  // On a trace that has a label, what is typed is saved when the field or the page is left.
  const noted = document.querySelector("#noted");
  let typed = false;
  if (noted) {
    answers.addEventListener("input", () => {
      typed = true;
      noted.textContent = "";
    });
    answers.addEventListener("change", () => typed && saveNote());
    addEventListener("pagehide", () => typed && saveNote());
  }

  document.addEventListener("submit", (event) => {
    if (event.target === answers) {
      event.preventDefault();
      if (event.submitter.value) save(event.submitter.value);
      else saveNote();
    } else if ("once" in event.target.dataset) {
      event.preventDefault();
      // Ending the audit first would make the label final without its note.
      if (!busy) sent.then(() => event.target.submit());
      busy = true;
    }
  });

  async function saveNote() {
    typed = false;
    if (await send({})) noted.textContent = "Saved.";
    else typed = true;
  }

  async function save(verdict) {
    if (busy) return;
    // The next trace can be up before the second half of a double press arrives.
    if (Math.abs(Date.now() - sessionStorage.getItem("labelled")) < DOUBLE_PRESS_MS) {
      return fail("This trace is not labelled: that came right after your last answer, like a double press.");
    }
    sessionStorage.setItem("labelled", Date.now());
    busy = true;
    typed = false;
    const said = await send({ verdict });
    if (said) return location.assign(said.next);
    sessionStorage.removeItem("labelled");
    busy = false;
  }

  // One request at a time, so that they are stored in the order given.
  function send(fields) {
    const body = new URLSearchParams([...new FormData(answers), ...Object.entries(fields)]);
    return (sent = sent.then(() => post(body)));
  }

  async function post(body) {
    try {
      const headers = { Accept: "application/json" };
      const signal = AbortSignal.timeout(PATIENCE_MS);
      const response = await fetch(answers.action, { method: "POST", body, headers, signal, keepalive: true });
      const said = await response.json();
      document.querySelector("#unsaved").hidden = true;
      if (response.ok) return said;
      const signedOut = "your sign-in has ended, or its key was revoked. Reload the page to sign in.";
      fail(`Not saved: ${response.status === 401 ? signedOut : said.detail}`);
    } catch {
      fail("Not saved: the service did not answer. Try again; a repeat stores nothing twice.");
    }
  }

  function fail(text) {
    document.querySelector("#saved")?.remove();
    const alert = document.querySelector("#unsaved");
    alert.textContent = text;
    alert.hidden = false;
    alert.scrollIntoView({ block: "nearest" });
  }
})();
