"""Turns snapshots into the rows of the books. It does no I/O. Times are Unix milliseconds."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal, NamedTuple

from ..billing.work import RECLAIMABLE_AFTER_SECONDS
from ..health.rules.heat import is_cool
from ..model import Event, EventKind, Gpu, Owner, SlurmJob, Snapshot, Verdict
from ..model.pci import slot_of
from ..model.redaction import redact_owner

HOUR_MS = 3_600_000
LONGEST_ROW_MS = 2 * HOUR_MS
"""A row is at most an hour of reads, and the last of them may have come after an hour."""
FIRST_STEP_MS = 180_000
"""Rows are first joined in steps of this length."""
NO_VERDICT = -1
MAX_ROWS = 10_000
"""Of each kind, in memory. While the disk takes none, they are first joined by the hour, and then dropped."""
THROTTLE_REASONS = (
    *("sw_thermal_slowdown", "hw_thermal_slowdown", "hw_power_brake_slowdown", "hw_slowdown", "sw_power_cap"),
    *("applications_clocks_setting", "sync_boost"),
)
"""Those that a job's advice knows. Each is a column, so a change is a new format."""

Values = Sequence[float | None]


class PeriodTable(NamedTuple):
    """A table of periods. Each column says how the values of two periods make that of both."""

    name: str
    columns: Mapping[str, Literal["sum", "avg", "max"]]
    finest_ms: int


READINGS = PeriodTable(
    "readings",
    {
        **dict.fromkeys(("seconds", "joules", "unallocated", "unallocated_failed", "unknown_owner"), "sum"),
        **dict.fromkeys(("utilization_ratio", "memory_used_bytes", "power_watts"), "avg"),
        "temperature_celsius": "max",
        **dict.fromkeys(("clock_hertz", "clock_in_use_hertz", "warm_in_alarm", *THROTTLE_REASONS), "avg"),
    },
    finest_ms=1000,
)
USAGE = PeriodTable(
    "usage",
    {
        **dict.fromkeys(("held", "busy", "wasted", "reclaimable", "failed", "joules"), "sum"),
        **dict.fromkeys(("spinning", "opened", "sm_active"), "sum"),
        "peak_memory_bytes": "max",
    },
    finest_ms=5000,
)


class BookedGpu(NamedTuple):
    """A GPU in one place."""

    uuid: str
    number: int
    """Its index."""
    slot: str
    name: str
    serial: str


class BookedOwner(NamedTuple):
    """One owner on one GPU or GPU instance."""

    card: BookedGpu
    gpu_instance: int | None
    owner: Owner
    job: SlurmJob | None = None


class Entry(NamedTuple):
    """The values of a card or an account, in the time after `start` up to `end`."""

    subject: BookedGpu | BookedOwner
    start: int
    end: int
    values: Values


class VerdictRun(NamedTuple):
    """A time in which a card, or with None the node, was watched and had one verdict."""

    card: BookedGpu | None
    health: int
    start: int
    end: int


@dataclass
class Batch:
    """What one transaction writes."""

    node: str = ""
    source: str = ""
    rows: dict[str, dict[tuple[int, BookedGpu | BookedOwner], Entry]] = field(
        default_factory=lambda: {READINGS.name: {}, USAGE.name: {}}
    )
    limits: dict[BookedGpu, Values] = field(default_factory=dict)
    """Its memory, its power limit and its highest clock."""
    instance_bytes: dict[tuple[BookedGpu, int | None], float | None] = field(default_factory=dict)
    verdicts: dict[BookedGpu | None, list[VerdictRun]] = field(default_factory=dict)
    faults: list[tuple[Event, int]] = field(default_factory=list)
    """Each with how often its GPU had failed by then."""

    def add(self, table: PeriodTable, row: Entry) -> None:
        rows = self.rows[table.name]
        step_ms = table.finest_ms if len(rows) < MAX_ROWS // 4 else HOUR_MS
        key = row.start // step_ms * step_ms, row.subject
        if key in rows:
            rows[key] = _joined(table, rows[key], row)
        elif len(rows) < MAX_ROWS:
            rows[key] = row

    def add_verdict(self, run: VerdictRun) -> None:
        runs = self.verdicts.setdefault(run.card, [])
        if runs and (runs[-1].health, runs[-1].end) == (run.health, run.start):
            runs[-1] = VerdictRun(run.card, run.health, runs[-1].start, run.end)
        elif len(runs) < MAX_ROWS // 10:
            runs.append(run)


def _joined(table: PeriodTable, one: Entry, other: Entry) -> Entry:
    weight = (other.end - other.start) / (one.end - one.start + other.end - other.start)
    values = [
        a if b is None else b if a is None else a + b if how == "sum" else max(a, b) if how == "max"
        else a + (b - a) * weight
        for how, a, b in zip(table.columns.values(), one.values, other.values, strict=True)
    ]  # fmt: skip
    return Entry(one.subject, min(one.start, other.start), max(one.end, other.end), values)


def card_of(gpu: Gpu) -> BookedGpu:
    slot = slot_of(gpu.info.get("pci_bus_id", "")) or str(gpu.index)
    return BookedGpu(gpu.uuid, gpu.index, slot, gpu.name, gpu.info.get("serial", ""))


class _Totals:
    """A GPU's running totals, as they were last seen."""

    def __init__(self, before: _Totals | None) -> None:
        self._before: dict[object, Values] = before._now if before else {}
        self._now: dict[object, Values] = {}

    def growth(self, key: object, *totals: float | None) -> Values:
        """Totals start at 0, and start again if the first one falls. One that is None for a time loses nothing."""
        before = self._before.get(key)
        if before is None or (totals[0] or 0.0) < (before[0] or 0.0) - 1e-3:
            self._now[key] = totals
            return totals
        self._now[key] = [old if new is None else new for new, old in zip(totals, before, strict=True)]
        return [new and max(new - (old or 0.0), 0.0) for new, old in zip(totals, before, strict=True)]

    def rate(self, key: str, total: float | None, seconds: float) -> float | None:
        """Of a counter of seconds that the driver began."""
        before, self._now[key] = self._before.get(key, (None,))[0], (total,)
        return None if total is None or before is None or total < before else min((total - before) / seconds, 1.0)


class Entries:
    """Remembers the last snapshot's totals, and enters what each new one adds. So nothing is entered twice."""

    def __init__(self, labels: Collection[str], max_gap_seconds: float, longest_pause_seconds: float) -> None:
        """After a pause longer than the first limit nobody was billed. After one over the second, a chart has a gap."""
        self._labels = labels
        self._max_gap_ms, self._longest_pause_ms = max_gap_seconds * 1000, longest_pause_seconds * 1000
        self._totals: dict[str, _Totals] = {}
        self._event_ids: Collection[int] = ()
        self._last: tuple[float, int] | None = None

    def enter(self, snapshot: Snapshot, read_at: float, batch: Batch) -> None:
        """`read_at` is when the read ended, by the monotonic clock. So a step of the other clock changes no length."""
        end = round((snapshot.timestamp_seconds + snapshot.duration_seconds) * 1000)
        elapsed_ms = round((read_at - self._last[0]) * 1000) if self._last else 0
        start = end - max(min(elapsed_ms if elapsed_ms <= self._max_gap_ms else 0, HOUR_MS), 1)
        if self._last and abs(start - self._last[1]) < 1000:
            start, end = self._last[1], max(end, self._last[1] + 1)
        self._last = read_at, end
        batch.node, batch.source = snapshot.node, snapshot.source
        batch.add_verdict(VerdictRun(None, _health(snapshot.verdict), start, end))
        for gpu in snapshot.gpus:
            card = card_of(gpu)
            batch.add_verdict(VerdictRun(card, _health(gpu.verdict), start, end))
            batch.limits[card] = [*map(gpu.readings.get, _LIMITS)]
            for instance in gpu.mig_instances:
                batch.instance_bytes[card, instance.gpu_instance] = instance.readings.get("memory_total_bytes")
            if gpu.capacity is None:
                continue
            totals = self._totals[gpu.uuid] = _Totals(self._totals.get(gpu.uuid))
            sums, readings = _capacity(gpu, totals), _readings(gpu, totals, max(elapsed_ms, 1) / 1000)
            if end - start > self._longest_pause_ms:
                batch.add(READINGS, Entry(card, start, end - 1, [*sums, *[None] * len(readings)]))
                batch.add(READINGS, Entry(card, end - 1, end, [*[None] * len(sums), *readings]))
            else:
                batch.add(READINGS, Entry(card, start, end, [*sums, *readings]))
            for owner, gpu_instance, values, idle_seconds in _usage(gpu, totals):
                owner = redact_owner(owner, self._labels)
                job = next((each for each in gpu.slurm_jobs if each.slurm_job == owner.slurm_job), None)
                for row in _dated(Entry(BookedOwner(card, gpu_instance, owner, job), start, end, values), idle_seconds):
                    batch.add(USAGE, row)
        for event in snapshot.events:
            is_fault = event.kind in (EventKind.PROBLEM, EventKind.XID)
            if is_fault and event.id not in self._event_ids and len(batch.faults) < MAX_ROWS // 10:
                victims = tuple(redact_owner(each, self._labels) for each in event.victims)
                failures = sum(sum(gpu.faults_total.values()) for gpu in snapshot.gpus if gpu.uuid == event.uuid)
                batch.faults.append((replace(event, victims=victims, kernel_line=""), failures))
        self._event_ids = {event.id for event in snapshot.events}


_LIMITS = ("memory_total_bytes", "power_limit_watts", "clock_max_hertz.sm")
_WASTED, _RECLAIMABLE = map(list(USAGE.columns).index, ("wasted", "reclaimable"))
_THROTTLE_KEYS = [(f"clock_event_seconds_total.{each}", f"clock_event_active.{each}") for each in THROTTLE_REASONS]


def _health(verdict: Verdict | None) -> int:
    return verdict.health.value if verdict else NO_VERDICT


def _capacity(gpu: Gpu, totals: _Totals) -> Values:
    had = gpu.capacity
    assert had
    sums = totals.growth("", had.seconds, had.energy_joules, had.unallocated_seconds, had.unallocated_failed_seconds)
    return *sums, sums[0] if gpu.up and not gpu.owners_known else 0


def _readings(gpu: Gpu, totals: _Totals, seconds: float) -> Values:
    """With MIG on, the driver gives no utilization, and the activity counter stands in."""
    get = gpu.readings.get
    utilization = get("utilization_ratio", gpu.rates.get("graphics_active_seconds_total"))
    clock = get("clock_hertz.sm")
    rates = ((totals.rate(counter, get(counter), seconds), flag) for counter, flag in _THROTTLE_KEYS)
    throttled = [rate or get(flag, rate) for rate, flag in rates]  # a counter can lag behind its flag
    has_thermal_alarm = any(throttled[:2])
    return (
        utilization,
        get("memory_used_bytes", get("host_memory_gpu_used_bytes")),
        get("power_watts"),
        get("temperature_celsius"),
        clock,
        clock if (utilization or 0.0) > 0.1 else None,
        not is_cool(gpu.readings) if has_thermal_alarm else None,
        *throttled,
    )


def _usage(gpu: Gpu, totals: _Totals) -> Iterator[tuple[Owner, int | None, Values, float | None]]:
    """Each with how long the tenant has been idle. Time that was allocated and never used is reclaimable waste."""
    tenant_bytes: dict[int | None, float] = {}
    for each in gpu.workloads:
        if each.tenant is not None and each.memory_used_bytes is not None:
            tenant_bytes[each.tenant] = tenant_bytes.get(each.tenant, 0.0) + each.memory_used_bytes
    rates = {None: gpu.rates} | {each.gpu_instance: each.rates for each in gpu.mig_instances}
    for each in gpu.workloads:
        seconds = each.held_seconds, each.busy_seconds, each.idle_seconds, each.reclaimable_seconds, each.failed_seconds
        growth = totals.growth((each.owner, each.gpu_instance), *seconds, each.energy_joules, each.spinning_seconds)
        if any(growth):
            held, sm_ratio = growth[0] or 0.0, rates.get(each.gpu_instance, {}).get("sm_active_seconds_total")
            sm_active = None if sm_ratio is None else held * sm_ratio
            values = (*growth, held, sm_active, tenant_bytes.get(each.tenant))
            yield each.owner, each.gpu_instance, values, each.idle_duration_seconds
    for given in gpu.allocation_totals:
        _, unused, failed, joules = totals.growth(
            (given.owner, given.gpu_instance, "allocation"),
            *(given.allocated_seconds, given.unused_seconds, given.unused_failed_seconds, given.unused_energy_joules),
        )
        if unused or joules:
            values = (unused, 0, unused, unused, failed, joules, None, 0, None, None)
            yield given.owner, given.gpu_instance, values, None


def _dated(row: Entry, idle_seconds: float | None) -> Iterator[Entry]:
    """The first 15 minutes of an idle stretch become reclaimable at their end. They are entered when they happened."""
    wasted, reclaimable = row.values[_WASTED] or 0.0, row.values[_RECLAIMABLE] or 0.0
    began = row.end - min(round((idle_seconds or RECLAIMABLE_AFTER_SECONDS) * 1000), HOUR_MS)
    if reclaimable - wasted < 1e-3 or began >= row.start:
        yield row
        return
    yield row._replace(values=_with_reclaimable(row.values, wasted))
    edges = [began, *range((began // FIRST_STEP_MS + 1) * FIRST_STEP_MS, row.start, FIRST_STEP_MS), row.start]
    for start, end in pairwise(edges):
        seconds = (reclaimable - wasted) * (end - start) / (row.start - began)
        yield Entry(row.subject, start, end, _with_reclaimable([None] * len(row.values), seconds))


def _with_reclaimable(values: Values, seconds: float) -> Values:
    return [*values[:_RECLAIMABLE], seconds, *values[_RECLAIMABLE + 1 :]]
