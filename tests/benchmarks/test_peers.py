"""The benchmark runs, counts what it says it counts, and can report a miss. Its figures are not judged here."""

import os
import subprocess
import sys

from benchmarks.peers import process_usage, report
from benchmarks.peers.exporters import BASELINE, OURS
from benchmarks.peers.machines import NODE
from benchmarks.peers.measures import ScrapeCost
from benchmarks.peers.targets import TARGETS, Results
from tests.support import stub
from tests.support.programs import ROOT

BURN = "import time\nwhile time.process_time() < 0.2: pass\nballast = b'x' * 2**25\nprint(flush=True)\ninput()"


def rows(markdown):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in markdown.splitlines() if line.startswith("|")]


def test_a_quick_run_prints_every_target_and_the_series_of_both_exporters():
    command = [sys.executable, "-m", "benchmarks.peers", "--quick", "--without-nvitop"]
    table = rows(subprocess.check_output(command, cwd=ROOT, text=True))

    verdicts = {row[0]: row[1] for row in table if len(row) == 4}
    assert {verdicts[target.text] for target in TARGETS} <= {"met", "**missed**", "not measured"}
    assert verdicts["Readings taken between scrapes"] == "met"
    assert verdicts["CPU a minute at a 15 s interval, over nvitop-exporter's"] == "not measured"
    series = {row[1]: int(row[3]) for row in table if len(row) > 4 and row[1] in (OURS, BASELINE)}
    assert (series[BASELINE] - 16) / 8 == 40  # 16 are about the process
    assert series[OURS] > 8 * 100


def test_each_call_is_timed(tmp_path):
    variables = stub.environment(stub.build(tmp_path).parent, gpus=2, latency_microseconds=2000)
    command = [sys.executable, "-m", "benchmarks.peers.call_times"]
    output = subprocess.check_output(command, cwd=ROOT, text=True, env=os.environ | variables)
    opening, read = ({row[0]: row[1:] for row in rows(part)} for part in output.split("in a read"))
    assert opening["nvmlInitWithFlags"][0] == "1"
    assert (read["nvmlDeviceGetClockInfo"][0], read["nvmlDeviceGetComputeRunningProcesses_v3"][0]) == ("8", "2")
    assert float(read["nvmlDeviceGetClockInfo"][1]) >= 2


def test_a_figure_past_its_limit_is_a_miss():
    ours = ScrapeCost(100, 900, 0.040, 0.05, 0.018, 71 * 2**20, 50 * 2**20, 0.5)
    baseline = ScrapeCost(100, 300, 0.100, 0.11, 0.015, 30 * 2**20, 20 * 2**20, 0.2)
    results = Results({NODE.slow(): {OURS: ours, BASELINE: baseline}}, NODE.slow(), {}, None, {})

    verdicts = {row[0]: row[1:3] for row in rows(report.targets(results))}

    assert verdicts["CPU a series, over the baseline's: 8 GPUs, 200 µs"] == ["met", "0.4"]
    assert verdicts["Median scrape, over the baseline's: 8 GPUs, 200 µs"] == ["**missed**", "0.4"]
    assert verdicts["Memory of both processes with history on, as summed RSS"] == ["**missed**", "71 MiB"]


def test_the_cpu_and_memory_of_a_child_are_counted():
    command = ["sh", "-c", '"$@"; :', "sh", sys.executable, "-c", BURN]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        pids = process_usage.process_tree(parent.pid)

        assert process_usage.cpu_seconds(pids[:1]) < 0.2 <= process_usage.cpu_seconds(pids)
        assert 2**25 < process_usage.memory_bytes(pids, "Pss") < process_usage.memory_bytes(pids, "Rss")
        parent.communicate(b"\n")
