"""GPM: activity averaged between two samples. The last sample is kept, so no read ever sleeps."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import pynvml as nvml

from ..catalogue import READINGS, Gpm
from ..model.raw import Activity
from .calls import Calls, Missing

_MIN_INTERVAL_SECONDS = 0.11  # the driver needs more than 100 ms between samples
_ROWS = [
    (row, getattr(nvml, f"NVML_GPM_METRIC_{source.name}"))
    for row in READINGS
    for source in row.sources
    if isinstance(source, Gpm)
]


class GpmTurn:
    """Keeps GPM calls from overlapping, which has panicked kernels, without letting a hung one hold up other GPUs."""

    def __init__(self, patience_seconds: float) -> None:
        self._patience_seconds = patience_seconds
        self._lock = threading.RLock()
        self._taken_at: float | None = None

    @property
    def is_free(self) -> bool:
        return self._taken_at is None

    def run(self, work: Callable[[], Any], give_up_at: float = float("inf")) -> Any:
        """The work's result, or ABSENT if the turn did not come."""
        while not self._lock.acquire(timeout=0.005):
            taken_at, now = self._taken_at, time.monotonic()
            if now > give_up_at or (taken_at is not None and now - taken_at > self._patience_seconds):
                return Missing.ABSENT
        outer, self._taken_at = self._taken_at, time.monotonic()
        try:
            return work()
        finally:
            self._taken_at = outer
            self._lock.release()


class _Samples:
    def __init__(self, older: object, newer: object) -> None:
        self.older, self.newer = older, newer
        self.taken_at: float | None = None


class GpmReader:
    def __init__(self, calls: Calls, turn: GpmTurn) -> None:
        self._calls, self._turn = calls, turn
        self._samples: dict[tuple[int | None, Hashable], _Samples] = {}
        self._spare: list[object] = []
        self._request: Any = None

    def read(
        self, handle: object, instances: Mapping[int, Hashable], readings: dict[str, float]
    ) -> dict[int | None, Activity]:
        """`instances` gives each GPU instance an identity, since the driver reuses their ids."""
        activity: dict[int | None, Activity] = {}
        give_up_at = time.monotonic() + self._calls.budget_seconds / 3
        if not self._is_supported(handle, give_up_at):
            return activity
        readings["gpm_supported"] = 1.0
        targets: list[tuple[int | None, Hashable]] = [(None, None), *instances.items()]
        self.drop_samples(keep=targets)
        for target in targets:
            result = self._turn.run(lambda target=target: self._measure(handle, target), give_up_at)  # type: ignore[misc]
            if result is Missing.ABSENT:
                self._calls.fail("GPM is held up by a slow call")
                break
            if result:
                activity[target[0]] = result
        return activity

    def drop_samples(self, keep: list[tuple[int | None, Hashable]]) -> None:
        """Their buffers are kept for reuse: freeing one is a GPM call, and a slow call may still be writing to it."""
        for target in [target for target in self._samples if target not in keep]:
            samples = self._samples.pop(target)
            self._spare += [samples.older, samples.newer]

    def close(self) -> None:
        self.drop_samples(keep=[])
        while self._spare:
            self._turn.run(lambda: nvml.nvmlGpmSampleFree(self._spare[-1]))
            self._spare.pop()

    def _is_supported(self, handle: object, give_up_at: float) -> bool:
        def query() -> Any:
            return self._turn.run(lambda: bool(nvml.nvmlGpmQueryDeviceSupport(handle).isSupportedDevice), give_up_at)

        return self._calls.ask("GpmQueryDeviceSupport", query, keep=True) is True

    def _ask(self, name: str, function: Any, *arguments: object, remember: bool = True) -> Any:
        # The turn is taken again, for when a slow call is retried on another thread.
        def call() -> Any:
            if (result := self._turn.run(lambda: function(*arguments))) is Missing.ABSENT:
                time.sleep(self._calls.budget_seconds)  # a retry that never ran must not pass for a quick one
            return result

        return self._calls.ask(name, call, remember=remember)

    def _measure(self, handle: object, target: tuple[int | None, Hashable]) -> Activity | None:
        samples = self._samples.get(target) or self._allocate(target)
        if samples is None:
            return None
        previous_at = samples.taken_at
        if previous_at is not None and time.monotonic() - previous_at < _MIN_INTERVAL_SECONDS:
            return Activity(0.0, {})
        if target[0] is None:
            taken = self._ask("GpmSampleGet", nvml.nvmlGpmSampleGet, handle, samples.older)
        else:
            taken = self._ask(
                "GpmMigSampleGet", nvml.nvmlGpmMigSampleGet, handle, target[0], samples.older, remember=False
            )
        if isinstance(taken, Missing):
            samples.taken_at = None
            return None
        samples.older, samples.newer, samples.taken_at = samples.newer, samples.older, time.monotonic()
        if previous_at is None:
            return None
        rates = self._rates(samples)
        return Activity(samples.taken_at - previous_at, rates) if rates else None

    def _allocate(self, target: tuple[int | None, Hashable]) -> _Samples | None:
        while len(self._spare) < 2:
            if isinstance(sample := self._ask("GpmSampleAlloc", nvml.nvmlGpmSampleAlloc), Missing):
                return None
            self._spare.append(sample)
        samples = self._samples[target] = _Samples(self._spare.pop(), self._spare.pop())
        return samples

    def _rates(self, samples: _Samples) -> dict[str, float]:
        if self._request is None:
            self._request = nvml.c_nvmlGpmMetricsGet_t(version=nvml.NVML_GPM_METRICS_GET_VERSION, numMetrics=len(_ROWS))
            self._metrics = self._request.metrics[: len(_ROWS)]
            for metric, (_, metric_id) in zip(self._metrics, _ROWS, strict=True):
                metric.metricId = metric_id
        self._request.sample1, self._request.sample2 = samples.older, samples.newer
        rates: dict[str, float] = {}
        if not isinstance(self._ask("GpmMetricsGet", nvml.nvmlGpmMetricsGet, self._request, remember=False), Missing):
            for metric, (row, _) in zip(self._metrics, _ROWS, strict=True):
                code = metric.nvmlReturn
                self._calls.store(
                    rates, row.key, row.unit, self._calls.outcome(row.key, code) if code else metric.value
                )
        return rates
