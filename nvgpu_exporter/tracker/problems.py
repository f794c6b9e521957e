"""Problems over time: when each begins and ends, how often a GPU has failed, and which GPU fails too often."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from ..health.actions import consistent
from ..health.clearing import is_gpus_own_failure, is_permanent
from ..health.evaluate import clear_problems
from ..model import Event, EventKind, Gpu, GpuFailure, GpuHistory, Health, Problem, Verdict
from .events import add_event, latest_xid
from .state import Now, TrackerConfig, TrackerState

REPEAT_WINDOW_DAYS = 28
REPEAT_OFFENDER = "repeat_offender"


def note_verdicts(
    state: TrackerState, config: TrackerConfig, gpus: Iterable[Gpu], node_verdict: Verdict | None, now: Now
) -> TrackerState:
    """Compares an evaluation with the problems that stand, and records each difference as an event."""
    for gpu in gpus:
        before = state.gpus.get(gpu.uuid)
        if before is None or not (before.problems or (gpu.verdict and gpu.verdict.health)):
            continue
        found = _serious(gpu.verdict)
        history = _with_failure(before, found, state.repairs, now) if _begins_failure(before, found) else before
        if history.recent_failures != before.recent_failures:
            found += _repeat_offence(history, config.repeat_threshold)
        reasons = {problem.reason for problem in found}
        found += [old for old in before.problems if is_permanent(old) and old.reason not in reasons]
        state, problems = _note_changes(state, gpu.uuid, before.problems, found, now)
        state = replace(state, gpus={**state.gpus, gpu.uuid: replace(history, problems=problems)})
    state, problems = _note_changes(state, "", state.node_problems, _serious(node_verdict), now)
    return replace(state, node_problems=problems)


def _serious(verdict: Verdict | None) -> list[Problem]:
    return [problem for problem in verdict.problems if problem.health is not Health.OK] if verdict else []


def _note_changes(
    state: TrackerState, uuid: str, before: Sequence[Problem], found: Sequence[Problem], now: Now
) -> tuple[TrackerState, tuple[Problem, ...]]:
    """A problem that goes on stays as it was first found, so a changing figure does not cause a write to disk."""
    standing = {problem.reason: problem for problem in before}
    problems = []
    for problem in found:
        old = standing.pop(problem.reason, None)
        if old and (old.health, old.action) == (problem.health, problem.action):
            problems.append(old)
            continue
        event = _event(EventKind.PROBLEM, problem.detail, uuid, problem, now)
        if xid := latest_xid(state, uuid, problem.reason):
            state = add_event(state, replace(event, victims=xid.victims), now, is_live=xid.id in state.awaiting_victims)
        else:
            state = add_event(state, event, now, is_live=problem.reason != REPEAT_OFFENDER)
        problems.append(replace(problem, victims=state.events[-1].victims))
    for ended in standing.values():
        state = add_event(state, _event(EventKind.RESOLVED, "The problem is over.", uuid, ended, now), now)
    return state, consistent(problems)


def _event(kind: EventKind, detail: str, uuid: str, problem: Problem, now: Now) -> Event:
    return Event(0, now.unix_seconds, kind, detail, uuid, None, problem.reason, problem.action, problem.health)


def _has_failed(problems: Iterable[Problem]) -> bool:
    return any(problem.health is Health.FAILED for problem in problems)


def _begins_failure(before: GpuHistory, found: Sequence[Problem]) -> bool:
    return _has_failed(found) and not _has_failed(before.problems)


def _with_failure(history: GpuHistory, found: Sequence[Problem], repairs: int, now: Now) -> GpuHistory:
    """`found` is worst first."""
    reason = found[0].reason
    history = replace(history, faults_total={**history.faults_total, reason: history.faults_total.get(reason, 0) + 1})
    own = [problem for problem in found if problem.health is Health.FAILED and is_gpus_own_failure(problem)]
    oldest_seconds = now.unix_seconds - REPEAT_WINDOW_DAYS * 86400
    recent = [failure for failure in history.recent_failures if failure.timestamp_seconds >= oldest_seconds]
    if not own or any(failure.repairs == repairs for failure in recent):
        return history
    return replace(history, recent_failures=(*recent[-99:], GpuFailure(now.unix_seconds, own[0].reason, repairs)))


def _repeat_offence(history: GpuHistory, threshold: int) -> list[Problem]:
    failures = history.recent_failures
    if not threshold or len(failures) < threshold:
        return []
    reasons = ", ".join(dict.fromkeys(failure.reason for failure in failures))
    detail = (
        f"The GPU has failed {len(failures)} times in {REPEAT_WINDOW_DAYS} days, "
        f"with a reset or reboot in between ({reasons})."
    )
    return [Problem(REPEAT_OFFENDER, "replace_gpu", Health.DEGRADED, detail)]


def with_history(gpu: Gpu, state: TrackerState) -> Gpu:
    """The GPU with its count of faults, the victims of its problems, and the problems that only the history has."""
    history, verdict = state.gpus.get(gpu.uuid), gpu.verdict
    found = verdict.problems if verdict else ()
    if history is None or not (found or history.problems or history.faults_total):
        return gpu
    problems = {problem.reason: problem for problem in history.problems}
    for problem in found:
        # A notice, such as an application's Xid, is only in the events.
        known = problems.get(problem.reason) or latest_xid(state, gpu.uuid, problem.reason) or problem
        problems[problem.reason] = replace(problem, victims=known.victims)
    if ordered := consistent(problems.values()):
        verdict = Verdict(ordered[0].health, ordered)
    return replace(gpu, verdict=verdict, faults_total=history.faults_total)


def end_problems(
    state: TrackerState, config: TrackerConfig, ends: Callable[[str, Problem], bool], why: str, now: Now
) -> TrackerState:
    """Withdraws each problem for which `ends(device, problem)` is true. The node's own device is ""."""
    standing = {"": state.node_problems, **{uuid: gpu.problems for uuid, gpu in state.gpus.items()}}
    kept = {}
    for uuid, problems in standing.items():
        kept[uuid] = tuple(problem for problem in problems if not ends(uuid, problem))
        for problem in problems:
            if problem not in kept[uuid]:
                state = add_event(state, _event(EventKind.RESOLVED, why, uuid, problem, now), now)
    return replace(
        state,
        health=clear_problems(state.health, config.health, ends),
        node_problems=kept[""],
        gpus={uuid: replace(gpu, problems=kept[uuid]) for uuid, gpu in state.gpus.items()},
    )
