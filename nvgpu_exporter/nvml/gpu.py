"""Reads one GPU, stage by stage. One thread at a time runs a stage, and another may take the result at any moment."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Set
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import pynvml as nvml

from ..catalogue import READINGS
from ..model.messages import Wanted
from ..model.raw import RawGpu, Status
from .backoff import StartThread
from .calls import Calls, CallTime, GpuDown, Missing, Skipped, text_of
from .fields import Fields
from .gpm import GpmLock, GpmReader
from .gpu_read import GpuRead
from .identity import read_identity
from .mig import MigReader, Slices
from .power import without_impossible_power
from .processes import ProcessReader, read_peaks
from .samples import SampleReader
from .steps import COMPUTED, Stage, Step, computed_steps, plan, run_as_one
from .table import Table
from .unified import mark_unified_memory
from .xids import XidListener, address_of

_UNSUPPORTED_MEMORY_SECONDS = 60.0
_IDENTITY = ("uuid", "minor_number", "name", "info")
_GPM_METRICS = ("gpm_supported", *(row.metric for row in READINGS if row.group == "gpm"))


class Shared(NamedTuple):
    """What all of a worker's GPUs have in common."""

    groups: frozenset[str]
    budget_seconds: float
    table: Table
    call_time: CallTime
    gpm_lock: GpmLock
    xids: XidListener | None
    report_bug: Callable[[], None]
    """Called while an exception of our own is being handled."""


class GpuReader:
    """Reads whichever GPU has this index now. All that it remembers is dropped when that is another GPU."""

    def __init__(self, index: int, shared: Shared, start_thread: StartThread) -> None:
        self.index, self._shared = index, shared
        self.calls = Calls(shared.budget_seconds, start_thread, shared.call_time)
        self._gpm = GpmReader(self.calls, shared.gpm_lock)
        self._handle: object = Missing.SKIPPED
        self._forget_gpu(0, "")
        table_steps = plan(shared.table)
        steps = [*table_steps, *computed_steps(COMPUTED, shared.groups), *self._own_steps()]
        self._steps = [deque(step for step in steps if step.stage is stage) for stage in Stage]
        self._keys = frozenset(key for step in steps for key in step.keys)
        self._sensor_keys = frozenset(key for step in table_steps if not step.static for key in step.keys)
        self.begin(0.0, frozenset())

    def begin(self, deadline: float, disabled_groups: Set[str], wanted: Wanted | None = None) -> None:
        self.calls.begin(deadline)
        self._wanted = wanted
        self._read = GpuRead(self.calls, self._fields, self._shared.groups - disabled_groups)
        self._status = Status.UNREAD
        self._slices: Slices | None = None
        for group in disabled_groups & self._shared.groups:
            self.calls.left_out.append(f"the group {group} hung or crashed the library, and is left out for a while")
        self._began = time.monotonic()  # last, so that `result` never takes the old read for this one

    def run(self, stage: Stage, *, constants_only: bool = False) -> bool:
        """Returns whether the later stages are worth running."""
        try:
            if stage is Stage.TEMPERATURE:
                self._try(self._identify)
            if self._status is Status.OK:
                self._run_steps(self._steps[stage], constants_only, rotate=stage is Stage.EXTRA)
        except GpuDown as down:
            self._status, self._handle = down.status, Missing.SKIPPED
            self._forget_gpu(0, "")
        return self._status is Status.OK

    def result(self, read_began: float) -> RawGpu:
        """What has been read so far. Nothing, if its thread is still busy with an earlier read."""
        if self._began < read_began:
            return RawGpu(self.index, Status.UNREAD)
        read, status, errors = self._read, self._status, (*self.calls.errors, *self.calls.left_out)
        asked, failed, readings, parts = read.asked.copy(), read.failed.copy(), read.readings.copy(), read.parts.copy()
        if self.calls.answered_at < self._began:
            status = Status.UNREAD
        elif len(failed) > 2 and self._sensor_keys <= asked and self._sensor_keys.isdisjoint(readings):
            status = Status.ERROR
        if status is not Status.OK:
            return RawGpu(self.index, status, errors=errors, **{name: parts[name] for name in parts.keys() & _IDENTITY})
        gpu = RawGpu(self.index, status, errors=errors, **parts)
        skipped = self._keys.difference(asked, readings)
        gpu = gpu._replace(
            readings=readings, failed_readings=tuple(sorted(failed)), skipped_readings=tuple(sorted(skipped))
        )
        return without_impossible_power(gpu)

    def close(self) -> None:
        self._gpm.close()

    def _run_steps(self, steps: deque[Step], constants_only: bool, *, rotate: bool) -> None:
        for done, step in enumerate(steps):
            is_unwanted = self._wanted and step.keys and self._wanted.keys.isdisjoint(step.keys)
            if is_unwanted or (constants_only and not step.static):
                continue
            if not self._try(step.run) and time.monotonic() >= self.calls.deadline:
                # What was cut goes first next time. A step that was first, and was still cut, must not block the rest.
                steps.rotate(-max(done, 1) if rotate else 0)
                return

    def _try(self, run: Callable[[GpuRead], None]) -> bool:
        try:
            run(self._read)
        except Skipped:
            return False
        except GpuDown:
            raise
        except Exception:  # our own fault, so the readings count as skipped and not as failed
            self._shared.report_bug()
        return True

    def _forget_gpu(self, address: int, uuid: str) -> None:
        self._address, self._uuid = address, uuid
        self.calls.forget()
        self._gpm.drop_samples(keep=[])
        self._fields = Fields(self.calls)
        self._mig = MigReader(self.calls, self._fields, with_memory="memory" in self._shared.groups)
        self._samples = SampleReader(self.calls)
        self._processes = ProcessReader(self.calls)
        self._mig_on: bool | None = None
        self._probed_at = time.monotonic()

    def _forget_unsupported(self) -> None:
        self._probed_at = time.monotonic()
        self.calls.forget_unsupported()
        self._fields.forget_unsupported()

    def _identify(self, read: GpuRead) -> None:
        calls, xids = self.calls, self._shared.xids
        read.handle = self._open()
        read.fields, read.parts["uuid"], self._status = self._fields, self._uuid, Status.OK
        minor_number, name, info = read_identity(calls, read.handle)
        read.parts.update(minor_number=minor_number, name=name, info=info)
        mark_unified_memory(read, name, info.get("compute_capability", ""))
        if xids and "xids" in read.groups:
            gpu = (read.handle, self._uuid, info.get("pci_bus_id", ""))
            registered = calls.ask("RegisterEvents", xids.register, *gpu, keep=True)
            read.parts["xids_watched"] = registered is True and xids.listening

    def _open(self) -> object:
        calls = self.calls
        # A lookup that is only slow leaves the last handle in use, and the UUID says whose that is.
        with suppress(Skipped):
            self._handle = calls.ask("HandleByIndex", nvml.nvmlDeviceGetHandleByIndex, self.index, remember=False)
        if (handle := self._handle) is Missing.SKIPPED:
            raise Skipped
        if isinstance(handle, Missing):
            raise GpuDown(Status.NO_PERMISSION if "HandleByIndex" in calls.denied else Status.ERROR)
        if not (address := address_of(handle)):  # the library crashes on a null handle
            raise GpuDown(Status.ERROR)
        try:
            uuid = calls.ask("UUID", text_of, nvml.nvmlDeviceGetUUID, handle, remember=False)
        except Skipped:
            if address != self._address or time.monotonic() >= calls.deadline:
                raise
            uuid = self._uuid
        if uuid is Missing.UNSUPPORTED:
            uuid = ""
        elif isinstance(uuid, Missing):
            if address != self._address:
                raise GpuDown(Status.ERROR)
            uuid = self._uuid
        if (address, uuid) != (self._address, self._uuid):
            self._forget_gpu(address, uuid)
        return handle

    def _own_steps(self) -> list[Step]:
        """The steps that remember something from one read to the next."""
        groups = self._shared.groups
        lists = (("mig", ("mig_devices",), self._read_mig), ("workloads", ("processes",), self._read_processes))
        extras = {self._read_peaks: ("utilization_peak_ratio", "power_peak_watts"), self._read_gpm: _GPM_METRICS}
        return [
            *(Step(Stage.CORE, keys, partial(run_as_one, run, keys)) for group, keys, run in lists if group in groups),
            *computed_steps({**extras}, groups),
            Step(Stage.EXTRA, (), self._read_process_peaks),
            Step(Stage.EXTRA, (), self._ask_unsupported_again),
        ]

    def _ask_unsupported_again(self, _: GpuRead) -> None:
        """What a GPU supports can change. This is an extra, so a driver that has no time for it is spared the calls."""
        if time.monotonic() - self._probed_at > _UNSUPPORTED_MEMORY_SECONDS:
            self._forget_unsupported()

    def _read_mig(self, read: GpuRead) -> None:
        mode = read.answers.get("MigMode") or self.calls.ask("MigMode", nvml.nvmlDeviceGetMigMode, read.handle)
        mig_on = not isinstance(mode, Missing) and mode[0] == nvml.NVML_DEVICE_MIG_ENABLE
        if self._mig_on not in (None, mig_on):  # what a GPU supports changes with its MIG mode
            self._forget_unsupported()
        self._mig_on = mig_on
        slices = self._slices = self._mig.read(read.handle, read.readings) if mig_on else Slices()
        notes = (*read.parts.get("notes", ()), *slices.notes)
        read.parts.update(mig_devices=slices.devices, mig_instances=slices.instances, notes=notes)

    def _read_processes(self, read: GpuRead) -> None:
        if self._mig_on and self._slices is None:
            raise Skipped
        mig_handles = self._slices.handles if self._slices else ()
        read.parts["processes"] = self._processes.read(
            read.handle, mig_handles, read.readings, with_utilization=not self._wanted
        )

    def _read_process_peaks(self, read: GpuRead) -> None:
        if self._wanted:
            read.parts["process_peaks"] = read_peaks(self.calls, read.handle, self._wanted.peak_pids)

    def _read_peaks(self, read: GpuRead) -> None:
        read.parts["samples"] = self._samples.read(read.handle)

    def _read_gpm(self, read: GpuRead) -> None:
        if "gpm" in read.groups and self._gpm.is_supported(read.handle):
            read.readings["gpm_supported"] = 1.0
            instances = self._slices and {device.gpu_instance: device for device in self._slices.devices}
            for instance, activity in self._gpm.read(read.handle, instances):
                read.parts["activity"] = {**read.parts.get("activity", {}), instance: activity}
