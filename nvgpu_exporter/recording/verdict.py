"""Says in plain words what a recording shows: which readings disagree, which calls were slow, whether all is well."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pynvml as nvml

from ..catalogue import INFO
from ..model.raw import DriverState, RawGpu, RawRead, Status
from .format import Calls, Recording, Values
from .nvidia_smi import NOT_AVAILABLE, Shown, shown_in
from .shapes import EVENT_WAIT, function_of
from .survey import Pairs

_SLOW_MEDIAN_MICROSECONDS, _SLOW_ONCE_MICROSECONDS = 50_000, 1_000_000
_OPENING = ("nvmlInitWithFlags", "nvmlShutdown", EVENT_WAIT)
_SHOWN_CALLS = 5
_FLOAT_ERROR = 1e-12
_MEMORY_SLACK_BYTES = 4 * 2**20
_POWER_SLACK = 0.1  # of the value, since two calls never see the same moment
_SHORTEST_ENERGY_SECONDS = 3.0
_OLDEST_SAMPLE_SECONDS = 30
_STATUS_WORDS = {
    Status.STUCK: "did not answer",
    Status.LOST: "had fallen off the bus",
    Status.RESET_REQUIRED: "needed a reset",
    Status.CRASHED: "crashed the library",
    Status.GONE: "was no longer listed",
    Status.ERROR: "gave only errors",
    Status.NO_PERMISSION: "was hidden from this user",
    Status.UNREAD: "could not be read in time",
}

Reads = Sequence[tuple[float, RawRead]]
"""Each with its time in seconds."""


class FunctionTime(NamedTuple):
    """How long the calls of one function took."""

    function: str
    calls: int
    total_microseconds: int
    median_microseconds: float
    longest_microseconds: int


def call_times(calls: Calls) -> list[FunctionTime]:
    """The function with the most time comes first. A call that never returned has no time."""
    times: dict[str, list[int]] = defaultdict(list)
    for key, answers in calls.items():
        if key.startswith("nvml"):  # the other keys are parts of a batch
            times[function_of(key)] += [answer.microseconds for answer in answers if isinstance(answer.code, int)]
    found = [
        FunctionTime(name, len(all_), sum(all_), statistics.median(all_), max(all_))
        for name, all_ in times.items()
        if all_
    ]
    return sorted(found, key=lambda each: -each.total_microseconds)


def values_of(read: RawRead) -> dict[int, Values]:
    """By index, for each GPU that was read."""
    driver: Values = {"driver_version": read.driver.version, "cuda_version": read.driver.cuda_version}
    return {
        gpu.index: {key: value for key, value in (driver | dict(_values(gpu))).items() if value not in (None, "")}
        for gpu in read.gpus
        if gpu.status is Status.OK
    }


def _values(gpu: RawGpu) -> Iterator[tuple[str, float | str | None]]:
    yield from (("uuid", gpu.uuid), ("name", gpu.name), ("minor_number", gpu.minor_number))
    yield from ((key, text) for key, text in (gpu.info or {}).items() if key in INFO)
    yield from (gpu.readings or {}).items()
    for device in gpu.mig_devices:
        yield f"MIG {device.gpu_instance}: compute instance {device.compute_instance}", 1
    for instance in gpu.mig_instances:
        yield from ((f"MIG {instance.gpu_instance}: {key}", value) for key, value in instance.readings.items())
    for number, activity in (gpu.activity or {}).items():
        prefix = "" if number is None else f"MIG {number}: "
        yield from ((f"{prefix}rate of {key}", rate) for key, rate in activity.rates.items())
    yield from ((f"memory of pid {process.pid}", process.memory_used_bytes) for process in gpu.processes or ())


def differences(history: Sequence[Values], before: dict[str, Shown], after: dict[str, Shown]) -> dict[str, str]:
    """What each side said, by key. Values move, so they agree if ours reached the range between nvidia-smi's two."""
    found = {}
    for key in sorted(before.keys() & after.keys()):
        ours, theirs = [values.get(key, NOT_AVAILABLE) for values in history], [before[key].value, after[key].value]
        if not _overlap(ours, theirs, before[key].slack):
            found[key] = f"the exporter read {_span(ours)}, and nvidia-smi showed {_span(theirs)}"
    return found


def _overlap(ours: Sequence[float | str], theirs: Sequence[float | str], slack: float) -> bool:
    first, second = ([value for value in side if not isinstance(value, str)] for side in (ours, theirs))
    if not (first and second):
        return not set(ours).isdisjoint(theirs)
    slack += max(map(abs, first)) * _FLOAT_ERROR
    return min(first) - slack <= max(second) and min(second) <= max(first) + slack


def _span(values: Sequence[float | str]) -> str:
    numbers = sorted({value for value in values if not isinstance(value, str)})
    if not numbers:
        return " and ".join(dict.fromkeys("nothing" if value == NOT_AVAILABLE else str(value) for value in values))
    return " to ".join(f"{number:.15g}" for number in sorted({numbers[0], numbers[-1]}))


def verdict(recording: Recording, reads: Reads, pairs: Pairs, nvidia_smi_problem: str) -> list[str]:
    """The lines to print. `nvidia_smi_problem` says why the recording has no reports."""
    histories: dict[int, list[tuple[float, Values]]] = defaultdict(list)
    for seconds, read in reads:
        for index, values in values_of(read).items():
            histories[index].append((seconds, values))
    compared, with_nvidia_smi = _against_nvidia_smi(recording, histories)
    sections = {
        "Trouble": [*_driver_trouble(reads), *_gpu_trouble(reads), *_call_trouble(recording)],
        "Readings that disagree": [
            *with_nvidia_smi,
            *_fields_against_calls(pairs),
            *(f"GPU {index}: {line}" for index, history in histories.items() for line in _assumptions(history)),
            *_sample_times(recording.calls),
        ],
        "Slow calls": list(_slow_calls(recording)),
    }
    names = ", ".join(dict.fromkeys(str(history[0][1].get("name", "unnamed")) for history in histories.values()))
    versions = next((f", driver {read.driver.version}" for _, read in reads if read.driver.version), "")
    lines = [
        f"Read {len(histories)} GPU{'s' * (len(histories) != 1)} ({names or 'none'}{versions}) {len(reads)} times."
    ]
    if recording.about["source"] != "nvml":
        lines.append(f"The answers came from --{recording.about['source']}, not from a driver.")
    lines.append(f"Readings compared by field and by single call: {len(pairs)}.")
    lines.append(
        f"Readings compared with nvidia-smi: {compared}{nvidia_smi_problem and ', because '}{nvidia_smi_problem}."
    )
    lines += ["", "Calls that took the most time:", *_dearest_calls(recording.calls, len(reads))]
    for title, findings in sections.items():
        lines += ["", f"{title}:", *(f"  {line}" for line in findings)] if findings else ["", f"{title}: none."]
    if count := sum(map(len, sections.values())):
        return [*lines, "", f"Not all is well: see the {count} finding{'s' * (count > 1)} above."]
    if not compared:
        return [*lines, "", "Nothing wrong was found, but the readings could not be compared with nvidia-smi."]
    return [*lines, "", "All is well: every GPU answered in time, and the readings agree."]


def _driver_trouble(reads: Reads) -> Iterator[str]:
    down = [read.driver for _, read in reads if read.driver.state is not DriverState.UP]
    for reason in dict.fromkeys(driver.reason for driver in down):  # a cause can quote a path on this machine
        yield (
            "The driver did not open." if reason == "starting" else f"The driver was down: {reason.replace('_', ' ')}."
        )
    if stalled := sum(read.stalled_seconds is not None for _, read in reads):
        yield f"The driver did not answer in {stalled} of {len(reads)} reads."
    if not (down or stalled or any(read.gpus for _, read in reads)):
        yield "The driver listed no GPU."
    if errors := reads[-1][1].worker_errors:
        yield f"The exporter's own code failed {errors} times. The log above says where."


def _gpu_trouble(reads: Reads) -> Iterator[str]:
    counts: dict[tuple[int, str], int] = defaultdict(int)
    for _, read in reads:
        for gpu in read.gpus:
            for line in [f" {_STATUS_WORDS[gpu.status]}"] if gpu.status is not Status.OK else _read_errors(gpu):
                counts[gpu.index, line] += 1
    for (index, line), count in sorted(counts.items()):
        yield f"GPU {index}{line}, in {count} of {len(reads)} reads."


def _read_errors(gpu: RawGpu) -> Iterable[str]:
    return {f": {error}" for error in gpu.errors}


def _call_trouble(recording: Recording) -> Iterator[str]:
    for key, answers in (*recording.calls.items(), *recording.survey.items()):
        codes = {answer.code for answer in answers} if key.startswith("nvml") else set()
        if "hang" in codes:
            yield f"{key} hung."
        if "crash" in codes:
            yield f"{key} crashed the library."
    events = [answer.values for answer in recording.calls.get(f"{EVENT_WAIT}()", ()) if not answer.code]
    for device, code in dict.fromkeys((event[0], event[2]) for event in events):
        yield f"GPU {device.removeprefix('gpu')} reported Xid {code}."


def _against_nvidia_smi(
    recording: Recording, histories: dict[int, list[tuple[float, Values]]]
) -> tuple[int, list[str]]:
    """How many readings were compared, and a line for each that differs."""
    if not recording.nvidia_smi:
        return 0, []
    before, after = map(shown_in, recording.nvidia_smi)
    indexes = {history[0][1].get("uuid"): index for index, history in histories.items()}
    compared, lines = 0, []
    for uuid in (uuid for uuid in before if uuid in after):
        if (index := indexes.get(uuid)) is None:
            address = before[uuid].get("pci_bus_id", Shown("an unknown address")).value
            lines.append(f"nvidia-smi lists a GPU at {address}, which the exporter did not read.")
            continue
        compared += len(before[uuid].keys() & after[uuid].keys())
        found = differences([values for _, values in histories[index]], before[uuid], after[uuid])
        lines += [f"GPU {index}: {key}: {said}." for key, said in found.items()]
    return compared, lines


def _fields_against_calls(pairs: Pairs) -> Iterator[str]:
    for (index, key), (by_field, by_call) in sorted(pairs.items()):
        if not _overlap(by_field, by_call, max(by_field) * _POWER_SLACK if key == "power_watts" else 0):
            yield f"GPU {index}: {key}: the field gave {_span(by_field)}, and the single call {_span(by_call)}."


def _assumptions(history: Sequence[tuple[float, Values]]) -> Iterator[str]:
    """What the exporter assumes of a driver, and nvidia-smi cannot confirm."""
    last = history[-1][1]
    total, *parts = (last.get(f"memory_{part}_bytes") for part in ("total", "reserved", "used", "free"))
    if total and None not in parts and abs(float(total) - (added := sum(map(float, parts)))) > _MEMORY_SLACK_BYTES:  # type: ignore[arg-type]
        yield f"reserved, used and free memory add up to {added:.0f} bytes, and the total is {float(total):.0f}."
    keys = ("energy_joules_total", "power_watts")
    points = [(at, *(float(values[key]) for key in keys)) for at, values in history if values.keys() >= set(keys)]
    if points and (seconds := points[-1][0] - points[0][0]) >= _SHORTEST_ENERGY_SECONDS:
        by_energy, watts = (points[-1][1] - points[0][1]) / seconds, [point[2] for point in points]
        if not min(watts) / 2 <= by_energy <= max(watts) * 2:
            yield f"the energy counter grew at {by_energy:.0f} W, while the power was {_span(watts)} W."


def _sample_times(calls: Calls) -> Iterator[str]:
    for key, answers in calls.items():
        if function_of(key) == "nvmlDeviceGetSamples" and key.endswith(f", {nvml.NVML_TOTAL_POWER_SAMPLES})"):
            ages = [age / 1e6 for answer in answers for age, _ in answer.values[1:]]
            if ages and not -1 <= min(ages) <= _OLDEST_SAMPLE_SECONDS:
                yield f"{key}: the newest sample is {min(ages):.0f} s old, so its time may not be Unix time."


def _slow_calls(recording: Recording) -> Iterator[str]:
    by_function = {each.function: each for each in (*call_times(recording.survey), *call_times(recording.calls))}
    for function, _, _, median, longest in by_function.values():
        if function not in _OPENING and (median > _SLOW_MEDIAN_MICROSECONDS or longest > _SLOW_ONCE_MICROSECONDS):
            yield f"{function} usually took {median / 1000:.1f} ms, and at most {longest / 1000:.1f} ms."


def _dearest_calls(calls: Calls, reads: int) -> Iterator[str]:
    times = [each for each in call_times(calls) if each.function not in _OPENING]
    for each in times[:_SHOWN_CALLS]:
        per_read, median = each.total_microseconds / reads / 1000, each.median_microseconds / 1000
        yield f"  {per_read:7.2f} ms a read, {median:6.3f} ms a call: {each.function}"
    total = sum(each.total_microseconds for each in times) / reads / 1000
    yield f"  {total:7.2f} ms a read for all calls, with the groups that are off by default"
