"""The node's history, as `/api/v1/events` serves it and as the state folder keeps it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from .health import Event, Problem

NODE = "node"
"""Stands for the node itself where a GPU is asked for."""


@dataclass(frozen=True, slots=True)
class GpuFailure:
    """One time that a GPU went from working to failed, however many Xids and problems came with it."""

    timestamp_seconds: float
    reason: str
    excuse: str = ""
    """Why it does not count towards `repeat_offender`; empty if it does."""
    readings: Mapping[str, float] = field(default_factory=dict)
    """The error counts and other evidence, from the first read that the GPU answered while it was failed."""


@dataclass(frozen=True, slots=True)
class GpuHistory:
    """What is remembered of one GPU, as it was when it was last seen."""

    uuid: str
    index: int
    minor_number: int | None = None
    name: str = ""
    info: Mapping[str, str] = field(default_factory=dict)
    driver_version: str = ""
    boot_id: str = ""
    """The last boot in which the driver listed it."""
    last_seen_seconds: float = 0.0
    """Unix time."""
    error_counts: Mapping[str, float] = field(default_factory=dict)
    """Its readings of ECC errors, remapped rows and retired pages."""
    problems: tuple[Problem, ...] = ()
    """Those that make it degraded or failed."""
    faults_total: Mapping[str, int] = field(default_factory=dict)
    """How often it has failed, by reason."""
    recent_failures: tuple[GpuFailure, ...] = ()
    """Those that count towards `repeat_offender`."""
    failures: tuple[GpuFailure, ...] = ()
    """The latest of all its failures, oldest first."""
    removed: bool = False
    """It is no longer expected in this node."""


@dataclass(frozen=True, slots=True)
class NodeHistory:
    """Every GPU that the node has or had, and its events, oldest first."""

    node: str
    gpus: tuple[GpuHistory, ...]
    events: tuple[Event, ...]
    problems: tuple[Problem, ...] = ()
    """The node's own."""
    host: Mapping[str, str] = field(default_factory=dict)
    """The machine's `serial`, `uuid` and cloud `instance_id`, as far as the exporter may read them."""

    def find_gpu(self, name: str) -> GpuHistory:
        """By index, PCI address, serial number, or UUID or the start of it. Raises ValueError."""
        wanted = name.strip().lower()
        present = [gpu for gpu in self.gpus if not gpu.removed]
        if wanted.isdecimal() and len(wanted) <= 3:
            found = [gpu for gpu in present if gpu.index == int(wanted)]
            # A GPU that is gone shares its index with the one that moved up.
            found = [gpu for gpu in found if gpu.problems] or found
        elif ":" in wanted:
            address = wanted.partition(".")[0]
            found = [gpu for gpu in present if _pci_address(gpu).endswith(address)]
        else:
            found = [gpu for gpu in self.gpus if wanted in (gpu.uuid.lower(), gpu.info.get("serial", "-").lower())]
            starts = (wanted, f"gpu-{wanted}") if len(wanted) >= 4 else ()
            found = found or [gpu for gpu in self.gpus if gpu.uuid.lower().startswith(starts)]
        if len(found) > 1:
            raise ValueError(f"{name!r:.80} fits several GPUs; give one of {', '.join(gpu.uuid for gpu in found)}")
        if not found:
            known = ", ".join(str(gpu.index) for gpu in present) or "none"
            raise ValueError(f"the history has no GPU {name!r:.80}; give a UUID, or an index (it has {known})")
        return found[0]

    def select(self, gpu: str = "", since_seconds: float = 0, until_seconds: float = math.inf) -> NodeHistory:
        """A part of the history. A GPU comes with the node's own events, such as boots. Raises ValueError."""
        gpus = self.gpus
        if gpu:
            gpus = () if gpu == NODE else (self.find_gpu(gpu),)
        uuids = {"", *(each.uuid for each in gpus)}
        events = [event for event in self.events if not gpu or event.uuid in uuids]
        in_time = tuple(event for event in events if since_seconds <= event.timestamp_seconds <= until_seconds)
        return replace(self, gpus=gpus, events=in_time)


def _pci_address(gpu: GpuHistory) -> str:
    """Without the function. lspci and the kernel write less of the domain than NVML does."""
    return gpu.info.get("pci_bus_id", "").lower().partition(".")[0]
