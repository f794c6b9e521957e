"""Finds a job in Prometheus: on which GPUs it ran, from when to when, and how busy it kept each."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, product

from ...clients.prometheus import Labels, Matrix, Prometheus, quoted
from ...runtime.errors import UserError
from .counters import ALLOCATED, BUSY, HELD, NEW_COUNTER_SECONDS, BilledCounter
from .periods import Period
from .queries import ACCOUNT_LABELS, Selection, any_of, label_list, regex_literal
from .targets import RESOLUTION_SECONDS

GpuKey = tuple[str, str]
"""A UUID, and a MIG instance or nothing."""

_POINTS_IN_ALL = 100_000
_LEAST_STEPS, _MOST_STEPS = 200, 2000


@dataclass(frozen=True)
class JobName:
    """The name of a Slurm or PBS job, or of Kubernetes pods. `*` stands for any text."""

    title: str
    patterns: dict[str, str]
    """A regular expression for each owner label."""

    @classmethod
    def parse(cls, job: str, pod: str) -> JobName:
        """Raises UserError."""
        namespace, _, name = pod.partition("/")
        if pod and not (namespace and name):
            raise UserError(f"--pod: write it as NAMESPACE/NAME, not {pod!r:.60}")
        texts = {"slurm_job": job} if job else {"namespace": namespace, "pod": name}
        patterns = {label: ".*".join(map(regex_literal, text.split("*"))) for label, text in texts.items()}
        if job.isdecimal():
            patterns["slurm_job"] += r"(\..+)?"  # a PBS job's id ends with its server's name
        return cls(f"job {job}" if job else f"pod {pod}", patterns)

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
        steps = self.growth.get(counter, {})
        first_sample = min(min(each) for each in self.growth.values() if each)
        end = max(period.end, first_sample) if period.end > self.period.start else period.end
        return sum(value for time, value in steps.items() if period.start < time <= end)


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

    @property
    def period(self) -> Period:
        periods = [gpu.period for gpu in self.gpus.values()]
        return Period(min(start for start, _ in periods), max(end for _, end in periods))

    @property
    def window(self) -> str:
        """A range that misses no sample between two steps, and finds one at each step."""
        return f"[{max(self.step_seconds, RESOLUTION_SECONDS)}s]"

    def at_each_step(self, query: str) -> Matrix:
        first = self.sampled.end - self.sampled.seconds // self.step_seconds * self.step_seconds
        return self.prometheus.query_range(query, first, self.sampled.end, self.step_seconds)

    def by_account(self, how: str, metric: str) -> str:
        """A query for one of the job's metrics, with one series for each owner and GPU."""
        return f"max by ({label_list(ACCOUNT_LABELS)}) ({self.own_series(how, metric, self.window)})"

    def own_series(self, how: str, metric: str, window: str) -> str:
        return " or ".join(f"{how}_over_time({self.selection.of(metric, owner)}{window})" for owner in self.owners)

    def busy_ratios(self, gpus: Iterable[GpuTimeline], most_parts: int) -> list[float | None]:
        """The busy share of these GPUs' time, in equal parts of the job. None where it is not known."""
        counted = [gpu for gpu in gpus if BUSY in gpu.growth or HELD not in gpu.growth]
        samples = max(len(steps) for gpu in self.gpus.values() for steps in ({}, *gpu.growth.values()))
        parts = min(most_parts, max(samples // 2, 1))  # so that each part has a sample of each GPU
        start, seconds = self.period.start, max(self.period.seconds, 1)
        ratios: list[float | None] = []
        for part in map(Period._make, pairwise(start + seconds * edge // parts for edge in range(parts + 1))):
            given = sum(max(gpu.seconds(HELD, part), gpu.seconds(ALLOCATED, part)) for gpu in counted)
            ratios.append(min(sum(gpu.seconds(BUSY, part) for gpu in counted) / given, 1.0) if given else None)
        return ratios


def gpu_key(labels: Labels) -> GpuKey:
    return labels.get("uuid", ""), labels.get("gpu_instance", "")


def find_job(prometheus: Prometheus, selection: Selection, name: JobName, within: Period) -> JobTimeline | None:
    """Looks at the whole period in large steps, then at the job in small ones. Raises UserError."""
    names = f"__name__=~{any_of((HELD.metric, ALLOCATED.metric))}"
    found = {
        owner: prometheus.label_values("uuid", selection.of("", names, owner), *within) for owner in name.matchers()
    }
    owners, uuids = [owner for owner in found if found[owner]], {uuid for each in found.values() for uuid in each}
    if not uuids:
        return None
    selection = selection.only(uuids)
    selectors = [selection.of("", names, owner) for owner in owners]
    clusters = sorted({name for each in selectors for name in prometheus.label_values("cluster", each, *within)})
    if len(clusters) > 1:
        choices = " or ".join(f"--where cluster={cluster}" for cluster in clusters[:3])
        raise UserError(f"{len(clusters)} clusters have a {name.title}; choose one, as with {choices}")
    steps = min(max(_POINTS_IN_ALL // len(uuids), _LEAST_STEPS), _MOST_STEPS)
    sampled = within
    while True:
        step = -(-sampled.seconds // steps)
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


def _fill(timeline: JobTimeline) -> None:
    for counter in (HELD, ALLOCATED, BUSY):
        for labels, points in timeline.at_each_step(timeline.by_account("last", counter.metric)):
            first_time, first_value = round(points[0][0]), points[0][1]
            is_new = first_value <= timeline.step_seconds + NEW_COUNTER_SECONDS
            steps = {first_time: first_value if is_new else 0.0}
            for (_, before), (time, value) in pairwise(points):
                steps[round(time)] = value - before if value >= before else value
            steps = {time: growth for time, growth in steps.items() if growth}
            key = gpu_key(labels)
            if steps and counter != BUSY:
                start = max(first_time - round(first_value if is_new else 0), timeline.sampled.start)
                gpu = timeline.gpus.setdefault(key, GpuTimeline(Period(start, max(steps))))
                if start <= gpu.period.start:
                    gpu.began_earlier = not is_new
                gpu.period = Period(min(gpu.period.start, start), max(gpu.period.end, *steps))
            elif counter != BUSY or key not in timeline.gpus:
                continue
            summed = timeline.gpus[key].growth.setdefault(counter, defaultdict(float))
            for time, growth in steps.items():
                summed[time] += growth
