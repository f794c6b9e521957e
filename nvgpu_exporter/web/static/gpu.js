// The panel of one GPU.
"use strict";

const { actions: ACTIONS, repairs: REPAIRS, xids: XID_MEANINGS } = JSON.parse(document.body.dataset.tables);
const HISTORY_SECONDS = { least: 20, most: 120, gap: 8 };
const VERDICTS = { ok: "OK", degraded: "Degraded", failed: "Failed", unknown: "No verdict" };
const STATUSES = {
  stuck: "A driver call on this GPU has not returned.",
  lost: "This GPU has fallen off the bus.",
  reset_required: "This GPU needs a reset.",
  crashed: "Reading this GPU crashes the driver's library.",
  gone: "The driver no longer lists this GPU.",
  error: "The driver cannot read this GPU.",
  no_permission: "The exporter is not allowed to read this GPU.",
  unread: "The driver gave no readings for this GPU.",
  outdated: "No current readings.",
};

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
    text: sizeOutOf,
    top: (readings) => readings.memory_total_bytes,
  },
  power: {
    label: "Power",
    key: "power_watts",
    text: (value, limit) => [whole(value), known(limit) ? `/ ${whole(limit)} W` : "W"],
    top: (readings) => readings.power_limit_watts,
  },
  temperature: {
    label: "Temperature",
    key: "temperature_celsius",
    text: (value) => [whole(value), "°C"],
    top: () => 100,
  },
};
const HOST_MEMORY = {
  label: "Free host memory",
  key: "host_memory_available_bytes",
  text: sizeOutOf,
  top: (readings) => readings.host_memory_total_bytes,
};

/** GPUs with unified memory have none of their own. */
function gaugesOf(gpus) {
  const readable = gpus.filter(({ up }) => up);
  const isUnified = readable.length > 0 && readable.every(({ readings }) => readings.memory_unified);
  return isUnified ? { ...GAUGES, memory: HOST_MEMORY } : GAUGES;
}

const panelId = (gpu) => `gpu-${gpu.uuid}`;
const sliceId = (gpu, instance) => `slice-${gpu.uuid}-${instance}`;

/** A GPU that is gone keeps its last index, which another may have by now. */
const gpuTitle = (gpu) => `${(gpu.last_status ?? gpu.status) === "gone" ? "Former GPU" : "GPU"} ${gpu.index}`;

function noVerdictReason(gpu) {
  return gpu.up ? "The readings that a verdict needs were not taken in time." : (STATUSES[gpu.status] ?? gpu.status);
}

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

function absence(gpu, key) {
  if (key === "utilization_ratio" && gpu.mig_instances.length > 0) return linkTo(sliceId(gpu, sliceNumbers(gpu)[0]), "see the slices");
  if (gpu.failed_readings.includes(key)) return "failed to read";
  return gpu.skipped_readings.includes(key) ? "no time to read" : "not reported";
}

function gauges(gpu, history) {
  const tiles = Object.entries(gaugesOf([gpu])).map(([name, { label, key, text, top }]) => {
    const [value, limit] = [gpu.readings[key], top(gpu.readings)];
    const shown = known(value) ? figure(...text(value, limit)) : figure("–", absence(gpu, key));
    const trend = sparkline(history, gpu.uuid, key, limit);
    return html("div", `gauge ${name}`, html("dt", "", label), html("dd", "", shown, trend));
  });
  return html("dl", "gauges", tiles);
}

/** Each next step with the problems that call for it. A stronger repair makes a weaker one needless. */
function nextSteps(problems) {
  const strongest = REPAIRS.findLast((repair) => problems.some(({ action }) => action === repair));
  const step = ({ action }) => (REPAIRS.includes(action) ? strongest : action);
  return unique(problems.map(step)).map((action) => {
    const causes = problems.filter((problem) => step(problem) === action);
    const why = causes.map(({ detail }) => detail.replaceAll(" °", "\u00a0°")).join(" ");
    // A problem that leaves the GPU ok is only a notice.
    return { tone: causes[0].health === "ok" ? "unknown" : causes[0].health, why, what: ACTIONS[action] ?? action };
  });
}

function advice(gpu) {
  return nextSteps(problemsOf(gpu)).map(({ tone, why, what }) =>
    html("div", `problem ${tone}`, html("strong", "", why), html("p", "", withFlags(what))),
  );
}

function slice(snapshot, gpu, { gpu_instance: instance, profile, readings, rates }) {
  const { memory_used_bytes: used, memory_total_bytes: total } = readings;
  const active = rates.sm_active_seconds_total;
  const use = availability(snapshot, gpu, instance);
  const share = known(used) && total && svg("rect", { width: percent(used / total), height: "100%" });
  const memory = known(used) ? sizeOutOf(used, total).join(" ") : known(total) && size(total);
  const uuids = gpu.mig_devices.filter(({ gpu_instance }) => gpu_instance === instance).map(({ uuid }) => uuid);
  return withId(sliceId(gpu, instance), html("li", "slice",
    html("div", "row",
      html("span", "", html("span", "quiet", `#${instance} `), html("strong", "", profile)),
      use.state === "free" ? pill("note", "Free") : html("small", "figures", use.state),
    ),
    html("div", "row",
      share ? svg("svg", { class: "meter", "aria-hidden": true }, share) : html("span"),
      html("small", "figures", joined(memory, known(active) && `${percent(active)} SM`)),
    ),
    ownerList(snapshot, gpu, instance),
    availabilityLine(use),
    uuids.map((uuid) => html("div", "uuid", uuid)),
  ));
}

function usage(snapshot, gpu) {
  const owners = ownerList(snapshot, gpu, null);
  const slices = gpu.mig_instances.map((instance) => slice(snapshot, gpu, instance));
  const use = availability(snapshot, gpu, null);
  const isPartial = use.state === "held" && !gpu.owners_known;
  return [
    slices.length > 0 && section("MIG slices", html("ul", "", slices)),
    owners && section("Used by", owners, isPartial && html("p", "quiet", "Who else uses it is unknown.")),
    slices.length === 0 && availabilityLine(use),
  ];
}

function xidList({ timestamp_seconds: now }, gpu) {
  const xids = gpu.xids.filter(({ count }) => count > 0).sort((a, b) => b.last_timestamp_seconds - a.last_timestamp_seconds);
  const rows = xids.map(({ code, count, last_timestamp_seconds: last }) =>
    html("li", "row",
      html("span", "", `Xid ${code}`, html("small", "", XID_MEANINGS[code] ?? "not a known code")),
      html("span", "figures", `${duration(now - last)} ago`, count > 1 && html("small", "", `${whole(count)} times in all`)),
    ),
  );
  return rows.length > 0 && section("Xid errors", foldedList(`xids-${gpu.uuid}`, rows, OWNERS_SHOWN));
}

function gpuPanel(snapshot, gpu, history) {
  const health = healthOf(gpu);
  const isFree = gpu.mig_instances.length === 0 && availability(snapshot, gpu, null).state === "free";
  return withId(panelId(gpu), html("article", `gpu ${health}`,
    html("div", "heading",
      html("h2", "", `${gpuTitle(gpu)} `, html("small", "", gpu.name)),
      isFree && pill("note", "Free"),
      pill(health, VERDICTS[health]),
    ),
    advice(gpu),
    (health === "unknown" || (!gpu.up && problemsOf(gpu).length === 0)) && html("p", "quiet", noVerdictReason(gpu)),
    gpu.up ? [gauges(gpu, history), usage(snapshot, gpu)] : lastOwners(gpu),
    xidList(snapshot, gpu),
    html("footer", "uuid", html("div", "", gpu.info.pci_bus_id), html("div", "", gpu.uuid)),
  ));
}
