// The list of events. The snapshot has the latest; the older ones are fetched when the reader asks for them.
"use strict";

const EVENTS_SHOWN = { first: 8, more: 50, failures: 8 };
const SAME_EVENT_SECONDS = 60;

const eventList = { shown: EVENTS_SHOWN.first, older: null, error: "" };

/** While the driver is released or down, a GPU that is not listed may well be there still. */
function eventSubject({ driver, gpus }, { uuid, index }) {
  const gpu = gpus.find((each) => each.uuid === uuid);
  if (gpu) return gpuTitle(gpu);
  if (!uuid || !known(index)) return uuid || "Node";
  return `${driver.state === "up" ? "Former GPU" : "GPU"} ${index}`;
}

function eventRow(snapshot, event, link) {
  const { timestamp_seconds: time, kind, detail, health, victims = [], times } = event;
  const tone = kind === "resolved" ? "ok" : health && health !== "ok" ? health : "unknown";
  return html("li", "event",
    html("span", "quiet", clockTime(time)),
    html("strong", tone, eventSubject(snapshot, event)),
    html("span", "", detail, times > 1 && ` ${whole(times)} times.`, " ", kind !== "resolved" && namesSentence("Affected", victims)),
    link,
  );
}

/** An Xid that harms a GPU is recorded twice: as the Xid, and as the problem that it begins. One row is enough. */
function distinctEvents(events) {
  const problems = events.filter(({ kind }) => kind === "problem");
  const isSame = (xid, problem) =>
    problem.uuid === xid.uuid && problem.detail === xid.detail &&
    Math.abs(problem.timestamp_seconds - xid.timestamp_seconds) < SAME_EVENT_SECONDS;
  return events.filter((event) => event.kind !== "xid" || !problems.some((problem) => isSame(event, problem)));
}

function showEvents(snapshot) {
  const { shown, older, error } = eventList;
  const byId = new Map([...(older ?? []), ...snapshot.events].map((event) => [event.id, event]));
  if (older) eventList.older = [...byId.values()];
  // An Xid that is found late, as in the kernel log at the start, is recorded after newer events.
  const events = distinctEvents([...byId.values()]).sort((a, b) => b.timestamp_seconds - a.timestamp_seconds || b.id - a.id);
  const failures = events.slice(shown).filter(({ kind, health }) => kind === "problem" && health === "failed");
  const row = (event) => eventRow(snapshot, event, ["problem", "xid"].includes(event.kind) && minutesBeforeLink(event));
  const rows = (some) => html("ul", "", some.map(row));
  show("events",
    html("h2", "", "Events"),
    events.length > 0 ? rows(events.slice(0, shown)) : html("p", "quiet", "None so far."),
    failures.length > 0 && section("Earlier failures", rows(failures.slice(0, EVENTS_SHOWN.failures))),
    error && html("p", "aside", `Cannot get the older events. ${error}`),
    (events.length > shown || error) && withId("older-events", html("button", "", "Show older events")),
  );
}

async function loadOlderEvents() {
  const { events = eventList.older, error } = await ask("events");
  Object.assign(eventList, { older: events, error, shown: eventList.shown + EVENTS_SHOWN.more });
}
