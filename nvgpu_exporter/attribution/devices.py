"""From the device ids that the kubelet knows to GPUs and GPU instances."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ..model.raw import RawGpu

_REPLICA = re.compile(r"(?:::|/vgpu)[0-9]+$")  # time-slicing and MPS: NVIDIA's plugin, and GKE's
_DRA_MIG = re.compile(r"(gpu-[0-9]+-mig-.+)-[0-9]+-[0-9]+")


class Device(NamedTuple):
    uuid: str
    gpu_instance: int | None = None


def index_devices(gpus: Iterable[RawGpu]) -> dict[str, Device]:
    """Every id by which a device plugin or DRA driver may name one of these devices.

    gpushare's `<uuid>-_-<n>` and HAMi's `<uuid>-<n>` are not among them: their UUID is not that of the pod's GPU.
    """
    index = {}
    for gpu in gpus:
        minor = gpu.minor_number
        index.update(dict.fromkeys((gpu.uuid, f"nvidia{minor}", f"gpu-{minor}"), Device(gpu.uuid)))
        for mig in gpu.mig_devices:
            old_id = f"MIG-{gpu.uuid}/{mig.gpu_instance}/{mig.compute_instance}"
            ids = mig.uuid, old_id, f"nvidia{minor}/gi{mig.gpu_instance}"
            index.update(dict.fromkeys(ids, Device(gpu.uuid, mig.gpu_instance)))
        for instance in gpu.mig_instances:
            # DRA names the profile and not the instance, which is thus known only if no other has that profile.
            name = f"gpu-{minor}-mig-{instance.profile.replace('.', '').replace('+', '-')}"
            index[name] = Device(gpu.uuid, None if name in index else instance.gpu_instance)
    index.pop("", None)
    return index


def find_device(index: Mapping[str, Device], device_id: str) -> Device | None:
    """A DRA name whose profile is not known, or is a number as in older drivers, still names its GPU."""
    return index.get(device_id) or index.get(device_id.partition("-mig-")[0])


def plain_id(device_id: str) -> str:
    """The id without what tells a device's replicas or placements apart."""
    mig = _DRA_MIG.fullmatch(device_id)
    return mig[1] if mig else _REPLICA.sub("", device_id)
