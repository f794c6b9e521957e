"""What must hold for every answer."""

import math
import re
import time
from collections import Counter
from functools import lru_cache

from prometheus_client.openmetrics.parser import text_string_to_metric_families

from benchmarks.storm.fault_injector import INDEXES
from tests.support.simulator import UUIDS

_LABEL = r'[a-zA-Z_]\w*="(?:[^"\\\n]|\\["\\n])*"'
_SERIES = re.compile(rf"([a-zA-Z_:][\w:]*)(?:\{{{_LABEL}(?:,{_LABEL})*\}})?")
_FULL_PARSE_EVERY = 50  # the library's own parser takes several times as long as a read
_RECOVERY_SECONDS = 150  # the longest back-off, and a probe's longest wait
_LARGEST_VALUE = 1e18
_KEPT_WHILE_DOWN = (
    "up",
    "info",
    "read_errors_total",
    "health_",
    "xid_errors",
    "xid_last",
    "allocation_info",
    "owners_known",
    "held",
)


@lru_cache(maxsize=20_000)
def _parse(series):
    """The name, and the GPU's index in the demo; None if it is no valid series."""
    if not (match := _SERIES.fullmatch(series)):
        return None
    return match[1], next((gpu for gpu in INDEXES if UUIDS[gpu].removeprefix("GPU-") in series), None)


class Invariants:
    """Checks each wave's answers, and counts the violations."""

    def __init__(self, limit_seconds):
        self._limit_seconds = limit_seconds
        self.violations = Counter()
        self.examples = {}
        self.distinct_answers = 0
        self.up = set()
        self._excused_until = dict.fromkeys(INDEXES, time.monotonic() + _RECOVERY_SECONDS)
        self._may_be_failed, self._recovered = set(), set()
        self._counters, self._previous, self._slicings = {}, {}, 0

    def report(self, rule, example):
        self.violations[rule] += 1
        self.examples.setdefault(rule, example)

    def wave(self, answers, injector, oldest_wave):
        """`answers` are (seconds, status, body), in the order in which they came."""
        now = time.monotonic()
        self._excused_until |= dict.fromkeys(injector.hurt, now + _RECOVERY_SECONDS)
        self._may_be_failed |= injector.sick
        for seconds, status, _ in answers:
            if seconds > self._limit_seconds:
                self.report("late", f"{seconds:.2f} s")
            if status != 200:
                self.report("not 200", status)
        readings = [self._values(body.decode()) for body in dict.fromkeys(body for _, _, body in answers)]
        self._recovered = set(INDEXES)
        for values in readings:
            self._check_gpus(values, injector, oldest_wave, now)
        self._may_be_failed -= self._recovered  # until then, the problem of a GPU that was sick may stand
        self._check_counters(readings, injector)

    def _values(self, text):
        self.distinct_answers += 1
        values = {}
        for line in text.split("\n")[:-1]:
            if line[0] == "#":
                continue
            series, _, number = line.rpartition(" ")
            if series in values:
                self.report("duplicate series", series)
            value = values[series] = float(number)
            if not _parse(series) or not math.isfinite(value) or abs(value) > _LARGEST_VALUE:
                self.report("invalid", line)
        if not text.endswith("# EOF\n"):
            self.report("invalid", "no EOF")
        if self.distinct_answers % _FULL_PARSE_EVERY == 1:
            try:
                list(text_string_to_metric_families(text))
            except ValueError as error:
                self.report("invalid", error)
        return values

    def _check_gpus(self, values, injector, oldest_wave, now):
        named = [(*parsed, series, value) for series, value in values.items() if (parsed := _parse(series))]
        up = self.up = {gpu for name, gpu, _, value in named if name == "nvidia_gpu_up" and value}
        marked, recovered = set(), set()
        for name, gpu, series, value in named:
            if name in ("nvidia_gpu_pcie_replays_total", "DCGM_FI_DEV_PCIE_REPLAY_COUNTER"):
                marked.add(gpu)
                if value < oldest_wave:
                    self.report("stale", f"{series} is from wave {value}, not {oldest_wave}")
            elif name == "nvidia_gpu_temperature_celsius" and not 20 < value < 100:
                self.report("invalid", f"{series} {value}")
            elif name == "nvidia_gpu_health_status" and value == 2 and gpu not in self._may_be_failed:
                self.report("healthy GPU failed", f"{series} in wave {injector.wave}, while {injector.sick} were sick")
            elif name == "nvidia_gpu_health_status" and value < 2 and gpu in up - injector.sick:
                recovered.add(gpu)
            is_reading = name.startswith("nvidia_gpu_") and not name.startswith(_KEPT_WHILE_DOWN, len("nvidia_gpu_"))
            if is_reading and gpu is not None and gpu not in up:
                self.report("reading of a GPU that is down", series)
        self._recovered &= recovered
        for gpu in INDEXES:
            if gpu in up and gpu in injector.must_be_down and oldest_wave == injector.wave:
                self.report("sick GPU shown as up", f"GPU {gpu} in wave {injector.wave}")
            elif gpu in up and gpu in marked and gpu not in injector.hurt:
                self._excused_until[gpu] = 0
            elif gpu not in (up if injector.is_slow else up & marked) and now > self._excused_until[gpu]:
                self.report(
                    "healthy GPU missing", f"GPU {gpu} in wave {injector.wave}, while {injector.hurt} were hurt"
                )

    def _check_counters(self, readings, injector):
        """A wave's answers can overtake each other, so each is compared with the waves before."""
        if injector.slicings != self._slicings:
            self._previous = {series: value for series, value in self._previous.items() if "_mig_" not in series}
            self._slicings = injector.slicings
        latest, lasting = {}, {}
        for values in readings:
            for series, value in values.items():
                name = (_parse(series) or ("",))[0]
                if not name.endswith("_total"):
                    continue
                # An owner or a MIG instance that has gone may start again from zero.
                is_passing = "_workload_" in name or "_allocation_" in name or "_mig_" in name
                before = (self._previous if is_passing else self._counters).get(series, 0)
                if value < before:
                    self.report("counter fell", f"{series} from {before} to {value} in wave {injector.wave}")
                (latest if is_passing else lasting)[series] = value
        self._previous = latest
        self._counters |= lasting
