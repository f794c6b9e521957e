"""Answers Nomad's calls from snapshots. It knows nothing of gRPC."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ... import __version__
from ...model import DriverState, SnapshotSource
from ...runtime.errors import UserError
from .devices import NomadDevice, list_devices, unreadable
from .fingerprint import fingerprint
from .messages import messages
from .options import read_options, schema
from .stats import stats

log = logging.getLogger(__name__)


_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 1.0, 30.0
GROUPS_NEEDED = ("modes", "memory", "mig")
"""Without these, a sliced GPU would be offered whole, or with no size."""
GROUPS_WANTED = ("ecc_locations", "compat")
GROUPS_UNUSED = ("fans", "nvlink", "gpm", "peaks", "workloads")
"""They feed no attribute, no stat and no rule that can fail a GPU."""

_DEVICE_PLUGIN = 3
_DEFAULT_INTERVAL_SECONDS = 1.0
_SHORTEST_INTERVAL_SECONDS = 0.05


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


class Plugin:
    """The device plugin's methods. Nomad drops a plugin whose stream ends, so no error may end a stream."""

    def __init__(self, open_source: Callable[[], SnapshotSource]) -> None:
        """Nomad starts a plugin twice just to ask about it, so the source is opened only at the first read."""
        self._options = read_options(b"")
        self.devices = DeviceCache(open_source, lambda: self._options.enabled)

    def info(self, _: Any) -> Any:
        return messages.PluginInfo(type=_DEVICE_PLUGIN, api_versions=["v0.1.0"], version=__version__, name="nvgpu")

    def config_schema(self, _: Any) -> Any:
        return schema()

    def set_config(self, request: Any) -> Any:
        self._options = read_options(request.packed)
        return messages.Empty()

    def reserve(self, request: Any) -> Any:
        ids = list(request.ids)
        if self._unknown(ids):  # a plugin that has just been restarted may not have read them yet
            self.devices.read()
        if unknown := self._unknown(ids):
            raise UserError(f"unknown device ids: {', '.join(unknown)}")
        return messages.Reserved(reservation={"environment": {"NVIDIA_VISIBLE_DEVICES": ",".join(ids)} if ids else {}})

    def fingerprints(self, _: Any, ended: Callable[[], bool]) -> Iterator[Any]:
        sent, listed = None, self.devices.read()
        while not ended():
            if (message := fingerprint(self._offered(listed))) != sent:
                yield (sent := message)
            pause_seconds = min(self._options.fingerprint_period_seconds, listed.retry_at - time.monotonic())
            changed = self.devices.wait_for_change(listed, max(pause_seconds, _SHORTEST_INTERVAL_SECONDS), ended)
            listed = changed or self.devices.read()

    def stats(self, request: Any, ended: Callable[[], bool]) -> Iterator[Any]:
        asked_seconds = request.interval.seconds + request.interval.nanos / 1e9
        interval_seconds = max(asked_seconds or _DEFAULT_INTERVAL_SECONDS, _SHORTEST_INTERVAL_SECONDS)
        shown: tuple[NomadDevice, ...] = ()
        due = time.monotonic()
        while not ended():
            listed = self.devices.read_unless_backing_off()
            # Nomad ignores a message without devices, and would go on showing the old figures.
            shown = self._offered(listed) or unreadable(shown, "gone")
            yield stats(shown, listed.timestamp_seconds)
            due = max(due + interval_seconds, time.monotonic())
            self.devices.wait(ended, due - time.monotonic())

    def _offered(self, listed: DeviceList) -> tuple[NomadDevice, ...]:
        return tuple(each for each in listed.devices if self._options.ignored_ids.isdisjoint((each.id, each.gpu_uuid)))

    def _unknown(self, ids: list[str]) -> list[str]:
        known = {device.id for device in self._offered(self.devices.latest)}
        return [each for each in ids if each not in known]
