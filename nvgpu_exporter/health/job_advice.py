"""What a job's owner could do better. `advice` is a pure function of the job's figures, wherever they come from."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from statistics import fmean, median
from typing import Literal, NamedTuple

from ..runtime.wording import length_text, listed
from .xids import UNKNOWN_XID, XIDS

Blame = Literal["hardware", "code", "unclear"]

THROTTLE_REASONS = {
    "sw_thermal_slowdown": "heat",
    "hw_thermal_slowdown": "heat",
    "hw_power_brake_slowdown": "the power brake",
    "hw_slowdown": "a hardware slowdown",
    "sw_power_cap": "the power limit",
    "applications_clocks_setting": "a clock setting",
    "sync_boost": "its sync boost group",
}
"""The clock event reasons that slow a job, in words. Where several hold, the first is the likeliest cause."""
BLAME_WORDS = {"hardware": "hardware", "code": "the code", "unclear": "cause unclear"}

_BLAME_BY_XID_CLASS: dict[str, Blame] = {"app": "code", "watch": "unclear", "unknown": "unclear"}
_CONTAINED_MEMORY_ERROR = 94  # only the application has to restart, but the memory is at fault
_MOST_LINES = 2
_NODE_LIST_CHARACTERS = 50
_NO_WORK_RATIO, _IDLE_RATIO, _LOW_RATIO, _BUSY_RATIO = 0.0001, 0.05, 0.25, 0.5
_SLOW_CLOCK_RATIO = 0.9
_THROTTLED_CLOCK_RATIO, _LOW_CLOCK_RATIO = 0.8, 0.6
"""Of the maximum. A healthy GPU under full load runs at its power limit, 10 to 15% below the maximum."""
_THROTTLED_TIME_RATIO = 0.1
_LEAST_PEERS = 3
_MEMORY_MARGIN = 1.1
_MIG_MEMORY_SHARES = {r"\bA30\b": (1 / 4, 1 / 2), r"\b(A100|A800|G?H[128]00|G?B[23]00)\b": (1 / 8, 1 / 4, 1 / 2)}
"""The parts of the memory that a MIG slice can have, by model."""


class JobFault(NamedTuple):
    """Something that went wrong on one of a job's GPUs, or with no `uuid`, on one of its nodes."""

    timestamp_seconds: float
    node: str
    uuid: str
    reason: str
    description: str
    blame: Blame
    can_crash: bool
    """Whether it can end a program. One that only degrades the GPU, as heat does, cannot explain a crash."""


def throttle_cause(reason: str, was_cool: bool) -> str:
    """A board can raise the thermal alarm for other reasons, such as a weak power supply."""
    cause = THROTTLE_REASONS[reason]
    return "a thermal alarm while cool" if was_cool and cause == "heat" else cause


def xid_blame(code: int) -> Blame:
    if code == _CONTAINED_MEMORY_ERROR:
        return "hardware"
    return _BLAME_BY_XID_CLASS.get(XIDS.get(code, UNKNOWN_XID).class_name, "hardware")


def xid_fault(code: int, seconds: float, node: str, uuid: str, can_crash: bool = True) -> JobFault:
    description = f"Xid {code}, {XIDS.get(code, UNKNOWN_XID).meaning}"
    return JobFault(seconds, node, uuid, f"xid_{code}", description, xid_blame(code), can_crash)


def problem_fault(reason: str, action: str, seconds: float, node: str, uuid: str, has_failed: bool) -> JobFault:
    """For a problem that left a GPU or node degraded or failed."""
    if (code := reason.removeprefix("xid_")).isdecimal():
        return xid_fault(int(code), seconds, node, uuid, has_failed)
    blame: Blame = "unclear" if action == "check_logs" else "hardware"
    return JobFault(seconds, node, uuid, reason, reason.replace("_", " "), blame, has_failed)


@dataclass(frozen=True, kw_only=True)
class GpuRun:
    """What a job did on one GPU or MIG instance. A figure that is not known is None. Ratios are of its time there."""

    node: str
    index: str
    gpu_instance: str = ""
    uuid: str
    model: str
    opened: bool = True
    shared: bool = False
    """Another tenant held it at some time during the job."""
    busy_ratio: float | None = None
    busy_ratios: Sequence[float | None] = ()
    """In equal parts of the job."""
    reclaimable_ratio: float | None = None
    spinning_ratio: float | None = None
    sm_active_ratio: float | None = None
    throttled_ratios: Mapping[str, float] = field(default_factory=dict)
    """By those of THROTTLE_REASONS that held the clocks down."""
    was_cool: bool = False
    """While it was throttled, it was too cool for heat to be the cause."""
    peak_memory_bytes: float | None = None
    memory_total_bytes: float | None = None
    mean_power_watts: float | None = None
    mean_sm_clock_hertz: float | None = None
    """While it was in use, since an idle GPU lowers its clock."""
    max_sm_clock_hertz: float | None = None

    @property
    def title(self) -> str:
        return f"{self.node} GPU {self.index or self.uuid}" + (f" MIG {self.gpu_instance}" if self.gpu_instance else "")


@dataclass(frozen=True, kw_only=True)
class JobRun:
    """What a job did, on one GPU or more."""

    seconds: float
    gpus: Sequence[GpuRun]
    busy_ratios: Sequence[float | None] = ()
    """Of all its GPUs, in equal parts of the job."""
    ends_spinning: bool = False
    """In its last minutes it looked busy and did no work, as a hung job does."""
    faults: Sequence[JobFault] = ()


def _faulty_nodes(run: JobRun, can_crash: bool) -> str:
    nodes = {fault.node for fault in run.faults if fault.blame == "hardware" and fault.can_crash == can_crash}
    return listed(sorted(nodes), _NODE_LIST_CHARACTERS)


def _hardware_fault(run: JobRun) -> str:
    nodes = _faulty_nodes(run, can_crash=True)
    return nodes and f"The hardware is to blame, not the code. Tell an admin, and avoid {nodes}."


def _degraded_hardware(run: JobRun) -> str:
    nodes = "" if _hardware_fault(run) else _faulty_nodes(run, can_crash=False)
    return nodes and f"The hardware was degraded, which may have slowed the job. Tell an admin about {nodes}."


def _code_fault(run: JobRun) -> str:
    faults = [fault for fault in run.faults if fault.blame == "code"]
    if not faults or _hardware_fault(run):  # a failing GPU makes programs crash
        return ""
    if {fault.uuid for fault in faults} <= {gpu.uuid for gpu in run.gpus if gpu.shared}:
        return "A program faulted on a shared GPU, so it may be a neighbour's. If yours died, try compute-sanitizer."
    return "The code is the likely cause, not the GPU. Run it under compute-sanitizer to find the place."


def _hung(run: JobRun) -> str:
    if not run.ends_spinning:
        return ""
    return "In its last minutes it looked busy at idle power, as a hung job does. Look for a rank that stopped."


def _never_opened(run: JobRun) -> str:
    count, unopened = len(run.gpus), sum(not gpu.opened for gpu in run.gpus)
    if unopened == count > 0:
        return f"It never opened its GPU{'s' * (count > 1)}. Check that the program uses CUDA, or ask for no GPU."
    if unopened:
        return (
            f"It never opened {unopened} of its {count} GPUs. Ask for {count - unopened}, or start a process on each."
        )
    return ""


def _waits_for_a_rank(run: JobRun) -> str:
    """The GPUs of the other ranks spin in a collective operation until the last rank joins it."""
    spinning = [gpu.spinning_ratio for gpu in run.gpus if (gpu.spinning_ratio or 0) >= _LOW_RATIO]
    if not spinning or run.ends_spinning:
        return ""
    ratio = fmean(filter(None, spinning))
    return f"Its GPUs spun without work for {ratio:.0%} of the time. They wait for one rank, as during a checkpoint."


def _idle_gpus(run: JobRun) -> str:
    """A GPU that worked at times, or that holds as much memory as the busy ones, is a rank that waits."""
    busy = [gpu for gpu in run.gpus if (gpu.busy_ratio or 0) >= _LOW_RATIO]
    least_bytes = min((gpu.peak_memory_bytes or 0 for gpu in busy), default=0) / 2

    def is_spare(gpu: GpuRun) -> bool:
        worked = any((ratio or 0) >= _IDLE_RATIO for ratio in (gpu.busy_ratio, *gpu.busy_ratios, gpu.spinning_ratio))
        is_loaded = 0 < least_bytes <= (gpu.peak_memory_bytes or 0) and (gpu.busy_ratio or 0) >= _NO_WORK_RATIO
        return gpu.opened and gpu.busy_ratio is not None and not worked and not is_loaded

    idle = sum(map(is_spare, run.gpus))
    if not idle or not busy or _waits_for_a_rank(run):
        return ""
    return f"It left {idle} of its {len(run.gpus)} GPUs idle. Ask for fewer, or spread the work."


def _throttled(run: JobRun) -> str:
    """Heat and brakes always cost speed. A limit or a setting does so only if the clock is far below its maximum."""
    slowed: dict[str, list[GpuRun]] = {}
    for gpu in run.gpus:
        clock_ratio = _clock_ratio(gpu) or 1
        causes = [
            throttle_cause(reason, gpu.was_cool)
            for reason in THROTTLE_REASONS
            if gpu.throttled_ratios.get(reason, 0) >= _THROTTLED_TIME_RATIO
            and (clock_ratio < _THROTTLED_CLOCK_RATIO or "slowdown" in reason)
        ]
        if causes and gpu.opened and (gpu.busy_ratio is None or gpu.busy_ratio >= _IDLE_RATIO):
            slowed.setdefault(causes[0], []).append(gpu)
        elif clock_ratio < _LOW_CLOCK_RATIO and (gpu.busy_ratio or 0) >= _BUSY_RATIO:
            slowed.setdefault("", []).append(gpu)
    if not slowed:
        return ""
    cause, gpus = max(slowed.items(), key=lambda item: len(item[1]))
    slowest = min(gpus, key=lambda gpu: _clock_ratio(gpu) or 1)
    which = slowest.title if len(gpus) == 1 else f"{len(gpus)} of its {len(run.gpus)} GPUs"
    clocks = slowest.mean_sm_clock_hertz, slowest.max_sm_clock_hertz
    speed = f", to {clocks[0] / 1e6:,.0f} of {clocks[1] / 1e6:,.0f} MHz" if clocks[0] and clocks[1] else ""
    if not cause:
        return f"{which} slowed down{speed}, and the driver gives no reason. Ask an admin if the clocks are locked."
    return f"{which} {'was' if len(gpus) == 1 else 'were'} throttled by {cause}{speed}. Tell an admin."


def _clock_ratio(gpu: GpuRun) -> float | None:
    return (
        gpu.mean_sm_clock_hertz / gpu.max_sm_clock_hertz if gpu.mean_sm_clock_hertz and gpu.max_sm_clock_hertz else None
    )


def _slow_gpu(run: JobRun) -> str:
    busy = [gpu for gpu in run.gpus if (gpu.busy_ratio or 0) >= _BUSY_RATIO]
    for gpu in sorted(busy, key=lambda gpu: gpu.mean_sm_clock_hertz or 0):
        clocks = [each.mean_sm_clock_hertz for each in busy if each.model == gpu.model and each.mean_sm_clock_hertz]
        if gpu.mean_sm_clock_hertz and len(clocks) > _LEAST_PEERS:
            ratio = gpu.mean_sm_clock_hertz / median(clocks)
            if ratio < _SLOW_CLOCK_RATIO:
                return f"{gpu.title} was clocked {1 - ratio:.0%} below its peers, which may have waited for it."
    return ""


def _could_give_back(run: JobRun, ratio: float) -> bool:
    """Whether most of this share of its time was reclaimable, if that is known. A service's short pauses are not."""
    known = [gpu.reclaimable_ratio for gpu in run.gpus if gpu.reclaimable_ratio is not None]
    return not known or fmean(known) >= 0.8 * ratio


def _idle_at_end(run: JobRun) -> str:
    ratios = run.busy_ratios
    idle = len(list(takewhile(lambda ratio: ratio is not None and ratio < _NO_WORK_RATIO, reversed(ratios))))
    if idle < len(ratios) / 4 or all((ratio or 0) < _IDLE_RATIO for ratio in ratios) or run.ends_spinning:
        return ""
    if not run.gpus or not _could_give_back(run, idle / len(ratios)):
        return ""
    return (
        f"It ran nothing in its last {length_text(run.seconds * idle / len(ratios))}. End a job when its work is done."
    )


def _fits_mig_slice(run: JobRun) -> str:
    if len(run.gpus) != 1:
        return ""
    (gpu,) = run.gpus
    if gpu.gpu_instance or gpu.shared or not (gpu.peak_memory_bytes and gpu.memory_total_bytes):
        return ""
    shares = next((shares for model, shares in _MIG_MEMORY_SHARES.items() if re.search(model, gpu.model)), ())
    is_busy = gpu.busy_ratio is None or gpu.busy_ratio >= _BUSY_RATIO
    for share in shares[:1] if is_busy else shares:
        if gpu.peak_memory_bytes * _MEMORY_MARGIN <= gpu.memory_total_bytes * share:
            fits = f"Its memory would fit a MIG slice with 1/{1 / share:.0f} of this GPU's"
            return f"{fits}, though it may run slower there." if is_busy else f"{fits}. Ask for one."
    return ""


def _low_utilization(run: JobRun) -> str:
    opened = [gpu.busy_ratio for gpu in run.gpus if gpu.opened and gpu.busy_ratio is not None]
    if not opened or max(opened) >= _LOW_RATIO or _idle_at_end(run) or _hung(run) or _waits_for_a_rank(run):
        return ""
    if max(opened) < _NO_WORK_RATIO and _could_give_back(run, 1):
        return "It held GPUs and ran almost nothing on them. Give them back when you do not need them."
    if (ratio := fmean(gpu.reclaimable_ratio or 0 for gpu in run.gpus if gpu.opened)) >= _BUSY_RATIO:
        return f"Its GPUs had long pauses, {ratio:.0%} of the time. Give them back in between, or share one."
    return "Its GPUs mostly waited. A service could share one; in training, look at data loading and the batch size."


def _small_kernels(run: JobRun) -> str:
    """Utilization counts any kernel, however few of the SMs it uses."""
    busy = [gpu for gpu in run.gpus if (gpu.busy_ratio or 0) >= _BUSY_RATIO and not gpu.shared]
    ratios = [gpu.sm_active_ratio for gpu in busy if gpu.sm_active_ratio is not None]
    if (
        not ratios or not _IDLE_RATIO / 5 <= max(ratios) < _LOW_RATIO / 2
    ):  # with none at all, video engines did the work
        return ""
    return f"Its GPUs were busy, but their SMs were only {fmean(ratios):.0%} active. Try a larger batch."


_RULES: tuple[Callable[[JobRun], str], ...] = (
    _hardware_fault,
    _code_fault,
    _hung,
    _throttled,
    _degraded_hardware,
    _never_opened,
    _waits_for_a_rank,
    _idle_gpus,
    _slow_gpu,
    _idle_at_end,
    _fits_mig_slice,
    _low_utilization,
    _small_kernels,
)


def advice(run: JobRun) -> list[str]:
    """A line or two, the most important first."""
    return [line for rule in _RULES if (line := rule(run))][:_MOST_LINES]
