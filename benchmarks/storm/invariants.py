"""What must hold for every answer."""

import math
import re
import time
from collections import Counter
from functools import lru_cache

from prometheus_client.openmetrics.parser import text_string_to_metric_families

from benchmarks.storm.fault_injector import INDEXES
from benchmarks.storm.host import CLEARED_BY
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
    "faults_total",
    "problem_",
    "next_step",
    "free",
    "allocation_",
    "workload_held_",
    "workload_busy_",
    "workload_idle_seconds",
    "workload_reclaimable_",
    "workload_spinning_seconds",
    "workload_failed_",
    "workload_energy_",
    "slurm_job_",
    "capacity_",
    "unallocated_",
)
_XID_CODE = re.compile(r'[{,](?:xid="|reason="xid_)(\d+)"')


@lru_cache(maxsize=20_000)
def _parse(series):
    """The name, and the GPU's index in the demo; None if it is no valid series."""
    if not (match := _SERIES.fullmatch(series)):
        return None
    return match[1], next((gpu for gpu in INDEXES if UUIDS[gpu].removeprefix("GPU-") in series), None)


def _named(values):
    """(name, GPU, series, value) for each valid series."""
    return [(*parsed, series, value) for series, value in values.items() if (parsed := _parse(series))]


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
        self._were_down = set()
        self._broken = {}
        self._failed_by = {}
        """By GPU: the fault for which it has been called failed, while that lasts."""
        self._counters, self._previous = {}, {}
        self._mig_changes = self._starts = self._clears = 0

    def report(self, rule, example):
        self.violations[rule] += 1
        self.examples.setdefault(rule, example)

    def wave(self, answers, injector, oldest_wave):
        """`answers` are (seconds, status, body), in the order in which they came."""
        now = time.monotonic()
        self._excused_until |= dict.fromkeys(injector.excused, now + _RECOVERY_SECONDS)
        self._may_be_failed |= injector.sick | {gpu for gpu, _ in injector.host.standing}
        for seconds, status, _ in answers:
            if seconds > self._limit_seconds:
                self.report("late", f"{seconds:.2f} s")
            if status != 200:
                self.report("not 200", status)
        readings = [self._values(body.decode()) for body in dict.fromkeys(body for _, _, body in answers)]
        self._recovered = set(INDEXES)
        for values in readings:
            self._check_gpus(values, injector, oldest_wave, now)
        self._were_down = injector.must_be_down
        self._check_standing_problems(readings, injector)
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
        named = _named(values)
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
                problems = [each for kind, on, each, _ in named if (kind, on) == ("nvidia_gpu_health_problem", gpu)]
                self.report("healthy GPU failed", f"{problems} in wave {injector.wave}, with {injector.sick} sick")
            elif name == "nvidia_gpu_health_status" and value < 2 and gpu in up - injector.sick:
                recovered.add(gpu)
            is_reading = name.startswith("nvidia_gpu_") and not name.startswith(_KEPT_WHILE_DOWN, len("nvidia_gpu_"))
            if is_reading and gpu is not None and gpu not in up:
                self.report("reading of a GPU that is down", series)
        self._recovered &= recovered
        must_be_down = injector.must_be_down & (set(INDEXES) if oldest_wave == injector.wave else self._were_down)
        for gpu in INDEXES:
            if gpu in up & must_be_down:
                self.report("sick GPU shown as up", f"GPU {gpu} in wave {injector.wave}")
            elif gpu in up and gpu in marked and gpu not in injector.excused:
                self._excused_until[gpu] = 0
            elif gpu not in (up if injector.is_slow else up & marked) and now > self._excused_until[gpu]:
                self.report(
                    "healthy GPU missing", f"GPU {gpu} in wave {injector.wave}, while {injector.excused} were excused"
                )

    def _check_standing_problems(self, readings, injector):
        """A failed GPU stays failed until there is a cause: its fault ends, or a release, reboot or `clear` comes."""
        host, broken, where = injector.host, injector.broken, f"in wave {injector.wave}"
        cleared, self._clears = host.cleared_gpus[self._clears :], len(host.cleared_gpus)
        still = {gpu: fault for gpu, fault in self._failed_by.items() if broken.get(gpu) is fault}
        self._failed_by = {gpu: fault for gpu, fault in still.items() if gpu not in cleared}
        must_be_failed = {*self._failed_by, *(gpu for gpu, _ in host.standing)}
        for values in readings:
            failed, xids = set(), set()
            for name, gpu, series, value in _named(values):
                code = int(match[1]) if (match := _XID_CODE.search(series)) else None
                if name == "nvidia_gpu_health_status" and value == 2:
                    failed.add(gpu)
                elif name == "nvidia_gpu_health_problem" and code in CLEARED_BY:
                    xids.add((gpu, code))
                elif name == "nvidia_gpu_xid_errors_total" and code in CLEARED_BY and value != host.logged[gpu, code]:
                    self.report("Xid miscounted", f"{series} is {value}, not {host.logged[gpu, code]}, {where}")
            for gpu in must_be_failed - failed:
                self.report("failed GPU turned ok", f"GPU {gpu} {where}")
            for gpu, code in host.standing - xids:
                self.report("Xid forgotten", f"Xid {code} of GPU {gpu} {where}")
            for gpu, code in xids - host.standing:
                self.report("Xid not cleared", f"Xid {code} of GPU {gpu} {where}")
            # In a fault's first wave, the answer can be from a read before it.
            shown = (failed & self._broken_before(broken)) - {gpu for gpu, _ in xids}
            self._failed_by |= {gpu: broken[gpu] for gpu in shown}
        self._broken = broken

    def _broken_before(self, broken):
        return {gpu for gpu, fault in broken.items() if self._broken.get(gpu) is fault}

    def _check_counters(self, readings, injector):
        """A wave's answers can overtake each other, so each is compared with the waves before."""
        if injector.host.starts != self._starts:
            self._counters = {series: value for series, value in self._counters.items() if "faults_total" in series}
            self._previous, self._starts = {}, injector.host.starts
        if injector.mig_changes != self._mig_changes:
            self._previous = {series: value for series, value in self._previous.items() if "_mig_" not in series}
            self._mig_changes = injector.mig_changes
        latest, lasting = {}, {}
        for values in readings:
            for series, value in values.items():
                name = (_parse(series) or ("",))[0]
                if not name.endswith("_total"):
                    continue
                # An owner or a MIG instance that has gone may start again from zero.
                is_temporary = "_workload_" in name or "_allocation_" in name or "_mig_" in name
                before = (self._previous if is_temporary else self._counters).get(series, 0)
                if value < before:
                    self.report("counter fell", f"{series} from {before} to {value} in wave {injector.wave}")
                (latest if is_temporary else lasting)[series] = value
        self._previous = latest
        self._counters |= lasting
