"""Lets a laptop's GPU sleep. An open NVML keeps it awake, and opening NVML wakes it. The files in sysfs do neither.

NVML is open for all GPUs or for none, so it is closed only if the kernel may suspend every one of them.
"""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..model import Driver, DriverState, Gpu
from ..model.pci import slot_of
from ..model.raw import ASLEEP
from .pci import bound_driver, read_attribute

IDLE_SECONDS = 5.0
"""The GPUs must be unused in two reads that are this far apart."""
FALL_ASLEEP_SECONDS = 12.0
"""The driver looks for an idle GPU every 5 s. A scrape every 15 s never comes within this time."""
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 60.0, 600.0

_SUSPENDED = Driver(DriverState.RELEASED, reason=ASLEEP, cause="the kernel has suspended the GPU")
_LEFT_ALONE = _SUSPENDED._replace(cause="the GPU was unused, and is left alone so that the kernel can suspend it")


def are_suspended(sysfs: Path) -> bool:
    folders = _power_folders(sysfs).values()
    return bool(folders) and all(map(_is_suspended, folders))


def _power_folders(sysfs: Path) -> dict[str, Path]:
    """By slot, those of the GPUs that have NVIDIA's driver."""
    folders = (each for each in (sysfs / "bus/pci/devices").glob("*") if bound_driver(each) == "nvidia")
    return {slot_of(each.name): each / "power" for each in folders if not os.path.lexists(each / "physfn")}


def _is_suspended(folder: Path) -> bool:
    return read_attribute(folder / "runtime_status") in (b"suspended", b"suspending")


def _suspended_milliseconds(folder: Path) -> bytes:
    return read_attribute(folder / "runtime_suspended_time") or b"0"


def _is_unused(gpu: Gpu) -> bool:
    is_read = gpu.up and not gpu.skipped_readings
    return is_read and gpu.readings.get("utilization_ratio") == 0 and not gpu.is_held()


class GpuSleep:
    """Decides when the driver is closed for sleep. An operator's release goes through it too, and comes first."""

    def __init__(
        self,
        sysfs: Path | None,
        release: Callable[[float], None],
        *,
        is_closed: bool = False,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """Without `sysfs`, the GPUs never sleep. `release` closes the driver for so many seconds; 0 opens it."""
        self._sysfs, self._release, self._clock = sysfs, release, clock
        self._lock = threading.Lock()
        self._closed_at = clock() if is_closed else None
        self._has_slept = is_closed
        """Since the driver was closed."""
        self._times_at_close: list[bytes] = []
        self._unused_since: float | None = None
        self._next_try_at, self._pause_seconds = 0.0, _FIRST_PAUSE_SECONDS
        self._released_until, self._kept_awake = 0.0, 0

    def release(self, seconds: float) -> None:
        with self._lock:
            self._closed_at, self._released_until = None, self._clock() + seconds
            self._release(seconds)

    @contextmanager
    def kept_awake(self) -> Iterator[None]:
        """Reads in this block wake the GPUs, and keep them awake."""
        with self._lock:
            self._kept_awake += 1
        try:
            yield
        finally:
            with self._lock:
                self._kept_awake -= 1

    def before_read(self) -> Driver | None:
        """The driver's state while the GPUs sleep. Otherwise None, and the driver is opened if it was closed."""
        with self._lock:
            if self._closed_at is None or self._sysfs is None:
                return None
            if not self._kept_awake and (driver := self._sleeping(self._sysfs, self._clock() - self._closed_at)):
                return driver
            self._closed_at = None
            self._release(0)
            return None

    def after_read(self, gpus: Sequence[Gpu]) -> None:
        with self._lock:
            now = self._clock()
            if not (self._sysfs and gpus and all(map(_is_unused, gpus))) or self._kept_awake:
                self._unused_since = None
            elif self._unused_since is None:
                self._unused_since = now
            elif now >= max(self._unused_since + IDLE_SECONDS, self._next_try_at, self._released_until):
                self._try_to_sleep(self._sysfs, gpus, now)

    def _try_to_sleep(self, sysfs: Path, gpus: Sequence[Gpu], now: float) -> None:
        folders = _power_folders(sysfs)
        is_on_bus = all(slot_of(gpu.info.get("pci_bus_id", "")) in folders for gpu in gpus)
        if not (is_on_bus and all(read_attribute(each / "control") == b"auto" for each in folders.values())):
            self._next_try_at = now + _FIRST_PAUSE_SECONDS  # a laptop may allow it once it is on battery
            return
        self._times_at_close = [_suspended_milliseconds(each) for each in sorted(folders.values())]
        self._closed_at, self._has_slept, self._unused_since = now, False, None
        self._release(math.inf)

    def _sleeping(self, sysfs: Path, closed_seconds: float) -> Driver | None:
        folders = sorted(_power_folders(sysfs).values())
        times = [_suspended_milliseconds(each) for each in folders]
        if folders and all(map(_is_suspended, folders)):
            self._has_slept, self._pause_seconds = True, _FIRST_PAUSE_SECONDS
            return _SUSPENDED
        each_has_slept = not any(now == before for now, before in zip(times, self._times_at_close, strict=False))
        if self._has_slept or each_has_slept:  # so somebody has woken one
            return None
        if closed_seconds < FALL_ASLEEP_SECONDS:
            return _LEFT_ALONE
        # Something else keeps it awake, such as a display. One that has never slept is tried ever more rarely.
        self._next_try_at = self._clock() + self._pause_seconds
        self._pause_seconds = min(4 * self._pause_seconds, math.inf if b"0" in times else _LONGEST_PAUSE_SECONDS)
        return None
