"""What a job's owner could do better. The rules are in order of importance."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import takewhile
from statistics import median

from .bill import listed
from .job import JobStory
from .periods import length_text

_MOST_LINES = 2
_NODE_LIST_CHARACTERS = 50
_IDLE_RATIO, _LOW_RATIO, _BUSY_RATIO = 0.05, 0.25, 0.5
_SLOW_CLOCK_RATIO = 0.9
_LEAST_PEERS = 3
_MEMORY_MARGIN = 1.1
_MIG_MEMORY_SHARES = {r"\bA30\b": (1 / 4, 1 / 2), r"\b(A100|A800|G?H[128]00|G?B[23]00)\b": (1 / 8, 1 / 4, 1 / 2)}
"""The parts of the memory that a MIG slice can have, by model."""


def _faulty_nodes(story: JobStory, can_crash: bool) -> str:
    nodes = {fault.node for fault in story.faults if fault.blame == "hardware" and fault.can_crash == can_crash}
    return listed(sorted(nodes), _NODE_LIST_CHARACTERS)


def _hardware_fault(story: JobStory) -> str:
    nodes = _faulty_nodes(story, can_crash=True)
    return nodes and f"The hardware is to blame, not the code. Tell an admin, and avoid {nodes}."


def _degraded_hardware(story: JobStory) -> str:
    nodes = "" if _hardware_fault(story) else _faulty_nodes(story, can_crash=False)
    return nodes and f"The hardware was degraded, which may have slowed the job. Tell an admin about {nodes}."


def _code_fault(story: JobStory) -> str:
    faults = [fault for fault in story.faults if fault.blame == "code"]
    if not faults or _hardware_fault(story):  # a failing GPU makes programs crash
        return ""
    if {fault.uuid for fault in faults} <= {gpu.uuid for gpu in story.gpus if gpu.shared}:
        return "A program faulted on a shared GPU, so it may be a neighbour's. If yours died, try compute-sanitizer."
    return "The code is the likely cause, not the GPU. Run it under compute-sanitizer to find the place."


def _hung(story: JobStory) -> str:
    if not story.ends_spinning:
        return ""
    return "In its last minutes it looked busy at idle power, as a hung job does. Look for a rank that stopped."


def _never_opened(story: JobStory) -> str:
    count, unopened = len(story.gpus), sum(not gpu.opened for gpu in story.gpus)
    if unopened == count:
        return f"It never opened its GPU{'s' * (count > 1)}. Check that the program uses CUDA, or ask for no GPU."
    if unopened:
        return (
            f"It never opened {unopened} of its {count} GPUs. Ask for {count - unopened}, or start a process on each."
        )
    return ""


def _idle_gpus(story: JobStory) -> str:
    ratios = [gpu.busy_ratio for gpu in story.gpus if gpu.opened and gpu.busy_ratio is not None]
    idle = sum(ratio < _IDLE_RATIO for ratio in ratios)
    if not idle or max(ratios) < _LOW_RATIO:
        return ""
    return f"It left {idle} of its {len(story.gpus)} GPUs idle. Ask for fewer, or spread the work."


def _slow_gpu(story: JobStory) -> str:
    busy = [gpu for gpu in story.gpus if (gpu.busy_ratio or 0) >= _BUSY_RATIO]
    for gpu in sorted(busy, key=lambda gpu: gpu.mean_sm_clock_hertz or 0):
        clocks = [each.mean_sm_clock_hertz for each in busy if each.model == gpu.model and each.mean_sm_clock_hertz]
        if gpu.mean_sm_clock_hertz and len(clocks) > _LEAST_PEERS:
            ratio = gpu.mean_sm_clock_hertz / median(clocks)
            if ratio < _SLOW_CLOCK_RATIO:
                return f"{gpu.title} was clocked {1 - ratio:.0%} below its peers, which may have waited for it."
    return ""


def _idle_at_end(story: JobStory) -> str:
    ratios = story.busy_ratios
    idle = len(list(takewhile(lambda ratio: ratio is not None and ratio < _IDLE_RATIO, reversed(ratios))))
    if idle < len(ratios) / 4 or all((ratio or 0) < _IDLE_RATIO for ratio in ratios):
        return ""
    length = length_text(story.period.seconds * idle / len(ratios))
    return f"It ran nothing in its last {length}. End a job when its work is done."


def _fits_mig_slice(story: JobStory) -> str:
    gpu, *others = story.gpus
    if others or gpu.gpu_instance or gpu.shared or not (gpu.peak_memory_bytes and gpu.memory_total_bytes):
        return ""
    shares = next((shares for model, shares in _MIG_MEMORY_SHARES.items() if re.search(model, gpu.model)), ())
    is_busy = gpu.busy_ratio is None or gpu.busy_ratio >= _BUSY_RATIO
    for share in shares[:1] if is_busy else shares:
        if gpu.peak_memory_bytes * _MEMORY_MARGIN <= gpu.memory_total_bytes * share:
            fits = f"Its memory would fit a MIG slice with 1/{1 / share:.0f} of this GPU's"
            return f"{fits}, though it may run slower there." if is_busy else f"{fits}. Ask for one."
    return ""


def _low_utilization(story: JobStory) -> str:
    opened = [gpu.busy_ratio for gpu in story.gpus if gpu.opened and gpu.busy_ratio is not None]
    if not opened or max(opened) >= _LOW_RATIO or _idle_at_end(story):
        return ""
    if max(opened) < _IDLE_RATIO:
        return "It held GPUs and ran almost nothing on them. Give them back when you do not need them."
    return "Its GPUs mostly waited. Look at data loading and CPU work first, then at the batch size."


_RULES: tuple[Callable[[JobStory], str], ...] = (
    _hardware_fault,
    _code_fault,
    _hung,
    _degraded_hardware,
    _never_opened,
    _idle_gpus,
    _slow_gpu,
    _idle_at_end,
    _fits_mig_slice,
    _low_utilization,
)


def advice(story: JobStory) -> list[str]:
    return [line for rule in _RULES if (line := rule(story))][:_MOST_LINES]
