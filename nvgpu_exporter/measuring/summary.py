"""A measurement as one short screen of text."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import TYPE_CHECKING

from ..health.job_advice import BLAME_WORDS, throttle_cause
from ..runtime.logs import printable
from ..runtime.wording import length_text, listed, sparkline

if TYPE_CHECKING:
    from .result import MeasuredFault, MeasuredGpu, Measurement

_LABEL_WIDTH = 10
_GIB = 2**30
_MOST_GPU_ROWS, _MOST_FAULTS = 8, 4


def summary(run: Measurement, width: int = 80, *, unicode: bool = True) -> str:
    lines = []
    if run.simulated:
        lines.append("SIMULATED: the GPU figures are not this machine's.")
    previous = ""
    for label, text in _rows(run, unicode):
        first = ("" if label == previous else label).ljust(_LABEL_WIDTH)
        indents = {"initial_indent": first, "subsequent_indent": " " * _LABEL_WIDTH}
        lines += textwrap.TextWrapper(width, break_on_hyphens=False, **indents).wrap(printable(text))  # type: ignore[arg-type]
        previous = label
    return "\n".join(lines)


def _rows(run: Measurement, unicode: bool) -> Iterator[tuple[str, str]]:
    first = run.first_gpu_use_seconds
    status = "" if run.exit_status is None else f", exit status {run.exit_status}"
    yield "Ran", _length(run.seconds) + status + ("" if first is None else f"; first used a GPU after {_length(first)}")
    if run.gpus:
        models = Counter(f"MIG {gpu.mig_profile} of {gpu.name}" if gpu.mig_profile else gpu.name for gpu in run.gpus)
        yield "GPUs", ", ".join(f"{count} x {model}" for model, count in models.items())
        for gpu in sorted(run.gpus, key=lambda gpu: gpu.index)[:_MOST_GPU_ROWS]:
            yield f"GPU {gpu.index}", _activity(gpu, unicode)
        if len(run.gpus) > _MOST_GPU_ROWS:
            yield "", f"and {len(run.gpus) - _MOST_GPU_ROWS} more; --format json has all"
        yield "Memory", _memory(run.gpus)
        yield "Energy", _energy(run)
        yield "Throttled", _throttled(run.gpus)
        if any(gpu.mig_profile for gpu in run.gpus):
            yield "Shared", "energy and throttling are those of the whole GPU, with its other MIG slices"
        if shared := [gpu for gpu in run.gpus if gpu.shared and not gpu.mig_profile]:
            yield "Shared", f"others were on {_names(shared)}, so all but the memory includes their work"
    else:
        yield "GPUs", "none was used" if run.is_measured else "not measured"
    if run.faults or run.gpus:
        yield from (("Faults", text) for text in _faults(run))
    yield from (("Advice", text) for text in run.advice)
    yield from (("Note", text) for text in run.notes)


def _length(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 59.95 else length_text(max(seconds, 60))


def _names(gpus: Sequence[MeasuredGpu]) -> str:
    return f"GPU{'s' * (len(gpus) > 1)} {listed([str(gpu.index) for gpu in gpus])}"


def _activity(gpu: MeasuredGpu, unicode: bool) -> str:
    ratios = {"peak": gpu.peak_utilization_ratio, "SM": gpu.sm_active_ratio, "tensor": gpu.tensor_active_ratio}
    if gpu.spinning_ratio:
        ratios = {"spinning": gpu.spinning_ratio, "SM": gpu.sm_active_ratio}
    others = "".join(f", {name} {ratio:.0%}" for name, ratio in ratios.items() if ratio is not None)
    if gpu.utilization_ratio is None:
        return f"utilization unknown{others}"
    busy_ratio = max(gpu.utilization_ratio - (gpu.spinning_ratio or 0), 0)
    return f"{sparkline(gpu.utilization_ratios, unicode=unicode)} {busy_ratio:4.0%} busy{others}"


def _memory(gpus: Sequence[MeasuredGpu]) -> str:
    if not (known := [gpu for gpu in gpus if gpu.peak_memory_bytes is not None]):
        return "unknown: the driver gave no figure"
    gpu = max(known, key=lambda gpu: (gpu.peak_memory_bytes or 0) / (gpu.memory_total_bytes or 1))
    peak, total = gpu.peak_memory_bytes or 0, gpu.memory_total_bytes
    size = f"{peak / _GIB:.1f} GiB" if peak >= _GIB else f"{peak / 2**20:.0f} MiB"
    share = f" of {total / _GIB:.1f} GiB ({peak / total:.0%})" if total else ""
    return f"peak {'at least ' * (not gpu.peak_memory_is_exact)}{size}{share}" + f" on GPU {gpu.index}" * (
        len(gpus) > 1
    )


def _energy(run: Measurement) -> str:
    if not (known := [gpu for gpu in run.gpus if gpu.energy_joules is not None]):
        return "unknown: the driver gave neither energy nor power"
    joules = sum(gpu.energy_joules or 0 for gpu in known)
    amount = f"{joules / 3.6e6:,.2f} kWh" if joules >= 3.6e6 else f"{joules / 3600:.2f} Wh ({joules:,.0f} J)"
    marks = {
        "rough": any(gpu.energy_is_rough for gpu in known),
        "shared": any(gpu.shared for gpu in known),
        f"only {_names(known)}": len(known) < len(run.gpus),
    }
    text = ", ".join([amount, *(mark for mark, applies in marks.items() if applies)])
    peak = max(gpu.peak_power_watts or 0 for gpu in known)
    mean = 0 if marks["rough"] else fmean(gpu.energy_joules or 0 for gpu in known) / run.seconds
    # The counter and the samples differ by a few percent, which shows when the power is steady.
    watts = {"mean": min(mean, peak or mean), "peak": peak}
    if powers := ", ".join(f"{name} {value:.0f} W" for name, value in watts.items() if value):
        text += f"; {powers}{' a GPU' * (len(known) > 1)}"
    return text


def _throttled(gpus: Sequence[MeasuredGpu]) -> str:
    """For each cause, the longest time on one GPU."""
    if all(gpu.throttled_seconds is None for gpu in gpus):
        return "unknown: the driver gave no reasons"
    causes: dict[str, list[tuple[float, MeasuredGpu]]] = {}
    for gpu in gpus:
        by_length = sorted((gpu.throttled_seconds or {}).items(), key=lambda item: item[1])
        longest = {throttle_cause(reason, gpu.throttled_while_cool): seconds for reason, seconds in by_length}
        for cause, seconds in longest.items():
            causes.setdefault(cause, []).append((seconds, gpu))
    parts = []
    for cause, times in causes.items():
        seconds = max(seconds for seconds, _ in times)
        where = f" on {_names([gpu for _, gpu in times])}" * (len(times) < len(gpus))
        parts.append((seconds, f"{_length(seconds)} by {cause}{where}"))
    return "; ".join(text for _, text in sorted(parts, reverse=True)) or "never"


def _faults(run: Measurement) -> list[str]:
    """One bug often faults on every GPU of a run. Those of the hardware come first."""
    kinds: dict[str, list[MeasuredFault]] = {}
    for fault in sorted(run.faults, key=lambda fault: fault.blame != "hardware"):
        kinds.setdefault(fault.reason, []).append(fault)
    lines = []
    for fault, *others in list(kinds.values())[:_MOST_FAULTS]:
        place = ("the node" if fault.index is None else f"GPU {fault.index}") + f" and {len(others)} more" * bool(
            others
        )
        lines.append(f"after {_length(fault.after_seconds)}, {place}: {fault.description} ({BLAME_WORDS[fault.blame]})")
    if len(kinds) > _MOST_FAULTS:
        lines.append(f"and {len(kinds) - _MOST_FAULTS} more")
    return lines or ["none" if run.faults_watched else "none seen, but Xids could not be watched"]
