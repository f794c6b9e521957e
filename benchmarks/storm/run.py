"""Drives the storm: waves of concurrent scrapes, with faults starting and ending between them."""

import gzip
import http.client
import itertools
import math
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from benchmarks.storm.fault_injector import INDEXES, FaultInjector
from benchmarks.storm.host import Host
from benchmarks.storm.invariants import Invariants
from tests.support.etcd import Etcd
from tests.support.exporter import Exporter
from tests.support.kafka import Kafka
from tests.support.processes import children, thread_count
from tests.support.programs import free_port
from tests.support.simulator import DEMO

CLIENTS = 8
_PUBLISH_SECONDS = 1
_SAVE_SECONDS = 1
"""A problem is on disk this long after it was found."""
_HISTORY_SHARE = 1 / 3
"""Of the time, for the last round."""
_SPARE = 10  # connections that are just opening or closing
_HEADERS = {"Accept": "application/openmetrics-text;version=1.0.0", "Accept-Encoding": "gzip"}


class Footprint(NamedTuple):
    """Of the main process and its children together."""

    mebibytes: float
    threads: int
    descriptors: int
    children: int


class Outcome(NamedTuple):
    """What a storm found."""

    scrapes: int
    seconds: list
    invariants: Invariants
    faults: dict
    most_children: int
    calm: list
    """A footprint at the end of each round, when all faults are over and every GPU is back."""
    published: dict
    """Successes of each publisher that had a real server."""
    seconds_to_disk: list
    """From each fatal Xid's line in the kernel log until it was saved."""
    exit_status: int
    log: str

    def problems(self):
        first, last = self.calm[0], self.calm[-1]
        checks = {
            "more than two children": self.most_children <= 2,
            "memory grew by over a tenth": last.mebibytes <= first.mebibytes * 1.1,
            "threads piled up": last.threads <= first.threads + _SPARE,
            "descriptors piled up": last.descriptors <= first.descriptors + _SPARE,
            "a publisher never succeeded": all(self.published.values()),
            "the log has a traceback": "Traceback" not in self.log,
            "SIGTERM did not give status 0": self.exit_status == 0,
        }
        broken = [f"{rule}: {example}" for rule, example in self.invariants.examples.items()]
        return broken + [problem for problem, holds in checks.items() if not holds]


def _footprint(pid):
    family = [pid, *children(pid)]
    pages = sum(int(Path(f"/proc/{member}/statm").read_text().split()[1]) for member in family)
    descriptors = sum(len(list(Path(f"/proc/{member}/fd").iterdir())) for member in family)
    return Footprint(pages / 256, sum(map(thread_count, family)), descriptors, len(family) - 1)


def _scrape(exporter):
    began = time.monotonic()
    connection = http.client.HTTPConnection(exporter.address, timeout=120)
    try:
        connection.request("GET", "/metrics", headers=_HEADERS)
        response = connection.getresponse()
        body = response.read()
    finally:
        connection.close()
    return time.monotonic() - began, response.status, gzip.decompress(body) if response.status == 200 else b""


class Storm:
    """One run against one node.

    `inject_every` and `longest_waves` are in waves. Without `real_kafka`, Kafka's port is closed throughout.
    """

    def __init__(self, seed, timeout_seconds, slack_seconds, inject_every, longest_waves, real_kafka):
        self._random, self._timeout_seconds = random.Random(seed), timeout_seconds
        self._inject_every, self._longest_waves, self._real_kafka = inject_every, longest_waves, real_kafka
        self._save_seconds = _SAVE_SECONDS + min(slack_seconds, 1)
        self._invariants = Invariants(timeout_seconds + slack_seconds)
        self._seconds, self._most_children = [], 0
        self._last_wave_began = self._own_reads_until = 0.0

    def run(self, rounds, faults=math.inf, seconds=math.inf, history_faults=math.inf):
        """One exporter serves the rounds. A last round adds restarts, kills and reboots.

        The rounds end after `faults` in all, and the last one after `history_faults`; or when their time is over.
        """
        with ExitStack() as stack:
            began = time.monotonic()
            self._start(stack)
            injector, calm = self._injector, []
            self._settle()
            for share in (number / rounds for number in range(1, rounds + 1)):
                self._round([injector.KINDS], faults * share, began + seconds * (1 - _HISTORY_SHARE) * share)
                calm.append(_footprint(self._exporter.process.pid))
            successes = self._exporter.scrape().by("publisher", "publish_successes_total")
            published = {name: successes[name] for name in (("etcd", "kafka") if self._real_kafka else ("etcd",))}
            faults_in_all = injector.counts.total() + 2 * history_faults
            self._round([injector.KINDS, injector.HISTORY_KINDS], faults_in_all, began + seconds)
            status = self._exporter.stop()
            return Outcome(
                len(self._seconds),
                self._seconds,
                self._invariants,
                injector.counts,
                self._most_children,
                calm,
                published,
                injector.host.seconds_to_disk,
                status,
                self._exporter.log,
            )

    def _start(self, stack):
        brokers = [etcd := stack.enter_context(Etcd())]
        kafka_address = f"127.0.0.1:{free_port()}"
        if self._real_kafka:
            brokers.append(kafka := stack.enter_context(Kafka()))
            kafka_address = kafka.address
        clock_file = etcd.folder / "clock"
        host = Host(etcd.folder, self._random, self._save_seconds)
        self._injector = FaultInjector(
            self._random, host, clock_file, brokers, self._longest_waves, self._timeout_seconds
        )
        exporter = Exporter(
            *DEMO,
            *host.flags,
            f"--read-timeout={self._timeout_seconds}s",
            f"--health.stuck-timeout={2 * self._timeout_seconds}s",
            "--compat=dcgm,nvidia_smi",
            "--collector.processes",
            "--workloads.linger=2s",
            f"--etcd.endpoints={etcd.address}",
            f"--etcd.interval={_PUBLISH_SECONDS}s",
            f"--kafka.brokers={kafka_address}",
            f"--kafka.interval={_PUBLISH_SECONDS}s",
            script={"order": INDEXES},
            env={"PYTHONPATH": str(Path(__file__).with_name("clock")), "STORM_CLOCK_FILE": str(clock_file)},
        )
        self._exporter = host.exporter = stack.enter_context(exporter)
        self._clients = stack.enter_context(ThreadPoolExecutor(CLIENTS))
        stack.callback(self._injector.clear)

    def _round(self, tables_of_kinds, faults_in_all, end_seconds):
        """Takes a fault from each table in turn."""
        for kinds in itertools.cycle(tables_of_kinds):
            for wave in range(self._inject_every):
                if time.monotonic() < end_seconds:
                    self._wave(None if wave else kinds)
            if self._injector.counts.total() >= faults_in_all or time.monotonic() >= end_seconds:
                return self._settle()

    def _wave(self, kinds=None):
        self._injector.advance(kinds)
        began = time.monotonic()
        # A scrape may join a read that began before this wave's values were set. The exporter starts such a read after
        # an Xid, and a publisher does after a slow wave. Otherwise every read is this wave's own.
        if self._injector.causes_reads:
            self._own_reads_until = began + 2 * self._timeout_seconds
        may_be_older = began - self._last_wave_began > _PUBLISH_SECONDS / 5 or began < self._own_reads_until
        self._last_wave_began = began
        scrapes = [self._clients.submit(_scrape, self._exporter) for _ in range(CLIENTS)]
        answers = [scrape.result() for scrape in as_completed(scrapes)]
        self._seconds += [seconds for seconds, _, _ in answers]
        self._invariants.wave(answers, self._injector, self._injector.wave - may_be_older)
        if self._injector.wave % 10 == 0:
            self._most_children = max(self._most_children, len(children(self._exporter.process.pid)))

    def _settle(self):
        self._injector.clear()
        deadline, calm_waves = time.monotonic() + 200, 0
        while calm_waves < 3:
            if time.monotonic() > deadline:
                self._invariants.report("did not recover", f"only {self._invariants.up} are up")
                return
            self._wave()
            is_calm = len(self._invariants.up) == len(INDEXES) and len(children(self._exporter.process.pid)) == 1
            calm_waves = calm_waves + 1 if is_calm else 0
            time.sleep(0.05)


def summary(outcome):
    cuts = statistics.quantiles(outcome.seconds, n=100)
    rows = {
        "scrapes": f"{outcome.scrapes:,}, with {outcome.invariants.distinct_answers:,} different answers",
        "faults": f"{sum(outcome.faults.values()):,} of {len(outcome.faults)} kinds",
        "violations": dict(outcome.invariants.violations) or 0,
        "scrape time: median, p99, longest": ", ".join(
            f"{s:.3f} s" for s in (cuts[49], cuts[98], max(outcome.seconds))
        ),
        "restarts, kills, reboots": ", ".join(
            str(outcome.faults[kind]) for kind in ("exporter restarts", "exporter is killed", "node reboots")
        ),
        "from an Xid's log line to the disk, longest": f"{max(outcome.seconds_to_disk, default=math.nan):.2f} s",
        "memory after each round, MiB": ", ".join(f"{calm.mebibytes:.1f}" for calm in outcome.calm),
        "threads after each round": ", ".join(str(calm.threads) for calm in outcome.calm),
        "descriptors after each round": ", ".join(str(calm.descriptors) for calm in outcome.calm),
        "most children at once": outcome.most_children,
        "rounds published": ", ".join(f"{count:.0f} to {name}" for name, count in outcome.published.items()),
        "log lines": outcome.log.count("\n"),
    }
    return "| | |\n|---|---|\n" + "".join(f"| {name} | {value} |\n" for name, value in rows.items())
