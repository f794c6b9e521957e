// One chart of the past: a row for each GPU, over one time axis. `past` is an answer of /api/v1/readings.
"use strict";

const TICK_MINUTES = [2, 10, 240, 1440, 7200];
const MOST_TICKS = 8;
const MOST_TALL_ROWS = 2;
const FIRST_READ_SECONDS = 60; // a range can begin between two reads, which is no gap

const highest = (values) => values.reduce((most, value) => Math.max(most, value ?? 0), 0);
const mean = (values, weights) => sum(values.map((value, at) => value * weights[at])) / sum(weights);

/** `most` is a GPU's limit, which the axis reaches. `summary` is shown while no time is pointed at. */
const CHARTS = {
  utilization: { unit: 0.01, sign: "%", most: () => 1, summary: ["Mean", mean] },
  memory: { unit: GIB, sign: " GiB", text: size, most: (gpu) => gpu.memory_total_bytes, summary: ["Mean", mean] },
  power: { unit: 1, sign: " W", most: (gpu) => gpu.power_limit_watts, summary: ["Mean", mean] },
  temperature: { unit: 1, sign: " °C", most: () => 100, summary: ["Highest", highest] },
};

const inUnits = ({ unit, sign }, value) => whole(value / unit) + sign;

/** The top of an axis whose quarters are round figures. */
function roundTop(value, unit) {
  const quarter = Math.max(value / unit / 4, 1);
  const decade = 10 ** Math.floor(Math.log10(quarter));
  const steps = [1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10].map((each) => each * decade).filter(Number.isInteger);
  return 4 * unit * steps.find((each) => each >= quarter);
}

/** How far along the axis a time is, from 0 to 100. */
const along = ({ since, until }, seconds) => Math.min(Math.max((100 * (seconds - since)) / (until - since), 0), 100);
const upright = (x, attributes) => svg("line", { x1: `${x}%`, x2: `${x}%`, y1: 0, y2: "100%", ...attributes });

/** Round times in the reader's time zone. */
function timeTicks(past) {
  const minutes = TICK_MINUTES.find((each) => (past.until - past.since) / 60 / each <= MOST_TICKS) ?? TICK_MINUTES.at(-1);
  const start = new Date(past.since * 1000);
  const ticks = [];
  for (let count = 0; ; count++) {
    const date = new Date(start.getFullYear(), start.getMonth(), start.getDate(), 0, count * minutes);
    if (date / 1000 > past.until) return ticks;
    const isMidnight = date.getHours() === 0 && date.getMinutes() === 0;
    const format = isMidnight ? { month: "short", day: "numeric" } : { hour: "numeric", minute: "2-digit" };
    if (date >= start) ticks.push({ x: along(past, date / 1000), label: date.toLocaleString([], format) });
  }
}

/** The stretches that have readings, each as its `[seconds, value]` points. */
function stretches(times, values) {
  const found = [];
  values.forEach((value, at) => {
    if (known(value) && !known(values[at - 1])) found.push([]);
    if (known(value)) found.at(-1).push([times[at], value]);
  });
  return found;
}

/** What is left of the axis. A point stands for the step around it. */
function gaps(past, found) {
  const half = past.step_seconds / 2;
  const first = found[0]?.[0][0];
  const start = first === past.times[0] && first - past.since <= FIRST_READ_SECONDS ? first : past.since;
  const starts = [start, ...found.map((points) => points.at(-1)[0] + half)];
  const ends = [...found.map((points) => points[0][0] - half), past.until];
  return starts.map((each, at) => [each, ends[at]]).filter(([from, to]) => to - from > half);
}

function gapMark(start, end) {
  const label = end - start > 30 && svg("text", { class: "no-data", x: `${(start + end) / 2}%`, y: "42%" }, "No data");
  return [svg("rect", { class: "gap", x: `${start}%`, width: `${end - start}%`, height: "100%" }), label];
}

function faultMark(past, { timestamp_seconds: time, health, detail }) {
  const x = along(past, time);
  return svg("g", { class: `mark ${health === "ok" ? "unknown" : health}` },
    svg("title", {}, `${clockTime(time)}: ${detail}`), upright(x), svg("circle", { cx: `${x}%`, cy: 4, r: 4.5 }),
  );
}

function plot(past, gpu, key, top, ticks, levels) {
  const found = stretches(past.times, gpu[key]);
  const shapes = found.map((stretch) => {
    const points = stretch.map(([seconds, value]) => [along(past, seconds).toFixed(2), (100 - (100 * value) / top).toFixed(1)]);
    const area = [[points[0][0], 100], ...points, [points.at(-1)[0], 100]];
    return [svg("polygon", { points: area.join(" ") }), svg("polyline", { points: [points[0], ...points].join(" ") })];
  });
  return svg("svg", { class: "plot" },
    ticks.map(({ x }) => upright(x, { class: "grid" })),
    levels.slice(1, -1).map((level) => svg("line", { class: "grid", x2: "100%", y1: percent(level), y2: percent(level) })),
    gaps(past, found).map((gap) => gapMark(...gap.map((seconds) => along(past, seconds)))),
    svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, shapes),
    past.faults.filter(({ uuid }) => !uuid || uuid === gpu.uuid).map((fault) => faultMark(past, fault)),
    upright(0, { class: "cursor" }),
  );
}

/** All rows have one scale, so that they can be compared. Short rows have room for its figures only once. */
function chart(past, name, titleOf) {
  const [{ label, key }, kind] = [GAUGES[name], CHARTS[name]];
  const top = roundTop(highest(past.gpus.flatMap((gpu) => [kind.most(gpu), highest(gpu[key])])), kind.unit);
  const isTall = past.gpus.length <= MOST_TALL_ROWS;
  const levels = isTall ? [1, 0.75, 0.5, 0.25, 0] : [1, 0];
  const ticks = timeTicks(past);
  const scale = () => levels.map((level) => html("span", "", level ? inUnits(kind, level * top) : "0"));
  const rows = past.gpus.map((gpu, at) =>
    html("div", "lane",
      html("span", "name", titleOf(gpu)),
      html("span", "scale", (isTall || at === 0) && scale()),
      plot(past, gpu, key, top, ticks, levels),
      html("span", "value"),
    ),
  );
  const labelled = ticks.filter(({ x }) => !isTall || x < 96); // a tall row has no margin on its right
  const times = svg("svg", { class: "times" }, labelled.map(({ x, label }) => svg("text", { x: `${x}%`, y: 14 }, label)));
  const caption = html("figcaption", "", figure(label, !isTall && `each row: 0 to ${inUnits(kind, top)}`), html("span", "when"));
  const card = html("figure", `chart ${name} ${isTall ? "tall" : "short"}`, caption, rows, html("div", "lane", times));
  return fill(card, { id: `chart-${name}`, tabindex: 0 }, []);
}

/** Shows the values at `past.times[at]` in every chart, or with `at` null their summaries. */
function pointAt(past, at) {
  for (const [name, kind] of Object.entries(CHARTS)) {
    const { text = (value) => inUnits(kind, value), summary: [title, summarize] } = kind;
    const card = document.getElementById(`chart-${name}`);
    card.classList.toggle("pointed", known(at));
    card.querySelector(".when").textContent = known(at) ? clockTime(past.times[at], past.step_seconds < 60) : title;
    card.querySelectorAll(".value").forEach((cell, row) => {
      const series = past.gpus[row][GAUGES[name].key];
      const points = (known(at) ? [at] : [...series.keys()]).filter((point) => known(series[point]));
      const seconds = points.map((point) => past.times[point] - past.times[point - 1] || past.step_seconds);
      cell.textContent = points.length > 0 ? text(summarize(points.map((point) => series[point]), seconds)) : "–";
    });
    const x = `${along(past, past.times[at] ?? past.since)}%`;
    for (const line of card.querySelectorAll(".cursor")) fill(line, { x1: x, x2: x }, []);
  }
}

/** The point that is nearest to the pointer. */
function pointUnder(past, card, { clientX }) {
  const { left, width } = card.querySelector(".plot").getBoundingClientRect();
  const distances = past.times.map((seconds) => Math.abs(left + (width * along(past, seconds)) / 100 - clientX));
  return past.times.length > 0 ? distances.indexOf(Math.min(...distances)) : null;
}
