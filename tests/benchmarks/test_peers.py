"""The benchmark runs, counts what it says it counts, and can report a miss. Its figures are not judged here."""

import subprocess
import sys

from benchmarks.peers import memory, process_usage, report
from benchmarks.peers.exporters import BASELINE, OURS
from benchmarks.peers.machines import NODE
from benchmarks.peers.measures import ScrapeCost
from benchmarks.peers.targets import TARGETS, Results
from nvgpu_exporter.recording.format import RecordedAnswer, Recording, encode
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


def test_the_comparison_takes_its_call_times_from_a_recording(tmp_path):
    calls = {
        "nvmlDeviceGetPowerUsage(gpu0)": [RecordedAnswer(0, time, 0, [1]) for time in (900, 1000, 9000)],
        **{f"nvmlDeviceGet{name}(gpu0)": [RecordedAnswer(0, 0, 0, [1])] for name in ("ComputeMode", "NumFans")},
    }
    (tmp_path / "slow-power.json").write_bytes(encode(Recording({}, calls)))
    flags = ["--quick", "--beside", "HEAD", "--recording", tmp_path / "slow-power.json"]

    table = rows(subprocess.check_output([sys.executable, "-m", "benchmarks.peers", *flags], cwd=ROOT, text=True))

    assert table[2][:5] == ["Time in the driver for a scrape, idle GPUs, ms", "**missed**", "8.0", "8.0", "1.00"]
    assert table[-1][:2] == ["Memory of both processes, MiB", "met"]


def test_the_memory_run_sees_a_new_job_in_each_scrape_and_can_report_growth(tmp_path):
    marks = memory.measure(stub.build(tmp_path).parent, 20)

    assert [mark.scrapes for mark in marks] == list(range(2, 21, 2))
    assert "**missed**" in report.memory([*marks[:-1], marks[-1]._replace(server_mebibytes=999)])


def test_a_figure_past_its_limit_is_a_miss():
    ours = ScrapeCost(100, 900, 0.040, 0.05, 0.018, 71 * 2**20, 50 * 2**20, 0.5)
    baseline = ScrapeCost(100, 300, 0.100, 0.11, 0.015, 30 * 2**20, 20 * 2**20, 0.2)
    results = Results(
        {NODE.slow(): {OURS: ours, BASELINE: baseline}, NODE: {OURS: baseline, BASELINE: ours}},
        NODE.slow(),
        {},
        None,
        {},
    )

    verdicts = {row[0]: row[1:3] for row in rows(report.targets(results))}

    assert verdicts["CPU a series, over the baseline's: 8 GPUs, timed calls"] == ["met", "0.4"]
    assert verdicts["CPU a series, over the baseline's: 8 GPUs, instant calls"] == ["**missed**", "2.5"]


def test_the_cpu_and_memory_of_a_child_are_counted():
    command = ["sh", "-c", '"$@"; :', "sh", sys.executable, "-c", BURN]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        pids = process_usage.process_tree(parent.pid)

        assert process_usage.cpu_seconds(pids[:1]) < 0.2 <= process_usage.cpu_seconds(pids)
        assert 2**25 < process_usage.memory_bytes(pids, "Pss") < process_usage.memory_bytes(pids, "Rss")
        parent.communicate(b"\n")
