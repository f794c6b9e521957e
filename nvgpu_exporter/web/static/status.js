// Keeps the page current with /api/v1/snapshot. It draws with the other scripts, which the page loads before it.

const REFRESH_MS = 2000;
const SLOW_ANSWER_MS = 5000;

let latest = null;
let recent = [];

function showState(tone, state, title = state) {
  show("link", pill(tone, state));
  document.title = joined(title, latest?.snapshot.node, "nvgpu-exporter");
}

/** The browser looks for the address's anchor only once, while the page is still empty. */
const scrollToAddress = () => document.getElementById(location.hash.slice(1).split("/")[0])?.scrollIntoView();

async function refreshPast(view) {
  const isFirst = !document.getElementById("history").hasChildNodes();
  if (!(await loadPast(view))) return;
  showPast(latest.snapshot);
  if (isFirst && past.isKept) scrollToAddress();
}

function accept(snapshot) {
  const { node, source, driver, gpus, timestamp_seconds: seconds } = snapshot;
  past.view ??= viewInAddress() ?? firstView(snapshot);
  recent = recent.filter((each) => each.seconds < seconds && each.seconds >= seconds - SPARKLINE_SECONDS.most);
  recent.push({ seconds, readings: new Map(gpus.map((gpu) => [gpu.uuid, gpu.readings])) });
  const versions = [driver.version && `Driver ${driver.version}`, driver.cuda_version && `CUDA\u00a0${driver.cuda_version}`];
  show("identity", html("h1", "", node), html("p", "", joined("nvgpu-exporter", ...versions)));
  show("source", SOURCES[source] && notice("note", ...SOURCES[source]));
  show("notices", blindSpots(snapshot), driverNotice(snapshot), nodeNotices(snapshot), sickNotices(snapshot), hiddenNames(snapshot));
  show("totals", gpus.length > 0 && [
    healthTile(snapshot), freeTile(snapshot), ["utilization", "memory", "power"].map((name) => totalTile(gpus, name)),
  ]);
  show("gpus", gpus.map((gpu) => gpuPanel(snapshot, gpu, recent)));
  showEvents(snapshot);
  if (!latest) scrollToAddress();
  if (Date.now() - past.askedAt > PAST_REFRESH_MS) refreshPast(past.view);
  latest = { snapshot, at: new Date() };
  const light = gpus.some(({ up }) => up) ? ["ok", "Live"] : ["unknown", driver.reason === "asleep" ? "Asleep" : "No readings"];
  showState(...light, headline(snapshot) ?? "No GPUs");
}

/** Old numbers are taken away, not left to pass for current ones. */
function withdrawReadings(tone, state, warning) {
  showState(tone, state);
  show("notices", warning);
  show("totals");
  show("events");
  const lists = { mig_instances: [], availability: [], occupants: [], xids: [] };
  const blank = { up: false, verdict: null, no_verdict_reason: "No current readings.", ...lists };
  const gpus = latest?.snapshot.gpus ?? [];
  show("gpus", gpus.map((gpu) => gpuPanel(latest.snapshot, { ...gpu, ...blank }, recent)));
}

function showLost(why) {
  const since = latest ? ` Its last answer came at ${latest.at.toLocaleTimeString()}.` : "";
  withdrawReadings("failed", "No connection", notice("failed", "Lost the exporter.", `${why}${since} Still trying.`));
}

/** A read may take as long as --read-timeout allows. /livez tells that from an exporter that is gone. */
async function explainDelay(isWaiting) {
  show("link", pill("unknown", latest ? `Waiting · as of ${latest.at.toLocaleTimeString()}` : "Waiting"));
  const response = await fetch(`${BASE}livez`, { signal: AbortSignal.timeout(SLOW_ANSWER_MS) }).catch(() => null);
  if (!response?.ok && isWaiting()) showLost("It does not answer.");
}

let isLost = false;

async function refresh() {
  let isWaiting = true;
  const timer = !isLost && setTimeout(explainDelay, SLOW_ANSWER_MS, () => isWaiting);
  const answer = await ask("snapshot");
  isWaiting = false;
  clearTimeout(timer);
  isLost = !answer.gpus;
  if (isLost) showLost(answer.error ?? "The answer was not a snapshot.");
  else accept(answer);
}

/** Ends when the tab is hidden or shown, or when the time is over. */
function untilVisibilityChanges(milliseconds) {
  return new Promise((resolve) => {
    document.onvisibilitychange = resolve;
    if (milliseconds) setTimeout(resolve, milliseconds);
  });
}

for (const link of document.querySelectorAll("nav a:not([href^='#'])")) link.href = BASE + link.getAttribute("href");

document.getElementById("events").addEventListener("click", async ({ target }) => {
  if (target.id !== "older-events") return;
  await loadOlderEvents();
  if (!isLost) showEvents(latest.snapshot);
});

for (const type of ["pointerdown", "pointermove", "pointerleave", "keydown"]) {
  document.getElementById("history").addEventListener(type, followPointer);
}

addEventListener("hashchange", async () => {
  if (!latest) return;
  const view = viewInAddress() ?? (past.view.event && firstView(latest.snapshot));
  if (!view) return;
  await refreshPast(view);
  if (!document.activeElement.closest(".choices")) scrollToAddress();
});

// A link to the view that is already in the address changes no hash.
addEventListener("click", ({ target }) => target.closest("a:not(.choices a)")?.hash === location.hash && scrollToAddress());

for (;;) {
  await refresh().catch((error) => showLost(`Its answer cannot be shown (${error.message}).`));
  if (!document.hidden) await untilVisibilityChanges(REFRESH_MS);
  // A forgotten tab should not keep the driver busy.
  if (document.hidden) {
    withdrawReadings("unknown", "Paused");
    await untilVisibilityChanges();
    showState("unknown", "Reading…");
  }
}
