"""A snapshot as utkuozdemir/nvidia_gpu_exporter would give it.

Its dashboards divide series by each other without `on()`, so a GPU's series have no label but `uuid`.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable

from ...model import Driver, DriverState, Gpu, MigInstance, Process, Snapshot, sum_if_known
from ..families import Families, Labels, number_label
from .nvidia_smi_names import COMPUTED, GPU, MIG, OLD_DRIVER, PREFIX, RENAMED_IN_DRIVER
from .rows import Alias

_NOT_AVAILABLE = "[N/A]"


class _NvidiaSmiFamilies(Families):
    def put(self, name: str, labels: Labels, value: float | None = 1) -> None:
        self.add(PREFIX + name, *COMPUTED[name], labels, value)

    def put_rows(self, rows: Iterable[Alias], labels: Labels, source: Gpu | MigInstance) -> None:
        for row in rows:
            self.add(PREFIX + row.name, row.kind, row.help, labels, row.value(source))


class FailedScrapes:
    """A scheme with one counter: the snapshots that were served while the driver was down. Each counts once."""

    def __init__(self) -> None:
        self._count, self._last_timestamp_seconds = 0, 0.0
        self._lock = threading.Lock()

    def __call__(self, snapshot: Snapshot) -> Families:
        out = _NvidiaSmiFamilies()
        with self._lock:
            if snapshot.driver.state is DriverState.DOWN and snapshot.timestamp_seconds != self._last_timestamp_seconds:
                self._count, self._last_timestamp_seconds = self._count + 1, snapshot.timestamp_seconds
            if snapshot.driver.state is not DriverState.RELEASED:
                out.put("failed_scrapes_total", {}, self._count)
        return out


def nvidia_smi_scheme(snapshot: Snapshot, with_pids: bool = False) -> Families:
    out, driver = _NvidiaSmiFamilies(), snapshot.driver
    if driver.state is not DriverState.RELEASED:  # letting go of the driver is no failure
        _collection(out, snapshot, with_pids)
    branch = driver.version.partition(".")[0]
    is_old_driver = branch.isdecimal() and int(branch) < RENAMED_IN_DRIVER
    for gpu in snapshot.gpus:
        labels = {"uuid": _bare(gpu.uuid)}
        if gpu.up:  # their alert for a missing GPU counts gpu_info
            _identity(out, driver, gpu, labels)
            out.put_rows(GPU, labels, gpu)
            if is_old_driver:
                out.put_rows(OLD_DRIVER, labels, gpu)
            _mig(out, gpu, labels)
        if with_pids and gpu.processes is not None:
            _compute_apps(out, gpu.processes, labels)
        for xid in gpu.xids:
            out.put("xid_errors_total", labels | {"xid": str(xid.code)}, xid.count)
            out.put("xid_last_timestamp_seconds", labels | {"xid": str(xid.code)}, xid.last_timestamp_seconds)
    return out


def _bare(uuid: str) -> str:
    return uuid.lower().removeprefix("gpu-").removeprefix("mig-")


def _collection(out: _NvidiaSmiFamilies, snapshot: Snapshot, with_pids: bool) -> None:
    answered = snapshot.driver.state is DriverState.UP
    out.put("last_collect_success", {}, answered)
    out.put("last_collect_success_timestamp_seconds", {}, snapshot.timestamp_seconds if answered else None)
    out.put("last_collect_duration_seconds", {}, snapshot.duration_seconds)
    out.put("nvml_return_code", {}, 0 if answered else snapshot.driver.error_code or -1)
    if with_pids:
        listed = answered and all(gpu.processes is not None for gpu in snapshot.gpus if gpu.up)
        out.put("compute_apps_last_collect_success", {}, listed)


def _identity(out: _NvidiaSmiFamilies, driver: Driver, gpu: Gpu, labels: Labels) -> None:
    info = gpu.info
    facts = {
        "name": gpu.name,
        "index": str(gpu.index),
        "driver_version": driver.version,
        "cuda_version": driver.cuda_version,
        "driver_model_current": info.get("driver_model", _NOT_AVAILABLE),
        "driver_model_pending": info.get("driver_model_pending", "" if "driver_model" in info else _NOT_AVAILABLE),
        "vbios_version": info.get("vbios_version", ""),
        "pci_bus_id": info.get("pci_bus_id", ""),
        "pci_sub_device_id": info.get("pci_subsystem_id", ""),
        "serial": info.get("serial", _NOT_AVAILABLE),
        "compute_cap": info.get("compute_capability", ""),
    }
    out.put("gpu_info", labels | facts)
    out.put("index", labels, gpu.index)
    out.put("count", labels, driver.device_count)
    if facts["compute_cap"].replace(".", "", 1).isdecimal():
        out.put("compute_cap", labels, float(facts["compute_cap"]))


def _mig(out: _NvidiaSmiFamilies, gpu: Gpu, labels: Labels) -> None:
    for device in gpu.mig_devices:
        facts = {
            "mig_uuid": _bare(device.uuid),
            "gpu_instance_id": str(device.gpu_instance),
            "compute_instance_id": number_label(device.compute_instance),
            "profile": device.profile,
        }
        out.put("mig_info", labels | facts)
    for instance in gpu.mig_instances:
        out.put_rows(MIG, labels | {"gpu_instance_id": str(instance.gpu_instance)}, instance)


def _compute_apps(out: _NvidiaSmiFamilies, processes: Iterable[Process], labels: Labels) -> None:
    by_pid: dict[int, list[Process]] = {}  # a process on two MIG instances is listed twice
    for process in processes:
        if "compute" in process.kinds:
            by_pid.setdefault(process.pid, []).append(process)
    out.put("compute_apps", labels, len(by_pid))
    for pid, entries in by_pid.items():
        own = labels | {"pid": str(pid), "process_name": entries[0].owner.command}
        sizes = [entry.memory_used_bytes for entry in entries]
        out.put("compute_app_info", own)
        out.put("compute_app_used_memory_bytes", own, sum_if_known(sizes))
