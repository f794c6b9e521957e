"""The life of a problem: it opens, may get worse, and ends. Each of those is an event."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from ..health.node_rules import node_problems
from ..health.problems import Now, OpenProblem, in_the_past, is_permanent, title
from ..health.reports import is_reported, reported_problems
from ..health.rules import RULES, STAGES
from ..model import Event, EventKind, Gpu, Health, Owner, Problem
from .events import add_events, joined
from .failures import REPEAT_OFFENDER, excuse_failures, note_failure, repeat_offence
from .records import EMPTY, GpuRecord, StateConfig, TrackerState

_STAGES_OF = {reason: stages for stages in STAGES for reason in stages}
_FROM_READINGS = frozenset(rule.reason for rule in RULES)

Problems = tuple[OpenProblem, ...]


def update_gpu(
    state: TrackerState,
    config: StateConfig,
    record: GpuRecord,
    now: Now,
    found: Sequence[OpenProblem] = (),
    undecided: Collection[str] = _FROM_READINGS,
    *,
    victims: Mapping[str, Sequence[Owner]] = EMPTY,
    is_live: bool = False,
) -> TrackerState:
    """Stores the record, with the problems that the rules `found` and those that its reports are.

    `victims` are those of a new report, by its reason.
    """
    uuid, before = record.identity.uuid, record.problems
    health_config = config.health.for_model(record.identity.name)
    reported = reported_problems(health_config, record.reports, state.cures_of(record), now)
    reported = [with_victims(each, victims.get(each.problem.reason, ())) for each in reported]
    problems, events = _changes(before, [*found, *reported], undecided, uuid, now)
    changed = note_failure(state, record._replace(problems=problems), before)
    state = add_events(state.with_gpu(changed), events, now, is_live=is_live)
    if changed.failures is record.failures:
        return state
    state = excuse(state, now)
    changed = state.gpus[uuid]
    if not (offence := repeat_offence(changed, config.health.repeat_threshold, now)):
        return state
    problems, events = _changes(changed.problems, [offence], _reasons(changed.problems), uuid, now)
    return add_events(state.with_gpu(changed._replace(problems=problems)), events, now)


def update_node(state: TrackerState, config: StateConfig, gpus: Sequence[Gpu], now: Now) -> TrackerState:
    node = state.node
    open_problems = {each.problem.reason: each for each in node.problems}
    found, undecided = node_problems(
        config.health, state.node_facts, gpus, node.unplaced, open_problems, node.cures, now
    )
    if not (found or node.problems):
        return state
    problems, events = _changes(node.problems, found, undecided, "", now)
    return add_events(state._replace(node=node._replace(problems=problems)), events, now)


def excuse(state: TrackerState, now: Now) -> TrackerState:
    """An excuse can come after the failure. If that failure made the GPU an offender, it is one no longer."""
    for record in excuse_failures(state):
        failure = record.failures[-1]

        def is_from_it(each: OpenProblem, began_at: float = failure.began_at) -> bool:
            return each.problem.reason == REPEAT_OFFENDER and each.began_at >= began_at

        state = end_gpu_problems(state, record, is_from_it, failure.excuse, now)
    return state


def end_gpu_problems(
    state: TrackerState, record: GpuRecord, ends: Callable[[OpenProblem], bool], why: str, now: Now
) -> TrackerState:
    """Stores the record, without the problems for which `ends` is true."""
    kept, events = _without(record.problems, ends, record.identity.uuid, why, now)
    return add_events(state.with_gpu(record._replace(problems=kept)), events, now)


def end_node_problems(state: TrackerState, ends: Callable[[OpenProblem], bool], why: str, now: Now) -> TrackerState:
    kept, events = _without(state.node.problems, ends, "", why, now)
    return add_events(state._replace(node=state.node._replace(problems=kept)), events, now)


def with_victims(found: OpenProblem, owners: Iterable[Owner]) -> OpenProblem:
    victims = joined([*found.problem.victims, *owners])
    return (
        found if victims == found.problem.victims else found._replace(problem=replace(found.problem, victims=victims))
    )


def _reasons(problems: Iterable[OpenProblem]) -> set[str]:
    return {each.problem.reason for each in problems}


def _changes(
    before: Problems, found: Sequence[OpenProblem], undecided: Collection[str], uuid: str, now: Now
) -> tuple[Problems, list[Event]]:
    """The problems that are open now, and an event for each that began, got worse or ended."""
    old = {each.problem.reason: each for each in before}
    found_reasons = _reasons(found)
    unfound = {reason: each for reason, each in old.items() if reason not in found_reasons}
    kept = [each for reason, each in unfound.items() if reason in undecided or is_permanent(each.problem)]
    ended = [each for each in unfound.values() if each not in kept]
    problems, events = [], []
    for new in found:
        same = old.get(new.problem.reason)
        earlier = same or next((each for each in ended if _has_become(each.problem, new.problem)), None)
        if earlier in ended:
            ended.remove(earlier)
        if same and new.problem.health < same.problem.health:
            ended.append(same)
        elif earlier:
            new = _continued(earlier, new)
        is_as_before = same and (same.problem.health, same.problem.action) == (new.problem.health, new.problem.action)
        if new.problem.health is not Health.OK and not is_as_before:
            events.append(_began(new.problem, uuid, now))
        problems.append(new)
    endings = [_ended(each.problem, uuid, "", now) for each in ended if each.problem.health is not Health.OK]
    return (*problems, *kept), endings + events


def _has_become(old: Problem, new: Problem) -> bool:
    return new.reason in _STAGES_OF.get(old.reason, ()) and new.health >= old.health


def _continued(earlier: OpenProblem, new: OpenProblem) -> OpenProblem:
    old = earlier.problem
    victims = joined([*old.victims, *new.problem.victims]) if new.problem.victims else old.victims
    problem = replace(new.problem, victims=victims, since_seconds=old.since_seconds, since_is_exact=old.since_is_exact)
    return OpenProblem(problem, earlier.began_at, new.seen_at)


def _without(
    problems: Problems, ends: Callable[[OpenProblem], bool], uuid: str, why: str, now: Now
) -> tuple[Problems, list[Event]]:
    serious = (each.problem for each in problems if ends(each) and each.problem.health is not Health.OK)
    return tuple(each for each in problems if not ends(each)), [_ended(each, uuid, why, now) for each in serious]


def _began(problem: Problem, uuid: str, now: Now) -> Event:
    """An event is read long afterwards, so a reading in it is in the past tense."""
    has_reading = problem.reason != REPEAT_OFFENDER and any(map(str.isdigit, problem.detail))
    detail = in_the_past(problem.detail) if has_reading and not is_reported(problem.reason) else problem.detail
    when = (is_reported(problem.reason) and problem.as_of_seconds) or now.unix_seconds
    return replace(_event(EventKind.PROBLEM, detail, uuid, problem, when), victims=problem.victims)


def _ended(problem: Problem, uuid: str, why: str, now: Now) -> Event:
    detail = f'The problem "{title(problem.reason)}" is over. {why}'.strip()
    return _event(EventKind.RESOLVED, detail, uuid, problem, now.unix_seconds)


def _event(kind: EventKind, detail: str, uuid: str, problem: Problem, unix_seconds: float) -> Event:
    return Event(
        0, unix_seconds, kind, detail, uuid=uuid, reason=problem.reason, action=problem.action, health=problem.health
    )
