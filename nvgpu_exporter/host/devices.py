"""From the device ids that schedulers use to GPUs and GPU instances."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..model.raw import RawGpu, Status

_REPLICA = re.compile(r"(?:::|/vgpu)[0-9]+$")  # time-slicing and MPS: NVIDIA's plugin, and GKE's
_DRA_MIG = re.compile(r"(gpu-[0-9]+-mig-.+)-[0-9]+-[0-9]+")


class GpuPart(NamedTuple):
    """A whole GPU, or one of its GPU instances."""

    uuid: str
    gpu_instance: int | None = None


class KnownGpus:
    """Each GPU as it last was when it could be read. One that is down keeps its devices, and so its tenants."""

    def __init__(self) -> None:
        self._gpus: dict[str, RawGpu] = {}

    def update(self, gpus: Sequence[RawGpu]) -> list[RawGpu]:
        """All that were ever seen. Those of this read come last, so an index that was reassigned names its new GPU."""
        for gpu in gpus:
            is_whole = gpu.status is Status.OK and "mig_devices" not in (*gpu.failed_readings, *gpu.skipped_readings)
            if gpu.uuid and (is_whole or gpu.uuid not in self._gpus):
                self._gpus[gpu.uuid] = gpu
        current = {gpu.uuid for gpu in gpus}
        return sorted(self._gpus.values(), key=lambda gpu: gpu.uuid in current)


def devices_by_slurm_id(gpus: Iterable[RawGpu]) -> dict[str, GpuPart]:
    """Every id by which a mapping file may name one of these devices. A number is NVML's index."""
    by_id = {}
    for gpu in gpus:
        for name in (gpu.uuid, str(gpu.index)):
            by_id[name] = GpuPart(gpu.uuid)
            for mig in gpu.mig_devices:
                by_id[f"{name}.{mig.gpu_instance}"] = by_id[mig.uuid] = GpuPart(gpu.uuid, mig.gpu_instance)
    return by_id


def devices_by_kubelet_id(gpus: Iterable[RawGpu]) -> dict[str, GpuPart]:
    """Every id by which a device plugin or DRA driver may name one of these devices.

    gpushare's `<uuid>-_-<n>` and HAMi's `<uuid>-<n>` are not among them: their UUID is not that of the pod's GPU.
    """
    by_id = {}
    for gpu in gpus:
        minor = gpu.minor_number
        by_id.update(dict.fromkeys((gpu.uuid, f"nvidia{minor}", f"gpu-{minor}"), GpuPart(gpu.uuid)))
        for mig in gpu.mig_devices:
            old_id = f"MIG-{gpu.uuid}/{mig.gpu_instance}/{mig.compute_instance}"
            ids = mig.uuid, old_id, f"nvidia{minor}/gi{mig.gpu_instance}"
            by_id.update(dict.fromkeys(ids, GpuPart(gpu.uuid, mig.gpu_instance)))
        for instance in gpu.mig_instances:
            # DRA names the profile and not the instance, which is thus known only if no other has that profile.
            name = f"gpu-{minor}-mig-{instance.profile.replace('.', '').replace('+', '-')}"
            by_id[name] = GpuPart(gpu.uuid, None if name in by_id else instance.gpu_instance)
    by_id.pop("", None)
    return by_id


def find_device(by_id: Mapping[str, GpuPart], device_id: str) -> GpuPart | None:
    """A DRA name whose profile is not known, or is a number as in older drivers, still names its GPU."""
    return by_id.get(device_id) or by_id.get(device_id.partition("-mig-")[0])


def is_replica(device_id: str) -> bool:
    return bool(_REPLICA.search(device_id))


def plain_id(device_id: str) -> str:
    """The id without what tells a device's replicas or placements apart."""
    mig = _DRA_MIG.fullmatch(device_id)
    return mig[1] if mig else _REPLICA.sub("", device_id)
