// What the page says of the whole node: what is broken, what is free, and the totals.
"use strict";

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
  const affected = namesSentence("Affected", snapshot.verdict?.victims ?? []);
  return nextSteps(snapshot).map(({ tone, why, what }, at) =>
    notice(tone, titles[tone], why, html("p", "", html("b", "", withFlags(what)), " ", at === 0 && affected)),
  );
}

/** Those who are there now are named only if they are not the same. */
function whoSentences(gpus) {
  const victims = gpus.flatMap(({ verdict }) => verdict.victims);
  const occupants = gpus.flatMap(({ occupants }) => occupants);
  const isSame = String(shortNames(victims).sort()) === String(shortNames(occupants).sort());
  return html("p", "", namesSentence("Affected", victims), " ", !isSame && namesSentence("Drain or warn", occupants));
}

/** A box for each GPU that is not ok. GPUs that have the same problems share one. */
function sickNotices({ driver, gpus }) {
  const boxes = new Map();
  for (const health of ["failed", "degraded", ...(driver.state === "up" ? ["unknown"] : [])]) {
    for (const gpu of gpus.filter((each) => healthOf(each) === health)) {
      const lines = health === "unknown" ? [{ why: sentence(gpu.no_verdict_reason) }] : nextSteps(gpu);
      const key = JSON.stringify([health, lines]);
      boxes.set(key, { health, lines, members: [...(boxes.get(key)?.members ?? []), gpu] });
    }
  }
  return [...boxes.values()].map(({ health, lines, members }) =>
    html("div", `notice sick ${health}`,
      html("div", "links", members.map((gpu) => linkTo(panelId(gpu), gpuTitle(gpu))), html("strong", "", VERDICTS[health])),
      html("div", "",
        lines.map(({ why, what }) => html("p", "", why, " ", what && html("b", "", withFlags(what)))),
        health !== "unknown" && whoSentences(members),
      ),
    ),
  );
}

const blindSpots = ({ blind_spots: spots }) => spots.length > 0 && html("p", "aside blind", withFlags(spots.join(" ")));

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

function freeLink(gpu) {
  const free = gpu.availability.filter(({ state }) => state === "free").map(({ gpu_instance }) => gpu_instance);
  if (free.length === 0) return false;
  if (!known(free[0])) return linkTo(panelId(gpu), gpuTitle(gpu));
  const { profile } = gpu.mig_instances.find(({ gpu_instance }) => gpu_instance === free[0]);
  return linkTo(sliceId(gpu, free[0]), `${(free.length === 1 && profile) || counted(free.length, "slice")} on ${gpuTitle(gpu)}`);
}

function freeTile({ gpus }) {
  const all = gpus.flatMap(({ availability }) => availability);
  const having = (wanted) => all.filter(({ state }) => state === wanted);
  const slices = having("free").filter(({ gpu_instance }) => known(gpu_instance)).length;
  const [wholeGpus, unknown] = [having("free").length - slices, having("unknown").length];
  if (unknown === all.length) return tile("Free", "unknown", figure("Unknown"));
  const count = [wholeGpus > 0 && counted(wholeGpus, "GPU"), slices > 0 && counted(slices, "slice")].filter(Boolean).join(", ");
  const obstacle = all.find(({ reason }) => reason.startsWith("node_"))?.detail;
  const links = html("div", "links", gpus.map(freeLink));
  return tile("Free", "free", figure(count || "None", obstacle ?? (unknown > 0 && `${unknown} unknown`)), links);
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
  const shown = reporting.length > 0 ? [figure(amount, unit), " ", scope && html("small", "", scope)] : "–";
  return tile(divisor > 1 ? "Mean utilization" : label, "", shown);
}
