"""GPM: activity averaged between two samples. The last sample is kept, so no read ever sleeps."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import pynvml as nvml

from ..catalogue import READINGS, Gpm
from ..model.raw import Activity
from .calls import Calls, Missing, Skipped

_MIN_INTERVAL_SECONDS = 0.11  # the driver needs more than 100 ms between samples
_ROWS = [
    (row, getattr(nvml, f"NVML_GPM_METRIC_{source.name}"))
    for row in READINGS
    for source in row.sources
    if isinstance(source, Gpm)
]


class GpmLock:
    """Keeps GPM calls from overlapping, which has panicked kernels, without letting a hung one hold up other GPUs."""

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._lock = threading.Lock()
        self._taken_at = 0.0

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Raises `Skipped` once the call that holds the lock has taken longer than the timeout."""
        while not self._lock.acquire(timeout=self._timeout_seconds / 10):
            if time.monotonic() - self._taken_at > self._timeout_seconds:
                raise Skipped
        self._taken_at = time.monotonic()
        try:
            return function(*arguments)
        finally:
            self._lock.release()


class _Samples:
    def __init__(self, older: object, newer: object) -> None:
        self.older, self.newer = older, newer
        self.taken_at: float | None = None


class GpmReader:
    """Reads the activity of one GPU and of its MIG instances."""

    def __init__(self, calls: Calls, lock: GpmLock) -> None:
        self._calls, self._lock = calls, lock
        self._samples: dict[tuple[int | None, Hashable], _Samples] = {}
        self._spare: list[object] = []
        self._request: Any = None

    def is_supported(self, handle: object) -> bool:
        support = self._ask("GpmQueryDeviceSupport", nvml.nvmlGpmQueryDeviceSupport, handle, keep=True)
        return not isinstance(support, Missing) and bool(support.isSupportedDevice)

    def read(self, handle: object, instances: Mapping[int, Hashable] | None) -> Iterator[tuple[int | None, Activity]]:
        """`instances` gives each GPU instance an identity, since the driver reuses their ids. None if not known."""
        targets: list[tuple[int | None, Hashable]] = [(None, None), *(instances or {}).items()]
        if instances is not None:
            self.drop_samples(keep=targets)
        for target in targets:
            if activity := self._measure(handle, target):
                yield target[0], activity

    def drop_samples(self, keep: list[tuple[int | None, Hashable]]) -> None:
        """Their buffers are kept for reuse: freeing one is a GPM call, and a slow call may still be writing to it."""
        for target in [target for target in self._samples if target not in keep]:
            samples = self._samples.pop(target)
            self._spare += [samples.older, samples.newer]

    def close(self) -> None:
        self.drop_samples(keep=[])
        while self._spare:
            self._lock.call(nvml.nvmlGpmSampleFree, self._spare.pop())

    def _ask(self, name: str, function: Any, *arguments: object, **options: bool) -> Any:
        return self._calls.ask(name, self._lock.call, function, *arguments, **options)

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
        taken_at = time.monotonic()
        # If the read ends here, the previous sample stays, and the next read covers this time too.
        rates = {} if previous_at is None else self._rates(samples.newer, samples.older)
        samples.older, samples.newer, samples.taken_at = samples.newer, samples.older, taken_at
        return Activity(taken_at - previous_at, rates) if rates and previous_at else None

    def _allocate(self, target: tuple[int | None, Hashable]) -> _Samples | None:
        while len(self._spare) < 2:
            if isinstance(sample := self._ask("GpmSampleAlloc", nvml.nvmlGpmSampleAlloc), Missing):
                return None
            self._spare.append(sample)
        samples = self._samples[target] = _Samples(self._spare.pop(), self._spare.pop())
        return samples

    def _rates(self, first: object, second: object) -> dict[str, float]:
        if self._request is None:
            self._request = nvml.c_nvmlGpmMetricsGet_t(version=nvml.NVML_GPM_METRICS_GET_VERSION, numMetrics=len(_ROWS))
            self._metrics = self._request.metrics[: len(_ROWS)]
            for metric, (_, metric_id) in zip(self._metrics, _ROWS, strict=True):
                metric.metricId = metric_id
        self._request.sample1, self._request.sample2 = first, second
        rates: dict[str, float] = {}
        if not isinstance(self._ask("GpmMetricsGet", nvml.nvmlGpmMetricsGet, self._request, remember=False), Missing):
            for metric, (row, _) in zip(self._metrics, _ROWS, strict=True):
                code = metric.nvmlReturn
                self._calls.store(
                    rates, row.key, row.unit, self._calls.outcome(row.key, code) if code else metric.value
                )
        return rates
