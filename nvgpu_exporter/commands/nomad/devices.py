"""What Nomad can give to a task: whole GPUs, and MIG devices in place of their parent."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...health.rules import RULES
from ...health.xids import XIDS
from ...model import DriverState, Gpu, Health, MigDevice, Snapshot, Status

VENDOR, TYPE = "nvidia", "gpu"
NOT_AVAILABLE = "N/A"
MIB = 2**20

_PER_INSTANCE_PREFIXES = ("memory_", "bar1_memory_")
_MEMORY_SIZES = ("memory_total_bytes", "bar1_memory_total_bytes")
# A problem's detail is not used: its figures change, and Nomad would go on showing old ones.
_MEANINGS = {rule.reason: rule.when.replace("`", "") for rule in RULES} | {
    f"xid_{code}": xid.meaning for code, xid in XIDS.items()
}


@dataclass(frozen=True, slots=True)
class NomadDevice:
    """A GPU or a MIG device, as Nomad knows it."""

    id: str
    model: str
    gpu_uuid: str
    pci_bus_id: str = ""
    mig_ids: tuple[int, int | None] | None = None
    """A MIG device's GPU instance and compute instance."""
    unhealthy_reason: str = ""
    """Why no work should be placed on it; empty while it is healthy."""
    readings: Mapping[str, float] = field(default_factory=dict)
    """From this read alone: its stats."""
    last_known: Mapping[str, float] = field(default_factory=dict)
    """The newest value that each reading ever had: its attributes, which must outlast a failed call."""
    driver_version: str = ""
    shares_host_memory: bool = False


def list_devices(snapshot: Snapshot, before: Sequence[NomadDevice]) -> tuple[NomadDevice, ...]:
    """A snapshot has few facts about a GPU that is down, so the missing ones are taken from the earlier list."""
    driver = snapshot.driver
    if driver.state is DriverState.RELEASED:
        return unreadable(before, "released: the plugin has let go of the driver")
    if driver.state is DriverState.DOWN:
        return unreadable(before, f"driver_down: {driver.cause}")
    devices: list[NomadDevice] = []
    for gpu in snapshot.gpus:
        known = [device for device in before if device.gpu_uuid == gpu.uuid]
        if known and _layout_is_unknown(gpu, known):
            devices += unreadable(known, _unhealthy_reason(gpu))
        elif gpu.mig_devices or known or "mig_mode_enabled" not in gpu.skipped_readings:  # else it may have MIG on
            devices += _devices_of(gpu, known, snapshot)
    return tuple(devices)


def unreadable(devices: Iterable[NomadDevice], unhealthy_reason: str) -> tuple[NomadDevice, ...]:
    return tuple(replace(device, unhealthy_reason=unhealthy_reason, readings={}) for device in devices)


def by_model(devices: Iterable[NomadDevice]) -> dict[str, list[NomadDevice]]:
    groups: dict[str, list[NomadDevice]] = {}
    for device in sorted(devices, key=lambda device: (device.model, device.id)):
        groups.setdefault(device.model, []).append(device)
    return groups


def _layout_is_unknown(gpu: Gpu, known: Sequence[NomadDevice]) -> bool:
    """A GPU with MIG devices must not be offered whole when its MIG calls fail: they may be in use."""
    is_known = gpu.mig_devices or "mig_slots" in gpu.readings or gpu.readings.get("mig_mode_enabled") == 0
    return not gpu.up or (known[0].mig_ids is not None and not is_known)


def _unhealthy_reason(gpu: Gpu) -> str:
    if gpu.verdict and gpu.verdict.problems and (gpu.verdict.health is Health.FAILED or not gpu.up):
        worst = gpu.verdict.problems[0]
        return f"{worst.reason}: {_MEANINGS.get(worst.reason, 'see the kernel log')}; action: {worst.action}"
    if gpu.status is Status.NO_PERMISSION:
        return "no_permission: the GPU is hidden from the plugin; check the permissions of /dev/nvidia*"
    if not gpu.up:
        return f"{gpu.status.value}: the GPU cannot be read"
    if gpu.is_stand_in:
        return "no_uuid: the driver gives no UUID, so no task could be pointed to this GPU"
    return ""


def _devices_of(gpu: Gpu, known: Sequence[NomadDevice], snapshot: Snapshot) -> Iterator[NomadDevice]:
    whole = NomadDevice(
        gpu.uuid,
        gpu.name or NOT_AVAILABLE,
        gpu.uuid,
        gpu.info.get("pci_bus_id", ""),
        unhealthy_reason=_unhealthy_reason(gpu),
        readings=gpu.readings,
        driver_version=snapshot.driver.version,
    )
    replayed = snapshot.source == "replay"
    if gpu.mig_devices or gpu.readings.get("mig_mode_enabled"):
        found = [_slice(whole, gpu, mig, known, replayed=replayed) for mig in gpu.mig_devices]
    else:
        found = [whole]
    earlier = {device.id: device for device in known}
    for device in found:
        last = earlier.get(device.id, device)
        last_known = {**last.last_known, **device.readings}
        # A GPU with its own memory gives at least one of these sizes, unless the calls failed or were skipped.
        is_skipped = not set(_MEMORY_SIZES).isdisjoint(gpu.skipped_readings)
        is_fully_read = last.shares_host_memory or (gpu.up and not gpu.read_errors and not is_skipped)
        has_no_memory = "memory_unified" in last_known or (
            is_fully_read and last_known.keys().isdisjoint(_MEMORY_SIZES)
        )
        yield replace(
            device,
            last_known=last_known,
            driver_version=device.driver_version or last.driver_version,
            shares_host_memory=has_no_memory and device.mig_ids is None and not replayed,
        )


def _slice(
    whole: NomadDevice, gpu: Gpu, mig: MigDevice, known: Sequence[NomadDevice], *, replayed: bool
) -> NomadDevice:
    own = next((each.readings for each in gpu.mig_instances if each.gpu_instance == mig.gpu_instance), {})
    readings = {key: value for key, value in gpu.readings.items() if not key.startswith(_PER_INSTANCE_PREFIXES)} | {
        **own
    }
    mig_ids = (mig.gpu_instance, mig.compute_instance)
    # nvidia-smi's reports have no MIG UUIDs and no profiles. This id is the form that R450 drivers gave.
    fallback_id = f"MIG-{gpu.uuid}/{mig.gpu_instance}/{mig.compute_instance or 0}"
    same = [each for each in known if (each.id == mig.uuid if mig.uuid else each.mig_ids == mig_ids)]
    size = f"{own['memory_total_bytes'] // MIB:.0f}MiB" if "memory_total_bytes" in own else NOT_AVAILABLE
    device = replace(
        whole,
        id=mig.uuid or (same[0].id if same else fallback_id),
        model=same[0].model if same and not mig.profile else f"{whole.model} MIG {mig.profile or size}",
        mig_ids=mig_ids,
        readings=readings,
    )
    if device.id == fallback_id and not (mig.uuid or replayed or device.unhealthy_reason):
        # Once its UUID is read, Nomad would see it as a second, free device.
        return replace(device, unhealthy_reason="no_uuid: the driver gives no UUID for this MIG device")
    return device
