"""Joins a history from the disk with what this process knows. Merging one twice changes nothing more."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ..health.problems import Cures, Now, OpenProblem
from ..health.reports import merge_reports
from .cures import apply_cures, note_boot
from .events import merge_events
from .failures import merge_failures
from .inventory import take_out
from .problems import update_gpu, with_victims
from .records import REMOVED, GpuRecord, History, NodeRecord, StateConfig, TrackerState
from .reports import place_reports


def merge_history(
    state: TrackerState, config: StateConfig, history: History, booted_unix_seconds: float, now: Now
) -> TrackerState:
    """It may be from an earlier boot, come late from a hung disk, or be another exporter's."""
    last_shown_id = max([state.last_shown_id, *(event.id for event in history.events[-1:])])
    theirs = note_boot(TrackerState(*history), state.node.boot_id, booted_unix_seconds, now)
    gpus = {uuid: record for uuid, record in theirs.gpus.items() if _is_worth_keeping(record, state)}
    if any(not each.absence for uuid, each in gpus.items() if uuid not in state.gpus):
        state = _without_stand_ins(state, now)
    in_both = [uuid for uuid in state.gpus if uuid in gpus]
    for uuid, record in state.gpus.items():
        gpus[uuid] = _merge_gpu(record, gpus[uuid]) if uuid in gpus else record
    state = state._replace(
        node=_merge_node(state.node, theirs.node),
        gpus=gpus,
        events=merge_events(state.events, theirs.events),
        last_shown_id=state.last_shown_id if state.awaiting_victims else last_shown_id,
    )
    state = place_reports(apply_cures(state, now), config, now)
    for uuid in in_both:  # the others stay as they were judged, since `events` lacks the exporter's settings
        state = update_gpu(state, config, state.gpus[uuid], now)
    return state


def _without_stand_ins(state: TrackerState, now: Now) -> TrackerState:
    """The history may know the GPU that gave us no UUID. The next read matches the two."""
    for record in state.gpus.values():
        if record.identity.is_stand_in:
            state = take_out(state, record, REMOVED, "The history may say which GPU this is.", now)
    return state


def _is_worth_keeping(record: GpuRecord, state: TrackerState) -> bool:
    """A stand-in means nothing to a process that has listed the GPUs itself."""
    has_listed = any(each.live.was_listed for each in state.gpus.values())
    is_wanted = record.identity.uuid in state.gpus or (bool(record.problems) and not has_listed)
    return is_wanted or not record.identity.is_stand_in


def _merge_node(ours: NodeRecord, theirs: NodeRecord) -> NodeRecord:
    driver = max(theirs, ours, key=lambda node: node.driver_seen_at)
    addresses = ours.unplaced.keys() | theirs.unplaced.keys()
    return driver._replace(
        name=ours.name or theirs.name,
        host=ours.host or theirs.host,
        boot_id=ours.boot_id or theirs.boot_id,
        driver_version=driver.driver_version or ours.driver_version,
        kernel_log=ours.kernel_log or theirs.kernel_log,
        problems=_merge_problems(ours.problems, theirs.problems),
        unplaced={at: merge_reports(ours.unplaced.get(at, {}), theirs.unplaced.get(at, {})) for at in addresses},
        cures=_merge_cures(ours.cures, theirs.cures),
        notes=tuple(sorted({*ours.notes, *theirs.notes}, key=lambda note: note.logged_at)),
    )


def _merge_gpu(ours: GpuRecord, theirs: GpuRecord) -> GpuRecord:
    """Where it is and what it is come from the later listing. What has happened to it comes from both."""
    older, newer = sorted((theirs, ours), key=lambda record: (record.listed_at, bool(record.boot_id)))
    cleared = [each.cures.get("clear") for each in (ours, theirs)]
    if cleared[0] != cleared[1]:  # `clear` begins the baseline again
        baseline = max(ours, theirs, key=lambda each: ("clear" in each.cures, each.cures.get("clear", 0))).baseline
    else:
        baseline = newer.baseline.best(older.baseline) if older.last_slot == newer.last_slot else newer.baseline
    failures, faults_total = merge_failures(ours, theirs)
    has_returned = theirs.absence == REMOVED and newer is ours
    with_uptime = min(ours, theirs, key=lambda each: (each.uptime_seconds is None, -each.uptime_read_at))
    return newer._replace(
        is_removable=newer.is_removable or (older.is_removable and not newer.slot),
        error_counts={**older.error_counts, **newer.error_counts},
        baseline=baseline,
        problems=_merge_problems(ours.problems, theirs.problems),
        failures=failures,
        faults_total=faults_total,
        arrived_at=ours.arrived_at if has_returned else min(ours.arrived_at, theirs.arrived_at),
        uptime_seconds=with_uptime.uptime_seconds,
        uptime_read_at=with_uptime.uptime_read_at,
        reports=merge_reports(ours.reports, theirs.reports),
        cures=_merge_cures(ours.cures, theirs.cures),
        live=ours.live,
    )


def _merge_cures(ours: Cures, theirs: Cures) -> Cures:
    return {**theirs, **{kind: max(at, theirs.get(kind, at)) for kind, at in ours.items()}}


def _merge_problems(ours: Iterable[OpenProblem], theirs: Iterable[OpenProblem]) -> tuple[OpenProblem, ...]:
    """All that either has. A cure, or the next read, ends those that are over."""
    merged = {each.problem.reason: each for each in theirs}
    for own in ours:
        other = merged.get(own.problem.reason, own)
        first, last = min(other, own, key=lambda each: each.began_at), max(own, other, key=lambda each: each.seen_at)
        since = first.problem
        problem = replace(
            last.problem, victims=other.problem.victims, since_seconds=since.since_seconds,
            since_is_exact=since.since_is_exact,
        )  # fmt: skip
        merged[problem.reason] = with_victims(OpenProblem(problem, first.began_at, last.seen_at), own.problem.victims)
    return tuple(merged.values())
