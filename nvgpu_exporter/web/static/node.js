// What the page says of the whole node: what is broken, what is free, the totals, and the recent events.
"use strict";

const EVENTS_SHOWN = 8;
const SAME_EVENT_SECONDS = 60;
const SOURCES = {
  demo: ["Demo data.", "These GPUs are simulated; nothing here comes from real hardware."],
  replay: ["Replayed data.", "These readings come from a saved file, not from this machine."],
};

function driverNotice({ driver, gpus, timestamp_seconds: now }) {
  if (driver.reason === "starting") return notice("note", "The driver is starting.", "That can take a minute.");
  if (driver.reason === "asleep") {
    return notice("note", "The GPU is asleep.", `${sentence(driver.cause)} Its readings return when a program uses it.`);
  }
  if (driver.state === "down") {
    const steps = driver.cures.length > 1
      ? [html("p", "", "Do one of these:"), html("ul", "cures", driver.cures.map((cure) => html("li", "", withFlags(sentence(cure)))))]
      : html("p", "", withFlags(sentence(driver.cure)));
    return notice("failed", "The driver is down.", driver.cause && `The cause is that ${driver.cause}.`, steps);
  }
  if (driver.state === "released") {
    const until = driver.released_until_seconds;
    const when = known(until) ? `at ${clockTime(until)}, in ${duration(until - now)}` : "by itself";
    const sooner = "To end the release now, send the exporter SIGUSR2. In its container, run: nvgpu-ctl resume";
    return notice("note", "The driver is released.", `The exporter will take it back ${when}.`, html("p", "", sooner));
  }
  return gpus.length === 0 && notice("degraded", "No GPUs.", "The driver answers, but lists none.");
}

function nodeNotices(snapshot) {
  const titles = { failed: "The node has failed.", degraded: "The node is degraded.", unknown: "Notice." };
  return nextSteps(problemsOf(snapshot)).map(({ tone, why, what }) => notice(tone, titles[tone], why, html("p", "", withFlags(what))));
}

/** A box for each GPU that is not ok. GPUs that have the same problems share one. */
function sickNotices({ driver, gpus }) {
  const boxes = new Map();
  for (const health of ["failed", "degraded", ...(driver.state === "up" ? ["unknown"] : [])]) {
    for (const gpu of gpus.filter((each) => healthOf(each) === health)) {
      const steps = nextSteps(problemsOf(gpu).filter((problem) => problem.health !== "ok"));
      const lines = health === "unknown" ? [{ why: noVerdictReason(gpu) }] : steps;
      const key = JSON.stringify([health, lines]);
      boxes.set(key, { health, lines, members: [...(boxes.get(key)?.members ?? []), gpu] });
    }
  }
  return [...boxes.values()].map(({ health, lines, members }) =>
    html("div", `notice sick ${health}`,
      html("div", "links", members.map((gpu) => linkTo(panelId(gpu), gpuTitle(gpu))), html("strong", "", VERDICTS[health])),
      html("div", "",
        lines.map(({ why, what }) => html("p", "", why, " ", what && html("b", "", withFlags(what)))),
        html("p", "", victimsSentence(members.flatMap(problemsOf).flatMap(({ health, victims }) => (health === "ok" ? [] : victims)))),
      ),
    ),
  );
}

/** The worst of the node's health and its GPUs', in a few words, and then the rest. */
function healthSummary(snapshot) {
  const having = (health) => snapshot.gpus.filter((gpu) => healthOf(gpu) === health);
  const words = { failed: "failed", degraded: "degraded", unknown: "with no verdict", ok: "OK" };
  const parts = Object.keys(words).flatMap((health) => [
    health !== "unknown" && health !== "ok" && healthOf(snapshot) === health && { health, text: `Node ${health}`, gpus: [] },
    having(health).length > 0 && { health, text: `${having(health).length} ${words[health]}`, gpus: having(health) },
  ]);
  return parts.filter(Boolean);
}

/** For the tab's title. */
function headline(snapshot) {
  const [worst] = healthSummary(snapshot);
  const { state, reason } = snapshot.driver;
  if (reason === "asleep" && worst?.health !== "failed") return "Asleep";
  if (state !== "up" && worst?.health !== "failed") return `Driver ${reason === "starting" ? reason : state}`;
  const isSick = worst?.gpus.length > 0 && worst.health !== "ok";
  return isSick ? `${worst.text}: ${worst.gpus.map(gpuTitle).join(", ")}` : worst?.text;
}

const tile = (title, tone, ...children) => html("div", "", html("dt", "", title), html("dd", tone, children));

function healthTile(snapshot) {
  const [worst, ...rest] = healthSummary(snapshot);
  return tile("Health", worst.health, figure(worst.text, joined(...rest.map(({ text }) => text))));
}

function freeTile(snapshot) {
  const all = devices(snapshot);
  const free = all.filter(({ state }) => state === "free");
  const count = (noun, isSlice) => counted(free.filter(({ instance }) => known(instance) === isSlice).length, noun);
  const unknown = all.filter(({ state }) => state === "unknown").length;
  const obstacle = nodeObstacle(snapshot);
  if (obstacle) return tile("Free", "", figure("None", obstacle));
  if (unknown === all.length) return tile("Free", "unknown", figure("Unknown"));
  const rest = joined(all.some(({ instance }) => known(instance)) && count("slice", true), unknown > 0 && `${unknown} unknown`);
  // One link for each GPU, to its first free slice if it has slices.
  const firsts = free.filter(({ gpu }, index) => free[index - 1]?.gpu !== gpu);
  const links = firsts.map(({ gpu, instance }) =>
    known(instance) ? linkTo(sliceId(gpu, instance), `on ${gpuTitle(gpu)}`) : linkTo(panelId(gpu), gpuTitle(gpu)),
  );
  return tile("Free", "", html("div", "links", figure(count("GPU", false), rest), links));
}

/** A total covers only the GPUs that report the reading, and says so. */
function totalTile(gpus, name) {
  const { label, key, text, top } = gaugesOf(gpus)[name];
  const reporting = gpus.filter(({ readings }) => known(readings[key]));
  const divisor = name === "utilization" ? reporting.length : 1;
  const value = sum(reporting.map(({ readings }) => readings[key])) / divisor;
  const tops = reporting.map(({ readings }) => top(readings));
  const [amount, unit] = text(value, tops.every(known) ? sum(tops) : null);
  const scope = reporting.length < gpus.length && `${reporting.length} of ${gpus.length} GPUs`;
  const shown = reporting.length > 0 ? figure(amount, joined(unit, scope)) : "–";
  return tile(divisor > 1 ? "Mean utilization" : label, "", shown);
}

/** While the driver is released or down, a GPU that is not listed may well be there still. */
function eventSubject({ driver, gpus }, { uuid, index }) {
  const gpu = gpus.find((each) => each.uuid === uuid);
  if (gpu) return gpuTitle(gpu);
  if (!uuid || !known(index)) return uuid || "Node";
  return `${driver.state === "up" ? "Former GPU" : "GPU"} ${index}`;
}

function eventRow(snapshot, event) {
  const { timestamp_seconds: time, kind, detail, health, victims } = event;
  const tone = kind === "resolved" ? "ok" : health && health !== "ok" ? health : "unknown";
  return html("li", "event",
    html("span", "quiet", clockTime(time)),
    html("strong", tone, eventSubject(snapshot, event)),
    html("span", "", detail, " ", kind !== "resolved" && victimsSentence(victims)),
  );
}

/** An Xid that harms a GPU is recorded twice: as the Xid, and as the problem that it begins. One row is enough. */
function distinctEvents(events) {
  const isSame = (xid, other) =>
    other.kind === "problem" && other.uuid === xid.uuid && other.detail === xid.detail &&
    Math.abs(other.timestamp_seconds - xid.timestamp_seconds) < SAME_EVENT_SECONDS;
  return events.filter((event) => event.kind !== "xid" || !events.some((other) => isSame(event, other)));
}

function recentEvents(snapshot) {
  // An Xid that is found late, as in the kernel log at the start, is recorded after newer events.
  const events = distinctEvents(snapshot.events).sort((a, b) => a.timestamp_seconds - b.timestamp_seconds);
  const rows = events.map((event) => eventRow(snapshot, event)).reverse();
  const list = rows.length > 0 ? foldedList("older-events", rows, EVENTS_SHOWN) : html("p", "quiet", "None so far.");
  return [html("h2", "", "Recent events"), list];
}
