"""How long a bill takes, and how that grows: `.venv/bin/python -m benchmarks.report --help`.

Each node is a copy of one node of eight GPUs, which runs Slurm jobs of 10 minutes to 12 hours. Every exporter restarts
once, in the middle of the month. Prometheus has its default limits. The copies share their compressed samples on disk,
so Prometheus decodes as much as for a real fleet, but reads less from the disk.

`--year` bills 10,000 GPUs by team from the roll-ups. The real rules roll up five days of one node, and the result is
multiplied and repeated. The error is against the bill that this node's counters give. The year's own counters are left
out, since they would take days to write.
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
import tempfile
import time
from collections import defaultdict
from functools import cache, partial
from itertools import chain, groupby
from pathlib import Path

from benchmarks import tsdb
from benchmarks.peers.process_usage import cpu_seconds
from benchmarks.tsdb import Block
from tests.commands.report import cluster
from tests.commands.report.cluster import DAY, HOUR, Job, Node, Scrape, true_bill
from tests.grafana.history import START, prometheus_with
from tests.support.exporter import COMMAND
from tests.support.programs import TOOLS
from tests.support.prometheus import Prometheus

GPUS_PER_NODE, MONTH_DAYS, BLOCK_SECONDS = 8, 30, 2 * DAY
YEAR_NODES, YEAR_DAYS, ROLLED_UP_DAYS, TEAMS = 1250, 365, 5, 25
CLOCK_ERROR = 0.999_999_7  # so that the counters are not round numbers, which are cheaper to decode


def model_node(scrape_seconds, days=MONTH_DAYS):
    rng, jobs = random.Random(1), []
    for gpu in range(GPUS_PER_NODE):
        now = 0
        while now < days * DAY:
            end = now + rng.randint(600, 12 * HOUR)
            owner = {"user": f"user-{rng.randrange(50)}", "slurm_job": str(len(jobs))}
            jobs.append(Job(gpu, now, end, owner, rng.random(), rng.uniform(100, 700), True, rng.random() > 0.05))
            now = end + rng.randint(10, 1800)
    scrapes = [Scrape(0, days * DAY, interval=scrape_seconds)]
    return Node("NODE", jobs, scrapes, restarts=(days // 2 * DAY + 40_000,), gpus=GPUS_PER_NODE)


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


def rolled_up_node():
    """One tenant's roll-ups for one node, as (labels, points), and the bill that the node's counters give."""
    node, end = model_node(60, ROLLED_UP_DAYS), ROLLED_UP_DAYS * DAY
    node.jobs = [job for job in node.jobs if job.end < end - HOUR]  # so that the days can repeat
    for job in node.jobs:
        job.owner["user"] = "USER"
    with contextlib.redirect_stdout(io.StringIO()), prometheus_with(node.samples(), (0, end)) as server:
        bill, _ = timed_bill(server, ROLLED_UP_DAYS, "--by=job")  # the roll-ups lack this label
        selector = f'{{__name__=~"(tenant|fleet|node):nvidia_gpu.*"}}[{end - 1}s]'
        answer = server.api("query", query=selector, time=START + end)["result"]
    series = [(each["metric"], [(round(at) - START, float(value)) for at, value in each["values"]]) for each in answer]
    return series, bill["total"]


def write_year(folder, series, days, groups):
    """Every 250th node has no data for an hour of each five days."""
    seconds = ROLLED_UP_DAYS * DAY
    ones = [(at, 1.0) for at in range(300, seconds + 1, 300)]
    series = [*series, ({"__name__": "nvidia_gpu_node_info", "node": "NODE", "instance": "NODE", "job": "gpu"}, ones)]
    series.append(({"__name__": "nvidia_gpu_capacity_seconds_total"}, ones))
    for start in range(START, START + days * DAY + 1, seconds):
        block, copies = Block(1000 * start + 1, 1000 * (start + seconds) + 1), []

        def chunks(points, factor=1, start=start, block=block):
            return block.add_chunks([(1000 * (start + at), value * factor) for at, value in points])

        for labels, points in series:
            if "node" in labels:
                whole, with_gap = chunks(points), chunks(points[:100] + points[112:])
                copies += [(copied(labels, n), whole if n % 250 else with_gap) for n in range(YEAR_NODES)]
            elif "user" in labels:
                shared = chunks(points, YEAR_NODES / groups)
                copies += [(labels | {"user": f"user-{number}"}, shared) for number in range(groups)]
            else:
                copies.append((labels, chunks(points, YEAR_NODES if "kind" in labels else 1)))
        block.write(folder, copies)


def timed_bill(prometheus, days, *flags):
    """The bill, and the cells for the time and for the CPU time of Prometheus and of the command."""

    def clocks():
        own_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        return time.monotonic(), cpu_seconds([prometheus.process.pid]), own_seconds

    flags, before = [f"--from={START}", f"--to={START + days * DAY}", "--format=json", *flags], clocks()
    done = subprocess.run([*COMMAND, "report", "--prometheus", prometheus.url, *flags], capture_output=True)
    seconds = " | ".join(f"{later - earlier:.1f} s" for earlier, later in zip(before, clocks(), strict=True))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), seconds


def measure(fill, nodes, days, truth, flag):
    """Prints one row of the table. `fill` writes the database, and `truth` is one node's totals."""
    # The second flag stops compaction, which would compete with the queries.
    server = Prometheus(flags=["--storage.tsdb.retention.time=100y", "--storage.tsdb.max-block-duration=2h"])
    fill(server.folder / "data")
    with contextlib.redirect_stdout(io.StringIO()), server:
        load = os.getloadavg()[0]
        bill, seconds = timed_bill(server, days, flag)
    error = max(abs(bill["total"][column] / (nodes * figure) - 1) for column, figure in truth.items() if figure)
    row = f"| {nodes * GPUS_PER_NODE:,} | {days} | {len(bill['rows']):,} | {seconds} | {error:.3%} | {load:.1f} |"
    print(row, flush=True)


def measure_year(days, groups):
    series, total = rolled_up_node()
    truth = {column: figure * days / ROLLED_UP_DAYS for column, figure in total.items() if figure}
    with tempfile.TemporaryDirectory() as folder:
        teams = Path(folder, "teams.csv")
        teams.write_text("user,team\n" + "".join(f"user-{n},team-{n % TEAMS}\n" for n in range(groups)))
        measure(lambda data: write_year(data, series, days, groups), YEAR_NODES, days, truth, f"--teams={teams}")


def size(text):
    gpus, days = map(int, text.split("x"))
    if gpus <= 0 or gpus % GPUS_PER_NODE or gpus > 8000 or not 0 < days <= MONTH_DAYS:
        raise argparse.ArgumentTypeError(f"give a multiple of 8 GPUs up to 8000, and 1 to {MONTH_DAYS} days")
    return gpus // GPUS_PER_NODE, days


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [size(text) for text in ("248x30", "496x30", "1000x30")]
    parser.add_argument("sizes", nargs="*", type=size, default=usual, metavar="GPUSxDAYS", help="such as 1000x30")
    parser.add_argument("--scrape-seconds", type=int, default=60, help="the time between two samples")
    parser.add_argument("--by", default="user", help="the labels to group the bill by")
    parser.add_argument("--build-only", action="store_true", help=f"only write the data, under {TOOLS}")
    parser.add_argument("--year", action="store_true", help="bill 10,000 GPUs from the roll-ups instead")
    parser.add_argument("--days", type=int, default=YEAR_DAYS, help=f"with --year: a multiple of {ROLLED_UP_DAYS}")
    parser.add_argument("--groups", type=int, default=125, help="with --year: how many users hold GPUs at all times")
    options = parser.parse_args()
    header = "| GPUs | days | rows | time | Prometheus CPU | own CPU | error of the totals | load before |"
    if options.year:
        print(header, flush=True)
        measure_year(options.days, options.groups)
        return
    node = model_node(options.scrape_seconds)
    folders = {nodes: database(nodes, options.scrape_seconds) for nodes, _ in options.sizes}
    if options.build_only:
        return
    print(f"A sample each {options.scrape_seconds} s; {len(node.jobs) // GPUS_PER_NODE} jobs on each GPU.")
    print(header, flush=True)
    for nodes, days in options.sizes:
        (truth,) = true_bill([node], "no label", 0, days * DAY).values()
        measure(partial(shutil.copytree, folders[nodes]), nodes, days, truth, f"--by={options.by}")


if __name__ == "__main__":
    main()
