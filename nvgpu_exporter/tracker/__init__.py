"""The one home of all that must outlive a worker. It turns each raw read into a snapshot, with no I/O."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace

from ..attribution import Ledger, OwnerFacts
from ..health import Examiner
from ..model import Gpu
from ..model.raw import DriverState, RawGpu, RawRead
from .activity import ActivityCounters, RateWindow
from .inventory import Inventory
from .peaks import Peaks

_NVLINK_TRAFFIC = ("nvlink_bytes_total.tx", "nvlink_bytes_total.rx")


@dataclass
class _History:
    peaks: Peaks
    nvlink: RateWindow = field(default_factory=RateWindow)
    activity: dict[tuple[int | None, str], ActivityCounters] = field(default_factory=dict)
    """By GPU instance and its profile, since the driver gives an old instance's id to a new one."""
    read_errors: int = 0


class Tracker:
    def __init__(self, examiner: Examiner, ledger: Ledger, peak_window_seconds: float) -> None:
        self._examiner, self._ledger = examiner, ledger
        self._inventory = Inventory()
        # Kept through a release, so that no counter falls.
        self._histories: dict[str, _History] = defaultdict(lambda: _History(Peaks(peak_window_seconds)))
        self._releases = 0

    def forgive(self) -> None:
        """The driver is being released. From any thread, and at once: an Xid that comes afterwards must stand."""
        self._examiner.start_afresh()

    def advance(self, read: RawRead, facts: OwnerFacts, now_seconds: float) -> tuple[Gpu, ...]:
        if released := read.releases != self._releases or read.driver.state is DriverState.RELEASED:
            self._releases = read.releases
            self._inventory = Inventory()
        if read.driver.state is DriverState.RELEASED:
            return self._ledger.settle((), facts, now_seconds, released)
        gpus = []
        for gpu, raw in self._inventory.take(read, now_seconds):
            history = self._histories[gpu.uuid]
            history.read_errors += len(raw.errors) if raw else 0
            if raw and gpu.up:
                gpus.append(_with_readings(gpu, raw, history, now_seconds))
            else:
                history.nvlink = RateWindow()
                gpus.append(
                    replace(gpu, read_errors=history.read_errors, stuck_seconds=raw.stuck_seconds if raw else 0.0)
                )
        return self._ledger.settle(self._examiner.examine(gpus, now_seconds), facts, now_seconds, released)


def _with_readings(gpu: Gpu, raw: RawGpu, history: _History, now_seconds: float) -> Gpu:
    targets = [(None, ""), *((instance.gpu_instance, instance.profile) for instance in raw.mig_instances)]
    history.activity = {target: history.activity.get(target) or ActivityCounters() for target in targets}
    activity = {
        instance: counters.advance((raw.activity or {}).get(instance))
        for (instance, _), counters in history.activity.items()
    }
    readings = dict(raw.readings or {})
    totals, rates = activity[None]
    traffic = {key: readings[key] for key in _NVLINK_TRAFFIC if key in readings}
    return replace(
        gpu,
        readings=readings | totals | history.peaks.advance(raw.samples or {}, readings, now_seconds),
        rates=rates | history.nvlink.advance(now_seconds, traffic),
        mig_devices=raw.mig_devices,
        mig_instances=tuple(
            instance._replace(
                readings={**instance.readings, **activity[instance.gpu_instance][0]},
                rates=activity[instance.gpu_instance][1],
            )
            for instance in raw.mig_instances
        ),
        processes=raw.processes,
        read_errors=history.read_errors,
        xids_watched=raw.xids_watched,
        failed_readings=raw.failed_readings,
        skipped_readings=raw.skipped_readings,
    )
