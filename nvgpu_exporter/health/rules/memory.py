"""Findings about the GPU's memory."""

from __future__ import annotations

from .rule import Finder, Finding, RuleInput

UNCORRECTED = "ecc_errors_total.uncorrected.volatile"
_CONTAINED_XID = 94
_UNCONTAINED_XIDS = (95, 140)


def uncorrectable_errors(*, contained: bool) -> Finder:
    """A contained error ends one application, and the GPU's other work goes on."""

    def find(given: RuleInput) -> Finding:
        count = given.gpu.readings.get(UNCORRECTED)
        was_contained = _CONTAINED_XID in given.xids and not any(code in given.xids for code in _UNCONTAINED_XIDS)
        if not count or was_contained != contained:
            return None
        errors = f"Uncorrectable ECC errors since the driver loaded: {count:.0f}."
        return (
            f"{errors} They were contained (Xid 94), so the reset can wait until the GPU is idle."
            if contained
            else errors
        )

    return find
