// Draws /api/v1/snapshot. Text from the snapshot only ever becomes text nodes.

const REFRESH_MS = 2000;
const PATIENCE_MS = 5000;
const GIVE_UP_MS = 30000;
const HISTORY_SECONDS = { least: 20, most: 120, gap: 8 };
const OWNERS_SHOWN = 5;
const IDLE_RATIO = 0.01;

const ACTIONS = JSON.parse(document.body.dataset.actions);
const BASE = location.origin + location.pathname.replace(/\/?$/, "/");
const VERDICTS = { ok: "OK", degraded: "Degraded", failed: "Failed", unknown: "No verdict" };
const SOURCES = {
  demo: ["Demo data.", "These GPUs are simulated; nothing here comes from real hardware."],
  replay: ["Replayed data.", "These readings come from a saved nvidia-smi report, not from this machine."],
};
const STATUSES = {
  stuck: "A driver call on this GPU has not returned.",
  lost: "This GPU has fallen off the bus.",
  reset_required: "This GPU needs a reset.",
  crashed: "Reading this GPU crashes the driver's library.",
  gone: "The driver no longer lists this GPU.",
  error: "The driver cannot read this GPU.",
  no_permission: "The exporter is not allowed to read this GPU.",
  unread: "No readings without the driver.",
  unreachable: "No readings without the exporter.",
};

const known = (value) => value !== undefined && value !== null;
const whole = (value) => Math.round(value).toLocaleString("en");
const percent = (ratio) => `${whole(ratio * 100)}%`;
const gibibytes = (bytes) => (bytes < 99.95 * 2 ** 30 ? (bytes / 2 ** 30).toFixed(1) : whole(bytes / 2 ** 30));
const outOf = (limit, format, unit) => (known(limit) ? `/ ${format(limit)} ${unit}` : unit);
const joined = (...parts) => parts.filter(Boolean).join(" · ");
const sum = (values) => values.reduce((total, value) => total + value, 0);

const GAUGES = {
  utilization: {
    label: "Utilization",
    key: "utilization_ratio",
    text: (value) => [percent(value)],
    top: () => 1,
  },
  memory: {
    label: "Memory",
    key: "memory_used_bytes",
    text: (value, top) => [gibibytes(value), outOf(top, gibibytes, "GiB")],
    top: (readings) => readings.memory_total_bytes,
  },
  power: {
    label: "Power",
    key: "power_watts",
    text: (value, top) => [whole(value), outOf(top, whole, "W")],
    top: (readings) => readings.power_limit_watts,
  },
  temperature: {
    label: "Temperature",
    key: "temperature_celsius",
    text: (value) => [whole(value), "°C"],
    top: () => 100,
  },
};

// Elements

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

const html = (tag, classes, ...children) => fill(document.createElement(tag), classes ? { class: classes } : {}, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Changes only what differs, so that selected text stays selected and screen readers hear only news. */
function patch(parent, wanted) {
  wanted.forEach((fresh, position) => {
    const old = parent.childNodes[position];
    if (!old) return parent.append(fresh);
    if (old.isEqualNode(fresh)) return;
    if (old.nodeName !== fresh.nodeName || !fresh.attributes) return old.replaceWith(fresh);
    for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
    patch(old, [...fresh.childNodes]);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

const show = (id, ...children) => patch(document.getElementById(id), [...html("div", "", children).childNodes]);
const pill = (tone, text) => html("span", `pill ${tone}`, text);
const notice = (tone, title, text) => html("p", `notice ${tone}`, html("strong", "", title), " ", text);
const figure = (value, unit) => html("span", "", value, unit && [" ", html("small", "", unit)]);

// A GPU's card

/** A time without readings is a gap in the line. */
function sparkline(history, uuid, key, top) {
  const runs = [];
  let previous = -Infinity;
  for (const { seconds, readings } of history) {
    const value = readings.get(uuid)?.[key];
    if (known(value) && seconds - previous > HISTORY_SECONDS.gap) runs.push([]);
    if (known(value)) runs.at(-1).push([seconds, value]);
    previous = known(value) ? seconds : -Infinity;
  }
  const now = history.at(-1).seconds;
  const span = Math.max(HISTORY_SECONDS.least, now - history[0].seconds);
  const highest = Math.max(top ?? 0, ...runs.flat().map(([, value]) => value)) || 1;
  const shapes = runs.map((run) => {
    const points = run.map(([seconds, value]) => [100 - (100 * (now - seconds)) / span, 28 - (26 * value) / highest]);
    const area = [[points[0][0], 30], ...points, [points.at(-1)[0], 30]];
    return [svg("polygon", { points: area.join(" ") }), svg("polyline", { points: [points[0], ...points].join(" ") })];
  });
  const frame = { class: "sparkline", viewBox: "0 0 100 30", preserveAspectRatio: "none", "aria-hidden": true };
  return svg("svg", frame, shapes);
}

function gauges(gpu, history) {
  const tiles = Object.entries(GAUGES).map(([name, { label, key, text, top }]) => {
    const [value, limit] = [gpu.readings[key], top(gpu.readings)];
    const absence = name === "utilization" && gpu.readings.mig_mode_enabled ? "see the slices" : "not reported";
    const shown = known(value) ? figure(...text(value, limit)) : figure("–", absence);
    const trend = sparkline(history, gpu.uuid, key, limit);
    return html("div", `gauge ${name}`, html("dt", "", label), html("dd", "", shown, trend));
  });
  return html("dl", "gauges", tiles);
}

/** One box for each next step, with all the problems that call for it. */
function advice(problems) {
  return [...new Set(problems.map(({ action }) => action))].map((action) => {
    const causes = problems.filter((problem) => problem.action === action);
    const details = causes.map(({ detail }) => detail.replaceAll(" °", "\u00a0°")).join(" ");
    return html("div", `problem ${causes[0].health}`, html("strong", "", details), html("p", "", ACTIONS[action] ?? action));
  });
}

function slice({ gpu_instance, profile, readings, rates }) {
  const { memory_used_bytes: used, memory_total_bytes: total } = readings;
  const active = rates.sm_active_seconds_total;
  const share = known(used) && total && svg("rect", { width: percent(used / total), height: "100%" });
  return html("li", "row slice",
    html("span", "", html("span", "quiet", `#${gpu_instance} `), profile),
    share ? svg("svg", { class: "meter", "aria-hidden": true }, share) : html("span"),
    html("span", "figures", joined(known(used) && `${gibibytes(used)} GiB`, known(active) && `${percent(active)} SM`)),
  );
}

/** Running workloads, largest first, then pods that were given the GPU and run nothing on it. */
function owners({ workloads, allocations }, canSeeProcesses) {
  const running = workloads.filter(({ processes }) => processes > 0);
  running.sort((a, b) => (b.memory_used_bytes ?? 0) - (a.memory_used_bytes ?? 0));
  const runs = (pod) => running.some(({ owner }) => owner.namespace === pod.namespace && owner.pod === pod.pod);
  // A process whose pod is not known, or only by its uid, may be the pod's own.
  const untraced = running.filter(({ owner }) => !(owner.namespace && owner.pod));
  const mayRun = (pod) => !canSeeProcesses || untraced.some(({ gpu_instance }) => gpu_instance === pod.gpu_instance);
  const rows = [
    ...running.map(({ owner, gpu_instance, memory_used_bytes: bytes, utilization_ratio: busy }) => {
      const use = known(busy) && (busy < IDLE_RATIO ? html("small", "idle", "idle") : html("small", "", `${percent(busy)} busy`));
      return ownerRow(owner, gpu_instance, known(bytes) && `${gibibytes(bytes)} GiB`, use);
    }),
    ...allocations.filter((pod) => !runs(pod)).map((pod) =>
      ownerRow(pod, pod.gpu_instance, "allocated", !mayRun(pod) && html("small", "idle", "no process")),
    ),
  ];
  const more = rows.length - OWNERS_SHOWN;
  return [...rows.slice(0, OWNERS_SHOWN), ...(more > 0 ? [html("li", "row quiet", `and ${more} more`)] : [])];
}

function ownerRow({ user, command, container, namespace, pod, slurm_job }, instance, ...figures) {
  const names = [[namespace, pod].filter(Boolean).join("/"), slurm_job && `Slurm job ${slurm_job}`, container, user, command];
  const [title = "Unknown owner", ...rest] = new Set(names.filter(Boolean));
  const details = joined(...rest, known(instance) && `slice #${instance}`);
  return html("li", "row", html("span", "", title, html("small", "", details)), html("span", "figures", figures));
}

const list = (title, rows) => rows.length > 0 && html("section", "", html("h3", "", title), html("ul", "", rows));
const healthOf = (gpu) => gpu.verdict?.health ?? "unknown";

function card(gpu, history, canSeeProcesses) {
  const health = healthOf(gpu);
  const problems = gpu.verdict?.problems ?? [];
  const xids = gpu.xids.filter(({ count }) => count > 0).map(({ code, count }) => `Xid ${code} × ${whole(count)}`);
  return html("article", `gpu ${health}`,
    html("div", "heading", html("h2", "", `GPU ${gpu.index} `, html("small", "", gpu.name)), pill(health, VERDICTS[health])),
    gpu.up && gauges(gpu, history),
    advice(problems),
    !gpu.up && problems.length === 0 && html("p", "quiet", STATUSES[gpu.status] ?? gpu.status),
    list("MIG slices", gpu.mig_instances.map(slice)),
    gpu.up && list("Used by", owners(gpu, canSeeProcesses)),
    html("footer", "", html("div", "", joined(gpu.info.pci_bus_id, ...xids)), html("div", "", gpu.uuid)),
  );
}

// The node

function healthTotal(gpus) {
  const count = (health) => gpus.filter((gpu) => healthOf(gpu) === health).length;
  const worst = ["failed", "degraded", "unknown"].find(count);
  if (!worst) return ["ok", figure(`${gpus.length} OK`)];
  const phrase = (health) => count(health) > 0 && `${count(health)} ${health === "ok" ? "OK" : health}`;
  const others = ["failed", "degraded", "unknown", "ok"].filter((health) => health !== worst);
  return [worst, figure(phrase(worst), joined(...others.map(phrase)))];
}

/** A total covers only the GPUs that report the reading, and says so. */
function total(gpus, name) {
  const { label, key, text, top } = GAUGES[name];
  const reporting = gpus.filter(({ readings }) => known(readings[key]));
  const divisor = name === "utilization" ? reporting.length : 1;
  const value = sum(reporting.map(({ readings }) => readings[key])) / divisor;
  const tops = reporting.map(({ readings }) => top(readings));
  const [amount, unit] = text(value, tops.every(known) ? sum(tops) : null);
  const scope = reporting.length < gpus.length && `${reporting.length} of ${gpus.length} GPUs`;
  const shown = reporting.length > 0 ? figure(amount, joined(unit, scope)) : "–";
  return html("div", "", html("dt", "", divisor > 1 ? "Mean utilization" : label), html("dd", "", shown));
}

function driverNotice({ driver, gpus }) {
  if (driver.state === "down") return notice("failed", "The driver is down.", `${driver.cause} ${driver.cure}`);
  if (driver.state === "released") {
    return notice("note", "The driver is released.", "The exporter has let go of it on request, and will take it back by itself.");
  }
  return gpus.length === 0 && notice("degraded", "No GPUs.", "The driver answers, but lists none.");
}

function showTitle(state, node) {
  document.title = joined(state, node, "nvgpu-exporter");
}

function draw(snapshot, history, lostNotice) {
  const { node, source, driver, gpus, sources } = snapshot;
  const versions = [driver.version && `Driver ${driver.version}`, driver.cuda_version && `CUDA ${driver.cuda_version}`];
  const [tone, health] = healthTotal(gpus);
  showTitle(lostNotice ? "No connection" : gpus.length > 0 && health.firstChild.data, node);
  show("identity", html("h1", "", node), html("p", "", joined("nvgpu-exporter", ...versions)));
  show("notices", lostNotice || driverNotice(snapshot), SOURCES[source] && notice("note", ...SOURCES[source]));
  show("totals", gpus.length > 0 && !lostNotice && [
    html("div", "", html("dt", "", "Health"), html("dd", tone, health)),
    ["utilization", "memory", "power"].map((name) => total(gpus, name)),
  ]);
  show("gpus", gpus.map((gpu) => card(gpu, history, sources.processes === true)));
}

// Staying current

let latest = null;
let history = [];

function accept(snapshot) {
  const seconds = snapshot.timestamp_seconds;
  const readings = new Map(snapshot.gpus.map((gpu) => [gpu.uuid, gpu.readings]));
  history = history.filter((past) => past.seconds < seconds && past.seconds >= seconds - HISTORY_SECONDS.most);
  history.push({ seconds, readings });
  draw(snapshot, history);
  latest = { snapshot, at: new Date() };
  show("link", pill("ok", "Live"));
}

/** Old numbers are taken away, not left to pass for current ones. */
function lose(why) {
  const since = latest ? ` Its last answer came at ${latest.at.toLocaleTimeString()}.` : "";
  const warning = notice("failed", "Lost the exporter.", `${why}${since} Still trying.`);
  show("link", pill("failed", "No connection"));
  if (!latest) return show("notices", warning);
  const blank = { up: false, status: "unreachable", verdict: null, readings: {}, mig_instances: [], xids: [] };
  draw({ ...latest.snapshot, gpus: latest.snapshot.gpus.map((gpu) => ({ ...gpu, ...blank })) }, history, warning);
}

async function refresh() {
  const impatience = setTimeout(lose, PATIENCE_MS, "It does not answer.");
  try {
    const response = await fetch(`${BASE}api/v1/snapshot`, { signal: AbortSignal.timeout(GIVE_UP_MS) });
    if (response.ok) accept(await response.json());
    else lose(`The answer was HTTP ${response.status}.`);
  } catch (error) {
    lose(error instanceof SyntaxError ? "The answer was not a snapshot." : "It cannot be reached.");
  } finally {
    clearTimeout(impatience);
  }
}

const next = (event) => new Promise((resolve) => document.addEventListener(event, resolve, { once: true }));

for (const link of document.querySelectorAll("nav a")) link.href = BASE + link.getAttribute("href");

for (;;) {
  await refresh();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  // A forgotten tab should not keep the driver busy.
  if (document.hidden) {
    show("link", pill("unknown", "Paused"));
    showTitle("Paused", latest?.snapshot.node); // all that shows of a hidden tab
    await next("visibilitychange");
  }
}
