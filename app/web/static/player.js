// The episode player. Without this file, a page shows the opening step and some frames of each camera.
"use strict";

(() => {
  const SPEEDS = [1, 2, 4, 16, 0.25, 0.5];
  const FRAMES_AHEAD = 3;
  let root, data, plots, logs, cameras = new Map();
  let step, speed = 0, ticker = null, moved = false, noting;

  // At the start and after each live update, which leaves the elements as the server drew them.
  function read() {
    root = document.querySelector("#player");
    if (!root) return pause();
    data = JSON.parse(root.querySelector("script").textContent);
    step = moved ? Math.min(step, data.last) : data.opening;
    plots = [...root.querySelectorAll(".plot")].map(readPlot);
    logs = [...root.querySelectorAll(".log")].map((log) => {
      const rows = [...log.querySelectorAll("li")];
      return { log, rows, steps: rows.map((row) => Number(row.dataset.seek)), side: data.sides[log.dataset.side] };
    });
    cameras = new Map([...root.querySelectorAll(".camera[data-frames]")].map((figure) => {
      const { address, side } = figure.dataset, frames = JSON.parse(figure.dataset.frames);
      const same = cameras.get(figure)?.source === address + figure.dataset.frames;
      const fresh = { figure, address, frames, side, places: frames.map(([at]) => at), source: address + figure.dataset.frames };
      return [figure, same ? cameras.get(figure) : fresh];
    }));
    draw();
  }

  function readPlot(figure, index) {
    const svg = figure.querySelector("svg"), frame = svg.querySelector(".frame");
    const [low, high] = [svg.dataset.low, svg.dataset.high].map((text) => text.split(" ").map(Number));
    const [width, height] = [frame.width.baseVal.value, frame.height.baseVal.value];
    const share = (value, axis) => (value - low[axis]) / (high[axis] - low[axis]);
    return {
      figure, frame, tracks: data.tracks[index],
      cursor: svg.querySelector(".cursor"),
      marks: [...svg.querySelectorAll(".now")].reverse(),
      x: (value) => width * share(value, 0),
      y: (value) => height * (1 - share(value, 1)),
      stepAt: (across) => low[0] + across * (high[0] - low[0]),
    };
  }

  // The index of the last of these sorted numbers that is no greater, or -1.
  function latest(numbers, limit) {
    let [low, high] = [0, numbers.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (numbers[middle] <= limit) low = middle + 1;
      else high = middle;
    }
    return low - 1;
  }

  function draw() {
    // Browsers refuse an address that is changed many times a second.
    clearTimeout(noting);
    if (moved) noting = setTimeout(() => history.replaceState(null, "", `#${data.unit}=${step}`), 100);
    drawTransport();
    plots.forEach(drawPlot);
    logs.forEach(drawLog);
    cameras.forEach(drawCamera);
  }

  function drawTransport() {
    const slider = root.querySelector("#player-step");
    if (!slider) return;
    const [own] = data.sides, seconds = own.times[step];
    const place = `${slider.getAttribute("aria-label")} ${step} of ${data.last}`;
    const text = place + (step >= own.length ? ", ended" : seconds == null ? "" : `, ${seconds.toFixed(3)} s`);
    root.querySelector(".clock").textContent = text;
    slider.value = step;
    for (const cursor of root.querySelectorAll(".band .cursor")) for (const end of ["x1", "x2"]) cursor.setAttribute(end, step);
    // A screen reader would read out every step of a playback.
    if (!ticker) slider.setAttribute("aria-valuetext", text);
    root.classList.toggle("playing", Boolean(ticker));
    root.querySelector("[data-does=play]").setAttribute("aria-label", ticker ? "Pause" : "Play");
    root.querySelector("[data-does=speed]").textContent = `${SPEEDS[speed]}×`;
  }

  // A sample of an earlier step is shown as that: pale, and with its step.
  function drawPlot(plot) {
    for (const end of ["x1", "x2"]) plot.cursor?.setAttribute(end, plot.x(step));
    const readings = plot.tracks.map(({ steps, values }, side) => {
      const index = latest(steps, step), mark = plot.marks[side];
      const sample = values.map((axis) => axis[index]), known = sample.every((value) => value != null);
      mark.classList.toggle("known", known);
      if (!known) return "no value";
      const [x, y] = plot.cursor ? [steps[index], ...sample] : sample;
      mark.setAttribute("cx", plot.x(x));
      mark.setAttribute("cy", plot.y(y));
      mark.classList.toggle("held", steps[index] < step);
      const text = sample.length > 1 ? `(${sample.join(", ")})` : `${sample[0]}`;
      return steps[index] < step ? `${text} at ${steps[index]}` : text;
    });
    plot.figure.querySelector(".reading").textContent = readings.join(" · benign ");
  }

  function drawLog({ log, rows, steps, side }) {
    const index = latest(steps, step), row = rows[index], list = log.querySelector("ol");
    const passing = log.querySelector(".passing");
    if (passing) passing.textContent = step in side.unlisted ? `Step ${step}: ${side.unlisted[step]}` : "";
    const before = list.querySelector("[aria-current]");
    if (before !== row) before?.removeAttribute("aria-current");
    row?.setAttribute("aria-current", "step");
    list.classList.toggle("unbegun", !row);
    // Only when the row changes, so that a reader can scroll the list.
    if (list.followed === index) return;
    list.followed = index;
    list.scrollTop = row ? row.offsetTop - Math.max(list.clientHeight - row.offsetHeight, 0) / 2 : 0;
  }

  // One frame loads at a time, so scrubbing never queues requests. A caption changes with its image.
  function drawCamera(camera) {
    const { figure, frames } = camera, slider = figure.querySelector("input");
    const index = latest(camera.places, slider ? Number(slider.value) : step);
    const wanted = frames[Math.max(index, 0)], address = ([, number]) => camera.address + number;
    if (wanted !== camera.shown && !camera.loading) {
      const image = camera.loading = new Image();
      image.onload = image.onerror = ({ type }) => {
        Object.assign(camera, { shown: wanted, failed: type === "error", loading: null });
        if (cameras.get(figure) === camera) drawCamera(camera);
      };
      image.src = address(wanted);
      const ahead = ticker && !slider ? frames.slice(index + 1, index + 1 + FRAMES_AHEAD) : [];
      camera.ahead = ahead.map((placed) => Object.assign(new Image(), { src: address(placed) }));
    }
    if (!camera.shown) return;
    const image = figure.querySelector("img"), caption = camera.shown[2];
    const ended = !slider && step >= data.sides[camera.side].length;
    if (image.getAttribute("src") !== address(camera.shown)) image.src = address(camera.shown);
    image.alt = `${figure.querySelector(".camera-name").textContent}, ${caption}`;
    const remark = camera.failed ? ", not loaded" : ended ? ", ended" : index < 0 ? ", still to come" : "";
    figure.querySelector(".reading").textContent = caption + remark;
    figure.classList.toggle("off", Boolean(remark));
    const [, number] = camera.shown, seen = figure.querySelector(".seen");
    if (seen) seen.textContent = number in data.seen ? `${data.seen[number]} frame ${number}` : "";
  }

  function showFrame(wanted) {
    for (const camera of cameras.values()) {
      const [at] = camera.frames.find(([, number]) => number === wanted) ?? [];
      if (at === undefined || camera.side !== "0") continue;
      const slider = camera.figure.querySelector("input");
      if (slider) slider.value = at;
      seek(slider ? step : at);
    }
  }

  function followAddress() {
    const [, to] = location.hash.match(/^#(?:step|frame)=(\d+)$/) ?? [];
    if (!root || !to) return;
    seek(Number(to));
    root.scrollIntoView();
  }

  function seek(to) {
    pause();
    step = Math.max(0, Math.min(Math.round(to), data.last));
    moved = true;
    draw();
  }

  function pause() {
    cancelAnimationFrame(ticker);
    ticker = null;
  }

  function play() {
    let at = step < data.last ? step : 0, then;
    moved = true;
    ticker = requestAnimationFrame(function tick(now) {
      // A tab that was hidden goes on from where it was.
      at += (Math.min(now - (then ?? now), 250) / 1000) * data.rate * SPEEDS[speed];
      const next = Math.min(Math.floor(at), data.last), changed = next !== step || !then;
      [step, then, ticker] = [next, now, next < data.last ? requestAnimationFrame(tick) : null];
      if (changed) draw();
    });
  }

  const ACTIONS = {
    play: () => (ticker ? seek(step) : play()),
    back: (far) => seek(step - (far ? 10 : 1)),
    forward: (far) => seek(step + (far ? 10 : 1)),
    earlier: () => seek(data.stops.findLast((stop) => stop < step) ?? 0),
    later: () => seek(data.stops.find((stop) => stop > step) ?? data.last),
    opening: () => seek(data.opening),
    speed() {
      speed = (speed + 1) % SPEEDS.length;
      drawTransport();
    },
  };
  // The review page has the digits, b, f and n.
  const ANYWHERE = { k: "play", "[": "earlier", "]": "later", u: "opening" };
  const ARROWS = { ArrowLeft: "back", ArrowRight: "forward" };

  document.addEventListener("keydown", (event) => {
    const { target, key } = event;
    // Many keyboards type a bracket with AltGr or Option.
    const modified = event.metaKey || ((event.ctrlKey || event.altKey) && !"[]".includes(key));
    if (!root || !data.last || modified || target.matches("input:not(#player-step), select, textarea")) return;
    const within = root.contains(target);
    const action = ANYWHERE[key]
      ?? ((within || target.matches("body, [data-seek]")) && ARROWS[key]
        || (within && key === " " && !target.matches("button, summary") && "play"));
    if (!action) return;
    event.preventDefault();
    if (!(event.repeat && action === "play")) ACTIONS[action](event.shiftKey);
  });

  document.addEventListener("click", (event) => {
    if (!root) return;
    const { does, seek: to, frame } = event.target.closest("[data-does], [data-seek], [data-frame]")?.dataset ?? {};
    const band = event.target.closest(".band svg")?.getBoundingClientRect();
    const plot = plots.find(({ figure, cursor }) => cursor && figure.querySelector("svg").contains(event.target));
    if (does) ACTIONS[does](event.shiftKey);
    else if (to) seek(Number(to));
    else if (frame) showFrame(Number(frame));
    else if (band) seek(data.last * (event.clientX - band.left) / band.width);
    else if (plot) {
      const { left, width } = plot.frame.getBoundingClientRect();
      seek(plot.stepAt((event.clientX - left) / width));
    }
  });

  document.addEventListener("input", ({ target }) => {
    if (target.id === "player-step") seek(Number(target.value));
    else if (cameras.has(target.parentElement)) drawCamera(cameras.get(target.parentElement));
  });

  document.documentElement.classList.add("scripted");
  document.addEventListener("patched", read);
  addEventListener("hashchange", followAddress);
  read();
  followAddress();
})();
