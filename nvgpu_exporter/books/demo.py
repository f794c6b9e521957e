"""The demo's made-up week. It ends with the owners that the demo's GPUs have now."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from ..health.xids import XIDS
from ..model import Event, EventKind, Health, Owner
from ..model.pci import slot_of
from ..model.redaction import redact_owner
from ..sim.demo import demo_history, demo_machine
from .database import AFTER_FAULT_MS, BEFORE_FAULT_MS, Writer
from .entries import HOUR_MS, READINGS, THROTTLE_REASONS, USAGE, Batch, BookedGpu, BookedOwner, Entry, VerdictRun

_WEEK_HOURS = 7 * 24
_GAP_HOURS = (80, 75)
"""Like all hours here, these count back from the start of the demo."""
_FAILED_GPU, _FAILED_HOURS = 2, (50, 46)
_STEP_MS_BY_HOURS = {1.2: 30_000, 24: 360_000, _WEEK_HOURS: 1_800_000}
_GIB = 2**30
_CLOCK_HERTZ = 1.98e9
_USERS = ("research", "amara", "chen", "lucia", "noor")


class _MadeUpJob(NamedTuple):
    owner: Owner
    first_hour: float
    last_hour: float
    load: float
    gib: float


def _pod(user: str, command: str, namespace: str, pod: str, container: str) -> Owner:
    return Owner(user, command, container, namespace, pod)


def _queue(first_number: int, first_hour: float, last_hour: float) -> Iterator[_MadeUpJob]:
    """Slurm jobs, with pauses between them."""
    chance, hour = random.Random(first_number), first_hour
    for number in range(first_number, first_number + 100):
        end = max(hour - chance.choice((2, 3, 6, 11, 17)), last_hour)
        owner = Owner(chance.choice(_USERS), "python3", slurm_job=str(number))
        yield _MadeUpJob(owner, hour, end, chance.choice((0.35, 0.8, 0.93, 0.93)), chance.randrange(18, 74))
        if (hour := end - chance.choice((0.5, 1, 4))) <= last_hour:
            return


def _jobs() -> list[list[_MadeUpJob]]:
    """By GPU."""
    running = _MadeUpJob(Owner("research", "python3", slurm_job="48213"), 9, 0, 0.93, 69.8)
    crashed = _MadeUpJob(Owner("chen", "python3", slurm_job="48150"), 62, _FAILED_HOURS[0], 0.95, 72)
    pair = [*_queue(47900, _WEEK_HOURS, 10), running]
    others = [*_queue(48000, _WEEK_HOURS, 63), crashed, *_queue(48160, 44, 10), running]
    chat = _pod("root", "vllm", "serving", "chat-api-7d9c6b5f4-x2k8q", "vllm")
    notebook = _pod("jovyan", "python3", "notebooks", "jupyter-lab-0", "notebook")
    embeddings = _pod("root", "tritonserver", "serving", "embeddings-5f7b8c9d6-m4t7z", "triton")
    renders = [_MadeUpJob(Owner("media", "ffmpeg"), hour + 7, hour, 0.42, 44.3) for hour in range(0, _WEEK_HOURS, 24)]
    idle_since = [_MadeUpJob(notebook, 70, 66, 0.6, 57.6), _MadeUpJob(notebook, 66, 0, 0, 57.6)]
    serving = (
        [_MadeUpJob(chat, _WEEK_HOURS, 0, 0.5, 64.7)],
        idle_since,
        [_MadeUpJob(embeddings, _WEEK_HOURS, 0, 0.4, 38.3)],
    )
    return [pair, pair, others, others, *serving, renders]


def _edges(end_ms: int, fault_times: Sequence[int]) -> list[int]:
    """When the GPUs were read: more often lately, and around a fault."""
    edges = {end_ms - round(hours * HOUR_MS) for hours in (0, *_GAP_HOURS, *_FAILED_HOURS)}
    for hours, step_ms in _STEP_MS_BY_HOURS.items():
        edges.update(range(end_ms - round(hours * HOUR_MS), end_ms, step_ms))
    for time in fault_times:
        edges.update(range(time - BEFORE_FAULT_MS, time + AFTER_FAULT_MS, 30_000))
    return sorted(edges)


def write_week(writer: Writer, node: str, end_seconds: float, labels: Sequence[str]) -> list[int]:
    """Returns the id of its failure, which the history does not have."""
    end_ms, jobs, chance = round(end_seconds * 1000), _jobs(), random.Random(0)
    cards = [
        BookedGpu(gpu["uuid"], index, slot_of(gpu["pci_bus_id"]), gpu["name"], gpu["serial"])
        for index, gpu in enumerate(demo_machine(node)["gpus"])
    ]
    failed_ms = end_ms - _FAILED_HOURS[0] * HOUR_MS
    crashed = next(job for job in jobs[_FAILED_GPU] if job.last_hour == _FAILED_HOURS[0])
    failure = Event(
        id=failed_ms * 1000,
        timestamp_seconds=failed_ms / 1000,
        kind=EventKind.PROBLEM,
        detail=f"Xid 79: {XIDS[79].meaning}.",
        uuid=cards[_FAILED_GPU].uuid,
        reason="xid_79",
        action="reboot_node",
        health=Health.FAILED,
        victims=(redact_owner(crashed.owner, labels),),
    )
    xid_ms = round(demo_history(node, end_seconds).timestamp_seconds * 1000)
    batch = Batch(node, "demo", faults=[(failure, 1)])
    for start, end in pairwise(_edges(end_ms, (failed_ms, xid_ms))):
        hour = (end_ms - (start + end) / 2) / HOUR_MS
        if _GAP_HOURS[0] > hour > _GAP_HOURS[1]:
            continue
        batch.add_verdict(VerdictRun(None, Health.OK, start, end))
        for card in cards:
            batch.limits[card] = 79.6 * _GIB, 700, _CLOCK_HERTZ
            has_failed = card.number == _FAILED_GPU and _FAILED_HOURS[0] > hour > _FAILED_HOURS[1]
            batch.add_verdict(VerdictRun(card, Health.FAILED if has_failed else Health.OK, start, end))
            seconds = (end - start) / 1000
            if has_failed:
                nothing = [None] * (len(READINGS.columns) - 5)
                batch.add(READINGS, Entry(card, start, end, [seconds, 0, seconds, seconds, 0, *nothing]))
                continue
            job = next((each for each in jobs[card.number] if each.first_hour > hour > each.last_hour), None)
            daytime = 1 + 0.6 * math.cos(hour * math.tau / 24) * (card.number in (4, 6))
            load = min(job.load * daytime * chance.uniform(0.93, 1.05), 1.0) if job else 0.0
            watts = 75 + 40 * bool(job) + 570 * load
            celsius = 33 + (51 if card.number == 3 else 36) * load + chance.random()
            if job is crashed and card.number == _FAILED_GPU:  # it grew hot in its last minutes
                celsius += 20 * max(1 - (failed_ms - end) / 420_000, 0)
            joules, used_bytes, clock = watts * seconds, (job.gib if job else 0) * _GIB, _CLOCK_HERTZ if load else None
            sums = seconds, joules, 0 if job else seconds, 0, 0
            readings = (
                load,
                used_bytes,
                watts,
                round(celsius),
                clock or 3.45e8,
                clock,
                None,
                *[0] * len(THROTTLE_REASONS),
            )
            batch.add(READINGS, Entry(card, start, end, (*sums, *readings)))
            if job:
                busy, idle = seconds * load, seconds * (1 - load)
                use = seconds, busy, idle, 0 if load else idle, 0, joules, 0, seconds, 0.9 * busy, used_bytes
                batch.add(USAGE, Entry(BookedOwner(card, None, redact_owner(job.owner, labels)), start, end, use))
        if len(batch.rows[READINGS.name]) >= 400 or end == end_ms:
            writer.write(batch, end)
            batch = Batch(node, "demo")
    writer.age_by_the_clock()
    return [failure.id]
