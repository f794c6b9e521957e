"""Listens for Xid events all the time, so that one between scrapes is counted."""

from __future__ import annotations

import ctypes
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pynvml as nvml

from ..model.raw import XidEvent
from .calls import Missing

_WAIT_MILLISECONDS = 500  # also the longest that listening delays a shutdown
_LONGEST_SILENCE_SECONDS = 5.0
_CREATE_SECONDS = 0.25
_BATCH_SECONDS = 0.1
_NVLINK_ERROR, _LOG_FIRST_SECONDS = 74, 0.6
"""Only the kernel's line says whether this Xid is harmless, so the line gets time to be read first."""
_MOST_PER_BATCH = 500  # bounds the CPU that a storm can take; the rest wait in the driver's queue


def address_of(handle: Any) -> int:
    """Two handles of one GPU compare unequal; their addresses do not."""
    return ctypes.cast(handle, ctypes.c_void_p).value or 0


class XidListener:
    """Waits for Xid events on a thread, which starts when the first GPU registers. `listen` starts the waiting."""

    def __init__(
        self, report: Callable[[XidEvent], None], start_thread: Callable[[Callable[[], None]], threading.Thread]
    ) -> None:
        self._report, self._start_thread = report, start_thread
        self._gpus: dict[int, tuple[str, str]] = {}
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._created, self._wanted, self._stopping = threading.Event(), threading.Event(), threading.Event()
        self._drained = threading.Event()
        self._events: object = None
        self._healthy = True
        self._heard_at = time.monotonic()

    @property
    def listening(self) -> bool:
        return self._healthy and self.silent_seconds < _LONGEST_SILENCE_SECONDS

    @property
    def silent_seconds(self) -> float:
        """How long its current call has taken."""
        is_calling = self._thread is not None and (self._wanted.is_set() or not self._created.is_set())
        return time.monotonic() - self._heard_at if is_calling else 0.0

    def register(self, handle: object, uuid: str, pci_bus_id: str) -> bool | Missing:
        with self._lock:
            if self._thread is None:
                self._heard_at = time.monotonic()
                self._thread = self._start_thread(self._listen)
        if not self._created.wait(_CREATE_SECONDS - self.silent_seconds):
            return Missing.NOTHING
        if self._events is None:
            return Missing.UNSUPPORTED
        self._gpus[address_of(handle)] = (uuid, pci_bus_id)
        nvml.nvmlDeviceRegisterEvents(handle, nvml.nvmlEventTypeXidCriticalError, self._events)
        return True

    def listen(self, timeout_seconds: float) -> None:
        """Start, and wait until the events that were queued by then have been reported."""
        if self._gpus and not self._wanted.is_set():
            self._heard_at = time.monotonic()
            self._wanted.set()
        self._drained.wait(timeout_seconds if self._gpus else 0)

    def stop(self, timeout_seconds: float) -> None:
        self._stopping.set()
        self._wanted.set()
        if self._thread:
            self._thread.join(timeout_seconds)

    def _listen(self) -> None:
        with suppress(nvml.NVMLError):
            self._events = nvml.nvmlEventSetCreate()
        self._created.set()
        self._wanted.wait()
        while not self._stopping.is_set():
            if first := self._next(_WAIT_MILLISECONDS if self._drained.is_set() else 0):
                self._report_batch(first)
            self._drained.set()
            if first:
                self._stopping.wait(_BATCH_SECONDS)
        if self._events is not None:
            with suppress(nvml.NVMLError):
                nvml.nvmlEventSetFree(self._events)

    def _report_batch(self, first: tuple[int, int]) -> None:
        counts = {first: 1}
        for _ in range(_MOST_PER_BATCH - 1):
            if not (event := self._next(0)):
                break
            counts[event] = counts.get(event, 0) + 1
        seconds, delayed = time.time(), []
        for (address, code), times in counts.items():
            if gpu := self._gpus.get(address):
                xid = XidEvent(code, times, seconds, "xid_events", *gpu)
                if code == _NVLINK_ERROR:
                    delayed.append(xid)
                else:
                    self._report(xid)
        if delayed:
            self._stopping.wait(_LOG_FIRST_SECONDS)
        for xid in delayed:
            self._report(xid)

    def _next(self, timeout_milliseconds: int) -> tuple[int, int] | None:
        began = self._heard_at = time.monotonic()
        try:
            event = nvml.nvmlEventSetWait(self._events, timeout_milliseconds)
            self._healthy = True
            if event.eventType == nvml.nvmlEventTypeXidCriticalError:
                return address_of(event.device), event.eventData
        except nvml.NVMLError as error:
            self._healthy = error.value == nvml.NVML_ERROR_TIMEOUT
        # A wait that keeps returning early must not spin.
        self._stopping.wait(min(_BATCH_SECONDS, timeout_milliseconds / 1000 - (time.monotonic() - began)))
        return None
