"""Our metrics that are not catalogue readings: name (without the prefix), further labels, help."""

from typing import NamedTuple

from ..catalogue import INFO, READINGS
from ..model import ALLOCATION_LABELS, Owner


class Name(NamedTuple):
    """The labels and help text of a metric that is not in the catalogue."""

    labels: tuple[str, ...]
    help: str


_OWNER = ("gpu_instance", *Owner._fields)
_ALLOCATION = ("gpu_instance", *ALLOCATION_LABELS)
_PROCESS = ("pid", *_OWNER)
_INSTANCE = ("gpu_instance", "profile")

# fmt: off
NODE = {
    "exporter_build_info": Name(("version", "source"), "The exporter's version, and where its readings come from: nvml, demo or replay."),
    "node_info": Name(("node",), "The node's name."),
    "num_devices": Name((), "Number of GPUs that the driver lists."),
    "node_health_status": Name((), "The verdict on what belongs to no listed GPU: 0 ok, 1 degraded, 2 failed. Absent where nothing can be said."),
    "node_problem": Name(("reason", "action"), "A current problem that belongs to no listed GPU, and what to do about it."),
    "node_next_step": Name(("action",), "A step to take for the node's own problems. The value is its place in the order, from 1."),
    "node_problem_since_timestamp_seconds": Name(("reason",), "Unix time at which a problem of the node began, or was first noticed."),
    "rule_errors_total": Name((), "Times that a health rule raised an exception. Its GPU then gets no ok."),
    "driver_up": Name((), "Whether the driver answers. Absent while it is released or asleep."),
    "driver_down_info": Name(("reason",), "Why the driver is down; /healthz has the cure."),
    "driver_released": Name((), "Whether the exporter has let go of the driver, after SIGUSR1."),
    "asleep": Name((), "Whether the driver is closed so that a laptop's unused GPU can sleep. That is no fault. There are then no readings."),
    "driver_info": Name(("driver_version", "cuda_version"), "The driver's version, and the newest CUDA that it runs."),
    "source_up": Name(("source",), "Whether a side source works: xid_events, kernel_log, history, books, processes, kubelet or slurm."),
    "read_duration_seconds": Name((), "How long this read took."),
    "driver_call_seconds_total": Name((), "Time that the exporter has spent in driver calls, added up over its threads. It includes waiting for a lock, but not for Xids."),
    "readings_skipped": Name(("priority",), "Readings, over all GPUs, that a slow driver left no time for in this read: vital, core or extra."),
    "worker_errors_total": Name((), "Errors of the exporter's own in the process that reads the driver, and deaths of it that no GPU caused."),
    "worker_restarts_total": Name((), "Times that the process which reads the driver was started again."),
}
GPU = {
    "up": Name((), "Whether the GPU could be read."),
    "info": Name(("node", "index", *INFO), "What and where the GPU is. A fact that it does not give is empty."),
    "fabric_info": Name(("cluster_uuid", "clique_id"), "The GPU's place on an NVLink fabric that spans machines. GPUs with both labels equal can reach each other."),
    "read_errors_total": Name((), "Readings left out because they failed, were impossible or were too slow."),
    "failed_readings": Name((), "Readings that the GPU supports, and that gave an error or an impossible value in this read."),
    "duty_cycle": Name((), "Utilization, from 0 to 100."),
    "power_usage_milliwatts": Name((), "Power draw in milliwatts."),
    "fanspeed_percent": Name((), "Speed of fan 0, as a percentage of its maximum."),
}
HEALTH = {
    "health_status": Name((), "The verdict: 0 ok, 1 degraded, 2 failed. Absent while the GPU cannot be read and no problem stands."),
    "health_problem": Name(("reason", "action"), "A current problem, and what to do about it."),
    "next_step": Name(("action",), "A step to take for the GPU's problems. The value is its place in the order, from 1."),
    "problem_since_timestamp_seconds": Name(("reason",), "Unix time at which a current problem began, or was first noticed."),
    "free": Name(("gpu_instance", "reason"), "Whether this GPU or GPU instance can be given a new job. `reason` says why not."),
    "problem_victim": Name(("reason", *Owner._fields), "An owner who was on the GPU when a current problem began, or while a reading showed it."),
    "faults_total": Name(("reason",), "Times that the GPU went from working to failed, over restarts and reboots. Every reason starts at 0, so increase() sees a first failure."),
    "xid_watched": Name((), "Whether the GPU's Xid events are being listened for."),
    "xid_errors_total": Name(("xid",), "Xid errors in this boot."),
    "xid_last_timestamp_seconds": Name(("xid",), "Unix time of the latest Xid with this code."),
}
MIG_READINGS = {
    row.key: row for row in READINGS
    if row.exported and (row.group == "gpm" or row.key in ("memory_total_bytes", "memory_used_bytes", "memory_free_bytes"))
}
MIG = {
    "mig_info": Name(("gpu_instance", "compute_instance", "profile", "mig_uuid"), "A MIG device."),
    **{f"mig_{row.metric}": Name((*_INSTANCE, *row.labels), f"Per GPU instance: {row.help}") for row in MIG_READINGS.values()},
}
WORKLOADS = {
    "workload_memory_used_bytes": Name(_OWNER, "Memory that this owner's processes hold."),
    "workload_utilization_ratio": Name(_OWNER, "Share of the time in which this owner's processes ran a kernel."),
    "workload_tenant_info": Name((*_OWNER, "tenant"), "Who pays for this owner. The number is the same for all of a tenant's workloads and allocations on one GPU."),
    "workload_working": Name(_OWNER, "Whether this owner's tenant has done any work since the last read. Absent where that is unknown."),
    "workload_spinning": Name(_OWNER, "Whether this owner's tenant looks busy and does no work: full utilization, near idle power, no data moved."),
    "workload_idle_duration_seconds": Name(_OWNER, "How long this owner's tenant has done no work, on end. 0 while it works."),
    "workload_held_seconds_total": Name(_OWNER, "This owner's share of the time for which the GPU was held."),
    "workload_busy_seconds_total": Name(_OWNER, "The part of the held time in which kernels or video engines did work."),
    "workload_idle_seconds_total": Name(_OWNER, "The part of the held time in which no work was done."),
    "workload_reclaimable_seconds_total": Name(_OWNER, "The part of the idle time in stretches of 15 minutes or more with no work."),
    "workload_spinning_seconds_total": Name(_OWNER, "The part of the idle time in which the GPU looked busy."),
    "workload_failed_seconds_total": Name(_OWNER, "The part of the held time in which the GPU had failed."),
    "workload_energy_joules_total": Name(_OWNER, "This owner's share of the GPU's energy."),
    "workload_system_info": Name(_OWNER, "This owner is the desktop or the driver, such as Xorg, and holds nothing."),
    "owners_known": Name((), "Whether the GPU's processes can be listed and seen. If not, no workload does not mean no user."),
    "held": Name(("gpu_instance",), "Whether a tenant was given this GPU or GPU instance, or runs on it. Absent where that is unknown."),
    "allocation_info": Name(_ALLOCATION, "A container or job that a scheduler gave this GPU or GPU instance."),
    "allocation_tenant_info": Name((*_ALLOCATION, "tenant"), "Who pays for this allocation, by the numbers of workload_tenant_info."),
    "allocation_idle_duration_seconds": Name(_ALLOCATION, "How long the tenant has done no work, on end. Only while it has no process there."),
    "allocation_seconds_total": Name(_ALLOCATION, "GPU time that a scheduler gave: the tenant's held time plus the unused time."),
    "allocation_unused_seconds_total": Name(_ALLOCATION, "The part of the allocated time in which the tenant had no process there."),
    "allocation_unused_energy_joules_total": Name(_ALLOCATION, "The energy of the unused time."),
    "allocation_unused_failed_seconds_total": Name(_ALLOCATION, "The part of the unused time in which the GPU had failed."),
    "slurm_job_info": Name(("slurm_job", "slurm_account", "slurm_partition", "slurm_array_task"), "What Slurm's prolog said of a job that has totals on this GPU."),
    "capacity_seconds_total": Name((), "The GPU's time while the exporter watched: held, unused and unallocated time together."),
    "capacity_energy_joules_total": Name((), "The energy of that time."),
    "unallocated_seconds_total": Name((), "GPU time that was billed to nobody."),
    "unallocated_failed_seconds_total": Name((), "The part of the unallocated time in which the GPU had failed."),
    "unallocated_energy_joules_total": Name((), "Energy that was billed to nobody."),
    "process_info": Name((*_PROCESS, "type"), "A process on the GPU. Only with --collector.processes."),
    "process_memory_used_bytes": Name(_PROCESS, "Memory that the process holds. Only with --collector.processes."),
    "process_utilization_ratio": Name(_PROCESS, "Share of the time in which the process ran a kernel. Only with --collector.processes."),
}
# fmt: on
NAMES = NODE | GPU | HEALTH | MIG | WORKLOADS
