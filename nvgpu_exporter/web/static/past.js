// The history: charts of a range or of the minutes before a fault, and who used how much.
// The address says which, so that it can be shared: #history/week, #history/day/GPU-UUID or #history/event/ID.
"use strict";

const RANGES = { hour: 3600, day: 86400, week: 7 * 86400, month: 30 * 86400 };
const PAST_REFRESH_MS = 60000;
const FAULTS_SHOWN = 5;
const USERS = { shown: 10, most: 200, leastShare: 0.001 };
const USER_LABELS = ["namespace", "container", "user"];
const USAGE_KEYS = ["gpu_hours", "busy_gpu_hours", "wasted_gpu_hours", "kwh"];

/** `view` is what the reader asked for, and `readings` and `usage` are the answers for it. */
const past = { view: null, readings: null, allGpus: [], usage: null, error: "", isKept: true, askedAt: -Infinity, pointed: null };

function pastLink(parts, text) {
  return fill(html("a"), { href: ["#history", ...parts.filter(Boolean).map(encodeURIComponent)].join("/") }, [text]);
}

const minutesBeforeLink = ({ id }) => past.isKept && pastLink(["event", id], "The minutes before");

const firstView = ({ source }) => ({ range: source === "demo" ? "week" : "hour" });

/** Null if the address names no view. */
function viewInAddress() {
  const [section, range, subject] = location.hash.slice(1).split("/");
  if (section !== "history") return null;
  if (range === "event") return { event: subject };
  return Object.hasOwn(RANGES, range) ? { range, uuid: subject } : null;
}

/** False if the reader has chosen another view in the meantime. */
async function loadPast(view) {
  Object.assign(past, { view, askedAt: Date.now() });
  const query = view.range ? `last=${RANGES[view.range]}` : `event=${encodeURIComponent(view.event)}`;
  const readings = await ask(`readings?${query}`);
  const usage = view.range && !readings.error && (await ask(`usage?${query}&by=${USER_LABELS}&limit=${USERS.most}`));
  if (view !== past.view) return false;
  past.isKept = !(view.range && readings.status === 404);
  const gpus = readings.gpus?.filter(({ uuid }) => !view.uuid || encodeURIComponent(uuid) === view.uuid);
  const faults = readings.faults?.filter(({ uuid }) => !uuid || gpus.some((gpu) => gpu.uuid === uuid));
  // The worst is drawn last, so that no other mark covers it.
  const rank = ({ health }) => Object.keys(VERDICTS).indexOf(health);
  faults?.sort((a, b) => rank(a) - rank(b) || a.timestamp_seconds - b.timestamp_seconds);
  Object.assign(past, { usage, pointed: null, error: readings.error, readings: gpus && { ...readings, gpus, faults }, allGpus: readings.gpus ?? [] });
  return true;
}

function choices(label, options) {
  const links = options.map(([id, parts, text, isCurrent]) =>
    fill(pastLink(parts, text), { id: `choose-${id}`, ...(isCurrent && { "aria-current": true }) }, []),
  );
  return fill(html("div", "choices", links), { role: "group", "aria-label": label }, []);
}

function viewChoices(titleOf) {
  const { range, uuid = !range && past.readings?.faults[0]?.uuid } = past.view;
  const gpus = past.allGpus.map((gpu) => [gpu.uuid, [range, gpu.uuid], titleOf(gpu), encodeURIComponent(gpu.uuid) === uuid]);
  return [
    range && gpus.length > 1 && choices("GPU", [["all", [range], "All", !uuid], ...gpus]),
    choices("Range", Object.keys(RANGES).map((each) => [each, [each, uuid], each[0].toUpperCase() + each.slice(1), each === range])),
  ];
}

function legend() {
  const entry = (tone, shape, text) => html("span", "", svg("svg", { class: `mark ${tone}` }, shape), text);
  const dot = () => svg("circle", { cx: 7, cy: 6, r: 5 });
  return html("div", "legend",
    entry("failed", dot(), "Failed"), entry("degraded", dot(), "Degraded"), entry("unknown", dot(), "Application's Xid"),
    entry("", svg("rect", { class: "gap", width: 14, height: 12 }), "No data"),
  );
}

function faultList(snapshot) {
  const faults = past.readings.faults.toReversed();
  const indexOf = (fault) => past.allGpus.find(({ uuid }) => uuid === fault.uuid)?.index;
  const rows = faults.map((fault) =>
    eventRow(snapshot, { ...fault, index: indexOf(fault) }, String(fault.id) !== past.view.event && minutesBeforeLink(fault)),
  );
  return rows.length > 0 && html("div", "card", past.view.range && html("h3", "", "Faults, the worst first"), foldedList("faults", rows, FAULTS_SHOWN));
}

/** Rows with the same name are added up. A sum with a part missing would pass for the whole. */
function usersOf({ rows, others, hidden_labels: hidden }) {
  const users = new Map();
  for (const row of rows) {
    const kind = USER_LABELS.find((label) => row.labels[label]);
    const name = row.labels[kind] ?? (hidden.length > 0 ? "Hidden names" : "No name");
    const user = users.get(`${kind} ${name}`) ?? { name, kind, ...Object.fromEntries(USAGE_KEYS.map((key) => [key, 0])) };
    for (const key of USAGE_KEYS) user[key] = known(user[key]) && known(row[key]) ? user[key] + row[key] : null;
    users.set(`${kind} ${name}`, user);
  }
  return [...[...users.values()].sort((a, b) => b.gpu_hours - a.gpu_hours), ...(others ? [{ ...others, name: "Others" }] : [])];
}

function amount(value) {
  if (!known(value)) return "–";
  if (value > 0 && value < 0.01) return "<0.01";
  return value >= 99.95 || value === 0 ? whole(value) : value.toFixed(value < 0.995 ? 2 : 1);
}

function userRow(user, mostHours) {
  const part = (kind, start, hours) =>
    svg("rect", { class: kind, x: `${(100 * start) / mostHours}%`, width: `${(100 * hours) / mostHours}%`, height: "100%" });
  const [busy, idle] = [user.busy_gpu_hours ?? 0, user.wasted_gpu_hours ?? 0];
  const parts = [part("held", 0, user.gpu_hours), part("busy", 0, busy), part("wasted", user.gpu_hours - idle, idle)];
  const bar = svg("svg", { class: "bar", "aria-hidden": true }, parts);
  return html("tr", "",
    html("th", "", user.name, " ", html("small", "", user.kind)), html("td", "", bar), USAGE_KEYS.map((key) => html("td", "", amount(user[key]))),
  );
}

function usageCard(usage) {
  const card = (...children) => withId("usage", html("div", "card", html("h3", "", "Who used this node's GPUs"), children));
  if (usage.error) return card(html("p", "quiet", usage.error));
  const users = usersOf(usage);
  const total = (key) => sum(Object.values(usage.fleet).map((model) => model[key]));
  const mostHours = highest(users.map(({ gpu_hours }) => gpu_hours)) || 1;
  const shown = Math.min(USERS.shown, users.filter(({ gpu_hours }) => gpu_hours >= USERS.leastShare * mostHours).length);
  const rest = users.slice(shown);
  const swatch = (kind) => svg("svg", { class: "swatch" }, svg("circle", { class: kind, cx: 4, cy: 4, r: 4 }));
  const titles = () => ["Who", "", "GPU-hours", [swatch("busy"), "Busy"], [swatch("wasted"), "Idle"], "kWh"];
  const table = (some) => html("table", "",
    html("thead", "", html("tr", "", titles().map((title) => html("th", "", title)))),
    html("tbody", "", some.map((user) => userRow(user, mostHours))),
  );
  return card(
    shown > 0 && table(users.slice(0, shown)),
    rest.length > 0 && fold("users", rest.length, table(rest)),
    html("p", "quiet", `Recorded: ${amount(total("gpu_hours"))} GPU-hours. Held by nobody: ${amount(total("unallocated_gpu_hours"))}.`),
    hiddenNames(usage),
  );
}

function showPast(snapshot) {
  const { view, readings, usage, error } = past;
  document.querySelector("nav [href='#history']").hidden = !past.isKept;
  if (!past.isKept) return show("history");
  const titleOf = (gpu) => eventSubject(snapshot, gpu);
  const format = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "short" });
  const span = readings && format.formatRange(readings.since * 1000, readings.until * 1000);
  const hasCharts = readings?.gpus.length > 0;
  show("history",
    html("div", "toolbar", html("h2", "", view.range ? "History" : "The minutes before a fault", html("small", "", span)), viewChoices(titleOf)),
    !hasCharts && html("p", "card", error ?? "Nothing was recorded in this time."),
    readings && !view.range && faultList(snapshot),
    hasCharts && [html("div", "charts", Object.keys(CHARTS).map((name) => chart(readings, name, titleOf))), legend()],
    readings && view.range && faultList(snapshot),
    usage && usageCard(usage),
  );
  if (hasCharts) pointAt(readings, past.pointed);
}

/** By mouse, by finger, or with the arrow keys. */
function followPointer(event) {
  const card = event.target.closest(".chart");
  const { readings } = past;
  if (event.type === "keydown") {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!card || !move || event.altKey) return;
    const next = (past.pointed ?? readings.times.length) + move;
    if (next in readings.times) past.pointed = next;
  } else if (event.type !== "pointerleave") {
    past.pointed = card && pointUnder(readings, card, event);
  } else if (event.pointerType === "mouse") {
    past.pointed = null;
  }
  if (readings?.gpus.length > 0) pointAt(readings, past.pointed);
}
