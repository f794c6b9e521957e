"""Listens for Xid events all the time, so that one between scrapes is counted."""

from __future__ import annotations

import ctypes
import threading
import time
from collections.abc import Callable
from typing import Any

import pynvml as nvml

from ..raw import XidEvent

_WAIT_MILLISECONDS = 500  # also the longest that listening delays a shutdown
_BATCH_SECONDS = 0.1
_MOST_PER_BATCH = 500  # bounds the CPU that a storm can take; the rest wait in the driver's queue


def address_of(handle: Any) -> int:
    """Two handles of one GPU compare unequal; their addresses do not."""
    return ctypes.cast(handle, ctypes.c_void_p).value or 0


class XidListener:
    def __init__(self, report: Callable[[XidEvent], None]) -> None:
        self._report = report
        self._gpus: dict[int, tuple[str, str]] = {}
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._listen, name="xids", daemon=True)
        self._wanted = threading.Event()
        try:
            self._events = nvml.nvmlEventSetCreate()
        except nvml.NVMLError:
            self._events = None
        self.listening = self._events is not None
        if self.listening:
            self._thread.start()

    def register(self, handle: object, uuid: str, pci_bus_id: str) -> bool:
        if self._events is None:
            raise nvml.NVMLError(nvml.NVML_ERROR_NOT_SUPPORTED)
        self._gpus[address_of(handle)] = (uuid, pci_bus_id)
        nvml.nvmlDeviceRegisterEvents(handle, nvml.nvmlEventTypeXidCriticalError, self._events)
        self._wanted.set()
        return True

    def ask_to_stop(self) -> None:
        self._stopping.set()
        self._wanted.set()

    def close(self) -> None:
        self.ask_to_stop()
        if self._events is not None:
            self._thread.join()
            nvml.nvmlEventSetFree(self._events)

    def _listen(self) -> None:
        self._wanted.wait()
        while not self._stopping.is_set():
            if first := self._next(_WAIT_MILLISECONDS):
                self._report_batch(first)

    def _report_batch(self, first: tuple[int, int]) -> None:
        counts = {first: 1}
        for _ in range(_MOST_PER_BATCH - 1):
            if not (event := self._next(0)):
                break
            counts[event] = counts.get(event, 0) + 1
        for (address, code), times in counts.items():
            if gpu := self._gpus.get(address):
                self._report(XidEvent(code, times, time.time(), "xid_events", *gpu))
        self._stopping.wait(_BATCH_SECONDS)

    def _next(self, timeout_milliseconds: int) -> tuple[int, int] | None:
        began = time.monotonic()
        try:
            event = nvml.nvmlEventSetWait(self._events, timeout_milliseconds)
            self.listening = True
            if event.eventType == nvml.nvmlEventTypeXidCriticalError:
                return address_of(event.device), event.eventData
        except nvml.NVMLError as error:
            self.listening = error.value == nvml.NVML_ERROR_TIMEOUT
        # A wait that keeps returning early must not spin.
        self._stopping.wait(min(_BATCH_SECONDS, timeout_milliseconds / 1000 - (time.monotonic() - began)))
        return None
