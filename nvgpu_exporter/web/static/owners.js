// Who holds a GPU or a MIG slice, and what is free. The rule for "free" is the same as that of `top --free`.
"use strict";

const OWNERS_SHOWN = 5;
const OVERHEAD_BYTES = 512 * MIB; // used memory that no process accounts for, on a GPU whose processes are all known
const PROHIBITED = 2; // a compute mode

const problemsOf = ({ verdict }) => verdict?.problems ?? [];
const healthOf = ({ verdict }) => verdict?.health ?? "unknown";
const running = ({ workloads }) => workloads.filter(({ processes }) => processes > 0);
const sliceNumbers = (gpu) => gpu.mig_instances.map(({ gpu_instance }) => gpu_instance);

/** The slice that a workload or an allocation is on. Null for the whole GPU, and for a slice that is not listed. */
const placeOf = (gpu, { gpu_instance }) => (sliceNumbers(gpu).includes(gpu_instance) ? gpu_instance : null);

/** Why no GPU of this node should get new work, if that is so. */
function nodeObstacle(snapshot) {
  const problems = [snapshot, ...snapshot.gpus].flatMap(problemsOf);
  if (problems.some(({ action }) => action === "reboot_node")) return "the node needs a reboot";
  return healthOf(snapshot) === "failed" && "the node has failed";
}

/** Of a slice, or with `instance` null of the whole GPU: `free`, `held`, `unknown` or `unusable`, and why. */
function availability(snapshot, gpu, instance) {
  const holders = [...running(gpu).filter(({ is_system }) => !is_system), ...gpu.allocations];
  if (holders.some((holder) => placeOf(gpu, holder) === instance)) return { state: "held" };
  if (!gpu.up && healthOf(gpu) === "failed") return { state: "unusable", why: "the GPU has failed" };
  if (!gpu.up || !gpu.owners_known) return { state: "unknown", why: "the GPU's processes cannot be seen" };
  if (holders.some((holder) => placeOf(gpu, holder) === null)) return { state: "unknown", why: "an owner's slice is not known" };
  const namedBytes = sum(running(gpu).map(({ memory_used_bytes }) => memory_used_bytes ?? 0));
  if (gpu.readings.memory_used_bytes - namedBytes >= OVERHEAD_BYTES) {
    return { state: "unknown", why: "memory is in use by no known process" };
  }
  const why =
    (healthOf(gpu) === "failed" && "the GPU has failed") ||
    nodeObstacle(snapshot) ||
    (gpu.readings.compute_mode === PROHIBITED && "its compute mode admits no process") ||
    (instance === null && gpu.readings.mig_mode_enabled && "it is in MIG mode, and no slice can be seen");
  return why ? { state: "unusable", why } : { state: "free" };
}

/** All that a job could be given: each slice, and each GPU that has no slices. */
function devices(snapshot) {
  return snapshot.gpus.flatMap((gpu) =>
    (gpu.mig_instances.length > 0 ? sliceNumbers(gpu) : [null]).map((instance) => ({
      gpu, instance, ...availability(snapshot, gpu, instance),
    })),
  );
}

function availabilityLine({ state, why }) {
  if (state === "unknown") return html("p", "quiet", `Owners unknown: ${why}.`);
  return state === "unusable" && html("p", "quiet", `Nobody holds it, but ${why}.`);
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
function ownerList(snapshot, gpu, instance) {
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
function victimNames(victims) {
  return unique(victims.map((owner) => {
    if (owner.slurm_job) return `Slurm job ${owner.slurm_job}${owner.user ? ` (${owner.user})` : ""}`;
    if (owner.pod) return `pod ${ownerNames(owner)[0]}`;
    const label = ["namespace", "container", "user", "command"].find((each) => owner[each]);
    return label && `${label} ${owner[label]}`;
  }));
}

const victimsSentence = (victims) => victimNames(victims).length > 0 && `It hit ${victimNames(victims).join(", ")}.`;

/** A GPU that cannot be read lists no processes. This lists those who were on it, or were given it. */
function lastOwners(gpu) {
  const names = victimNames([...problemsOf(gpu).flatMap(({ victims }) => victims), ...gpu.allocations]);
  const rows = names.map((name) => html("li", "row", name));
  const list = foldedList(`last-owners-${gpu.uuid}`, rows, OWNERS_SHOWN);
  if (healthOf(gpu) === "unknown") return rows.length > 0 && section("Given to", list);
  return section("Drain or warn", rows.length > 0 ? list : html("p", "quiet", "Nobody is known to have been on it."));
}
