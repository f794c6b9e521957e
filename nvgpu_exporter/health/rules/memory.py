"""Findings about the GPU's memory."""

from __future__ import annotations

import math
from collections.abc import Iterable

from .rule import Finder, Finding, RuleInput

UNCORRECTED = "ecc_errors_total.uncorrected.volatile"
RETIRED_PAGES = ("retired_pages_total.single_bit", "retired_pages_total.double_bit")
MOST_RETIRED_PAGES = 63
"""DCGM's limit."""
REPAIRS = {"repair_pending.channel": "a memory channel", "repair_pending.tpc": "a TPC"}
_IDLE_BYTES, _IDLE_SHARE = 2**30, 0.1  # an idle GPU can count the driver's reserve as used
CONTAINED = "xid_94"
_UNCONTAINED = ("xid_95", "xid_140")


def uncorrectable_errors(*, contained: bool) -> Finder:
    """A contained error ends one application, and the GPU's other work goes on."""

    def find(given: RuleInput) -> Finding:
        count = given.gpu.readings.get(UNCORRECTED)
        if not count or _was_contained(given) != contained:
            return None
        errors = f"Uncorrectable ECC errors since the driver loaded: {count:.0f}."
        return f"{errors} They were contained (Xid 94), so the reset can wait for an idle GPU." if contained else errors

    return find


def _was_contained(given: RuleInput) -> bool:
    """An Xid explains only the errors up to the next repair. `clear` may have come without one."""

    def came_after(reason: str, cure_kinds: Iterable[str]) -> bool:
        after_at = max((given.cures[kind] for kind in cure_kinds), default=-math.inf)
        return reason in given.reports and given.reports[reason][-1].last_at > after_at

    repairs = given.cures.keys() - {"clear"}
    return came_after(CONTAINED, given.cures) and not any(came_after(reason, repairs) for reason in _UNCONTAINED)


def too_many_retired_pages(given: RuleInput) -> Finding:
    count = sum(given.gpu.readings.get(key, 0) for key in RETIRED_PAGES)
    return f"{count:.0f} memory pages are retired, and hardly any more can be." if count >= MOST_RETIRED_PAGES else None


def repair_pending(given: RuleInput) -> Finding:
    parts = [words for key, words in REPAIRS.items() if given.gpu.readings.get(key)]
    return f"The repair of {' and '.join(parts)} waits for a reset." if parts else None


def held_by_no_process(given: RuleInput) -> Finding:
    gpu = given.gpu
    used, total = (gpu.readings.get(f"memory_{part}_bytes", 0) for part in ("used", "total"))
    if gpu.owners_known and gpu.processes == () and used > max(_IDLE_BYTES, _IDLE_SHARE * total):
        return f"{used / 2**30:.1f} GiB of memory is in use, and the driver lists no process."
    return None
