"""A snapshot as dcgm-exporter would give it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

from ...health.xids import UNKNOWN_XID, XIDS
from ...model import POD_LABELS, Gpu, MigInstance, Snapshot, sum_if_known
from ..families import Families, Labels
from .dcgm_names import BOARD, COMPUTED, OWN, PER_POD
from .rows import Alias


def dcgm_scheme(snapshot: Snapshot, host_labels: Sequence[str] = ("Hostname",), per_pod: bool = False) -> Families:
    """With `per_pod`, a shared GPU has series for each of its pods, as under `--kubernetes-virtual-gpus`."""
    out = Families()
    for gpu in snapshot.gpus:
        identity = _identity(snapshot, gpu, host_labels)
        instances: Sequence[MigInstance | None] = gpu.mig_instances or [None]
        for instance in instances:
            device, source = identity | _instance_labels(instance), instance or gpu
            pods = _pods(gpu, instance)
            is_split = per_pod and len(pods) > 1
            for pod, job in product(pods if is_split else [_in_common(pods)], _jobs(gpu, instance)):
                labels = device | pod | job
                for row in OWN:
                    is_per_pod = is_split and row in PER_POD
                    _put(out, row, labels, _pod_value(row, gpu, instance, pod) if is_per_pod else row.value(source))
                _put_computed(out, "DCGM_FI_DEV_FB_USED_PERCENT", labels, _used_share(source))
                _put_board(out, snapshot, gpu, labels)
            for row in PER_POD if is_split else ():
                _put(out, row, device, row.value(source))
    return out


def _identity(snapshot: Snapshot, gpu: Gpu, host_labels: Sequence[str]) -> Labels:
    return {
        "gpu": str(gpu.index),
        "UUID": gpu.uuid,
        "pci_bus_id": gpu.info.get("pci_bus_id", ""),
        "device": f"nvidia{gpu.index}",  # theirs follows the index, though /dev/nvidiaN follows the minor number
        "modelName": gpu.name,
        **dict.fromkeys(host_labels, snapshot.node),
        "DCGM_FI_DRIVER_VERSION": snapshot.driver.version,
        "DCGM_FI_SYSTEM_DRIVER_VERSION": snapshot.driver.version,  # its name since 4.9
    }


def _instance_labels(instance: MigInstance | None) -> Labels:
    return {"GPU_I_PROFILE": instance.profile, "GPU_I_ID": str(instance.gpu_instance)} if instance else {}


def _pod_labels(tenant: object) -> Labels:
    return {label: value for label in POD_LABELS if (value := getattr(tenant, label))}


def _pods(gpu: Gpu, instance: MigInstance | None) -> list[Labels]:
    """Each once, though a container can be given several replicas of one GPU."""
    wanted = instance.gpu_instance if instance else None
    pods = (_pod_labels(held) for held in gpu.allocations if held.gpu_instance == wanted)
    return list({tuple(labels.items()): labels for labels in pods if labels}.values())


def _jobs(gpu: Gpu, instance: MigInstance | None) -> list[Labels]:
    """dcgm-exporter repeats a device's series for each job that its mapping file names."""
    wanted = instance.gpu_instance if instance else None
    jobs = dict.fromkeys(held.slurm_job for held in gpu.allocations if held.gpu_instance == wanted)
    return [{"hpc_job": job} for job in jobs if job] or [{}]


def _in_common(pods: list[Labels]) -> Labels:
    """To name just one of a GPU's pods would charge it with the use of all."""
    first, *others = pods or [{}]
    return {label: value for label, value in first.items() if all(pod.get(label) == value for pod in others)}


def _pod_value(row: Alias, gpu: Gpu, instance: MigInstance | None, pod: Labels) -> float | None:
    wanted = instance.gpu_instance if instance else None
    parts = [
        workload.utilization_ratio if row.key == "utilization_ratio" else workload.memory_used_bytes
        for workload in gpu.workloads
        if workload.processes and workload.gpu_instance == wanted and _pod_labels(workload.owner) == pod
    ]
    value = sum_if_known(parts) if parts else None
    return None if value is None else row.scale.convert(value)


def _used_share(source: Gpu | MigInstance) -> float | None:
    """A driver that gives no reserve counts it as used."""
    used, total, reserved = (source.readings.get(f"memory_{part}_bytes") for part in ("used", "total", "reserved"))
    usable = (total or 0) - (reserved or 0)
    return None if used is None or usable <= 0 else used / usable


def _put_computed(out: Families, name: str, labels: Labels, value: float | None) -> None:
    out.add(name, *COMPUTED[name], labels, value)


def _put(out: Families, row: Alias, labels: Labels, value: float | None) -> None:
    out.add(row.name, row.kind, row.help, labels, value)


def _put_board(out: Families, snapshot: Snapshot, gpu: Gpu, labels: Labels) -> None:
    def put(name: str, value: float | None, **more: str) -> None:
        _put_computed(out, name, labels | more, value)

    for row in BOARD:
        _put(out, row, labels, row.value(gpu))
    if gpu.up:
        put("DCGM_FI_DEV_COUNT", snapshot.driver.device_count)
    sent, received = gpu.rates.get("nvlink_bytes_total.tx"), gpu.rates.get("nvlink_bytes_total.rx")
    if sent is not None and received is not None:
        put("DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL", (sent + received) // (1024 * 1000))
        put("DCGM_FI_DEV_NVLINK_THROUGHPUT_BYTES_PER_SECOND", sent + received)
    # The Xid stays while its GPU is down, which is when it is wanted most.
    for xid in gpu.xids:
        put("DCGM_EXP_XID_ERRORS_TOTAL", xid.count, xid=str(xid.code))
    if gpu.xids or gpu.xids_watched:
        code = max(gpu.xids, key=lambda xid: xid.last_timestamp_seconds).code if gpu.xids else 0
        meaning = XIDS.get(code, UNKNOWN_XID).meaning if gpu.xids else "No Error"
        for name in ("DCGM_FI_DEV_XID_ERRORS", "DCGM_FI_DEV_XID_ERROR"):
            put(name, code, err_code=str(code), err_msg=meaning)
