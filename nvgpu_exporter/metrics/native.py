"""Our own naming scheme, `nvidia_gpu_*`."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache

from .. import __version__
from ..catalogue import INFO, PREFIX, Priority, kind_of, priority_of, row_and_labels
from ..model import ALLOCATION_LABELS, DriverState, Gpu, Owner, Snapshot, Verdict
from .families import Families, Labels, number_label
from .names import MIG_READINGS, NAMES

_DESCRIBED = {name: (PREFIX + name, kind_of(name), described.help) for name, described in NAMES.items()}
_INHERITED = (
    ("duty_cycle", "utilization_ratio", 100),
    ("power_usage_milliwatts", "power_watts", 1000),
    ("fanspeed_percent", "fan_speed_ratio.0", 100),
)


class _NativeFamilies(Families):
    def put(self, name: str, labels: Labels, value: float | None = 1) -> None:
        full_name, kind, text = _DESCRIBED[name]
        self.add(full_name, kind, text, labels, value)


def native_scheme(snapshot: Snapshot) -> Families:
    out = _NativeFamilies()
    _node(out, snapshot)
    for gpu in snapshot.gpus:
        labels = {"minor_number": number_label(gpu.minor_number), "uuid": gpu.uuid, "name": gpu.name}
        facts = {fact: gpu.info.get(fact, "") for fact in INFO}
        out.put("info", labels | {"node": snapshot.node, "index": str(gpu.index)} | facts)
        for part in (_readings, _mig, _health, _workloads, _allocations, _capacity, _processes):
            part(out, gpu, labels)
        counts = dict.fromkeys(snapshot.failure_reasons, 0) | dict(gpu.faults_total)
        if counts:  # dozens of series, most of them 0
            faults = out.family(*_DESCRIBED["faults_total"])
            faults.labels += [labels] * len(counts)
            faults.more_labels += _reason_labels(tuple(counts))
            faults.values += counts.values()
    return out


@lru_cache(maxsize=16)
def _reason_labels(reasons: tuple[str, ...]) -> list[Labels]:
    return [{"reason": reason} for reason in reasons]


def _node(out: _NativeFamilies, snapshot: Snapshot) -> None:
    driver = snapshot.driver
    out.put("exporter_build_info", {"version": __version__, "source": snapshot.source})
    out.put("node_info", {"node": snapshot.node})
    out.put("driver_released", {}, driver.state is DriverState.RELEASED and not driver.is_asleep)
    out.put("asleep", {}, driver.is_asleep)
    if driver.state is DriverState.UP:
        out.put("driver_up", {})
        out.put("driver_info", {"driver_version": driver.version, "cuda_version": driver.cuda_version})
    elif driver.state is DriverState.DOWN:
        out.put("driver_up", {}, 0)
        out.put("driver_down_info", {"reason": driver.reason})
    _verdict(out, snapshot.verdict, "node_", "node_problem", {})
    out.put("rule_errors_total", {}, snapshot.rule_errors)
    out.put("num_devices", {}, driver.device_count)
    for source, works in snapshot.sources.items():
        out.put("source_up", {"source": source}, works)
    out.put("read_duration_seconds", {}, snapshot.duration_seconds)
    out.put("driver_call_seconds_total", {}, snapshot.driver_call_seconds)
    out.put("worker_restarts_total", {}, snapshot.worker_restarts)
    out.put("worker_errors_total", {}, snapshot.worker_errors)
    if any(gpu.up for gpu in snapshot.gpus):
        skipped = Counter(priority_of(key) for gpu in snapshot.gpus for key in gpu.skipped_readings)
        for priority in Priority:
            out.put("readings_skipped", {"priority": priority.name.lower()}, skipped[priority])


@lru_cache(maxsize=4096)
def _series_of(key: str) -> tuple[str, str, str, Labels] | None:
    row, labels = row_and_labels(key)
    return (PREFIX + row.metric, row.kind, row.help, labels) if row.exported else None


def _readings(out: _NativeFamilies, gpu: Gpu, labels: Labels) -> None:
    out.put("up", labels, gpu.up)
    out.put("read_errors_total", labels, gpu.read_errors)
    if gpu.readings.get("fabric_ready") and (cluster := gpu.info.get("fabric_cluster_uuid")):
        out.put("fabric_info", labels | {"cluster_uuid": cluster, "clique_id": gpu.info["fabric_clique_id"]})
    for name, key, factor in _INHERITED:
        if key in gpu.readings:
            out.put(name, labels, round(gpu.readings[key] * factor))
    for key, value in gpu.readings.items():
        if series := _series_of(key):
            name, kind, text, more = series
            out.add(name, kind, text, labels, value, more)


def _mig(out: _NativeFamilies, gpu: Gpu, labels: Labels) -> None:
    for device in gpu.mig_devices:
        ids = {"gpu_instance": str(device.gpu_instance), "compute_instance": number_label(device.compute_instance)}
        out.put("mig_info", labels | ids | {"profile": device.profile, "mig_uuid": device.uuid})
    for instance in gpu.mig_instances:
        own = labels | {"gpu_instance": str(instance.gpu_instance), "profile": instance.profile}
        for key, value in instance.readings.items():
            if key in MIG_READINGS and (series := _series_of(key)):
                out.put(f"mig_{MIG_READINGS[key].metric}", own | series[3], value)


def _verdict(out: _NativeFamilies, verdict: Verdict | None, prefix: str, problem_name: str, labels: Labels) -> None:
    if verdict:
        out.put(f"{prefix}health_status", labels, verdict.health.value)
        for problem in verdict.problems:
            own = labels | {"reason": problem.reason}
            out.put(problem_name, own | {"action": problem.action})
            out.put(f"{prefix}problem_since_timestamp_seconds", own, problem.since_seconds)
        for place, step in enumerate(verdict.next_steps, 1):
            out.put(f"{prefix}next_step", labels | {"action": step.action}, place)


def _health(out: _NativeFamilies, gpu: Gpu, labels: Labels) -> None:
    _verdict(out, gpu.verdict, "", "health_problem", labels)
    for problem in gpu.verdict.problems if gpu.verdict else ():
        for victim in problem.victims:
            out.put("problem_victim", {**labels, "reason": problem.reason, **victim._asdict()})
    for part in gpu.availability:
        own = labels | {"gpu_instance": number_label(part.gpu_instance), "reason": part.reason}
        out.put("free", own, part.state == "free")
    if gpu.up:
        out.put("failed_readings", labels, len(gpu.failed_readings))
        out.put("xid_watched", labels, gpu.xids_watched)
    for xid in gpu.xids:
        own = labels | {"xid": str(xid.code)}
        out.put("xid_errors_total", own, xid.count)
        out.put("xid_last_timestamp_seconds", own, xid.last_timestamp_seconds)


def _owned(labels: Labels, gpu_instance: int | None, owner: Owner) -> Labels:
    return {**labels, "gpu_instance": number_label(gpu_instance), **owner._asdict()}


def _workloads(out: _NativeFamilies, gpu: Gpu, labels: Labels) -> None:
    for workload in gpu.workloads:
        own = _owned(labels, workload.gpu_instance, workload.owner)
        out.put("workload_memory_used_bytes", own, workload.memory_used_bytes)
        out.put("workload_utilization_ratio", own, workload.utilization_ratio)
        out.put("workload_held_seconds_total", own, workload.held_seconds)
        out.put("workload_busy_seconds_total", own, workload.busy_seconds)
        out.put("workload_idle_seconds_total", own, workload.idle_seconds)
        out.put("workload_energy_joules_total", own, workload.energy_joules)
        out.put("workload_reclaimable_seconds_total", own, workload.reclaimable_seconds)
        out.put("workload_spinning_seconds_total", own, workload.spinning_seconds)
        out.put("workload_failed_seconds_total", own, workload.failed_seconds)
        if workload.is_system:
            out.put("workload_system_info", own)
        if workload.tenant is not None:
            out.put("workload_tenant_info", own | {"tenant": str(workload.tenant)})
        if workload.working is not None:
            out.put("workload_working", own, workload.working)
            out.put("workload_spinning", own, workload.spinning)
            out.put("workload_idle_duration_seconds", own, workload.idle_duration_seconds)
    if not gpu.up:
        return
    out.put("owners_known", labels, gpu.owners_known)
    instances: list[int | None] = [each.gpu_instance for each in gpu.mig_instances]
    for instance in instances or [None]:
        out.put("held", labels | {"gpu_instance": number_label(instance)}, gpu.is_held(instance))


def _allocated(labels: Labels, gpu_instance: int | None, owner: Owner) -> Labels:
    names = {label: getattr(owner, label) for label in ALLOCATION_LABELS}
    return {**labels, "gpu_instance": number_label(gpu_instance), **names}


def _allocations(out: _NativeFamilies, gpu: Gpu, labels: Labels) -> None:
    for allocation in gpu.allocations:
        own = _allocated(labels, allocation.gpu_instance, allocation.owner)
        out.put("allocation_info", own)
        if allocation.tenant is not None:
            out.put("allocation_tenant_info", own | {"tenant": str(allocation.tenant)})
        if allocation.is_unused:
            out.put("allocation_idle_duration_seconds", own, allocation.idle_duration_seconds)
    for total in gpu.allocation_totals:
        own = _allocated(labels, total.gpu_instance, total.owner)
        out.put("allocation_seconds_total", own, total.allocated_seconds)
        out.put("allocation_unused_seconds_total", own, total.unused_seconds)
        out.put("allocation_unused_energy_joules_total", own, total.unused_energy_joules)
        out.put("allocation_unused_failed_seconds_total", own, total.unused_failed_seconds)
    for job in gpu.slurm_jobs:
        said = {"slurm_account": job.account, "slurm_partition": job.partition, "slurm_array_task": job.array_task}
        out.put("slurm_job_info", labels | {"slurm_job": job.slurm_job} | said)


def _capacity(out: _NativeFamilies, gpu: Gpu, labels: Labels) -> None:
    if capacity := gpu.capacity:
        out.put("capacity_seconds_total", labels, capacity.seconds)
        out.put("capacity_energy_joules_total", labels, capacity.energy_joules)
        out.put("unallocated_seconds_total", labels, capacity.unallocated_seconds)
        out.put("unallocated_failed_seconds_total", labels, capacity.unallocated_failed_seconds)
        out.put("unallocated_energy_joules_total", labels, capacity.unallocated_energy_joules)


def _processes(out: _NativeFamilies, gpu: Gpu, labels: Labels) -> None:
    for process in gpu.processes or ():
        own = _owned(labels, process.gpu_instance, process.owner) | {"pid": str(process.pid)}
        out.put("process_info", own | {"type": "+".join(process.kinds)})
        out.put("process_memory_used_bytes", own, process.memory_used_bytes)
        out.put("process_utilization_ratio", own, process.utilization_ratio)
