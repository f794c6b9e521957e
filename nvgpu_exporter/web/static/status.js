// Keeps the page current with /api/v1/snapshot. It draws with the other scripts, which the page loads before it.

const REFRESH_MS = 2000;
const SLOW_ANSWER_MS = 5000;
const GIVE_UP_MS = 30000;
const BASE = location.origin + location.pathname.replace(/\/?$/, "/");

let latest = null;
let history = [];

function showState(tone, state, title = state) {
  show("link", pill(tone, state));
  document.title = joined(title, latest?.snapshot.node, "nvgpu-exporter");
}

function accept(snapshot) {
  const { node, source, driver, gpus, timestamp_seconds: seconds } = snapshot;
  history = history.filter((past) => past.seconds < seconds && past.seconds >= seconds - HISTORY_SECONDS.most);
  history.push({ seconds, readings: new Map(gpus.map((gpu) => [gpu.uuid, gpu.readings])) });
  const versions = [driver.version && `Driver ${driver.version}`, driver.cuda_version && `CUDA\u00a0${driver.cuda_version}`];
  show("identity", html("h1", "", node), html("p", "", joined("nvgpu-exporter", ...versions)));
  show("notices",
    SOURCES[source] && notice("note", ...SOURCES[source]), driverNotice(snapshot), nodeNotices(snapshot), sickNotices(snapshot),
  );
  show("totals", gpus.length > 0 && [
    healthTile(snapshot), freeTile(snapshot), ["utilization", "memory", "power"].map((name) => totalTile(gpus, name)),
  ]);
  show("gpus", gpus.map((gpu) => gpuPanel(snapshot, gpu, history)));
  show("events", recentEvents(snapshot));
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
  const blank = { up: false, status: "outdated", verdict: null, mig_instances: [], workloads: [], allocations: [], xids: [] };
  const gpus = latest?.snapshot.gpus ?? [];
  show("gpus", gpus.map((gpu) => gpuPanel(latest.snapshot, { ...gpu, ...blank, last_status: gpu.status }, history)));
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
  isLost = true;
  try {
    const response = await fetch(`${BASE}api/v1/snapshot`, { signal: AbortSignal.timeout(GIVE_UP_MS) });
    if (!response.ok) return showLost(`The answer was HTTP ${response.status}.`);
    accept(await response.json());
    isLost = false;
  } catch (error) {
    const reasons = { SyntaxError: "The answer was not a snapshot.", TimeoutError: "It does not answer." };
    showLost(reasons[error.name] ?? "It cannot be reached.");
  } finally {
    isWaiting = false;
    clearTimeout(timer);
  }
}

/** Ends when the tab is hidden or shown, or when the time is over. */
function untilVisibilityChanges(milliseconds) {
  return new Promise((resolve) => {
    document.onvisibilitychange = resolve;
    if (milliseconds) setTimeout(resolve, milliseconds);
  });
}

for (const link of document.querySelectorAll("nav a:not([href^='#'])")) link.href = BASE + link.getAttribute("href");

for (;;) {
  await refresh();
  if (!document.hidden) await untilVisibilityChanges(REFRESH_MS);
  // A forgotten tab should not keep the driver busy.
  if (document.hidden) {
    withdrawReadings("unknown", "Paused");
    await untilVisibilityChanges();
    showState("unknown", "Reading…");
  }
}
