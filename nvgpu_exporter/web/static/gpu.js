// The panel of one GPU.
"use strict";

const XID_MEANINGS = JSON.parse(document.body.dataset.xids);
const SPARKLINE_SECONDS = { least: 20, most: 120, gap: 8 };
const VERDICTS = { ok: "OK", degraded: "Degraded", failed: "Failed", unknown: "No verdict" };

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
const gpuTitle = (gpu) => `${gpu.status === "gone" ? "Former GPU" : "GPU"} ${gpu.index}`;

/** A time without readings is a gap in the line. */
function sparkline(recent, uuid, key, top) {
  const runs = [];
  let previous = -Infinity;
  for (const { seconds, readings } of recent) {
    const value = readings.get(uuid)?.[key];
    if (known(value) && seconds - previous > SPARKLINE_SECONDS.gap) runs.push([]);
    if (known(value)) runs.at(-1).push([seconds, value]);
    previous = known(value) ? seconds : -Infinity;
  }
  const now = recent.at(-1).seconds;
  const span = Math.max(SPARKLINE_SECONDS.least, now - recent[0].seconds);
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

function gauges(gpu, recent) {
  const tiles = Object.entries(gaugesOf([gpu])).map(([name, { label, key, text, top }]) => {
    const [value, limit] = [gpu.readings[key], top(gpu.readings)];
    const shown = known(value) ? figure(...text(value, limit)) : figure("–", absence(gpu, key));
    const trend = sparkline(recent, gpu.uuid, key, limit);
    return html("div", `gauge ${name}`, html("dt", "", label), html("dd", "", shown, trend));
  });
  return html("dl", "gauges", tiles);
}

function sinceWhen({ since_seconds: since, since_is_exact: isExact }) {
  return known(since) && `${isExact ? "Since" : "First noticed at"} ${clockTime(since, false)}.`;
}

/** Each next step with the problems that it is for. Problems that began together say so once. */
function nextSteps({ verdict }) {
  return (verdict?.next_steps ?? []).map(({ text, reasons }) => {
    const causes = verdict.problems.filter(({ reason }) => reasons.includes(reason));
    const times = causes.map(sinceWhen);
    const why = causes.flatMap(({ detail }, at) => [detail.replaceAll(" °", "\u00a0°"), times[at] !== times[at + 1] && times[at]]);
    // A problem that leaves the GPU ok is only a notice.
    return { tone: causes[0].health === "ok" ? "unknown" : causes[0].health, why: why.filter(Boolean).join(" "), what: text };
  });
}

function advice(gpu) {
  return nextSteps(gpu).map(({ tone, why, what }) =>
    html("div", `problem ${tone}`, html("strong", "", why), html("p", "", withFlags(what))),
  );
}

function slice(gpu, { gpu_instance: instance, profile, readings, rates }) {
  const { memory_used_bytes: used, memory_total_bytes: total } = readings;
  const active = rates.sm_active_seconds_total;
  const use = availabilityOf(gpu, instance);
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
    ownerList(gpu, instance),
    availabilityLine(use),
    uuids.map((uuid) => html("div", "uuid", uuid)),
  ));
}

function usage(gpu) {
  const owners = ownerList(gpu, null);
  const slices = gpu.mig_instances.map((instance) => slice(gpu, instance));
  const use = availabilityOf(gpu, null);
  return [
    slices.length > 0 && section("MIG slices", html("ul", "", slices)),
    owners && section("Used by", owners, !gpu.owners_known && html("p", "quiet", "Who else uses it is unknown.")),
    availabilityLine(use),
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

function gpuPanel(snapshot, gpu, recent) {
  const health = healthOf(gpu);
  const isFree = availabilityOf(gpu, null).state === "free";
  return withId(panelId(gpu), html("article", `gpu ${health}`,
    html("div", "heading",
      html("h2", "", `${gpuTitle(gpu)} `, html("small", "", gpu.name)),
      isFree && pill("note", "Free"),
      pill(health, VERDICTS[health]),
    ),
    advice(gpu),
    gpu.no_verdict_reason && html("p", "quiet", sentence(gpu.no_verdict_reason)),
    gpu.up ? [gauges(gpu, recent), usage(gpu)] : occupantList(gpu),
    xidList(snapshot, gpu),
    html("footer", "uuid",
      html("div", "row", html("span", "", gpu.info.pci_bus_id), past.isKept && pastLink([firstView(snapshot).range, gpu.uuid], "History")),
      html("div", "", gpu.uuid),
    ),
  ));
}
