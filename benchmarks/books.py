"""Measures the node's books with a year in them: `python -m benchmarks.books [--write]`.

The books of 8 GPUs with 100 jobs a day are made with the exporter's own writer, and then those of ten times as much.
"""

import argparse
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from nvgpu_exporter.books.database import BOOKS_FILE, KEPT_HOURS, Writer
from nvgpu_exporter.books.entries import HOUR_MS, READINGS, USAGE, Batch, BookedGpu, BookedOwner, Entry, VerdictRun
from nvgpu_exporter.commands.report.bill import BillRequest, read_bill
from nvgpu_exporter.commands.report.nodes import NodesSource
from nvgpu_exporter.commands.report.nodes.books import FileBooks
from nvgpu_exporter.commands.report.periods import DAY_SECONDS, Period, time_zone
from nvgpu_exporter.commands.report.prices import read_prices
from nvgpu_exporter.model import Owner, SlurmJob

_PAGE = Path(__file__).parent.parent / "docs/performance.md"
_GPUS, _JOBS_A_DAY = 8, 100
_WRITTEN_HOURS, _COPIED_HOURS = 40 * 24, 30 * 24
"""To save time, the hours before these are copies of the oldest of them, each with jobs of its own."""
_STEP_MS_BY_AGE_HOURS = {3: 15_000, 27: 180_000, 8 * 24: 900_000, KEPT_HOURS: HOUR_MS}
"""Each hour is written as it would be by now, after a read every 15 s."""


def _jobs(chance, start_ms, end_ms):
    """Those of one GPU, with no pause between them."""
    while start_ms < end_ms:
        length_ms = round(chance.uniform(0.1, 1.9) * 24 * HOUR_MS * _GPUS / _JOBS_A_DAY)
        number, user = str(chance.randrange(10**8)), f"researcher-{chance.randrange(50)}"
        yield start_ms + length_ms, Owner(user, "python3", slurm_job=number), SlurmJob(number, "physics", "gpu")
        start_ms += length_ms


def write_year(path, gpus, end_hour):
    """All 13 months. Every figure is random, since SQLite stores a whole number in fewer bytes."""
    chance, writer = random.Random(1), Writer(path, Owner._fields)
    writer.connection.execute("PRAGMA synchronous = OFF")
    first_ms, end_ms = (end_hour - _WRITTEN_HOURS) * HOUR_MS, end_hour * HOUR_MS
    cards = [BookedGpu(f"GPU-{n:036}", n, f"0000:{n:02x}:00", "NVIDIA H100 80GB HBM3", str(n)) for n in range(gpus)]
    queues = {card: _jobs(chance, first_ms, end_ms) for card in cards}
    jobs = {card: next(queue) for card, queue in queues.items()}
    figures = [[chance.random() for _ in READINGS.columns] for _ in range(99)]
    batch = Batch("node", "nvml")
    for hour in range(end_hour - _WRITTEN_HOURS, end_hour):
        step_ms = next(step for age, step in _STEP_MS_BY_AGE_HOURS.items() if end_hour - hour <= age)
        for start in range(hour * HOUR_MS, (hour + 1) * HOUR_MS, step_ms):
            end = start + step_ms
            for card in (None, *cards):
                batch.add_verdict(VerdictRun(card, 0, start, end))
            for card in cards:
                some, at = chance.choice(figures), start
                batch.limits[card] = 8.5e10, 700, 1.98e9
                batch.add(READINGS, Entry(card, start, end, [step_ms / 1000, *some[1:]]))
                while at < end:
                    if jobs[card][0] <= at:
                        jobs[card] = next(queues[card])
                    stop, owner, job = jobs[card]
                    use = [(min(stop, end) - at) / 1000, *some[1 : len(USAGE.columns)]]
                    batch.add(USAGE, Entry(BookedOwner(card, None, owner, job), at, min(stop, end), use))
                    at = stop
            if len(batch.rows[READINGS.name]) >= 1000 or end == end_ms:
                writer.write(batch, end)
                batch = Batch("node", "nvml")
    _copy_back(writer.connection, end_hour - _WRITTEN_HOURS)
    for age, step_ms in reversed([*_STEP_MS_BY_AGE_HOURS.items()][1:]):
        writer.connection.execute("UPDATE hours SET step = ? WHERE ? - hour BETWEEN 4 AND ?", (step_ms, end_hour, age))
    writer.connection.close()


def _copy_back(connection, first_hour):
    first_ms, length_ms = first_hour * HOUR_MS, _COPIED_HOURS * HOUR_MS
    shift = {"start": "start - :ms", "stop": "stop - :ms"}
    changes = {"readings": shift, "usage": shift | {"subject": "subject - :ms"}, "accounts": shift | {"id": "id - :ms"}}
    connection.execute("BEGIN")
    for table, changed in changes.items():
        names = [row[1] for row in connection.execute(f"PRAGMA table_info({table})")]
        columns = ", ".join(changed.get(name, f'"{name}"') for name in names)
        copy = f"INSERT INTO {table} SELECT {columns} FROM {table} WHERE start BETWEEN :first AND :last"
        for number in range(1, (KEPT_HOURS - _WRITTEN_HOURS) // _COPIED_HOURS + 1):
            connection.execute(copy, {"ms": number * length_ms, "first": first_ms, "last": first_ms + length_ms - 1})
    older = range(first_hour + _WRITTEN_HOURS - KEPT_HOURS, first_hour)
    connection.executemany("INSERT INTO hours VALUES (? - ?, ?, 0)", ((hour, first_hour, hour) for hour in older))
    connection.commit()


def bill_seconds(path, gpus, end_seconds, labels):
    """The median of three bills of the last 30 days."""
    request = BillRequest(
        Period(end_seconds - 30 * DAY_SECONDS, end_seconds), time_zone("UTC"), labels, read_prices(None, ["2"], "")
    )
    times = []
    for _ in range(3):
        began = time.perf_counter()
        bill = read_bill(NodesSource([FileBooks(path, 600)], print), request, end_seconds, lambda *_: None)
        times.append(time.perf_counter() - began)
        if abs(bill.total.gpu_hours / (gpus * 30 * 24) - 1) > 1e-6:
            sys.exit(f"the bill has {bill.total.gpu_hours} GPU-hours, and not {gpus * 30 * 24}")
    return statistics.median(times)


def command_seconds(folder):
    began = time.perf_counter()
    command = [sys.executable, "-m", "nvgpu_exporter", "report", f"--state.dir={folder}", "--allow-partial"]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - began


_EXPORTER = """
import json, sys, time
from nvgpu_exporter import Monitor
from nvgpu_exporter.wiring import sampler

def rss_mib():
    return int(open("/proc/self/statm").read().split()[1]) / 256

if sys.argv[2] == "without":
    sampler.attach_books = lambda *_: None
with Monitor(demo=True, state_dir=sys.argv[1], read_timeout=60) as monitor:
    monitor.app
    books, snapshots = monitor._sampler.books, [monitor._sampler.snapshot() for _ in range(20)]
    found = {}
    if books:
        books.ask("usage", {"last": "1"}, ()).result()
        began, at = time.process_time(), time.monotonic()
        for number in range(1, 101):
            books.add(snapshots[number % 20], at + number)
        found["entry_ms"] = (time.process_time() - began) * 10
    found["idle"] = rss_mib()
    for last in ("3600", "86400", "604800", "2592000") * 2 if books else ():
        for topic in ("readings", "usage"):
            began = time.perf_counter()
            books.ask(topic, {"last": last}, ("user", "namespace")).result()
            found[topic] = time.perf_counter() - began
    print(json.dumps(found | {"asked": rss_mib()}))
"""


def exporter(folder, how):
    """A process that reads the demo's GPUs and serves the page's requests, `with` or `without` these books."""
    return json.loads(subprocess.check_output([sys.executable, "-c", _EXPORTER, folder, how]))


def measure(scale):
    gpus, end_hour = _GPUS * scale, int(time.time()) // 3600
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, BOOKS_FILE)
        write_year(path, gpus, end_hour)
        size_mb = path.stat().st_size / 1e6
        bills = [bill_seconds(path, gpus, end_hour * 3600, by) for by in (("user", "namespace"), ("slurm_job",))]
        command = statistics.median(command_seconds(folder) for _ in range(3))
        without, used = exporter(folder, "without"), exporter(folder, "with")
    return {
        "GPUs": gpus,
        "jobs a day": _JOBS_A_DAY * scale,
        "13 months, MB": f"{size_mb:.0f}",
        "a month's bill, s": f"{bills[0]:.2f}",
        "by job, s": f"{bills[1]:.2f}",
        "the whole command, s": f"{command:.2f}",
        "a month's chart, s": f"{used['readings']:.2f}",
        "more memory, MiB": f"{used['idle'] - without['idle']:.1f}",
        "after the page's requests, MiB": f"{used['asked'] - without['asked']:.1f}",
    }, used["entry_ms"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="put the table into docs/performance.md")
    parser.add_argument("--scales", type=int, nargs="+", default=[1, 10], help="times 8 GPUs and 100 jobs a day")
    arguments = parser.parse_args()
    rows, entry_ms = zip(*map(measure, arguments.scales), strict=True)
    lines = [rows[0], ["---:"] * len(rows[0]), *(row.values() for row in rows)]
    text = "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
    text += f"\nEntering a read of 8 GPUs takes {min(entry_ms):.2f} ms of CPU, at most once a second.\n"
    print(text, end="")
    if arguments.write:
        between_marks = re.compile(r"(?<=<!-- books -->\n).*(?=<!-- end of books -->)", re.DOTALL)
        _PAGE.write_text(between_marks.sub(lambda _: text, _PAGE.read_text()))


if __name__ == "__main__":
    main()
