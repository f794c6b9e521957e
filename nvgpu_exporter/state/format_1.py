"""Turns a history of format 1, which version 0.2.0 wrote, into the present format. Format 1 had only Unix times."""

from __future__ import annotations

from typing import Any

from ..health.config import HealthConfig
from ..health.problems import CURES, EARLIER_BOOT, Now
from ..health.reports import FATAL, describe

_STATUS_BY_REASON = {
    "lost": "lost",
    "gone": "gone",
    "missing": "gone",
    "crashes_library": "crashed",
    "reset_required": "reset_required",
    "unreadable": "error",
    "hung": "stuck",
    "stuck": "stuck",
}

Json = dict[str, Any]


def from_format_1(old: Any, now: Now) -> Json:
    """Raises ValueError."""
    try:
        return _Conversion(old, now).history()
    except (AttributeError, KeyError, TypeError, OverflowError) as error:
        raise ValueError(f"it is not a whole history of format 1 ({type(error).__name__}: {error!s:.80})") from None


class _Conversion:
    def __init__(self, old: Json, now: Now) -> None:
        self._old, self._health, self._now = old, old.get("health", {}), now

    def history(self) -> Json:
        old = self._old
        gpus = {gpu["uuid"]: self._gpu(gpu) for gpu in old["gpus"]}
        addresses = {*self._health.get("xids", ()), *self._health.get("logged_faults", ())} - gpus.keys()
        node = {
            "name": old["node"],
            "boot_id": old["boot_id"],
            "driver_version": old.get("driver_version", ""),
            "kernel_log": old.get("kernel_log"),
            "problems": [self._problem(problem, "", {}) for problem in old.get("node_problems", ())],
            "unplaced": {address: self._reports(address, with_cleared=False) for address in addresses},
        }
        return {"node": node, "gpus": gpus, "events": old["events"]}

    def _at(self, unix_seconds: float) -> float:
        return min(self._now.at_of(unix_seconds), self._now.at)

    def _gpu(self, gpu: Json) -> Json:
        uuid, problems = gpu["uuid"], gpu.get("problems", ())
        past, reports = self._health.get("gpus", {}).get(uuid, {}), self._reports(uuid, with_cleared=True)
        is_listed = gpu.get("boot_id") == self._old["boot_id"] and not gpu.get("removed")
        slots = [slot for slot, owner in self._health.get("uuid_by_slot", {}).items() if owner == uuid]
        address = gpu.get("info", {}).get("pci_bus_id", "").lower()
        failures = [
            {**each, "boot_id": "", "began_at": each["timestamp_seconds"], "ended_at": each["timestamp_seconds"]}
            for each in gpu.get("recent_failures", ())
        ]
        if failures and any(problem["health"] == "failed" for problem in problems):
            failures[-1]["ended_at"] = None
        return gpu | {
            "identity": gpu,
            "status": next(filter(None, (_STATUS_BY_REASON.get(each["reason"]) for each in problems)), "ok"),
            "absence": "removed" if gpu.get("removed") else "",
            "slot": next((slot for slot in slots if slot in address), "") if is_listed else "",
            "listed_at": self._at(gpu.get("last_seen_seconds", 0)) if is_listed else EARLIER_BOOT,
            "baseline": past
            | {"pcie_width": past.get("widest_pcie_link", 0), "nvlinks_up": past.get("most_nvlinks_up", 0)},
            "problems": [self._problem(problem, uuid, reports) for problem in problems],
            "failures": failures,
            "reports": reports,
            "cures": self._cures(uuid),
        }

    def _problem(self, problem: Json, uuid: str, reports: Json) -> Json:
        key = ("problem", uuid, problem["reason"])
        starts = [each for each in self._old["events"] if (each["kind"], each.get("uuid"), each.get("reason")) == key]
        since = starts[-1]["timestamp_seconds"] if starts else None
        is_this_boot = not starts or starts[-1].get("boot_id") == self._old["boot_id"]
        began_at = self._at(since or self._now.unix_seconds) if is_this_boot else EARLIER_BOOT
        seen_at = reports[problem["reason"]][-1]["last_at"] if problem["reason"] in reports else began_at
        dated = problem | {"since_seconds": since, "as_of_seconds": since}
        return {"problem": dated, "began_at": began_at, "seen_at": seen_at}

    def _tallies(self, device: str) -> dict[str, tuple[Json, int]]:
        """By reason: format 1's tally of that Xid, and its count."""
        return {
            f"xid_{int(code)}": (tally, tally.get("before_burst", 0) + max(tally.get("burst", {}).values(), default=0))
            for code, tally in self._health.get("xids", {}).get(device, {}).items()
        }

    def _reports(self, device: str, *, with_cleared: bool) -> Json:
        reports = {
            reason: [self._burst(fault["timestamp_seconds"], 1, None)]
            for reason, fault in self._health.get("logged_faults", {}).get(device, {}).items()
        }
        for reason, (tally, count) in self._tallies(device).items():
            if with_cleared or count > tally.get("cleared", 0):
                severity = FATAL if tally.get("fatal_count", 0) > tally.get("cleared", 0) else None
                reports[reason] = [self._burst(tally["last_timestamp_seconds"], count, severity)]
        return reports

    def _burst(self, last_seconds: float, count: int, severity: int | None) -> Json:
        """It reaches back to the boot, so that a search of the kernel log does not count these again."""
        at = self._at(last_seconds)
        times = {"first_at": min(0.0, at), "last_at": at, "last_timestamp_seconds": last_seconds}
        return times | {"by_source": {"all": count}, "severity": severity}

    def _cures(self, uuid: str) -> dict[str, float]:
        """Format 1 marked the Xids that were cleared. Each gets the weakest cure that explains that."""
        cures: dict[str, float] = {}
        for reason, (tally, count) in self._tallies(uuid).items():
            if count <= tally.get("cleared", 0):
                action = describe(HealthConfig(), reason, None).action
                kind = "reset" if not action or action in CURES["reset"].actions else "clear"
                cures[kind] = max(self._at(tally["last_timestamp_seconds"]), cures.get(kind, EARLIER_BOOT))
        return cures
