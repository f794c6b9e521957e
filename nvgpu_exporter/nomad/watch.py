"""The newest reading of the devices, which all of the plugin's streams share."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from ..model import DriverState, SnapshotSource
from ..runtime.errors import UserError
from .devices import Device, list_devices, unreadable

log = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 1.0, 30.0


class Reading(NamedTuple):
    devices: tuple[Device, ...]
    """With those that are ignored."""
    timestamp_seconds: float
    down_since: float | None = None
    retry_at: float = math.inf
    """While the driver is down, each try starts a process, so tries back off. Both times are monotonic."""


class Watch:
    """Any thread may call it. It never raises: a read that fails makes the devices unhealthy."""

    def __init__(self, open_source: Callable[[], SnapshotSource], is_enabled: Callable[[], bool]) -> None:
        self._open_source, self._is_enabled = open_source, is_enabled
        self._reading_lock = threading.Lock()
        self._changed = threading.Condition()
        self.latest = Reading((), 0.0)

    def read(self) -> Reading:
        with self._reading_lock:  # so that an older read never replaces a newer one
            reading = self.latest = self._look(self.latest)
        self.wake()
        return reading

    def read_unless_backing_off(self) -> Reading:
        latest = self.latest
        if latest.down_since is not None and time.monotonic() < latest.retry_at:
            return latest._replace(timestamp_seconds=time.time())  # it holds no figure that could be stale
        return self.read()

    def await_news(self, known: Reading, seconds: float, ended: Callable[[], bool]) -> Reading | None:
        """Another reader's finding that devices or health have changed, or None once the time is up."""
        return self.latest if self.wait(lambda: ended() or _state(self.latest) != _state(known), seconds) else None

    def wait(self, condition: Callable[[], bool], seconds: float) -> bool:
        """The condition is looked at after each read, and at each `wake`."""
        with self._changed:
            return self._changed.wait_for(condition, min(seconds, threading.TIMEOUT_MAX))

    def wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _look(self, before: Reading) -> Reading:
        if not self._is_enabled():
            return Reading((), time.time())
        try:
            snapshot = self._open_source().snapshot()
            devices = list_devices(snapshot, before.devices)
            if snapshot.driver.state is DriverState.UP:
                return Reading(devices, snapshot.timestamp_seconds)
        except Exception as error:
            log.error("cannot read the GPUs: %s", error, exc_info=not isinstance(error, UserError))
            devices = unreadable(before.devices, "plugin_error: see Nomad's log")
        now = time.monotonic()
        since = now if before.down_since is None else before.down_since
        pause_seconds = min(max(now - since, _FIRST_RETRY_SECONDS), _LONGEST_RETRY_SECONDS)
        return Reading(devices, time.time(), since, now + pause_seconds)


def _state(reading: Reading) -> object:
    return reading.down_since, {device.id: (device.model, device.trouble) for device in reading.devices}
