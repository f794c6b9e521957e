"""What one job, or the pods that match a name, did on this node."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from .answers import HIDDEN, BookedFault, JobAnswer, JobPart, NoAnswerError
from .entries import NO_VERDICT, THROTTLE_REASONS, Values
from .look import BILLED, HOUR_SECONDS, SHARE, Look, added, in_unit, limited, seconds, sums_sql, use_of

PARTS = 48
AFTER_END_SECONDS = 120
"""A GPU that fails stops counting at its last good read, so the fault comes just after the job's end."""
_LAST_MS = 600_000
_SUMS = (*BILLED, "spinning", "opened", "sm_active")
_MEANS = ("power_watts", "clock_hertz", "clock_in_use_hertz", "warm_in_alarm", *THROTTLE_REASONS)
_FIRST_FAULTS = """SELECT id, min(time) FROM faults WHERE time BETWEEN :since AND :until
    GROUP BY uuid, kind, reason, health, time / 86400000"""
"""Of each day, so that a storm is one row."""

Place = tuple[str, str]
"""A UUID and a GPU instance."""


def job_story(look: Look, texts: Mapping[str, str]) -> JobAnswer:
    """`texts` are by owner label, and `*` stands for any text."""
    if hidden := [label for label in texts if not look.may_show(label)]:
        raise NoAnswerError(HIDDEN, f"the label {hidden[0]} is hidden from this client")
    values: dict[str, Any] = {label: text.replace("[", "[[]").replace("?", "[?]") for label, text in texts.items()}
    of_job = "(slurm_job GLOB :slurm_job OR slurm_job GLOB :slurm_job || '.*' OR array_task GLOB :slurm_job)"
    own = " AND ".join(
        f"{label} != '' AND " + (of_job if label == "slurm_job" else f"{label} GLOB :{label}") for label in texts
    )
    whole = f"SELECT min(start), max(stop) FROM accounts WHERE stop > :since AND start < :until AND {own}"
    first, last = next(look.rows(whole, **values))
    not_here = JobAnswer(**look.during(look.until - 1000, look.until).about())
    if first is None:
        return not_here

    sums: dict[Place, Values] = {}
    facts: dict[Place, list[Any]] = {}
    users: dict[str, None] = {}
    near = look.during(max(first, look.since), min(last, look.until))
    columns = f"""uuid, gpu_instance, user, "index", name, ifnull(instance_bytes, memory_total_bytes), max_clock_hertz,
        min(period.start), max(period.stop), max(peak_memory_bytes), {sums_sql(_SUMS)}"""
    for row in near.in_pieces("usage", columns, f"AND {own} GROUP BY 1, 2, 3", **values):
        place, (start, stop, peak) = row[:2], row[7:10]
        sums[place], users[row[2]] = added(sums.get(place), row[10:]), None
        known = facts.get(place, row[3:10])
        peak = max((each for each in (known[6], peak) if each is not None), default=None)
        facts[place] = [*row[3:7], min(known[4], start), max(known[5], stop), peak]
        limited(users)
    if not sums:
        return not_here

    start = max(min(each[4] for each in facts.values()), look.since)
    job = look.during(start, min(max(each[5] for each in facts.values()), look.until))
    timelines, endings = _timelines(job, own, values), _endings(job, own, values)
    readings, shared = _readings(job), _shared(job, own, values)
    uuids = dict(job.rows("SELECT id, uuid FROM cards"))
    judged = {uuids.get(card) for card, *_ in job.verdicts(f"AND health != {NO_VERDICT} GROUP BY card")}
    watched_since = [begin for _, _, begin, _ in look.during(start - 2000, start + 1).verdicts("AND card = 0")]

    def part(place: Place) -> JobPart:
        (uuid, gpu_instance), (index, name, size, max_clock, begin, end, peak) = place, facts[place]
        *billed, spinning, opened, sm_active = sums[place]
        unknown_seconds, means = readings.get(uuid, (0.0, [None] * len(_MEANS)))
        watts, clock, clock_in_use, warm_ratio, *throttled = means
        held, busy, spun = (each or 0.0 for each in endings.get(place, (0.0, 0.0, 0.0)))
        return JobPart(
            use=use_of({"uuid": uuid, "gpu_instance": gpu_instance, "index": str(index), "name": name}, billed),
            start=seconds(max(begin, look.since)),
            end=seconds(min(end, look.until)),
            began_earlier=first < look.since or not any(each < seconds(begin) for each in watched_since),
            opened=bool(opened),
            shared=place in shared,
            has_verdict=uuid in judged,
            busy_seconds=tuple(timelines[place][0]),
            wasted_seconds=tuple(timelines[place][1]),
            last_busy_ratio=held and busy / held,
            last_spinning_ratio=held and spun / held,
            spinning_gpu_hours=in_unit(spinning, HOUR_SECONDS),
            unknown_owner_hours=unknown_seconds / HOUR_SECONDS,
            sm_active_ratio=in_unit(sm_active, opened) if opened else None,
            throttled_ratios={
                reason: ratio
                for reason, ratio in zip(THROTTLE_REASONS, throttled, strict=True)
                if ratio and ratio * (job.until - job.since) >= 1000
            },
            was_cool=warm_ratio == 0,
            peak_memory_bytes=peak,
            memory_total_bytes=size,
            mean_power_watts=None if gpu_instance else watts,
            mean_sm_clock_hertz=clock if clock_in_use is None else clock_in_use,
            max_sm_clock_hertz=max_clock,
        )

    after = look.during(job.since, job.until + AFTER_END_SECONDS * 1000)
    return JobAnswer(
        **after.about(),
        gpus=tuple(map(part, sums)),
        users=tuple(sorted(filter(None, users))) if look.may_show("user") else (),
        faults=(*_standing_problems(job), *after.faults(f"AND id IN (SELECT id FROM ({_FIRST_FAULTS}))")),
    )


def _standing_problems(job: Look) -> Iterator[BookedFault]:
    """The latest problem of each GPU, and of the node, that was not ok when the job began. They get that time."""
    query = """SELECT ifnull(uuid, '') FROM verdicts LEFT JOIN cards ON cards.id = card
        WHERE health > 0 AND start <= :since AND stop > :since"""
    for (uuid,) in job.few_rows(query):
        for fault in job.during(0, job.since).faults("AND kind = 'problem' AND uuid = :uuid", 1, uuid=uuid):
            yield replace(fault, timestamp_seconds=job.since / 1000)


def _timelines(job: Look, own: str, values: Mapping[str, Any]) -> dict[Place, tuple[list[float], list[float]]]:
    lines: dict[Place, tuple[list[float], list[float]]] = {}
    columns = f"uuid, gpu_instance, {job.bins_sql((job.until - job.since) / PARTS)}, {sums_sql(('busy', 'wasted'))}"
    for uuid, instance, first, last, *sums in job.in_pieces(
        "usage", columns, f"AND {own} GROUP BY 1, 2, 3, 4", **values
    ):
        parts = range(min(first, PARTS - 1), min(last + 1, PARTS))
        for line, amount in zip(lines.setdefault((uuid, instance), ([0.0] * PARTS, [0.0] * PARTS)), sums, strict=True):
            for number in parts:
                line[number] += (amount or 0.0) / len(parts)
    return lines


def _endings(job: Look, own: str, values: Mapping[str, Any]) -> dict[Place, Values]:
    found: dict[Place, Values] = {}
    columns = f"uuid, gpu_instance, {sums_sql(('held', 'busy', 'spinning'))}"
    last = job.during(max(job.since, job.until - _LAST_MS), job.until)
    for row in last.in_pieces("usage", columns, f"AND {own} GROUP BY 1, 2", **values):
        found[row[:2]] = added(found.get(row[:2]), row[2:])
    return found


def _readings(job: Look) -> dict[str, tuple[float, Values]]:
    """By UUID: the seconds with unknown owners, and the means."""
    weight = f"{SHARE} * (stop - start)"
    means = ", ".join(f"total({name} * {weight}), total(({name} IS NOT NULL) * {weight})" for name in _MEANS)
    sums: dict[str, Any] = {}
    for uuid, *row in job.in_pieces("readings", f"uuid, total(unknown_owner * {SHARE}), {means}", "GROUP BY 1"):
        sums[uuid] = added(sums.get(uuid), row)
    return {
        uuid: (row[0], [total / time if time else None for total, time in zip(row[1::2], row[2::2], strict=True)])
        for uuid, row in sums.items()
    }


def _shared(job: Look, own: str, values: Mapping[str, Any]) -> set[Place]:
    """Where another owner was billed both before and after the job's middle."""
    middle = (job.since + job.until) // 2
    before, after = (
        set(half.in_pieces("usage", "DISTINCT uuid, gpu_instance", f"AND opened > 0 AND NOT ({own})", **values))
        for half in (job.during(job.since, middle), job.during(middle, job.until))
    )
    return before & after
