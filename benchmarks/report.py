"""How long a bill takes, and how that grows: `.venv/bin/python -m benchmarks.report [SCRAPE_SECONDS]`.

Each node is a copy of one node of eight GPUs, which runs Slurm jobs of 10 minutes to 12 hours. Every exporter restarts
once, in the middle of the month. Prometheus has its default limits.
"""

import contextlib
import io
import json
import random
import resource
import subprocess
import sys
import time
from collections import defaultdict
from itertools import groupby

from benchmarks.peers.process_usage import cpu_seconds
from benchmarks.tsdb import Block
from tests.grafana.history import START
from tests.report.cluster import DAY, HOUR, Job, Node, Scrape, true_bill
from tests.support.exporter import COMMAND
from tests.support.prometheus import Prometheus

GPUS_PER_NODE, MONTH_DAYS, BLOCK_SECONDS = 8, 30, 2 * DAY
DAYS_BY_NODES = {31: (30,), 62: (30,), 125: (10, 20, 30)}
CLOCK_ERROR = 0.999_999_7  # so that the counters are not round numbers, which are cheaper to decode


def model_node(scrape_seconds):
    dice, jobs = random.Random(1), []
    for gpu in range(GPUS_PER_NODE):
        now = 0
        while now < MONTH_DAYS * DAY:
            end = now + dice.randint(600, 12 * HOUR)
            owner = {"user": f"user-{dice.randrange(50)}", "slurm_job": str(len(jobs))}
            jobs.append(Job(gpu, now, end, owner, dice.random(), dice.uniform(100, 700), True, dice.random() > 0.05))
            now = end + dice.randint(10, 1800)
    return Node("NODE", jobs, [Scrape(0, MONTH_DAYS * DAY, interval=scrape_seconds)], restarts=(15 * DAY + 40_000,))


def blocks_of(node):
    """Each block, with the series of one node."""
    blocks, series = {}, defaultdict(list)
    for name, labels, points in node.samples():
        for number, part in groupby(points, lambda point: point[0] // BLOCK_SECONDS):
            start_ms = 1000 * (START + number * BLOCK_SECONDS)
            block = blocks.setdefault(number, Block(start_ms, start_ms + 1000 * BLOCK_SECONDS))
            chunks = block.add_chunks([(1000 * (START + seconds), value * CLOCK_ERROR) for seconds, value in part])
            series[block].append((labels | {"__name__": name}, chunks))
    return series


def copied(labels, number):
    own = {name: value.replace("NODE", f"node-{number}") for name, value in labels.items()}
    return own | ({"slurm_job": f"{own['slurm_job']}{number:03}"} if "slurm_job" in own else {})


def measure(prometheus, node, nodes, days):
    def client_seconds():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = time.monotonic(), cpu_seconds([prometheus.process.pid]), client_seconds()
    flags = [f"--from={START}", f"--to={START + days * DAY}", "--by=user", "--format=json"]
    done = subprocess.run([*COMMAND, "report", "--prometheus", prometheus.url, *flags], capture_output=True)
    after = time.monotonic(), cpu_seconds([prometheus.process.pid]), client_seconds()
    assert done.returncode == 0, done.stderr
    truth = true_bill([node], "user", 0, days * DAY)
    error = max(
        abs(row[column] / (nodes * figure) - 1)
        for row in json.loads(done.stdout)["rows"]
        for column, figure in truth[row["user"]].items()
        if figure
    )
    seconds = " | ".join(f"{later - earlier:.1f} s" for earlier, later in zip(before, after, strict=True))
    return f"| {nodes * GPUS_PER_NODE:,} | {days} | {seconds} | {error:.3%} |"


def main(scrape_seconds=60):
    node = model_node(scrape_seconds)
    blocks = blocks_of(node)
    print(f"A sample each {scrape_seconds} s; {len(node.jobs) // GPUS_PER_NODE} jobs on each GPU.")
    print("| GPUs | days | time | Prometheus CPU | own CPU | worst error |", flush=True)
    for nodes, ranges in DAYS_BY_NODES.items():
        # The second flag stops compaction, which would compete with the queries.
        server = Prometheus(flags=["--storage.tsdb.retention.time=100y", "--storage.tsdb.max-block-duration=2h"])
        for block, series in blocks.items():
            copies = ((copied(labels, number), chunks) for number in range(nodes) for labels, chunks in series)
            block.write(server.folder / "data", copies)
        with contextlib.redirect_stdout(io.StringIO()), server:
            for days in ranges:
                print(measure(server, node, nodes, days), file=sys.__stdout__, flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
