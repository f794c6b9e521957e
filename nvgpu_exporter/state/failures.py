"""Failures: when one begins and ends, whether it was the GPU's own fault, and which GPU fails too often."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from ..health.actions import by_urgency
from ..health.config import HealthConfig
from ..health.problems import CURES, Now, OpenProblem
from ..health.reports import FATAL, FAULT_KINDS, describe, xid_code
from ..health.rules import RULES
from ..health.xids import XIDS
from ..model import Health, Problem
from .records import Failure, GpuRecord, TrackerState

REPEAT_OFFENDER = "repeat_offender"
REPEAT_WINDOW_DAYS = 28
COUNT_LAG_SECONDS = 60.0
"""How long after its Xid an error may reach the GPU's counts."""
_MAX_FAILURES = 100
_OFF_THE_BUS = ("xid_79", "fell_off_bus", "lost", "gone")
_UNTIL_A_RESET = ("reset_required", "recovery_reset", "recovery_reboot", "ecc_uncorrectable")
"""The driver shows these until a reset. So when one has ended there was a reset, even if nobody told us."""
_WHILE_STARTING = ("gone", "unreadable")
_TOGETHER_SECONDS = 15.0
_NOTE_SECONDS = 120.0
"""How long after an unplugging or a resume its failure can come, or be noticed."""
_EVIDENCE = frozenset(key for rule in RULES if rule.health is Health.FAILED for key in rule.needs)
_FATAL_NVLINK_XIDS = range(144, 151)


def failure_reasons(config: HealthConfig) -> list[str]:
    """Every reason for which a GPU can fail."""
    reported = [(f"xid_{code}", FATAL if code in _FATAL_NVLINK_XIDS else None) for code in {*XIDS, *config.xid_classes}]
    reported += [(reason, None) for reason in FAULT_KINDS if not reason.startswith("nvswitch")]
    return sorted(
        [rule.reason for rule in RULES if rule.health is Health.FAILED]
        + [reason for reason, severity in reported if describe(config, reason, severity).health is Health.FAILED]
    )


def _failed(problems: Iterable[OpenProblem]) -> list[OpenProblem]:
    failed = (each for each in problems if each.problem.health is Health.FAILED)
    return sorted(failed, key=lambda each: by_urgency(each.problem))


def _is_open(record: GpuRecord) -> bool:
    return bool(record.failures) and record.failures[-1].ended_at is None


def _with_last(record: GpuRecord, failure: Failure) -> GpuRecord:
    return record._replace(failures=(*record.failures[:-1], failure))


def note_failure(state: TrackerState, record: GpuRecord, before: Iterable[OpenProblem]) -> GpuRecord:
    """Begins a failure if the GPU has just failed.

    A GPU that has not been seen to work since its last failure is still in that one, unless it has a new Xid.
    """
    failed = _failed(record.problems)
    if not failed or _failed(before):
        return record
    if _is_open(record):
        if not any(xid_code(each.problem.reason) for each in failed):
            return record
        record = _ended(record, failed[0].seen_at)
    own = [each for each in failed if not _excuse_of(each.problem, record)]
    first = (own or failed)[0]
    reason, boot_id = first.problem.reason, state.node.boot_id
    excuse = _excuse_of(first.problem, record) or _unrepaired(state, record)
    failure = Failure(first.problem.as_of_seconds or 0.0, reason, boot_id, first.seen_at, excuse=excuse)
    return record._replace(
        failures=_shortened([*record.failures, failure]),
        faults_total={**record.faults_total, reason: record.faults_total.get(reason, 0) + 1},
    )


def note_answer(record: GpuRecord, readings: Mapping[str, float], now: Now) -> GpuRecord:
    """For a read in which the GPU gave its vital readings: they are the evidence of a failure, or show its end."""
    if not _is_open(record):
        return record
    if not _failed(record.problems):
        return _ended(record, now.at)
    failure = record.failures[-1]
    if not failure.readings:
        evidence = {key: value for key, value in readings.items() if key in _EVIDENCE or key in record.error_counts}
    elif failure.boot_id == record.boot_id and now.at - failure.began_at <= COUNT_LAG_SECONDS:
        evidence = {key: max(value, record.error_counts.get(key, value)) for key, value in failure.readings.items()}
    else:
        return record
    return record if evidence == failure.readings else _with_last(record, failure._replace(readings=evidence))


def _ended(record: GpuRecord, at: float) -> GpuRecord:
    return _with_last(record, record.failures[-1]._replace(ended_at=max(at, record.failures[-1].began_at)))


def _shortened(failures: Sequence[Failure]) -> tuple[Failure, ...]:
    """Those with an excuse go first."""
    older = sorted(failures[:-1], key=lambda failure: not failure.excuse)
    dropped = older[: max(0, len(failures) - _MAX_FAILURES)]
    return tuple(failure for failure in failures if failure not in dropped)


def _excuse_of(problem: Problem, record: GpuRecord) -> str:
    """Why a new GPU would not have helped, as far as the problem itself shows."""
    if (code := xid_code(problem.reason)) in XIDS and XIDS[code].class_name == "app":
        return "An application caused it."
    if problem.action == "check_cooling":
        return "The cooling caused it."
    if problem.reason == "missing":
        return "The GPU was only absent."
    return "The GPU may have been unplugged." if record.is_removable and problem.reason in _OFF_THE_BUS else ""


def _unrepaired(state: TrackerState, record: GpuRecord) -> str:
    repaired_at = [at for kind, at in state.cures_of(record).items() if CURES[kind].actions]
    repaired_at += [each.began_at for each in record.failures if _ended_by_a_reset(each, state.node.boot_id)]
    for failure in record.failures:
        is_counted = failure.boot_id == state.node.boot_id and not failure.excuse
        if is_counted and not any(at >= failure.began_at for at in repaired_at):
            return "Nothing was repaired since the failure before it."
    return ""


def _ended_by_a_reset(failure: Failure, boot_id: str) -> bool:
    return failure.boot_id == boot_id and failure.reason in _UNTIL_A_RESET and failure.ended_at is not None


def excuse_last(record: GpuRecord, reason: str, excuse: str) -> GpuRecord:
    """If the GPU's open failure has this reason."""
    if not (_is_open(record) and record.failures[-1].reason == reason):
        return record
    return _with_last(record, record.failures[-1]._replace(excuse=excuse))


def excuse_failures(state: TrackerState) -> Iterator[GpuRecord]:
    """The records whose last failure is now explained by what happened around it, each with that excuse."""
    boot_id = state.node.boot_id
    failed = [each for each in state.gpus.values() if each.failures and each.failures[-1].boot_id == boot_id]
    for record in failed:
        failure = record.failures[-1]
        if not failure.excuse and (excuse := _circumstance(state, record, [each.failures[-1] for each in failed])):
            yield _with_last(record, failure._replace(excuse=excuse))


def _circumstance(state: TrackerState, record: GpuRecord, all_failures: Sequence[Failure]) -> str:
    failure = record.failures[-1]
    for note in state.node.notes:
        is_near = -_TOGETHER_SECONDS <= failure.began_at - note.logged_at <= _NOTE_SECONDS
        if is_near and note.slot in ("", record.slot):
            if note.kind == "resumed":
                return "The node had just woken from sleep."
            if failure.reason in _OFF_THE_BUS:
                return "The GPU was unplugged."
    unbound = (each.slot for each in state.node_facts.pci_devices if each.driver != "nvidia")
    if failure.reason == "gone" and record.slot in unbound:
        return "The GPU was taken from the driver."
    if failure.reason in _WHILE_STARTING and failure.ended_at is not None:
        was_repaired = any(at > failure.began_at for at in state.cures_of(record).values())
        if failure.ended_at - failure.began_at <= _NOTE_SECONDS and not was_repaired:
            return "The GPU was only late."
    others = (each for each in all_failures if each.reason != failure.reason)
    if failure.reason == "recovery_reboot" and any(
        abs(each.began_at - failure.began_at) <= _NOTE_SECONDS for each in others
    ):
        return "Another GPU's fault made the driver ask for a reboot."
    switch_faults = (burst for reports in state.node.unplaced.values() for burst in reports.get("nvswitch_fatal", ()))
    if any(
        each.first_at - _TOGETHER_SECONDS <= failure.began_at <= each.last_at + _NOTE_SECONDS for each in switch_faults
    ):
        return "An NVSwitch had failed."
    alike = sum(
        other.reason == failure.reason and abs(other.began_at - failure.began_at) <= _TOGETHER_SECONDS
        for other in all_failures
    )
    present = sum(not each.absence for each in state.gpus.values())
    return "Most GPUs of the node failed together." if alike > max(1, present / 2) else ""


def counted_failures(record: GpuRecord) -> list[Failure]:
    """Those without an excuse, in the window that ends with the latest of them."""
    own = [failure for failure in record.failures if not failure.excuse]
    return [
        each for each in own if abs(own[-1].timestamp_seconds - each.timestamp_seconds) <= REPEAT_WINDOW_DAYS * 86400
    ]


def repeat_offence(record: GpuRecord, threshold: int, now: Now) -> OpenProblem | None:
    """Call it when a failure has begun."""
    failures = counted_failures(record)
    if not threshold or len(failures) < threshold or record.failures[-1].excuse:
        return None
    reasons = ", ".join(dict.fromkeys(failure.reason for failure in failures))
    detail = (
        f"The GPU has failed {len(failures)} times in {REPEAT_WINDOW_DAYS} days, "
        f"with a reset or reboot in between ({reasons})."
    )
    times = now.unix_seconds, True, now.unix_seconds
    at = max(now.at, failures[-1].began_at)
    return OpenProblem(Problem(REPEAT_OFFENDER, "replace_gpu", Health.DEGRADED, detail, (), *times), at, at)


def merge_failures(ours: GpuRecord, theirs: GpuRecord) -> tuple[tuple[Failure, ...], dict[str, int]]:
    """The failures and `faults_total` of two records of one GPU. What both have seen counts once."""
    unmatched, merged, totals = list(ours.failures), [], dict(theirs.faults_total)
    for other in theirs.failures:
        overlapping = (own for own in unmatched if _overlap(own, other))
        if same := min(overlapping, key=lambda own: abs(own.began_at - other.began_at), default=None):
            unmatched.remove(same)
            other = other._replace(
                ended_at=same.ended_at if other.ended_at is None else other.ended_at,
                excuse=other.excuse or same.excuse,
                readings=other.readings or same.readings,
            )
        merged.append(other)
    unmatched = [failure for failure in unmatched if not _has_its_report(theirs, failure, ours.boot_id)]
    if unmatched and _is_open(theirs) and merged[-1].ended_at is None:  # from an earlier boot, unknown to `ours`
        if _failed(theirs.problems) or not xid_code(unmatched[0].reason):
            del unmatched[0]
        else:
            merged[-1] = merged[-1]._replace(ended_at=merged[-1].began_at)
    for failure in unmatched:
        totals[failure.reason] = totals.get(failure.reason, 0) + 1
    totals = max(totals, dict(ours.faults_total), key=lambda each: sum(each.values()))  # the lists are cut short
    return _shortened([*merged, *unmatched]), totals


def _has_its_report(record: GpuRecord, failure: Failure, boot_id: str) -> bool:
    """The record then knows whether that began a failure, or was part of an earlier one."""
    bursts = record.reports.get(failure.reason, ()) if failure.boot_id == boot_id else ()
    return any(each.first_at - _TOGETHER_SECONDS <= failure.began_at <= each.last_at + 1 for each in bursts)


def _overlap(one: Failure, other: Failure) -> bool:
    earlier, later = sorted((one, other), key=lambda failure: failure.began_at)
    return one.boot_id == other.boot_id and (earlier.ended_at is None or later.began_at <= earlier.ended_at)
