"""Reports are Xids, and the faults that the kernel logs without one. This counts them, and finds their problems."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ..model import Health, Problem, XidCount
from ..model.raw import LoggedFault, XidEvent
from .config import HealthConfig
from .problems import Cures, Now, OpenProblem, cured_at
from .xids import NOTICE_SECONDS, UNKNOWN_XID, XID_CLASSES, XIDS

BURST_GAP_SECONDS = 10.0
"""Reports of one kind on one GPU that are closer than this may be the same ones, from both sources."""
MAX_UNKNOWN_CODES = 16
"""Per GPU. Further ones count as 999, which is also what NVML sends for an Xid that it cannot name."""
HARMLESS, USUAL, FATAL = -1, 0, 1
_MAX_BURSTS = 16
_ECHO_SECONDS = 2.0
"""How much later than one source the other can report the same Xid."""


class FaultKind(NamedTuple):
    """What one kind of `LoggedFault` does to a verdict."""

    health: Health
    action: str
    detail: str


FAULT_KINDS = {
    "fell_off_bus": FaultKind(Health.FAILED, "reboot_node", "The kernel log says that the GPU has fallen off the bus."),
    "init_failed": FaultKind(
        Health.FAILED, "reboot_node", "The driver could not start the GPU (RmInitAdapter failed)."
    ),
    "nvswitch_fatal": FaultKind(Health.FAILED, "reboot_node", "The NVSwitch reported a fatal error."),
    "nvswitch_error": FaultKind(Health.OK, "check_logs", "The NVSwitch reported an error that is not fatal."),
}


class Burst(NamedTuple):
    """Reports of one kind that came close together."""

    first_at: float
    last_at: float
    last_timestamp_seconds: float
    by_source: Mapping[str, int]
    severity: int | None = None
    """The worst that the kernel's lines said, from `HARMLESS` to `FATAL`. None without a line."""

    @property
    def times(self) -> int:
        """Either source can miss Xids, and neither numbers them. So a burst counts as its fuller source does."""
        return max(self.by_source.values(), default=0)


Reports = Mapping[str, tuple[Burst, ...]]
"""One device's reports in this boot, by reason (`xid_79`, `fell_off_bus`), oldest first."""


def xid_code(reason: str) -> int | None:
    return int(reason[4:]) if reason.startswith("xid_") and reason[4:].isdecimal() else None


def is_reported(reason: str) -> bool:
    """Whether problems with this reason come from reports, and not from readings."""
    return reason.startswith("xid_") or reason in FAULT_KINDS


def reason_of(report: XidEvent | LoggedFault, reports: Reports) -> str:
    if isinstance(report, LoggedFault):
        return report.reason
    reason = f"xid_{report.code}"
    if report.code in XIDS or reason in reports:
        return reason
    unknown = sum(xid_code(other) not in XIDS for other in reports.keys() - FAULT_KINDS)
    return reason if unknown < MAX_UNKNOWN_CODES else "xid_999"


def burst_of(report: XidEvent | LoggedFault, at: float) -> Burst:
    if isinstance(report, LoggedFault):
        return Burst(at, at, report.timestamp_seconds, {"kernel_log": 1})
    severity = FATAL if report.fatal else HARMLESS if report.harmless else USUAL if report.line else None
    return Burst(at, at, report.timestamp_seconds, {report.source: report.times}, severity)


def add_burst(bursts: tuple[Burst, ...], new: Burst, cures: Cures) -> tuple[tuple[Burst, ...], Burst, int]:
    """The bursts with one more report. Also the burst that it is in, and how many that burst had before."""
    for index, old in reversed(list(enumerate(bursts))):
        if not _are_close(old, new):
            continue
        joined = _joined(old, new, _added(old.by_source, new.by_source))
        if joined.times == old.times and new.last_at - old.last_at <= _ECHO_SECONDS:  # the other source's copy
            joined = joined._replace(last_at=old.last_at, last_timestamp_seconds=old.last_timestamp_seconds)
        elif any(old.last_at <= at < new.first_at for at in cures.values()):
            break  # a fault after a cure is a new one
        return (*bursts[:index], joined, *bursts[index + 1 :]), joined, old.times
    return _shortened([*bursts, new]), new, 0


def merge_reports(ours: Reports, theirs: Reports) -> Reports:
    """Two views of the same device. What both have seen counts once."""
    merged = dict(ours)
    for reason, others in theirs.items():
        unmatched, bursts = list(ours.get(reason, ())), []
        for other in others:
            close = (own for own in unmatched if _are_close(own, other))
            if same := min(close, key=lambda own: abs(own.last_at - other.last_at), default=None):
                unmatched.remove(same)
                sources = same.by_source.keys() | other.by_source.keys()
                counts = {name: max(each.by_source.get(name, 0) for each in (same, other)) for name in sources}
                other = _joined(same, other, counts)
            bursts.append(other)
        merged[reason] = _shortened([*bursts, *unmatched])
    return merged


def _are_close(one: Burst, other: Burst) -> bool:
    return max(one.first_at, other.first_at) - min(one.last_at, other.last_at) <= BURST_GAP_SECONDS


def _added(one: Mapping[str, int], other: Mapping[str, int]) -> dict[str, int]:
    return {**one, **{name: one.get(name, 0) + times for name, times in other.items()}}


def _joined(one: Burst, other: Burst, by_source: Mapping[str, int]) -> Burst:
    later = max(one, other, key=lambda burst: burst.last_at)
    severity = max((each.severity for each in (one, other) if each.severity is not None), default=None)
    return later._replace(first_at=min(one.first_at, other.first_at), by_source=by_source, severity=severity)


def _shortened(bursts: Iterable[Burst]) -> tuple[Burst, ...]:
    """The oldest become one, with the same total."""
    kept = sorted(bursts, key=lambda burst: burst.last_at)
    while len(kept) > _MAX_BURSTS:
        one, other = (each._replace(severity=each.severity or USUAL) for each in kept[:2])
        kept[:2] = [_joined(one, other, _added(one.by_source, other.by_source) | {"all": one.times + other.times})]
    return tuple(kept)


def xid_counts(reports: Reports) -> tuple[XidCount, ...]:
    counts = (
        XidCount(code, sum(burst.times for burst in bursts), bursts[-1].last_timestamp_seconds)
        for reason, bursts in reports.items()
        if (code := xid_code(reason)) is not None
    )
    return tuple(sorted(counts, key=lambda count: count.code))


def describe(config: HealthConfig, reason: str, severity: int | None, times: int = 1) -> Problem:
    """What one report means. The action is empty for an Xid that is only counted."""
    if (code := xid_code(reason)) is None:
        health, action, detail = FAULT_KINDS[reason]
        return Problem(reason, action, health, detail)
    known = XIDS.get(code, UNKNOWN_XID)
    usual = "watch" if severity == HARMLESS else known.class_name
    if severity == FATAL and XID_CLASSES[usual].health is not Health.FAILED:
        usual = "reset"
    xid_class = XID_CLASSES[config.xid_classes.get(code, usual)]
    words = [known.meaning, *["fatal"] * (severity == FATAL), *[f"{times} times"] * (times > 1)]
    return Problem(reason, xid_class.action or "", xid_class.health, f"Xid {code}: {', '.join(words)}.")


def reported_problem(
    config: HealthConfig, reason: str, bursts: tuple[Burst, ...], cures: Cures, now: Now
) -> OpenProblem | None:
    """The worst of these reports that no cure has followed. One that leaves the GPU ok is listed only for a while."""
    times = sum(burst.times for burst in bursts)
    for severity in sorted({burst.severity or USUAL for burst in bursts}, reverse=True):
        problem = describe(config, reason, severity, times)
        after_at = cured_at(cures, problem.action)
        if problem.health is Health.OK:
            after_at = max(after_at, now.at - NOTICE_SECONDS)
        standing = [burst for burst in bursts if (burst.severity or USUAL) == severity and burst.last_at > after_at]
        if problem.action and standing:
            began_at, last = max(standing[0].first_at, after_at), standing[-1]
            since = now.unix_of(began_at), True, last.last_timestamp_seconds
            found = Problem(reason, problem.action, problem.health, problem.detail, (), *since)
            return OpenProblem(found, began_at, last.last_at)
    return None


def reported_problems(config: HealthConfig, reports: Reports, cures: Cures, now: Now) -> list[OpenProblem]:
    found = {reason: reported_problem(config, reason, bursts, cures, now) for reason, bursts in sorted(reports.items())}
    if found.get("xid_79"):  # the driver logs both lines for one fault
        found.pop("fell_off_bus", None)
    return [problem for problem in found.values() if problem]
