"""Finds a job in Prometheus: on which GPUs it ran, from when to when, and how busy it kept each."""

from __future__ import annotations

import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise, product

from ....clients.prometheus import Labels, Matrix, Prometheus, quoted
from ....runtime.errors import UserError
from ..periods import Period
from ..source import JobName
from .counters import ALLOCATED, BUSY, HELD, PAUSE_SECONDS, SPINNING, BilledCounter
from .joins import SLURM_JOB_INFO
from .queries import ACCOUNT_LABELS, Selection, at_steps, label_list, regex_literal
from .targets import RESOLUTION_SECONDS

GpuKey = tuple[str, str]
"""A UUID, and a MIG instance or nothing."""

_POINTS_IN_ALL = 100_000
_LEAST_STEPS, _MOST_STEPS = 200, 2000
_MOST_TASKS = 200


@dataclass(frozen=True)
class JobPattern:
    """A regular expression for each owner label of a job."""

    patterns: dict[str, str]

    @classmethod
    def find(cls, prometheus: Prometheus, selection: Selection, name: JobName, within: Period) -> JobPattern:
        """Slurm gives each task of an array a job number of its own."""
        patterns = {label: ".*".join(map(regex_literal, text.split("*"))) for label, text in name.texts.items()}
        job = name.texts.get("slurm_job", "")
        if job.isdecimal():
            patterns["slurm_job"] += r"(\..+)?"  # a PBS job's id ends with its server's name
        elif re.fullmatch(r"[0-9]+_[0-9*]+", job):
            info = selection.of(SLURM_JOB_INFO, f"slurm_array_task=~{quoted(patterns['slurm_job'])}")
            tasks = prometheus.query(f"group by (slurm_job) (last_over_time({info}[{within.seconds}s]))", within.end)
            if len(tasks) > _MOST_TASKS:
                raise UserError(f"{name.title} has more than the limit of {_MOST_TASKS} tasks; use --by slurm_job")
            numbers = sorted(regex_literal(labels.get("slurm_job", "")) for labels, _ in tasks)
            patterns["slurm_job"] = "|".join([patterns["slurm_job"], *numbers])
        return cls(patterns)

    def owns(self, owner: Labels) -> bool:
        return all(owner[label] and re.fullmatch(pattern, owner[label]) for label, pattern in self.patterns.items())

    def matchers(self) -> Iterator[str]:
        """One for each way in which Prometheus may have renamed the labels."""

        def matcher(label: str, pattern: str) -> str:
            return f'{label}=~{quoted(pattern)}, {label}!=""'

        spellings = (
            (f'{matcher(label, pattern)}, exported_{label}=""', matcher(f"exported_{label}", pattern))
            for label, pattern in self.patterns.items()
        )
        return map(", ".join, product(*spellings))


@dataclass
class GpuTimeline:
    """One GPU or MIG instance of a job."""

    period: Period
    growth: dict[BilledCounter, dict[int, float]] = field(default_factory=dict)
    """By how much each counter grew in the step that ends at each time."""
    began_earlier: bool = False
    """It was running before its first sample."""

    def seconds(self, counter: BilledCounter, period: Period) -> float:
        """The counter's growth in the period. The first sample stands for all the time before it."""
        times, totals = self._running_totals
        if counter not in totals:
            return 0.0
        end = max(period.end, times[0]) if period.end > self.period.start else period.end
        return totals[counter][bisect_right(times, end)] - totals[counter][bisect_right(times, period.start)]

    @cached_property
    def _running_totals(self) -> tuple[list[int], dict[BilledCounter, list[float]]]:
        """The times of all samples, and each counter's growth before the first of them and up to each."""
        times = sorted({time for steps in self.growth.values() for time in steps})
        return times, {
            counter: list(accumulate((steps.get(time, 0.0) for time in times), initial=0.0))
            for counter, steps in self.growth.items()
        }


@dataclass(frozen=True)
class JobTimeline:
    """A job's GPUs over time, sampled at each step of a period that contains the whole job."""

    prometheus: Prometheus
    selection: Selection
    owners: Sequence[str]
    """Matchers for the job's series: one for each way in which Prometheus has stored its labels."""
    sampled: Period
    step_seconds: int
    gpus: dict[GpuKey, GpuTimeline] = field(default_factory=dict)

    @cached_property
    def period(self) -> Period:
        periods = [gpu.period for gpu in self.gpus.values()]
        return Period(min(start for start, _ in periods), max(end for _, end in periods))

    @property
    def seconds(self) -> int:
        """For a range in a query, which cannot be 0."""
        return max(self.period.seconds, 1)

    @property
    def window(self) -> str:
        """A range that misses no sample between two steps, and finds one at each step."""
        return f"[{max(self.step_seconds, RESOLUTION_SECONDS)}s]"

    def at_each_step(self, query: str) -> Matrix:
        return at_steps(self.prometheus, query, self.sampled, self.step_seconds)

    def by_account(self, how: str, metric: str) -> str:
        """A query for one of the job's metrics, with one series for each owner and GPU."""
        return f"max by ({label_list(ACCOUNT_LABELS)}) ({self.own_series(how, metric, self.window)})"

    def own_series(self, how: str, metric: str, window: str) -> str:
        return " or ".join(f"{how}_over_time({each}{window})" for each in self.own_selectors(metric))

    def own_selectors(self, metric: str) -> list[str]:
        return [self.selection.targets.of(metric, owner) for owner in self.owners]

    def busy_ratios(self, gpus: Iterable[GpuTimeline], most_parts: int) -> list[float | None]:
        """The busy share of these GPUs' time, in equal parts of the job. None where it is not known."""
        counted = [gpu for gpu in gpus if BUSY in gpu.growth or HELD not in gpu.growth]
        samples = max(len(steps) for gpu in self.gpus.values() for steps in ({}, *gpu.growth.values()))
        parts = min(most_parts, max(samples // 2, 1))  # so that each part has a sample of each GPU
        start, seconds = self.period.start, self.seconds
        ratios: list[float | None] = []
        for part in map(Period._make, pairwise(start + seconds * edge // parts for edge in range(parts + 1))):
            given = sum(max(gpu.seconds(HELD, part), gpu.seconds(ALLOCATED, part)) for gpu in counted)
            ratios.append(min(sum(gpu.seconds(BUSY, part) for gpu in counted) / given, 1.0) if given else None)
        return ratios


def gpu_key(labels: Labels) -> GpuKey:
    return labels.get("uuid", ""), labels.get("gpu_instance", "")


def find_job(
    prometheus: Prometheus, selection: Selection, name: JobName, pattern: JobPattern, within: Period
) -> JobTimeline | None:
    """Looks at the whole period in large steps, then at the job in small ones. Raises UserError."""

    def places(owner: str) -> list[Labels]:
        seen = (f"last_over_time({selection.of(each.metric, owner)}[{within.seconds}s])" for each in (HELD, ALLOCATED))
        return [labels for labels, _ in prometheus.query(f"group by (uuid, cluster) ({' or '.join(seen)})", within.end)]

    found = {owner: each for owner in pattern.matchers() if (each := places(owner))}
    owners, uuids = list(found), {labels.get("uuid", "") for each in found.values() for labels in each}
    if not uuids:
        return None
    selection = selection.only(uuids)
    clusters = sorted({labels["cluster"] for each in found.values() for labels in each if "cluster" in labels})
    if len(clusters) > 1:
        choices = " or ".join(f"--where cluster={cluster}" for cluster in clusters[:3])
        raise UserError(f"{len(clusters)} clusters have a {name.title}; choose one, as with {choices}")
    steps = min(max(_POINTS_IN_ALL // len(uuids), _LEAST_STEPS), _MOST_STEPS)
    sampled = within
    while True:
        step = _round_step(sampled.seconds / steps)
        timeline = JobTimeline(prometheus, selection, owners, sampled, step)
        _fill(timeline)
        if not timeline.gpus:
            return None
        start, end = timeline.period
        margin = step + RESOLUTION_SECONDS
        closer = Period(max(start - margin, within.start), min(end + margin, within.end))
        if step == 1 or closer.seconds > sampled.seconds / 2:
            return timeline
        sampled = closer


def _round_step(least_seconds: float) -> int:
    """Steps that fall on whole minutes give round times."""
    return next((step for step in (1, 2, 5, 10, 15, 30) if step >= least_seconds), 60 * math.ceil(least_seconds / 60))


def _fill(timeline: JobTimeline) -> None:
    for counter in (HELD, ALLOCATED, BUSY, SPINNING):
        for labels, points in timeline.at_each_step(timeline.by_account("last", counter.metric)):
            points = [(min(time, timeline.sampled.end), value) for time, value in points]
            first_time, first_value = round(points[0][0]), points[0][1]
            is_new = first_value <= timeline.step_seconds + PAUSE_SECONDS
            steps = {first_time: first_value if is_new else 0.0}
            for (_, before), (time, value) in pairwise(points):
                steps[round(time)] = value - before if value >= before else value
            steps = {time: growth for time, growth in steps.items() if growth}
            key = gpu_key(labels)
            if steps and not counter.follows:
                start = max(first_time - round(first_value if is_new else 0), timeline.sampled.start)
                gpu = timeline.gpus.setdefault(key, GpuTimeline(Period(start, max(steps))))
                if start <= gpu.period.start:
                    gpu.began_earlier = not is_new
                gpu.period = Period(min(gpu.period.start, start), max(gpu.period.end, *steps))
            elif not counter.follows or key not in timeline.gpus:
                continue
            summed = timeline.gpus[key].growth.setdefault(counter, defaultdict(float))
            for time, growth in steps.items():
                summed[time] += growth
