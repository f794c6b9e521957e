"""How long a bill takes, and how that grows: `.venv/bin/python -m benchmarks.report --help`.

Each node is a copy of one node of eight GPUs, which runs Slurm jobs of 10 minutes to 12 hours. Every exporter restarts
once, in the middle of the month. Prometheus has its default limits. The copies share their compressed samples on disk,
so Prometheus decodes as much as for a real fleet, but reads less from the disk.
"""

import argparse
import contextlib
import hashlib
import inspect
import io
import json
import os
import random
import resource
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from functools import cache
from itertools import chain, groupby

from benchmarks import tsdb
from benchmarks.peers.process_usage import cpu_seconds
from benchmarks.tsdb import Block
from tests.commands.report import cluster
from tests.commands.report.cluster import DAY, HOUR, Job, Node, Scrape, true_bill
from tests.grafana.history import START
from tests.support.exporter import COMMAND
from tests.support.programs import TOOLS
from tests.support.prometheus import Prometheus

GPUS_PER_NODE, MONTH_DAYS, BLOCK_SECONDS = 8, 30, 2 * DAY
CLOCK_ERROR = 0.999_999_7  # so that the counters are not round numbers, which are cheaper to decode


def model_node(scrape_seconds):
    rng, jobs = random.Random(1), []
    for gpu in range(GPUS_PER_NODE):
        now = 0
        while now < MONTH_DAYS * DAY:
            end = now + rng.randint(600, 12 * HOUR)
            owner = {"user": f"user-{rng.randrange(50)}", "slurm_job": str(len(jobs))}
            jobs.append(Job(gpu, now, end, owner, rng.random(), rng.uniform(100, 700), True, rng.random() > 0.05))
            now = end + rng.randint(10, 1800)
    return Node("NODE", jobs, [Scrape(0, MONTH_DAYS * DAY, interval=scrape_seconds)], restarts=(15 * DAY + 40_000,))


@cache
def model_blocks(scrape_seconds):
    """Each block, with the series of one node."""
    blocks, series = {}, defaultdict(list)
    node = model_node(scrape_seconds)
    known = (each for gpu in range(GPUS_PER_NODE) for each in node.gauge("owners_known", node.gpu_labels(gpu)))
    for name, labels, points in chain(node.samples(), known):
        error = CLOCK_ERROR if name.endswith("_total") else 1
        for number, part in groupby(points, lambda point: point[0] // BLOCK_SECONDS):
            start_ms = 1000 * (START + number * BLOCK_SECONDS)
            block = blocks.setdefault(number, Block(start_ms, start_ms + 1000 * BLOCK_SECONDS))
            chunks = block.add_chunks([(1000 * (START + seconds), value * error) for seconds, value in part])
            series[block].append((labels | {"__name__": name}, chunks))
    return series


def copied(labels, number):
    own = {name: value.replace("NODE", f"node-{number}") for name, value in labels.items()}
    return own | ({"slurm_job": f"{own['slurm_job']}{number:03}"} if "slurm_job" in own else {})


def database(nodes, scrape_seconds):
    """The folder with the month's blocks. It is built on first use, and again when the made-up node has changed."""
    sources = [*map(inspect.getsource, (cluster, tsdb, model_blocks, copied)), model_node(scrape_seconds)]
    version = hashlib.sha256(repr(sources).encode()).hexdigest()[:12]
    folder = TOOLS / "report-benchmark" / f"{nodes}-nodes-{version}"
    if not folder.exists():
        print(f"building {folder}", file=sys.stderr, flush=True)
        unfinished = folder.with_suffix(".tmp")
        shutil.rmtree(unfinished, ignore_errors=True)
        for block, series in model_blocks(scrape_seconds).items():
            copies = ((copied(labels, number), chunks) for number in range(nodes) for labels, chunks in series)
            block.write(unfinished, copies)
        unfinished.rename(folder)
    return folder


def measure(prometheus, node, nodes, days, label):
    """One row of the table."""

    def clocks():
        own_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        return time.monotonic(), cpu_seconds([prometheus.process.pid]), own_seconds

    flags = [f"--from={START}", f"--to={START + days * DAY}", f"--by={label}", "--format=json"]
    load, before = os.getloadavg()[0], clocks()
    done = subprocess.run([*COMMAND, "report", "--prometheus", prometheus.url, *flags], capture_output=True)
    seconds = " | ".join(f"{later - earlier:.1f} s" for earlier, later in zip(before, clocks(), strict=True))
    assert done.returncode == 0, done.stderr
    bill = json.loads(done.stdout)
    (truth,) = true_bill([node], "no label", 0, days * DAY).values()
    error = max(abs(bill["total"][column] / (nodes * figure) - 1) for column, figure in truth.items())
    return f"| {nodes * GPUS_PER_NODE:,} | {days} | {len(bill['rows']):,} | {seconds} | {error:.3%} | {load:.1f} |"


def size(text):
    gpus, days = map(int, text.split("x"))
    if gpus <= 0 or gpus % GPUS_PER_NODE or gpus > 8000 or not 0 < days <= MONTH_DAYS:
        raise argparse.ArgumentTypeError(f"give a multiple of 8 GPUs up to 8000, and 1 to {MONTH_DAYS} days")
    return gpus // GPUS_PER_NODE, days


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [size(text) for text in ("248x30", "496x30", "1000x10", "1000x20", "1000x30")]
    parser.add_argument("sizes", nargs="*", type=size, default=usual, metavar="GPUSxDAYS", help="such as 1000x30")
    parser.add_argument("--scrape-seconds", type=int, default=60, help="the time between two samples")
    parser.add_argument("--by", default="user", help="the labels to group the bill by")
    parser.add_argument("--build-only", action="store_true", help=f"only write the data, under {TOOLS}")
    options = parser.parse_args()
    node = model_node(options.scrape_seconds)
    folders = {nodes: database(nodes, options.scrape_seconds) for nodes, _ in options.sizes}
    if options.build_only:
        return
    print(f"A sample each {options.scrape_seconds} s; {len(node.jobs) // GPUS_PER_NODE} jobs on each GPU.")
    print("| GPUs | days | rows | time | Prometheus CPU | own CPU | error of the totals | load before |", flush=True)
    for nodes, days in options.sizes:
        # The second flag stops compaction, which would compete with the queries.
        server = Prometheus(flags=["--storage.tsdb.retention.time=100y", "--storage.tsdb.max-block-duration=2h"])
        shutil.copytree(folders[nodes], server.folder / "data")
        with contextlib.redirect_stdout(io.StringIO()), server:
            row = measure(server, node, nodes, days, options.by)
        print(row, flush=True)


if __name__ == "__main__":
    main()
