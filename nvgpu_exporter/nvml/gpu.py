"""One read of one GPU, on that GPU's own thread."""

from __future__ import annotations

import time
from collections.abc import Callable, Set
from functools import partial
from typing import Any, NamedTuple

import pynvml as nvml

from ..model.raw import RawGpu, Status
from . import computed, nvlink
from .backoff import StartThread
from .calls import Calls, GpuDown, Missing, text_of
from .fields import Fields
from .gpm import GpmReader, GpmTurn
from .identity import read_identity
from .mig import MigReader, Slices
from .processes import ProcessReader
from .samples import SampleReader
from .table import Table
from .xids import XidListener, address_of

_UNSUPPORTED_MEMORY_SECONDS = 60.0


class Shared(NamedTuple):
    """What all of a worker's GPUs have in common."""

    groups: frozenset[str]
    budget_seconds: float
    table: Table
    gpm_turn: GpmTurn
    xids: XidListener | None


class GpuReader:
    """Reads whichever GPU has this index now. All that it remembers is dropped when that is another GPU."""

    def __init__(self, position: int, shared: Shared, start_thread: StartThread) -> None:
        self._position, self._shared = position, shared
        self._calls = Calls(shared.budget_seconds, start_thread)
        self._gpm = GpmReader(self._calls, shared.gpm_turn)
        self._handle: object = Missing.ABSENT
        self._start_afresh(0, "")

    def _start_afresh(self, address: int, uuid: str) -> None:
        self._address, self._uuid = address, uuid
        self._calls.forget()
        self._gpm.drop_samples(keep=[])
        self._fields = Fields(self._calls)
        self._mig = MigReader(self._calls, self._fields, with_memory="memory" in self._shared.groups)
        self._samples = SampleReader(self._calls)
        self._processes = ProcessReader(self._calls)
        self._mig_on = False
        self._probed_at = time.monotonic()

    @property
    def side_call_seconds(self) -> float:
        return max(self._calls.backoff.retry_seconds, self._shared.xids.silent_seconds if self._shared.xids else 0.0)

    def read(self, spared_groups: Set[str], *, identity_only: bool) -> RawGpu:
        calls = self._calls
        calls.begin()
        gpu = RawGpu(self._position, Status.OK)
        try:
            handle = self._open()
            gpu = gpu._replace(uuid=self._uuid)
            minor_number, name, info = read_identity(calls, handle)
            watched = "xids" not in spared_groups and self._watch_xids(handle, info.get("pci_bus_id", ""))
            gpu = gpu._replace(minor_number=minor_number, name=name, info=info, xids_watched=watched)
            if not identity_only:
                gpu = self._measure(handle, gpu, self._shared.groups - spared_groups)
            for group in spared_groups & self._shared.groups:
                calls.fail(f"the group {group} hung or crashed the library, and is left out for a while")
        except GpuDown as down:
            gpu = gpu._replace(status=down.status, xids_watched=False)
            self._handle = Missing.ABSENT
            self._start_afresh(0, "")
        calls.backoff.end()
        return gpu._replace(errors=tuple(calls.errors))

    def close(self) -> None:
        self._gpm.close()

    def _open(self) -> object:
        calls = self._calls
        # A lookup that is only slow leaves the last handle in use, and the UUID says whose that is.
        if not calls.backoff.is_backed_off("HandleByIndex", lambda: nvml.nvmlDeviceGetHandleByIndex(self._position)):
            self._handle = calls.ask("HandleByIndex", nvml.nvmlDeviceGetHandleByIndex, self._position, remember=False)
        handle = self._handle
        if isinstance(handle, Missing):
            raise GpuDown(Status.NO_PERMISSION if "HandleByIndex" in calls.denied else Status.ERROR)
        if not (address := address_of(handle)):  # the library crashes on a null handle
            raise GpuDown(Status.ERROR)
        uuid = calls.ask("UUID", text_of, nvml.nvmlDeviceGetUUID, handle, remember=False)
        if uuid is Missing.UNSUPPORTED:
            uuid = ""
        elif isinstance(uuid, Missing):
            if address != self._address:
                raise GpuDown(Status.ERROR)
            uuid = self._uuid
        if (address, uuid) != (self._address, self._uuid):
            self._start_afresh(address, uuid)
        return handle

    def _watch_xids(self, handle: object, pci_bus_id: str) -> bool:
        xids = self._shared.xids
        if xids is None:
            return False
        registered = self._calls.ask("RegisterEvents", xids.register, handle, self._uuid, pci_bus_id, keep=True)
        return registered is True and xids.listening

    def _measure(self, handle: object, gpu: RawGpu, groups: Set[str]) -> RawGpu:
        calls = self._calls
        answered = {"MigMode": calls.ask("MigMode", nvml.nvmlDeviceGetMigMode, handle)} if "mig" in groups else {}
        mode = answered.get("MigMode", Missing.ABSENT)
        mig_on = not isinstance(mode, Missing) and mode[0] == nvml.NVML_DEVICE_MIG_ENABLE
        # What a GPU supports changes with MIG mode, and can with anything else.
        if mig_on != self._mig_on or time.monotonic() - self._probed_at > _UNSUPPORTED_MEMORY_SECONDS:
            self._mig_on, self._probed_at = mig_on, time.monotonic()
            calls.forget_unsupported()
            self._fields.forget_unsupported()
        readings: dict[str, float] = {}
        slices = self._mig.read(handle, readings) if mig_on else Slices()
        identities = {device.gpu_instance: device for device in slices.devices}
        activity, wants_gpm = None, "gpm" in groups
        # GPUs are read in step, so they would all queue for GPM at once. Each takes the first turn that is free.
        for step in self._steps(handle, groups, answered, readings):
            if wants_gpm and self._shared.gpm_turn.is_free:
                activity, wants_gpm = self._gpm.read(handle, identities, readings), False
            step()
        utilization = readings.get("utilization_ratio")
        return gpu._replace(
            readings=readings,
            mig_devices=slices.devices,
            mig_instances=slices.instances,
            notes=slices.notes,
            samples=self._samples.read(handle) if "peaks" in groups else None,
            processes=self._processes.read(handle, slices.handles, utilization) if "workloads" in groups else None,
            activity=self._gpm.read(handle, identities, readings) if wants_gpm else activity,
        )

    def _steps(
        self, handle: object, groups: Set[str], answered: dict[str, Any], readings: dict[str, float]
    ) -> list[Callable[[], None]]:
        calls, each_link = self._calls, "nvlink_links" in groups
        steps = (
            ("modes", partial(computed.read_licence, calls, handle, readings)),
            ("fans", partial(computed.read_fans, calls, handle, readings)),
            ("nvlink", partial(nvlink.read_links, calls, self._fields, handle, readings, each_link=each_link)),
            ("nvlink", partial(nvlink.read_fabric, calls, handle, readings)),
        )
        table = partial(self._read_table, handle, answered, readings)
        return [*(step for group, step in steps if group in groups), table]

    def _read_table(self, handle: object, answered: dict[str, Any], readings: dict[str, float]) -> None:
        calls = self._calls
        errors_before, answers_before = len(calls.errors), calls.answers
        readings |= self._shared.table.read(calls, self._fields, handle, answered)
        if calls.answers == answers_before and len(calls.errors) - errors_before > 2:  # every call fails
            raise GpuDown(Status.ERROR)
        computed.split_clock_events(readings)
