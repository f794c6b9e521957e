import json
import socket
import subprocess

import pytest

from nvgpu_exporter import __version__
from nvgpu_exporter.commands import snapshot as snapshot_command
from tests.support.exporter import COMMAND, Metrics, environment, run


def one_line(result):
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1), result
    return result.stderr


def test_version():
    assert run("--version").stdout == f"nvgpu-exporter {__version__}\n"


def test_a_bad_variable_or_command_is_one_line_that_names_it():
    assert "NVGPU_READ_TIMEOUT: 'x' is not a duration" in one_line(run("snapshot", env={"NVGPU_READ_TIMEOUT": "x"}))
    assert "there is no command 'snapshop'" in one_line(run("snapshop"))


def test_a_taken_port_is_one_line_that_names_it():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert address in one_line(run("-web.listen-address", address))


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("{", "is not a simulator script"),
        ('{"changes": [{"hangs": true}]}', "unknown key 'hangs'"),
        ('{"order": 1}', "must be a list"),
    ],
)
def test_a_bad_simulator_script_is_refused(tmp_path, script, message):
    (tmp_path / "script").write_text(script)
    assert message in one_line(run("snapshot", "--demo", "--sim.script", tmp_path / "script"))


def test_snapshot_prints_json_and_logs_json():
    result = run("snapshot", "--demo", "--format=json", "--log.format=json", "--read-timeout=20s")
    snapshot = json.loads(result.stdout)
    assert (result.returncode, snapshot["source"], len(snapshot["gpus"])) == (0, "demo", 8)
    assert {"time", "level", "message"} == {key for line in result.stderr.splitlines() for key in json.loads(line)}


def test_snapshot_waits_for_a_driver_that_is_slow_to_open(tmp_path, monkeypatch, capsys):
    script = {"order": [0], "changes": [{"call": "nvmlInit*", "delay_seconds": 0.7}]}
    (tmp_path / "script").write_text(json.dumps(script))
    settings = snapshot_command.SnapshotSettings(demo=True, sim_script=tmp_path / "script", read_timeout=0.2)
    settings.model_fields_set.remove("read_timeout")  # as the default, but quicker
    monkeypatch.setattr(snapshot_command, "load", lambda *_: settings)
    monkeypatch.setattr(snapshot_command.logs, "configure", lambda *_: None)
    assert (snapshot_command.main([]), Metrics(capsys.readouterr().out).value("health_status")) == (0, 0)


def test_without_a_library_snapshot_says_so_and_fakes_nothing(tmp_path):
    # An empty file cannot be loaded, and hides a real library on a machine that has one.
    (tmp_path / "libnvidia-ml.so.1").touch()
    result = run("snapshot", "--read-timeout=20s", env={"LD_LIBRARY_PATH": str(tmp_path)})
    metrics = Metrics(result.stdout)
    assert (result.returncode, metrics.value("driver_up"), metrics.find("up")) == (1, 0, [])
    assert metrics.value("exporter_build_info", source="nvml") == 1
    assert "libnvidia-ml.so.1 was not found" in result.stderr


def test_the_worker_imports_nothing_from_the_working_folder(tmp_path):
    (tmp_path / "pynvml.py").write_text("raise SystemExit")
    assert run("snapshot", "--demo", "--collector.disable=gpm", "--read-timeout=20s", cwd=tmp_path).returncode == 0


@pytest.mark.parametrize("command", ["snapshot", "top"])
@pytest.mark.parametrize(
    ("redirection", "status", "said"), [(">/dev/full", 2, "cannot write the output: No space left"), (">&-", 0, "")]
)
def test_output_that_cannot_be_written_gives_no_traceback(command, redirection, status, said):
    shell = ["sh", "-c", f'exec "$@" {redirection}', "sh", *COMMAND, command, "--demo", "--read-timeout=20s"]
    result = subprocess.run(shell, capture_output=True, text=True, env=environment(), timeout=120)
    assert result.returncode == status
    assert said in result.stderr
    assert "Traceback" not in result.stderr
