// Who is on a GPU or a MIG slice.
"use strict";

const OWNERS_SHOWN = 5;

const healthOf = ({ verdict }) => verdict?.health ?? "unknown";
const running = ({ workloads }) => workloads.filter(({ processes }) => processes > 0);
const sliceNumbers = (gpu) => gpu.mig_instances.map(({ gpu_instance }) => gpu_instance);

/** The slice that a workload or an allocation is on. Null for the whole GPU, and for a slice that is not listed. */
const placeOf = (gpu, { gpu_instance }) => (sliceNumbers(gpu).includes(gpu_instance) ? gpu_instance : null);

/** Of a slice, or with `instance` null of a GPU that has none. */
const availabilityOf = (gpu, instance) => gpu.availability.find(({ gpu_instance }) => gpu_instance === instance) ?? {};

function availabilityLine({ state, detail }) {
  const start = { unknown: "Not known to be free", unusable: "Not for new jobs" }[state];
  return start && html("p", "quiet", `${start}: ${detail}.`);
}

/** The most telling name first. */
function ownerNames({ user, command, container, namespace, pod, slurm_job }) {
  return unique([[namespace, pod].filter(Boolean).join("/"), slurm_job && `Slurm job ${slurm_job}`, container, user, command]);
}

function ownerRow(owner, ...figures) {
  const [title = "Unnamed owner", ...rest] = ownerNames(owner);
  return html("li", "row", html("span", "", title, html("small", "", joined(...rest))), html("span", "figures", figures));
}

/** What the exporter says of a tenant that does no work, or else false. */
function idleNote({ working, spinning, idle_duration_seconds: seconds }, word) {
  const since = seconds >= 60 ? ` for ${duration(seconds)}` : "";
  return working === false && html("small", "idle", (spinning ? "spinning" : word) + since);
}

function workloadRow(workload) {
  const { owner, memory_used_bytes: bytes, utilization_ratio: busy, working, is_system } = workload;
  const use = idleNote(workload, "idle") || (busy >= 0.005 ? html("small", "", `${percent(busy)} busy`) : working && html("small", "", "working"));
  return ownerRow(owner, known(bytes) && size(bytes), is_system ? html("small", "", "system") : use);
}

/** The workloads on a slice or a GPU, busiest first, and then those who were given it and run nothing on it. */
function ownerList(gpu, instance) {
  const here = (each) => placeOf(gpu, each) === instance;
  const more = (a, b, key) => (b[key] ?? 0) - (a[key] ?? 0);
  const workloads = running(gpu).filter(here);
  workloads.sort((a, b) => a.is_system - b.is_system || more(a, b, "utilization_ratio") || more(a, b, "memory_used_bytes"));
  const unlisted = gpu.allocations.filter((given) => here(given) && !workloads.some(({ tenant }) => tenant === given.tenant));
  const rows = [
    ...workloads.map(workloadRow),
    ...unlisted.map((given) => ownerRow(given, "allocated", idleNote(given, given.is_unused ? "no process" : "idle"))),
  ];
  return rows.length > 0 && foldedList(`owners-${gpu.uuid}-${instance}`, rows, OWNERS_SHOWN);
}

/** Each name says what kind of owner it is, as in the log and in `check`. */
function shortNames(owners) {
  return unique(owners.map((owner) => {
    if (owner.slurm_job) return `job ${owner.slurm_job}${owner.user ? ` (${owner.user})` : ""}`;
    if (owner.pod) return `pod ${ownerNames(owner)[0]}`;
    const label = ["namespace", "container", "user", "command"].find((each) => owner[each]);
    return label && `${label} ${owner[label]}`;
  }));
}

function namesSentence(title, owners) {
  const names = shortNames(owners);
  const more = names.length > OWNERS_SHOWN ? ` and ${names.length - OWNERS_SHOWN} more` : "";
  return names.length > 0 && `${title}: ${names.slice(0, OWNERS_SHOWN).join(", ")}${more}.`;
}

/** For a GPU that cannot be read, and so lists no processes. */
function occupantList(gpu) {
  const rows = shortNames(gpu.occupants).map((name) => html("li", "row", name));
  const list = foldedList(`occupants-${gpu.uuid}`, rows, OWNERS_SHOWN);
  if (healthOf(gpu) === "unknown") return rows.length > 0 && section("Last used by", list);
  return section("Drain or warn", rows.length > 0 ? list : html("p", "quiet", "Nobody is known to be on it."));
}

function hiddenNames({ hidden_labels: hidden }) {
  const how = "To show them, log in, or start the exporter with --workloads.labels user,command,container,namespace,pod,slurm_job";
  return hidden.length > 0 && html("p", "aside", withFlags(`The names of users and programs are hidden. ${how}`));
}
