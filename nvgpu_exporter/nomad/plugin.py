"""Answers Nomad's calls from snapshots. It knows nothing of gRPC."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .. import __version__
from ..errors import UserError
from ..model import DriverState, SnapshotSource
from .devices import Device, list_devices, unreadable
from .fingerprint import fingerprint
from .messages import messages
from .options import read_options, schema
from .stats import stats

log = logging.getLogger(__name__)

GROUPS_NEEDED = ("modes", "memory", "mig")
"""Without these, a sliced GPU would be offered whole, or with no size."""
GROUPS_WANTED = ("ecc_locations",)
GROUPS_UNUSED = ("fans", "nvlink", "gpm", "peaks", "workloads")
"""They feed no attribute, no stat and no rule that can fail a GPU."""

_DEVICE_PLUGIN = 3
_DEFAULT_INTERVAL_SECONDS = 1.0
_SHORTEST_INTERVAL_SECONDS = 0.05
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 1.0, 30.0


class _Reading(NamedTuple):
    devices: tuple[Device, ...]
    """With those that are ignored."""
    timestamp_seconds: float
    down_since: float | None = None
    retry_at: float = math.inf
    """While the driver is down, each try starts a process, so tries back off. Both times are monotonic."""


class Plugin:
    """Nomad stops using a plugin whose stream ends, so the streams run until Nomad hangs up, whatever goes wrong."""

    def __init__(self, open_source: Callable[[], SnapshotSource]) -> None:
        """Nomad starts a plugin twice just to ask about it, so the source is opened only at the first read."""
        self._open_source = open_source
        self._options = read_options(b"")
        self._reading_lock = threading.Lock()
        self._changed = threading.Condition()
        self._latest: _Reading | None = None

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
            self._read()
        if unknown := self._unknown(ids):
            raise UserError(f"unknown device ids: {', '.join(unknown)}")
        return messages.Reserved(reservation={"environment": {"NVIDIA_VISIBLE_DEVICES": ",".join(ids)} if ids else {}})

    def fingerprints(self, _: Any, ended: Callable[[], bool]) -> Iterator[Any]:
        sent, reading = None, self._read()
        while not ended():
            if (message := fingerprint(self._offered(reading))) != sent:
                yield (sent := message)
            pause_seconds = min(self._options.fingerprint_period_seconds, reading.retry_at - time.monotonic())
            reading = self._await_news(reading, max(pause_seconds, _SHORTEST_INTERVAL_SECONDS), ended) or self._read()

    def stats(self, request: Any, ended: Callable[[], bool]) -> Iterator[Any]:
        asked_seconds = request.interval.seconds + request.interval.nanos / 1e9
        interval_seconds = max(asked_seconds or _DEFAULT_INTERVAL_SECONDS, _SHORTEST_INTERVAL_SECONDS)
        shown: tuple[Device, ...] = ()
        due = time.monotonic()
        while not ended():
            reading = self._latest
            if reading and reading.down_since is not None and time.monotonic() < reading.retry_at:
                reading = reading._replace(timestamp_seconds=time.time())  # it holds no figure that could be stale
            else:
                reading = self._read()
            # Nomad takes a message without devices for no news, and would keep the old figures on show.
            shown = self._offered(reading) or unreadable(shown, "gone")
            yield stats(shown, reading.timestamp_seconds)
            due = max(due + interval_seconds, time.monotonic())
            with self._changed:
                self._changed.wait_for(ended, min(due - time.monotonic(), threading.TIMEOUT_MAX))

    def wake(self) -> None:
        """Have the streams look at `ended`."""
        with self._changed:
            self._changed.notify_all()

    def refresh(self) -> None:
        """Read now, and tell Nomad of any change."""
        self._read()

    def _await_news(self, known: _Reading, seconds: float, ended: Callable[[], bool]) -> _Reading | None:
        """Another reader's finding that devices or health have changed, or None once the time is up."""
        with self._changed:
            if self._changed.wait_for(lambda: ended() or _state(self._latest or known) != _state(known), seconds):
                return self._latest
        return None

    def _read(self) -> _Reading:
        with self._reading_lock:  # so that an older read never replaces a newer one
            reading = self._look(self._latest or _Reading((), 0.0))
            with self._changed:
                self._latest = reading
                self._changed.notify_all()
        return reading

    def _look(self, before: _Reading) -> _Reading:
        if not self._options.enabled:
            return _Reading((), time.time())
        try:
            snapshot = self._open_source().snapshot()
            devices = list_devices(snapshot, before.devices)
            if snapshot.driver.state is DriverState.UP:
                return _Reading(devices, snapshot.timestamp_seconds)
        except Exception as error:
            log.error("cannot read the GPUs: %s", error, exc_info=not isinstance(error, UserError))
            devices = unreadable(before.devices, "plugin_error: see Nomad's log")
        now = time.monotonic()
        since = now if before.down_since is None else before.down_since
        pause_seconds = min(max(now - since, _FIRST_RETRY_SECONDS), _LONGEST_RETRY_SECONDS)
        return _Reading(devices, time.time(), since, now + pause_seconds)

    def _offered(self, reading: _Reading) -> tuple[Device, ...]:
        return tuple(each for each in reading.devices if self._options.ignored_ids.isdisjoint((each.id, each.gpu_uuid)))

    def _unknown(self, ids: list[str]) -> list[str]:
        known = {device.id for device in self._offered(self._latest)} if self._latest else set()
        return [each for each in ids if each not in known]


def _state(reading: _Reading) -> object:
    return reading.down_since, {device.id: (device.model, device.trouble) for device in reading.devices}
