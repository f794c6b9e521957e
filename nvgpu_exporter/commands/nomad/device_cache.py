"""The newest list of the devices, which all of the plugin's streams share."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from ...model import DriverState, SnapshotSource
from ...runtime.errors import UserError
from .devices import NomadDevice, list_devices, unreadable

log = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 1.0, 30.0


class DeviceList(NamedTuple):
    """The result of one read of the devices."""

    devices: tuple[NomadDevice, ...]
    """Including those that the options ignore."""
    timestamp_seconds: float
    down_since: float | None = None
    retry_at: float = math.inf
    """While the driver is down, each try starts a process, so tries back off. Both times are monotonic."""


class DeviceCache:
    """Reads the devices and keeps the newest list. Any thread may call it. A failed read makes them unhealthy."""

    def __init__(self, open_source: Callable[[], SnapshotSource], is_enabled: Callable[[], bool]) -> None:
        self._open_source, self._is_enabled = open_source, is_enabled
        self._read_lock = threading.Lock()
        self._changed = threading.Condition()
        self.latest = DeviceList((), 0.0)

    def read(self) -> DeviceList:
        with self._read_lock:  # so that an older read never replaces a newer one
            reading = self.latest = self._read_devices(self.latest)
        self.wake()
        return reading

    def read_unless_backing_off(self) -> DeviceList:
        latest = self.latest
        if latest.down_since is not None and time.monotonic() < latest.retry_at:
            return latest._replace(timestamp_seconds=time.time())  # it holds no figure that could be stale
        return self.read()

    def wait_for_change(self, known: DeviceList, seconds: float, ended: Callable[[], bool]) -> DeviceList | None:
        """The new list, if another stream's read finds a change of devices or health in time. Else None."""
        return self.latest if self.wait(lambda: ended() or _state(self.latest) != _state(known), seconds) else None

    def wait(self, condition: Callable[[], bool], seconds: float) -> bool:
        """The condition is checked after each read, and at each `wake`."""
        with self._changed:
            return self._changed.wait_for(condition, min(seconds, threading.TIMEOUT_MAX))

    def wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _read_devices(self, before: DeviceList) -> DeviceList:
        if not self._is_enabled():
            return DeviceList((), time.time())
        try:
            snapshot = self._open_source().snapshot()
            devices = list_devices(snapshot, before.devices)
            if snapshot.driver.state is DriverState.UP:
                return DeviceList(devices, snapshot.timestamp_seconds)
        except Exception as error:
            log.error("cannot read the GPUs: %s", error, exc_info=not isinstance(error, UserError))
            devices = unreadable(before.devices, "plugin_error: see Nomad's log")
        now = time.monotonic()
        since = now if before.down_since is None else before.down_since
        pause_seconds = min(max(now - since, _FIRST_RETRY_SECONDS), _LONGEST_RETRY_SECONDS)
        return DeviceList(devices, time.time(), since, now + pause_seconds)


def _state(reading: DeviceList) -> object:
    return reading.down_since, {device.id: (device.model, device.unhealthy_reason) for device in reading.devices}
