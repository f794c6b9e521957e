"""The history as text, for a terminal or for a ticket to the GPU's vendor."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import datetime, tzinfo

from ...model import Event, EventKind, GpuHistory, Health, NodeHistory, describe_victims
from ...runtime.logs import printable

_FACTS = {
    "Serial number": "serial",
    "Part number": "part_number",
    "VBIOS": "vbios_version",
    "PCI address": "pci_bus_id",
}
_HOST_FACTS = {"Host serial number": "serial", "Cloud instance": "instance_id", "Host UUID": "uuid"}
_FAILURES_SHOWN = 10
_EVIDENCE = {
    "sram_threshold_exceeded": ("SRAM threshold", "exceeded"),
    "memory_unrepairable": ("Unrepairable memory", "yes"),
    "recovery_action": ("Recovery action", "{:g}"),
    "temperature_celsius": ("Temperature", "{:g} °C"),
}
_COUNTS = {
    "ECC errors, lifetime": {
        "ecc_errors_total.uncorrected.aggregate": "uncorrected",
        "ecc_errors_total.corrected.aggregate": "corrected",
    },
    "ECC errors, since reset": {
        "ecc_errors_total.uncorrected.volatile": "uncorrected",
        "ecc_errors_total.corrected.volatile": "corrected",
    },
    "Remapped rows": {
        "remapped_rows_total.uncorrectable": "for uncorrectable errors",
        "remapped_rows_total.correctable": "for correctable errors",
        "row_remap_pending": "pending",
        "row_remap_failed": "failed",
    },
    "Retired pages": {
        "retired_pages_total.double_bit": "for double-bit errors",
        "retired_pages_total.single_bit": "for single-bit errors",
    },
}


def history_text(history: NodeHistory, zone: tzinfo, *, with_facts: bool) -> str:
    """With `with_facts`, each GPU's facts come before the events."""
    lines = []
    for gpu in history.gpus if with_facts else ():
        lines += [f"{name + ':':27}{value}" for name, value in _facts(gpu, history, zone)] + [""]
    if history.events:
        lines.append(f"{'TIME':27}{'GPU':5}{'EVENT':10}DETAIL")
    # An Xid that is found at a start can be older than events that were recorded before it.
    for event in sorted(history.events, key=lambda event: event.timestamp_seconds):
        gpu_name = "-" if event.index is None else str(event.index)
        kind = event.health.name.lower() if event.kind is EventKind.PROBLEM and event.health else event.kind.value
        lines.append(f"{_time(event.timestamp_seconds, zone):27}{gpu_name:5}{kind:10}{_detail(event, history)}")
        if event.kernel_line:
            lines.append(f"{'':42}{event.kernel_line}")
    return "".join(printable(line) + "\n" for line in [*lines, *([] if history.events else ["No events."])])


def _time(unix_seconds: float, zone: tzinfo) -> str:
    try:
        return datetime.fromtimestamp(unix_seconds, zone).isoformat(" ", "seconds")
    except (OverflowError, OSError, ValueError):
        return f"{unix_seconds:.0f}"


def _facts(gpu: GpuHistory, history: NodeHistory, zone: tzinfo) -> Iterator[tuple[str, str]]:
    yield "GPU", f"{gpu.index} of {history.node}" + (", no longer in the node" if gpu.removed else "")
    yield "Name", gpu.name or "unknown"
    yield "UUID", gpu.uuid
    for name, key in _FACTS.items():
        yield name, gpu.info.get(key, "unknown")
    yield "Driver", gpu.driver_version or "unknown"
    yield from ((name, history.host[key]) for name, key in _HOST_FACTS.items() if key in history.host)
    yield "Times failed", ", ".join(f"{count} {reason}" for reason, count in gpu.faults_total.items()) or "0"
    for failure in gpu.failures[-_FAILURES_SHOWN:]:
        yield "Failure", f"{failure.reason} at {_time(failure.timestamp_seconds, zone)}. {failure.excuse}".rstrip()
        evidence = [*_counts(failure.readings), *_other_evidence(failure.readings)]
        yield from (
            (f"  {name}", value) for name, value in evidence or [("Readings", "the GPU gave none while failed")]
        )
    # Counts from before a failure would pass for its evidence.
    if not (
        gpu.failures and not gpu.failures[-1].readings and any(each.health is Health.FAILED for each in gpu.problems)
    ):
        yield "Last reading", _time(gpu.last_seen_seconds, zone)
        yield from ((f"  {name}", value) for name, value in _counts(gpu.error_counts))
    for problem in gpu.problems:
        yield "Problem", f"{problem.reason} ({problem.action}): {problem.detail}"


def _counts(readings: Mapping[str, float]) -> Iterator[tuple[str, str]]:
    for name, words in _COUNTS.items():
        if counts := [f"{readings[key]:.0f} {word}" for key, word in words.items() if key in readings]:
            yield name, ", ".join(counts)


def _other_evidence(readings: Mapping[str, float]) -> Iterator[tuple[str, str]]:
    for key, (name, unit) in _EVIDENCE.items():
        if readings.get(key):
            yield name, unit.format(readings[key])


def _detail(event: Event, history: NodeHistory) -> str:
    words = [event.detail]
    if event.kind is EventKind.PROBLEM:
        words.insert(0, f"{event.reason} ({event.action}):")
    if event.times > 1:
        words.append(f"{event.times} times.")
    if victims := describe_victims(event.victims):
        words.append(f"Affected: {victims}.")
    if event.index is None and event.pci_address:
        words.append(f"At {event.pci_address}.")
    if any(gpu.removed and gpu.uuid == event.uuid for gpu in history.gpus) and len(history.gpus) > 1:
        words.append(f"That was {event.uuid}, which is no longer in the node.")
    return " ".join(words)
