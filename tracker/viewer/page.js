"use strict";
const MAX_AGE_S = 0.5, POLL_PERIOD_S = 1 / 15, REQUEST_TIMEOUT_S = 2, PLOT_DURATION_S = 20;
const PIXELS_PER_DEGREE = 2;
// A frame is shown for two round trips, its own and its successor's, which together must stay well under MAX_AGE_S.
const MAX_ROUND_TRIP_S = 0.17, MIN_DOWNLOAD_BUDGET_S = 0.05;
const BYTES_RATIO_PER_LEVEL = 1.6, FAST_COUNT_TO_STEP_UP = 3, INITIAL_REDUCTION = 4;
const PROPAGATION_NAMES = { gyro: "the gyro", motion: "image motion" };
const LAYERS_STORAGE_KEY = "mav-horizon.layers";

const $ = (id) => document.getElementById(id);
const now = () => performance.now() / 1000;
const degrees = (radians) => (radians == null ? null : (radians * 180) / Math.PI);
const sleep = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));

let newest = null; // the last response with a fix, and its capture time on this page's clock
let outage = ["connecting", "waiting for the first response"];
const samples = [];
// `reduction` is the server's level of image reduction. It starts high, because the link's speed is still unknown.
const link = { reduction: INITIAL_REDUCTION, fastCount: 0, wasSlow: false };

// One request at a time, so a slow link gets fewer images and never older ones. A hidden page requests none.
async function pollState() {
  for (;;) {
    const requestTime = now();
    if (!document.hidden) await fetchState(requestTime);
    await sleep(outage ? 0.25 : requestTime + POLL_PERIOD_S - now());
  }
}

async function fetchState(requestTime) {
  try {
    const request = new AbortController();
    setTimeout(() => request.abort(), 1000 * REQUEST_TIMEOUT_S);
    const query = new URLSearchParams([...new FormData($("layers")), ["reduction", link.reduction]]);
    const response = await fetch(`state?${query}`, { signal: request.signal });
    const headerTime = now(), state = await response.json();
    outage = state.fix ? null : ["no_service", `no response from ${state.endpoint}`];
    // The whole round trip counts toward the frame's age, so the age is never understated.
    if (state.fix) newest = { ...state, captureTime: requestTime + state.held_s - state.age_s };
    if (state.image) {
      Object.assign($("image"), { src: `data:image/jpeg;base64,${state.image}`, hidden: false });
      adaptImageQuality(state.reduction, headerTime - requestTime - state.held_s, now() - headerTime);
    }
  } catch {
    link.reduction = Math.max(link.reduction, INITIAL_REDUCTION); // the link may have become too slow for even one image
    outage = ["disconnected", "horizon view does not respond"];
  }
  render();
}

// Steps down at once, as far as `downloadTime` requires, and up by one level after several fast downloads.
// A smaller image cannot shorten `latency`, so that only reduces the budget.
function adaptImageQuality(reduction, latency, downloadTime) {
  const load = downloadTime / Math.max(MAX_ROUND_TRIP_S - latency, MIN_DOWNLOAD_BUDGET_S), isFast = load < 0.5;
  link.fastCount = isFast ? link.fastCount + 1 : 0;
  if (load > 1) reduction += Math.ceil(Math.log(load) / Math.log(BYTES_RATIO_PER_LEVEL));
  else if (link.fastCount >= FAST_COUNT_TO_STEP_UP) [reduction, link.fastCount] = [Math.max(reduction - 1, 0), 0];
  link.reduction = reduction;
  link.wasSlow = reduction > 0 && (link.wasSlow || !isFast);
}

// Runs on a timer too: a timeout must show without any response.
function render() {
  const age = newest ? now() - newest.captureTime : Infinity;
  const fresh = !outage && age <= MAX_AGE_S;
  const fix = fresh ? newest.fix : {}, health = fresh ? newest.health : {};
  const [state, reason] = outage ?? (fresh ? [fix.status, fix.reason] : ["stale", `the frame is ${age.toFixed(1)} s old`]);
  const roll = degrees(fix.roll), pitch = degrees(fix.pitch), title = state.replace("_", " ").toUpperCase();

  document.body.dataset.state = state;
  document.body.classList.toggle("no-image", !fresh || !newest.image);
  document.body.classList.toggle("has-attitude", roll != null);
  document.body.classList.toggle("no-pitch", pitch == null);
  $("notice").dataset.title = title;
  $("replay").hidden = fix.source !== "replay";
  $("slow-link").hidden = !(fresh && newest.image && link.wasSlow);
  const propagation = state === "coasting" && `on ${PROPAGATION_NAMES[fix.propagation] ?? "the last rates"}`;
  setTexts({
    status: title,
    reason: [propagation, reason].filter(Boolean).join(": "),
    notice: reason ?? "",
    roll: formatAngle(roll),
    pitch: formatAngle(pitch),
    "roll-note": formatSigma(fix.roll_sigma),
    "pitch-note": roll != null && pitch == null ? "needs the lens" : formatSigma(fix.pitch_sigma),
    confidence: formatNumber(fix.valid ? 100 * fix.confidence : null, 0, "%"),
    latency: formatNumber(health.latency_ms, 1, " ms"),
    fps: formatNumber(health.fps, 1, " fps"),
    skipped: formatNumber(health.skipped, 0, ""),
    "gyro-bias": formatNumber(fix.gyro_bias && degrees(Math.hypot(...fix.gyro_bias)), 1, "°/s"),
    masked: formatNumber(fresh && newest.image ? 100 * newest.masked_fraction : null, 0, "%"),
    "lens-warning": fix.suggested_hfov ? formatLensWarning(fix.suggested_hfov) : "",
  });
  $("ball").setAttribute("transform", `rotate(${-(roll ?? 0)}) translate(0 ${(pitch ?? 0) * PIXELS_PER_DEGREE})`);
  $("bank").setAttribute("transform", `rotate(${-(roll ?? 0)})`);

  const time = fresh ? newest.captureTime : now();
  if (time > (samples.at(-1)?.time ?? -Infinity)) samples.push({ time, roll, pitch, state });
  while (samples.length && samples[0].time < now() - PLOT_DURATION_S) samples.shift();
  drawPlot();
}

function setTexts(texts) {
  for (const [id, text] of Object.entries(texts)) if ($(id).textContent !== text) $(id).textContent = text;
}

const formatNumber = (value, digits, unit) => (value == null ? "–" : value.toFixed(digits) + unit);
const formatAngle = (angle) => (angle == null ? "–" : `${angle < 0 ? "−" : "+"}${Math.abs(angle).toFixed(1)}°`);
const formatSigma = (sigma) => (sigma == null ? "" : `± ${degrees(sigma).toFixed(1)}°`);
const formatLensWarning = (hfov) => `The stated lens looks wrong: image motion suggests ${degrees(hfov).toFixed(0)}°.`;

function drawPlot() {
  const canvas = $("plot"), context = canvas.getContext("2d"), { clientWidth: width, clientHeight: height } = canvas;
  const colour = (name) => getComputedStyle(canvas).getPropertyValue(`--${name}`);
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  context.scale(devicePixelRatio, devicePixelRatio);

  const largest = Math.max(0, ...samples.flatMap((sample) => [Math.abs(sample.roll), Math.abs(sample.pitch)]));
  const range = [10, 30, 60, 90].find((limit) => largest <= limit) ?? 180;
  const left = 38, end = now();
  const x = (time) => width - ((end - time) / PLOT_DURATION_S) * (width - left);
  const y = (angle) => 7 + ((range - angle) / (2 * range)) * (height - 28);

  Object.assign(context, { font: "11px system-ui", textAlign: "right", textBaseline: "middle", lineWidth: 2, lineJoin: "round" });
  for (const angle of [-range, -range / 2, 0, range / 2, range]) {
    context.fillStyle = colour("muted");
    context.fillText(`${angle}°`, left - 5, y(angle));
    context.fillStyle = colour("border");
    context.fillRect(left, y(angle), width, 1);
  }
  for (const axis of ["pitch", "roll"]) {
    context.beginPath();
    samples.forEach((sample, i) => {
      const last = samples[i - 1];
      if (sample[axis] == null) return;
      const joined = last?.[axis] != null && Math.abs(sample[axis] - last[axis]) < 180 && sample.time - last.time < MAX_AGE_S;
      context[joined ? "lineTo" : "moveTo"](x(sample.time), y(sample[axis]));
    });
    context.strokeStyle = colour(axis);
    context.stroke();
  }
  const statusColours = { tracking: colour("tracking"), coasting: colour("coasting"), lost: colour("lost") };
  samples.forEach(({ time, state }, i) => {
    context.fillStyle = statusColours[state] ?? statusColours.lost;
    context.fillRect(x(time), height - 8, x(Math.min(samples[i + 1]?.time ?? end, time + MAX_AGE_S)) - x(time) + 1, 8);
  });
}

function drawScales() {
  for (let angle = -90; angle <= 90; angle += 5) {
    const y = -angle * PIXELS_PER_DEGREE, half = angle % 10 ? 7 : 17;
    const label = angle % 10 ? "" : `<text x="26" y="${y + 3}" stroke="none">${Math.abs(angle)}</text>`;
    if (angle) $("ladder").innerHTML += `<path d="M${-half} ${y}H${half}"/>${label}`;
  }
  for (const angle of [-60, -45, -30, -20, -10, 0, 10, 20, 30, 45, 60]) {
    $("bank").innerHTML += `<path d="M0-96v${angle % 30 ? 7 : 13}" transform="rotate(${angle})"/>`;
  }
}

function persistLayerChoices() {
  const inputs = [...$("layers").elements];
  try {
    const stored = JSON.parse(localStorage.getItem(LAYERS_STORAGE_KEY)) ?? {};
    for (const input of inputs) input.checked = stored[input.value] ?? input.checked;
  } catch {
    return; // the browser blocks storage
  }
  $("layers").addEventListener("change", () => {
    const choices = Object.fromEntries(inputs.map((input) => [input.value, input.checked]));
    localStorage.setItem(LAYERS_STORAGE_KEY, JSON.stringify(choices));
  });
}

// A sleeping phone stops this page's clock, so what it showed before cannot be judged by its age.
document.addEventListener("visibilitychange", () => {
  outage = ["stale", "this page was in the background"];
  render();
});
persistLayerChoices();
drawScales();
render();
setInterval(render, 100);
pollState();
