"""Adds up the reads of one GPU over a run. Nothing here grows with the length of the run."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from ..billing.energy import EnergyMeter, measure
from ..billing.work import load_of
from ..health.job_advice import THROTTLE_REASONS, GpuRun
from ..health.rules.heat import THERMAL_EVENTS, is_cool
from ..model import Gpu
from ..model.raw import Process, RawGpu
from .result import MeasuredGpu

VIDEO_KEYS = ("encoder_utilization_ratio", "decoder_utilization_ratio")
CONTEXT_BYTES = 64 * 2**20
"""Less than any CUDA context takes."""
_PARTS, _MOST_BUCKETS = 24, 384
_LONGEST_GAP_SECONDS = 15.0
"""A reading says nothing of a time that is further back."""
_LONGEST_PAUSE_SECONDS = 5.0
"""Between two reads that work, even if one waited for a hung GPU."""
_ROUGH_BELOW_SECONDS = 5.0
"""Over one second, the energy counter has been up to 5% off."""
_EDGE_SECONDS = 0.25
"""The energy counter moves about every 100 ms, so a read this near to an end of the run counts as that end."""
_MOST_ESTIMATED_RATIO = 0.05
_UNLISTED_BYTES = 2 * 2**30
"""More than the driver keeps for itself."""
_MPS_SERVER_BYTES = 128 * 2**20
_MOST_PIDS = 32
_HUNG_SECONDS = 120.0
_THERMAL_REASONS = {key.partition(".")[2] for key in THERMAL_EVENTS}
_SM, _TENSOR, _GRAPHICS = "sm_active_seconds_total", "pipe_active_seconds_total.tensor", "graphics_active_seconds_total"


class Mean:
    """A mean over time."""

    def __init__(self) -> None:
        self.total = self.seconds = 0.0

    def add(self, value: float, seconds: float) -> None:
        self.total, self.seconds = self.total + value * seconds, self.seconds + seconds

    @property
    def value(self) -> float | None:
        return self.total / self.seconds if self.seconds else None


class Timeline(Mean):
    """A mean, and the means of a bounded number of buckets, which double in length as the run goes on."""

    def __init__(self) -> None:
        super().__init__()
        self._width_seconds, self._buckets = 0.01, [Mean() for _ in range(_MOST_BUCKETS)]

    def add_span(self, value: float, start: float, end: float) -> None:
        self.add(value, end - start)
        while end >= self._width_seconds * _MOST_BUCKETS:
            old, self._buckets = self._buckets, [Mean() for _ in range(_MOST_BUCKETS)]
            for number, bucket in enumerate(old):
                self._buckets[number // 2].add(bucket.value or 0, bucket.seconds)
            self._width_seconds *= 2
        width = self._width_seconds
        for number in range(int(start / width), min(int(end / width) + 1, _MOST_BUCKETS)):
            self._buckets[number].add(value, max(min(end, (number + 1) * width) - max(start, number * width), 0))

    def parts(self, seconds: float) -> tuple[float | None, ...]:
        count = min(math.ceil(seconds / self._width_seconds), _MOST_BUCKETS)
        parts = [Mean() for _ in range(min(_PARTS, count))]
        for number, bucket in enumerate(self._buckets[:count]):
            parts[number * len(parts) // count].add(bucket.value or 0, bucket.seconds)
        return tuple(None if part.value is None else round(part.value, 3) for part in parts)


class Energy:
    """From the counter. Power stands in for the time that the counter does not cover, as after a GPU is lost."""

    def __init__(self) -> None:
        self._meter = EnergyMeter()
        self._counted_seconds = self._joules = self._pending_joules = 0.0
        self._watts: float | None = None

    def add(self, readings: Mapping[str, float], at: float, seconds: float) -> None:
        self._watts = readings.get("power_watts", self._watts)
        self._pending_joules += (self._watts or 0) * seconds
        before, self._meter = self._meter, measure(self._meter, readings.get("energy_joules_total"), at, math.inf)
        if self._meter.trusted is before.trusted:
            return
        if before.doubted:  # the counter has restarted, or gave a wrong value
            self._joules += self._pending_joules
        elif before.trusted:
            self._joules += self._meter.total_joules - before.total_joules
            self._counted_seconds += at - before.trusted.at_seconds
        elif at > _EDGE_SECONDS:
            self._joules += self._pending_joules
        self._pending_joules = 0.0

    def total(self, seconds: float, read_at: float) -> tuple[float | None, bool]:
        """The joules, and whether they are rough. `read_at` is when the GPU last answered."""
        if not self._counted_seconds and self._watts is None:
            return None, False
        late_seconds = read_at - seconds if read_at > seconds + _EDGE_SECONDS else 0.0
        joules = max(self._joules + self._pending_joules - late_seconds * (self._watts or 0), 0.0)
        is_covered = abs(self._counted_seconds - seconds) <= max(_MOST_ESTIMATED_RATIO * seconds, 2 * _EDGE_SECONDS)
        return round(joules, 3), seconds < _ROUGH_BELOW_SECONDS or not is_covered


class Listing(NamedTuple):
    """What a list of processes showed."""

    own_bytes: int | None
    other_bytes: float | None
    """Memory in use that is not the run's. None unless the run had the GPU to itself."""
    unknown_pids: frozenset[int]
    has_unlisted_memory: bool


class RunTotals:
    """Times are in seconds since the start of the run."""

    def __init__(self, index: int) -> None:
        self.index, self.uuid, self.name = index, "", ""
        self.first_used_at: float | None = None
        self.has_neighbours = self.has_unknown_pids = self.watches_xids = False
        self.has_listed_a_process = self.grew_with_no_process = False
        self._first_used_bytes: float | None = None
        self.listing: Listing | None = None
        self.peak_pids: dict[int, None] = {}
        self.read_at: float | None = None
        self.readings: dict[str, float] = {}
        """The latest of each."""
        self.mig_profile = ""
        self._instance: int | None = None
        self._given_at: dict[str, float] = {}
        self._energy, self._utilization = Energy(), Timeline()
        self._activity: dict[tuple[int | None, str], Mean] = {}
        self._clock, self._video, self._spinning = Mean(), Mean(), Mean()
        self._peaks: dict[str, float] = {}
        self._counted: dict[str, float] = {}
        self._sampled: dict[str, float] = {}
        """Time throttled, by the driver's counters, and by how often a read found the reason active."""
        self._was_warm = self._saw_thermal_event = self._was_warm_in_event = False
        self._peak_bytes: float | None = None
        self._most_used_bytes: float | None = None
        self._most_used_since_list = self._accounted_bytes = 0.0
        self._unaccounted_pids: set[int] = set()
        self._had_several_processes = False
        self._worked_at = self._judged_at = self._unread_seconds = 0.0
        self._judged_bytes: float | None = None

    def add(self, gpu: RawGpu, at: float) -> None:
        """Of a GPU that answered."""
        readings, seconds = gpu.readings or {}, min(at - (self.read_at or 0), _LONGEST_GAP_SECONDS)
        self.uuid, self.name, self.watches_xids = gpu.uuid, gpu.name, gpu.xids_watched
        self._energy.add(readings, at, seconds)
        self._add_throttling(readings, at)
        if (ratio := readings.get("utilization_ratio")) is not None:
            self._utilization.add_span(ratio, at - seconds, at)
        if "clock_hertz.sm" in readings and ratio != 0 and self.listing and self.listing.own_bytes != 0:
            self._clock.add(readings["clock_hertz.sm"], self._span("clock", at))
        if video := [readings[key] for key in VIDEO_KEYS if key in readings]:
            self._video.add(max(video), self._span("video", at))
        for instance, activity in (gpu.activity or {}).items():
            for key in activity.rates.keys() & {_SM, _TENSOR, _GRAPHICS}:
                self._activity.setdefault((instance, key), Mean()).add(activity.rates[key], activity.seconds)
            if instance == self._instance is not None and _GRAPHICS in activity.rates:
                self._utilization.add_span(activity.rates[_GRAPHICS], max(at - activity.seconds, 0), at)
        for key, current in (("utilization_peak_ratio", ratio), ("power_peak_watts", readings.get("power_watts"))):
            values = [value for age_seconds, value in (gpu.samples or {}).get(key, ()) if age_seconds < at]
            if values := [*values, current] if current is not None and at > 0 else values:
                self._peaks[key] = max(self._peaks.get(key, 0), *values)
        if (used_bytes := readings.get("memory_used_bytes")) is not None:
            self._first_used_bytes = used_bytes if self._first_used_bytes is None else self._first_used_bytes
            self._most_used_bytes = max(self._most_used_bytes or 0, used_bytes)
            self._most_used_since_list = max(self._most_used_since_list, used_bytes)
        gap_seconds = at - (self.read_at or 0)
        self._unread_seconds += gap_seconds if gap_seconds > _LONGEST_PAUSE_SECONDS else 0
        self.read_at = at
        self.readings.update(readings)

    def _span(self, name: str, at: float) -> float:
        """The time that a reading stands for, which is not taken in every read."""
        before, self._given_at[name] = self._given_at.get(name, 0.0), at
        return min(at - before, _LONGEST_GAP_SECONDS)

    def _add_throttling(self, readings: Mapping[str, float], at: float) -> None:
        seconds = self._span("throttling", at) if "clock_events_mask" in readings else 0.0
        for reason in THROTTLE_REASONS:
            counter, flag = f"clock_event_seconds_total.{reason}", f"clock_event_active.{reason}"
            if counter in readings and counter in self.readings:
                growth = max(readings[counter] - self.readings[counter], 0)
                self._counted[reason] = self._counted.get(reason, 0) + growth
            if flag in readings:
                # An idle GPU names its low clock a setting or a cap, which slows nothing.
                is_active = readings[flag] and not readings.get("clock_event_active.gpu_idle")
                self._sampled[reason] = self._sampled.get(reason, 0) + seconds * bool(is_active)
        is_warm = not is_cool({**self.readings, **readings})
        self._was_warm |= is_warm
        if any(map(readings.get, THERMAL_EVENTS)):
            self._saw_thermal_event = True
            self._was_warm_in_event |= is_warm

    def add_processes(
        self, gpu: RawGpu, is_own: Callable[[int], bool | None], appeared_at: float, *, lists_everyone: bool
    ) -> None:
        """`appeared_at` is when a process that is new in this list has probably come."""
        whose = [(process, is_own(process.pid)) for process in gpu.processes or ()]
        own = [process for process, answer in whose if answer]
        others = [process for process, answer in whose if not answer and _is_at_work(process, own)]
        used_bytes, before = (gpu.readings or {}).get("memory_used_bytes"), self.listing
        sizes = [process.memory_used_bytes for process in own]
        own_bytes = None if None in sizes else sum(filter(None, sizes))
        listed_bytes = sum(process.memory_used_bytes or 0 for process, _ in whose)
        # In a pod, the driver lists no neighbour. Its memory shows it.
        is_hiding = not lists_everyone and own_bytes is not None and (used_bytes or 0) - listed_bytes > _UNLISTED_BYTES
        is_alone = not others and not is_hiding and used_bytes is not None and own_bytes is not None
        other_bytes = max((used_bytes or 0) - (own_bytes or 0), 0) if is_alone else None
        unknown = frozenset(process.pid for process, answer in whose if answer is None)
        self.listing = Listing(own_bytes, other_bytes, unknown, is_hiding)

        self.has_listed_a_process |= bool(whose)
        self.grew_with_no_process |= not whose and (used_bytes or 0) - (self._first_used_bytes or 0) > CONTEXT_BYTES
        # A process that ends during a read can look like either of these once.
        self.has_unknown_pids |= bool(before and unknown & before.unknown_pids)
        self.has_neighbours |= bool(before and is_hiding and before.has_unlisted_memory)
        known = {process.pid for process, answer in whose if answer is False} | (
            before.unknown_pids if before else set()
        )
        self.has_neighbours |= any(process.pid in known for process in others)
        if own:
            self._note_use(gpu, own, appeared_at)
        peaks = [own_bytes] if own and own_bytes is not None else []
        if self.first_used_at is not None and before and before.other_bytes is not None and other_bytes is not None:
            peaks.append(int(self._most_used_since_list - max(before.other_bytes, other_bytes)))
        if peaks:
            self._peak_bytes = max(self._peak_bytes or 0, *peaks)
        self._most_used_since_list = used_bytes or 0.0

    def _note_use(self, gpu: RawGpu, own: list[Process], at: float) -> None:
        self.first_used_at = at if self.first_used_at is None else self.first_used_at
        self._had_several_processes |= len(own) > 1
        if not self._had_several_processes and len(self._unaccounted_pids) < _MOST_PIDS:
            self._unaccounted_pids |= {own[0].pid} - self.peak_pids.keys()
        for process in own:
            self.peak_pids.pop(process.pid, None)
            self.peak_pids[process.pid] = None
        self.peak_pids = dict.fromkeys(list(self.peak_pids)[-_MOST_PIDS:])
        for instance in gpu.mig_instances:
            if self._instance in (None, instance.gpu_instance) and instance.gpu_instance == own[0].gpu_instance:
                self._instance, self.mig_profile = instance.gpu_instance, instance.profile
                self.readings["slice_bytes"] = instance.readings.get("memory_total_bytes", 0)

    def add_process_peaks(self, gpu: RawGpu, start_unix_seconds: float) -> None:
        """An older entry is of another process with that pid, or covers time before a block of Python."""
        for peak in gpu.process_peaks:
            if not 0 < peak.started_seconds < start_unix_seconds:
                self._accounted_bytes = max(self._accounted_bytes, peak.memory_bytes)
                self._unaccounted_pids.discard(peak.pid)
                if self.first_used_at is None:
                    self.first_used_at = max(peak.started_seconds - start_unix_seconds, 0)

    def add_load(self, gpu: Gpu, at: float) -> None:
        """After a full read, with the rates that the tracker has added."""
        is_spinning = load_of(gpu, None, self._judged_bytes).is_spinning
        self._spinning.add(is_spinning, at - self._judged_at)
        self._judged_at, self._judged_bytes = at, gpu.readings.get("memory_used_bytes")
        self._worked_at = self._worked_at if is_spinning else at

    @property
    def is_in_doubt(self) -> bool:
        """The last list showed something that counts only if the next shows it too."""
        listing, is_settled = self.listing, self.has_neighbours or self.has_unknown_pids
        return bool(listing and (listing.unknown_pids or listing.has_unlisted_memory)) and not is_settled

    def unread_seconds(self, run_seconds: float) -> float:
        return min(self._unread_seconds + max(run_seconds - (self.read_at or 0), 0), run_seconds)

    @property
    def ends_spinning(self) -> bool:
        return self._judged_at - self._worked_at >= _HUNG_SECONDS

    def measured(self, seconds: float, *, as_a_whole: bool) -> MeasuredGpu:
        joules, is_rough = self._energy.total(seconds, self.read_at or 0)
        peak_bytes = self._most_used_bytes if as_a_whole else self._peak_bytes
        # The peaks of processes that ran side by side need not have come at the same time.
        is_exact = self._accounted_bytes >= (peak_bytes or 1) and not (
            self._had_several_processes or self._unaccounted_pids
        )
        peak_bytes = max(peak_bytes or 0, self._accounted_bytes) or peak_bytes
        total_bytes = self.readings.get("slice_bytes" if self.mig_profile else "memory_total_bytes")
        return MeasuredGpu(
            uuid=self.uuid,
            index=self.index,
            name=self.name,
            mig_profile=self.mig_profile,
            shared=None if as_a_whole else self.has_neighbours or bool(self.mig_profile),
            utilization_ratio=_rounded(self._utilization.value),
            utilization_ratios=self._utilization.parts(seconds) if self._utilization.seconds else (),
            spinning_ratio=_rounded(self._spinning.value),
            peak_utilization_ratio=self._peaks.get("utilization_peak_ratio"),
            sm_active_ratio=_rounded(self._activity.get((self._instance, _SM), Mean()).value),
            tensor_active_ratio=_rounded(self._activity.get((self._instance, _TENSOR), Mean()).value),
            peak_memory_bytes=None if peak_bytes is None else int(peak_bytes),
            peak_memory_is_exact=is_exact,
            memory_total_bytes=int(total_bytes) if total_bytes else None,
            energy_joules=joules,
            energy_is_rough=is_rough,
            peak_power_watts=self._peaks.get("power_peak_watts"),
            throttled_seconds=self._throttled_seconds(seconds),
            throttled_while_cool=self._was_throttled_while_cool(),
        )

    def _throttled_seconds(self, seconds: float) -> dict[str, float] | None:
        """A counter misses nothing, but it ends with the last full read, and not every reason has one."""
        found = {reason: self._counted.get(reason) or self._sampled.get(reason) for reason in THROTTLE_REASONS}
        times = {reason: round(min(time, seconds), 2) for reason, time in found.items() if time and time >= 0.05}
        return times if self._counted or self._sampled else None

    def _was_throttled_while_cool(self) -> bool:
        if self._saw_thermal_event:
            return not self._was_warm_in_event
        return not self._was_warm and any(map(self._counted.get, _THERMAL_REASONS))

    def for_advice(self, gpu: MeasuredGpu, node: str, seconds: float) -> GpuRun:
        busy, video, spinning = gpu.utilization_ratio, self._video.value or 0, self._spinning.value or 0
        return GpuRun(
            node=node,
            index=str(gpu.index),
            gpu_instance="" if self._instance is None else str(self._instance),
            uuid=gpu.uuid,
            model=gpu.name,
            shared=gpu.shared is not False,
            busy_ratio=None if busy is None else max(busy - spinning, video),
            busy_ratios=() if video else gpu.utilization_ratios,
            spinning_ratio=spinning,
            sm_active_ratio=gpu.sm_active_ratio,
            throttled_ratios={reason: time / seconds for reason, time in (gpu.throttled_seconds or {}).items()},
            was_cool=gpu.throttled_while_cool,
            peak_memory_bytes=gpu.peak_memory_bytes,
            memory_total_bytes=gpu.memory_total_bytes,
            mean_sm_clock_hertz=self._clock.value,
            max_sm_clock_hertz=self.readings.get("clock_max_hertz.sm"),
        )


def _is_at_work(process: Process, own: list[Process]) -> bool:
    """Not the desktop, which only draws, nor the MPS server that runs the work of the run's own processes."""
    is_mps_server = "mps" not in process.kinds and any("mps" in each.kinds for each in own)
    is_small = (process.memory_used_bytes or 0) <= _MPS_SERVER_BYTES
    return process.kinds != ("graphics",) and not (is_mps_server and is_small)


def _rounded(ratio: float | None) -> float | None:
    return None if ratio is None else round(ratio, 4)
