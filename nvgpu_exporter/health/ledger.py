"""Counts Xids per GPU and code, from two sources that may each report the same one."""

from __future__ import annotations

import re
import threading
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..model import Gpu, Status, XidCount
from ..model.raw import XidEvent
from .xids import XIDS

BURST_GAP_SECONDS = 10.0
"""Reports of one code on one GPU that are closer than this may be the same Xids, told by both sources."""
MAX_GPUS = 256
MAX_UNKNOWN_CODES = 16
"""Per GPU. Further ones count as `OTHER_CODE`; a code that we know always gets its own count."""
OTHER_CODE = 999  # also what NVML sends for an Xid that it cannot name

_ADDRESS = re.compile(r"([0-9a-f]{1,8}):([0-9a-f]{2}):([0-9a-f]{2})", re.IGNORECASE)


def _slot(pci_bus_id: str) -> str:
    """NVML writes `00000000:3B:00.0` where the kernel log has `0000:3b:00`."""
    match = _ADDRESS.match(pci_bus_id)
    return "{:04x}:{:02x}:{:02x}".format(*(int(part, 16) for part in match.groups())) if match else ""


@dataclass(slots=True)
class _Tally:
    """Either source can miss Xids, and neither numbers them. So a burst counts as what its fuller source told."""

    last_timestamp_seconds: float = float("-inf")
    before_burst: int = 0
    burst: Counter[str] = field(default_factory=Counter)
    forgiven: int = 0

    @property
    def count(self) -> int:
        return self.before_burst + max(self.burst.values(), default=0)

    def add(self, event: XidEvent) -> bool:
        """Whether the event begins a burst."""
        begins = abs(event.timestamp_seconds - self.last_timestamp_seconds) > BURST_GAP_SECONDS
        if begins:
            self.before_burst, self.burst = self.count, Counter()
        self.burst[event.source] += event.times
        self.last_timestamp_seconds = event.timestamp_seconds
        return begins


class XidLedger:
    """Safe to call from any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # By UUID, or by slot until we learn which GPU is in it.
        self._tallies: dict[str, dict[int, _Tally]] = {}
        self._uuid_by_slot: dict[str, str] = {}

    def record(self, event: XidEvent) -> str | None:
        """The GPU's UUID, or else its slot, if the event is news: the first of a burst, with a count of its own."""
        slot = _slot(event.pci_bus_id)
        with self._lock:
            if event.uuid:
                self._place(event.uuid, slot)
            gpu = event.uuid or self._uuid_by_slot.get(slot, slot)
            is_stranger = gpu == slot and gpu not in self._tallies
            if not gpu or (is_stranger and len(self._tallies) >= MAX_GPUS):
                return None
            tallies = self._tallies.setdefault(gpu, {})
            code = event.code
            if code not in XIDS and code not in tallies and len(tallies.keys() - XIDS) >= MAX_UNKNOWN_CODES:
                code = OTHER_CODE
            begins_burst = tallies.setdefault(code, _Tally()).add(event)
        return gpu if begins_burst and code == event.code else None

    def learn_slots(self, gpus: Iterable[Gpu]) -> None:
        with self._lock:
            # A card that is gone may have been replaced: its successor comes last, and gets the slot.
            for gpu in sorted(gpus, key=lambda gpu: gpu.status is not Status.GONE):
                self._place(gpu.uuid, _slot(gpu.info.get("pci_bus_id", "")))

    def counts(self, uuid: str) -> tuple[tuple[XidCount, ...], tuple[XidCount, ...]]:
        """All of a GPU's Xids, and those that came since `forgive`."""
        with self._lock:
            rows = [
                (XidCount(code, tally.count, tally.last_timestamp_seconds), tally.count > tally.forgiven)
                for code, tally in sorted(self._tallies.get(uuid, {}).items())
            ]
        return tuple(xid for xid, _ in rows), tuple(xid for xid, is_open in rows if is_open)

    def forgive(self) -> None:
        with self._lock:
            for tallies in self._tallies.values():
                for tally in tallies.values():
                    tally.forgiven = tally.count

    def _place(self, uuid: str, slot: str) -> None:
        if not slot:
            return
        self._uuid_by_slot[slot] = uuid
        for code, early in self._tallies.pop(slot, {}).items():
            tally = self._tallies.setdefault(uuid, {}).setdefault(code, early)
            if tally is not early:
                tally.before_burst += early.count
                tally.last_timestamp_seconds = max(tally.last_timestamp_seconds, early.last_timestamp_seconds)
