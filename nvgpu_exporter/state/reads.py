"""The main step: from the state and one read to the next state and the snapshot."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..billing.accounting import account
from ..catalogue import READINGS
from ..health.actions import verdict_of
from ..health.availability import availability, node_obstacle
from ..health.node_rules import NodeFacts
from ..health.problems import EARLIER_BOOT, Now, OpenProblem, dated
from ..health.reports import xid_counts
from ..health.rules import RULES, apply_rules
from ..health.rules.evidence import has_vital_readings, why_unjudged
from ..health.rules.rates import with_counter_samples
from ..health.rules.rule import RuleInput, Trends
from ..model import Driver, DriverState, Event, EventKind, Gpu, Health, Problem, Snapshot, Verdict
from ..model.owner_facts import OwnerFacts
from ..model.pci import PciDevice
from ..model.raw import RawRead
from ..model.snapshot import unique_name
from .counters import add_readings
from .cures import note_reload, note_signs_of_reset
from .events import add_events, events_for_snapshot, finished_events, name_victims, owners_now, recent_owners
from .failures import note_answer
from .inventory import take_inventory
from .problems import excuse, update_gpu, update_node, with_victims
from .records import GpuRecord, StateConfig, TrackerState
from .reports import place_reports, started_after_all

_ERROR_COUNTS = [
    row.key
    for row in READINGS
    if row.key.startswith(("ecc_errors_total.", "remapped_rows_total.", "row_remap_", "retired_pages_"))
]
_FROM_READINGS = frozenset([*(rule.reason for rule in RULES), "driver_stalled"])
_WATCHED_SECONDS = 300.0
"""A problem's start is exact if a read at most this long before it showed that it was not there."""


class Observation(NamedTuple):
    """One read of the driver, and what the host said at the same time."""

    read: RawRead
    owners: OwnerFacts = OwnerFacts()
    pci_devices: tuple[PciDevice, ...] | None = ()
    unknown_past: str = ""
    """Why faults may be remembered or logged that we have not seen yet. No GPU is ok meanwhile."""


class Advance(NamedTuple):
    """The result of one read."""

    state: TrackerState
    snapshot: Snapshot
    """Without the read's duration and side sources, which the caller fills in."""
    new_events: tuple[Event, ...]
    rule_errors: Mapping[tuple[str, str], Exception]
    """By UUID and reason."""


def advance(state: TrackerState, config: StateConfig, seen: Observation, now: Now) -> Advance:
    read = seen.read
    state = state._replace(node_facts=NodeFacts(read.driver, read.stalled_seconds, seen.pci_devices or ()))
    state = _note_driver(state, read.driver, now)
    state, listing = take_inventory(state, read, seen.pci_devices, now)
    if state.node.unplaced:
        state = place_reports(state, config, now)

    records, read_gpus = dict(state.gpus), []
    for gpu, raw in listing:
        if record := records.get(gpu.uuid):
            counters, gpu = add_readings(record.live.counters, gpu, raw, now.at, config.peak_window_seconds)
            records[gpu.uuid] = record._replace(live=record.live._replace(counters=counters))
            if record.problems:  # the time since the last read is billed under the verdict that stood in it
                gpu = replace(gpu, verdict=verdict_of(each.problem for each in record.problems))
        read_gpus.append(gpu)
    was_released = read.releases != state.releases
    accounting, gpus = account(state.accounting, read_gpus, seen.owners, now.at, config.accounting, was_released)
    state = state._replace(gpus=records, accounting=accounting, releases=read.releases)

    errors: dict[tuple[str, str], Exception] = {}
    for gpu in gpus:
        if gpu.uuid in state.gpus:
            state, raised = _judge(state, config, gpu, gpus, now)
            errors |= {(gpu.uuid, reason): error for reason, error in raised.items()}
    state = name_victims(update_node(state, config, gpus, now), gpus, now)
    state = state._replace(read_at=now.at, rule_errors=state.rule_errors + len(errors))

    snapshot = _snapshot(state, config, seen, gpus, {uuid for uuid, _ in errors}, now)
    events = finished_events(state)
    if not events or events[-1].id <= state.last_shown_id:
        return Advance(state, snapshot, (), errors)
    new = tuple(event for event in events if event.id > state.last_shown_id)
    return Advance(state._replace(last_shown_id=events[-1].id), snapshot, new, errors)


def _note_driver(state: TrackerState, driver: Driver, now: Now) -> TrackerState:
    node, details = state.node, []
    if driver.state is DriverState.UP:
        version = driver.version or node.driver_version
        if node.is_driver_down:
            details.append("The driver is back.")
        if node.driver_version not in ("", version):
            details.append(f"The driver changed from {node.driver_version} to {version}.")
        node = node._replace(driver_version=version, driver_seen_at=now.at, is_driver_down=False)
    elif driver.state is DriverState.DOWN and driver.reason not in ("starting", "timeout") and not node.is_driver_down:
        details.append(f"The driver went down: {driver.cause.rstrip('.') or driver.reason}.")
        node = node._replace(is_driver_down=True)
    before = state.node
    events = (Event(0, now.unix_seconds, EventKind.DRIVER, detail) for detail in details)
    state = add_events(state._replace(node=node), events, now)
    if before.driver_version != node.driver_version and before.driver_seen_at > EARLIER_BOOT:
        return note_reload(state, before.driver_seen_at, now)  # the earliest that it can have been
    return state


def _judge(
    state: TrackerState, config: StateConfig, gpu: Gpu, gpus: Sequence[Gpu], now: Now
) -> tuple[TrackerState, Mapping[str, Exception]]:
    """Brings the GPU's record up to date with this read. Also returns what any rule raised."""
    state = note_signs_of_reset(state, state.gpus[gpu.uuid], gpu, now)
    record = _with_readings(state.gpus[gpu.uuid], gpu)
    live, is_judged = record.live, has_vital_readings(gpu)
    samples = with_counter_samples(live.trends.counter_samples, gpu.readings, now.at)
    trends = Trends(live.trends.found_at, samples, live.trends.reads_up + 1 if gpu.up else 0)
    given = RuleInput(
        gpu=gpu,
        all_gpus=gpus,
        limits=config.health.limits,
        now_at=now.at,
        baseline=record.baseline,
        trends=trends,
        open_problems={each.problem.reason: each for each in record.problems},
        reports=record.reports,
        cures=state.cures_of(record),
        was_listed_in_this_boot=record.listed_at > EARLIER_BOOT,
    )
    results = apply_rules(given, now)
    owners = owners_now(state, record, gpu, config.accounting.labels, now)
    found = []
    for each in results.found:
        is_new = each.problem.reason not in given.open_problems
        if is_new and each.began_at - live.judged_at <= _WATCHED_SECONDS:
            each = each._replace(problem=replace(each.problem, since_is_exact=True))
        found.append(with_victims(each, [*(recent_owners(state, record, now) if is_new else ()), *(owners or ())]))
    judged_at = now.at if is_judged else live.judged_at
    trends = trends._replace(found_at=results.found_at)
    record = record._replace(live=live._replace(trends=trends, owners=owners, judged_at=judged_at))
    if found or record.problems or record.reports:
        state = update_gpu(state, config, record, now, found, results.undecided)
        record = state.gpus[gpu.uuid]
    answered = note_answer(record, gpu.readings, now) if is_judged else record
    state = state.with_gpu(answered)
    return (state if answered is record else excuse(state, now)), results.errors


def _with_readings(record: GpuRecord, gpu: Gpu) -> GpuRecord:
    if not gpu.up:
        return record
    record = started_after_all(record)
    counts = {key: gpu.readings[key] for key in _ERROR_COUNTS if key in gpu.readings}
    baseline = record.baseline.raised_by(gpu.readings)
    return record._replace(error_counts={**record.error_counts, **counts}, baseline=baseline)


def _snapshot(
    state: TrackerState, config: StateConfig, seen: Observation, gpus: Sequence[Gpu], with_errors: set[str], now: Now
) -> Snapshot:
    """Here every conclusion is drawn. The snapshot gets copies of what the state also holds."""
    read, command = seen.read, config.health.command
    is_known = read.driver.state is DriverState.UP or read.driver.is_asleep
    node_verdict = _verdict(state.node.problems, is_known and not seen.unknown_past, command, "", now)
    records = [state.gpus.get(gpu.uuid) or GpuRecord(gpu) for gpu in gpus]
    doubts = [
        why_unjudged(gpu) or seen.unknown_past or "A health rule has a bug; see the log." * (gpu.uuid in with_errors)
        for gpu in gpus
    ]
    verdicts = [
        _verdict(record.problems, not doubt, command, unique_name(gpu, gpus), now)
        for gpu, record, doubt in zip(gpus, records, doubts, strict=True)
    ]
    obstacle = node_obstacle(node_verdict, verdicts)
    concluded = (
        replace(
            gpu,
            info=dict(gpu.info),
            xids=xid_counts(record.reports),
            verdict=verdict,
            no_verdict_reason="" if verdict else doubt,
            faults_total=dict(record.faults_total),
            availability=availability(gpu, verdict, obstacle),
            occupants=record.live.owners if record.live.owners is not None else verdict.victims if verdict else (),
        )
        for gpu, record, doubt, verdict in zip(gpus, records, doubts, verdicts, strict=True)
        # While the driver is released, a problem must not seem to end, and then page again.
        if verdict or read.driver.state is not DriverState.RELEASED
    )
    return Snapshot(
        node=config.node,
        source=config.source,
        timestamp_seconds=now.unix_seconds,
        duration_seconds=0.0,
        driver=read.driver,
        gpus=tuple(concluded),
        sources=dict(seen.owners.sources),
        worker_restarts=read.worker_restarts,
        worker_errors=read.worker_errors,
        driver_call_seconds=read.driver_call_seconds,
        stalled_seconds=read.stalled_seconds,
        verdict=node_verdict,
        events=events_for_snapshot(state),
        rule_errors=state.rule_errors,
        failure_reasons=config.failure_reasons,
    )


def _verdict(problems: Sequence[OpenProblem], is_sure: bool, command: str, gpu: str, now: Now) -> Verdict | None:
    """Ok needs evidence too: without it, only a problem gives a verdict."""
    verdict = verdict_of((shown(each, now.at) for each in problems), command, gpu)
    return verdict if is_sure or verdict.health is not Health.OK else None


def shown(each: OpenProblem, read_at: float | None) -> Problem:
    """A reading that is not from the read at this time is in the past tense, and dated."""
    problem = each.problem
    if each.seen_at == read_at or problem.reason not in _FROM_READINGS or problem.as_of_seconds is None:
        return problem
    return replace(problem, detail=dated(problem.detail, problem.as_of_seconds))
