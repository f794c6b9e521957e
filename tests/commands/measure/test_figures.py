"""Real process trees, on GPUs whose energy and memory are known."""

import json
import shlex
import subprocess
import sys

import pytest

from nvgpu_exporter import Monitor
from tests.support import gpu_job
from tests.support.exporter import environment, run
from tests.support.gpu_job import GIB, Context

_NO_SUCH_PID = 4_100_000


def figures(found, *keys):
    return [tuple(gpu[key] for key in ("index", *keys)) for gpu in found["gpus"]]


def test_workers_and_an_orphan_are_followed_and_a_neighbour_is_told_apart(measure, tmp_path):
    neighbours = [Context(1, 30, waits=False), Context(2, 50, waits=False)]
    found = measure(
        """
def work(gpu, gib, joules):
    context = Context(gpu, gib)
    context.burn(joules)
    file(f"done-{gpu}").touch()
    os._exit(0)

if not os.fork():
    os.setsid()
    parent = os.getpid()
    if os.fork():
        os._exit(0)
    until(lambda: os.getppid() != parent)
    work(0, 6, 700)
if not os.fork():
    work(1, 10, 1200)
until(lambda: file("done-0").exists() and file("done-1").exists())
"""
    )
    assert figures(found, "peak_memory_bytes", "peak_memory_is_exact", "shared") == [
        (0, 6 * GIB, False, False),
        (1, 10 * GIB, False, True),
    ]
    assert found["gpus"][0]["energy_joules"] == 700
    assert found["gpus"][1]["energy_joules"] == pytest.approx(1200, abs=300 * found["seconds"])
    assert found["gpus"][1]["utilization_ratio"] == 0.8
    assert found["gpus"][0]["sm_active_ratio"] == 0.5
    assert 0 < found["first_gpu_use_seconds"] <= found["seconds"]
    assert (found["faults"], found["faults_watched"], found["whole_gpus"]) == ([], True, False)
    assert not (tmp_path / "state").exists()
    for neighbour in neighbours:
        neighbour.close()


def test_accounting_mode_gives_the_peak_that_no_read_saw(measure, tmp_path):
    (tmp_path / "accounting").touch()
    found = measure("Context(1, 2).hold(2, peak_gib=71)")
    assert figures(found, "peak_memory_bytes", "peak_memory_is_exact") == [(1, 71 * GIB, True)]


def test_a_gpu_that_falls_off_the_bus_is_blamed_although_the_program_faulted_too(variables, tmp_path):
    code = """
context = Context(1, 8)
context.xid(13)
until(lambda: not file("xid").exists())
file("lost-1").touch()
context.xid(79)
print("CUDA error: unspecified launch failure", file=sys.stderr)
sys.exit(1)
"""
    result = run("measure", "--output", tmp_path / "gpu.txt", "--", *gpu_job.command(code), env=variables)
    text = " ".join((tmp_path / "gpu.txt").read_text().split())
    assert (result.returncode, result.stderr) == (1, "CUDA error: unspecified launch failure\n")
    assert "GPU 1: Xid 79, GPU fell off the bus (hardware)" in text
    assert "The hardware is to blame, not the code." in text
    assert "compute-sanitizer" not in text
    assert "peak at least 8.0 GiB of 80.0 GiB (10%)" in text


def test_an_xid_that_reaches_only_the_log_as_the_run_dies_is_found(measure, tmp_path):
    (log := tmp_path / "kern.log").touch()
    code = f"""
Context(0, 8)
Path({str(log)!r}).write_text("NVRM: Xid (PCI:0001:00:00): 79, GPU has fallen off the bus.\\n")
os._exit(1)
"""
    found = measure(code, "--kernel-log", f"--kernel-log.path={log}", status=1)
    assert [(fault["reason"], fault["blame"]) for fault in found["faults"]] == [("xid_79", "hardware")]


def test_what_failed_before_the_run_or_on_another_gpu_does_not_excuse_the_code(measure, tmp_path):
    (tmp_path / "lost-2").touch()
    code = """
context = Context(1, 8)
file("xid").write_text("0 79")
until(lambda: not file("xid").exists())
context.xid(31)
sys.exit(1)
"""
    found = measure(code, status=1)
    assert [(fault["index"], fault["reason"], fault["blame"]) for fault in found["faults"]] == [(1, "xid_31", "code")]
    assert found["advice"][0].startswith("The code is the likely cause")
    assert "GPU 2 had failed before the run." in " ".join(found["notes"])
    assert "GPU 0 failed, but the run was not seen on it: Xid 79" in " ".join(found["notes"])


def test_with_the_pids_of_another_namespace_it_reports_the_visible_gpus_as_a_whole(measure):
    found = measure(f"""
context = Context(1, 9, {_NO_SUCH_PID})
next(file("").glob("seen-*")).unlink()
context.hold(9)  # its memory rests, and it is listed once more
context.burn(500)
""")
    assert found["whole_gpus"]
    assert "all visible GPUs, each as a whole" in found["notes"][0]
    assert figures(found, "energy_joules", "shared") == [(0, 0, None), (1, 500, None), (2, 0, None)]
    assert found["gpus"][1]["peak_memory_bytes"] == 9 * GIB + 4 * 2**20


def test_a_run_that_uses_no_gpu_is_not_given_a_neighbours(measure):
    neighbour = Context(0, 30, waits=False)
    found = measure("pass")
    neighbour.close()
    assert (found["gpus"], found["is_measured"], found["notes"], found["advice"]) == ([], True, [], [])


def test_a_hung_gpu_costs_only_its_own_figures(measure, tmp_path):
    (tmp_path / "hang").touch()
    found = measure("Context(1, 8).burn(900)", "--read-timeout", "1s")
    assert figures(found, "peak_memory_bytes") == [(1, 8 * GIB)]
    assert "GPU 0 could not be read" in found["notes"][0]


def test_a_block_of_python_waits_for_queued_work_and_keeps_its_exception(variables, monkeypatch, caplog):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("NVGPU_STATE_DIR")
    context, queued = Context(2, 1, waits=False), [4000]
    with Monitor() as monitor:
        with monitor.measure(lambda: context.burn(queued.pop())) as block:
            context.hold(5)
            queued.append(650)
            subprocess.run(gpu_job.command("Context(0, 3)"), check=True)
        with pytest.raises(ZeroDivisionError), monitor.measure() as failed:
            raise ZeroDivisionError
    context.close()
    assert [(gpu.index, gpu.peak_memory_bytes, gpu.shared) for gpu in block.gpus] == [
        (0, 3 * GIB, False),
        (2, 5 * GIB, False),
    ]
    assert block.energy_joules == 650
    assert "left out" not in caplog.text
    assert "0.18 Wh (650 J)" in repr(block)
    assert block._repr_html_().startswith("<pre>Ran ")
    assert json.loads(json.dumps(block.to_json()))["gpus"][1]["uuid"].startswith("GPU-00000002")
    assert [gpu.index for gpu in failed.gpus] == [2]


@pytest.mark.parametrize("start", ["{} &", "setsid --fork {}"], ids=["in our session", "as a daemon"])
def test_a_block_of_python_counts_its_orphan_and_not_a_neighbour_from_the_same_script(variables, tmp_path, start):
    orphan = start.format(shlex.join(gpu_job.command("Context(0, 3)")))
    block = f"""
import pathlib, subprocess, time
from nvgpu_exporter import Monitor
folder = pathlib.Path({str(tmp_path)!r})
with Monitor() as monitor, monitor.measure() as run:
    (folder / "begun").touch()
    subprocess.run({orphan!r}, shell=True, check=True, stdout=subprocess.PIPE)
    while not (folder / "neighbour-done").exists():
        time.sleep(0.01)
print([(gpu.index, gpu.peak_memory_bytes) for gpu in run.gpus])
"""
    # This shell adopts the orphan and shares its session, as the first process of a container does.
    adopt = (
        "import ctypes, os, sys; ctypes.CDLL(None).prctl(36, 1, 0, 0, 0); os.execvp('sh', ['sh', '-c', sys.argv[1]])"
    )
    neighbour = shlex.join(gpu_job.command("Context(1, 9)"))
    script = f"""{shlex.join([sys.executable, "-c", block])} &
until [ -e begun ]; do sleep 0.02; done; {neighbour}; touch neighbour-done; wait $!"""
    options = {"env": environment(variables), "cwd": tmp_path, "timeout": 120, "text": True}
    assert subprocess.check_output([sys.executable, "-c", adopt, script], **options) == f"[(0, {3 * GIB})]\n"


def test_the_demo_is_marked_as_simulated():
    result = run("measure", "--demo", "sleep", "0.3")
    assert result.stderr.startswith("SIMULATED")
    assert "4 x NVIDIA H100 80GB HBM3" in result.stderr
    assert len(result.stderr.splitlines()) < 24
    assert max(map(len, result.stderr.splitlines())) <= 80
