import json
import os
import subprocess
import time

import bcrypt
import pytest

from nvgpu_exporter.commands import main
from tests.support.certificates import Authority
from tests.support.exporter import COMMAND, environment, run
from tests.support.programs import REAL_REPORTS, ROOT, free_port

RECIPES = ROOT / "deploy" / "checks"
PATIENT = "--read-timeout=60s"


@pytest.fixture
def check(capfd, monkeypatch):
    """The command in this process, which saves its start-up. Returns the status, the output and the errors."""
    monkeypatch.setattr("nvgpu_exporter.runtime.logs.configure", lambda *_: None)
    return lambda *flags: (main(["check", PATIENT, *map(str, flags)]), *capfd.readouterr())


def test_a_sick_gpu_is_named_with_its_reason_and_next_step():
    result = run("check", PATIENT, "--demo", "--demo.fault=overheat:1", env={"PYTHONIOENCODING": "ascii"})
    lines = result.stdout.splitlines()
    assert (result.returncode, result.stderr, len(lines)) == (1, "", 13)
    assert lines[0] == "DEGRADED: GPU 1 too_hot (check_cooling) [demo data]"
    assert lines[3].startswith("    too_hot: The GPU is at 91 ?C; its slowdown point is 89 ?C. First noticed at 20")
    assert lines[5] == "    Affected: job 48213 (research)."
    assert lines[6] == "    next, check_cooling: Check the fans, the airflow and the inlet temperature."


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("redirection", [">&-", ">/dev/full"])
def test_the_status_is_the_verdict_though_the_report_cannot_be_written(redirection, unbuffered):
    command = ["sh", "-c", f'"$@" {redirection}', "sh", *COMMAND, "check", PATIENT, "--demo", "--demo.fault=lost"]
    result = subprocess.run(
        command, capture_output=True, env=environment({"PYTHONUNBUFFERED": unbuffered}), timeout=120
    )
    assert (result.returncode, result.stderr) == (2, b"")


def test_json_has_each_problem_and_a_card_that_vanished_before_the_start(check):
    status, output, _ = check("--demo", "--demo.fault=remap-failed:2", "--expect-gpus=9", "--format=json")
    report = json.loads(output)
    assert (status, report["health"], report["source"]) == (2, "failed", "demo")
    assert [problem["detail"] for problem in report["problems"]] == ["8 GPUs found, 9 expected."]
    assert [gpu["health"] for gpu in report["gpus"]] == ["ok", "ok", "failed", *["ok"] * 5]
    assert report["gpus"][2]["problems"] == [
        {
            "reason": "row_remap_failed",
            "health": "failed",
            "detail": "A bad memory row could not be replaced by a spare.",
            "action": "replace_gpu",
            "next_step": "Take the GPU out of service and have it replaced.",
            "since_seconds": pytest.approx(time.time(), abs=300),
            "since_is_exact": False,
        }
    ]


@pytest.mark.parametrize(
    ("change", "status", "headline"),
    [
        ({"gpu": 4, "hang": True}, 2, "GPU 4 hung (reboot_node)"),
        ({"call": "nvmlInit*", "hang": True}, 3, "UNKNOWN: the driver has not finished opening"),
    ],
    ids=["gpu", "driver"],
)
def test_it_ends_though_a_call_never_does(check, tmp_path, change, status, headline):
    (tmp_path / "script.json").write_text(json.dumps({"changes": [change]}))
    timeout = "5s" if "gpu" in change else "300ms"  # a loaded machine needs time to start the worker
    result = check("--demo", "--sim.script", tmp_path / "script.json", "--read-timeout", timeout)
    assert result[0] == status
    assert headline in result[1].splitlines()[0]


def delay(call, seconds, **more):
    return {"call": call, "delay_seconds": seconds, **more}


@pytest.mark.parametrize(
    ("changes", "wait", "status", "headline"),
    [
        ([delay("nvmlInit*", 3), delay("*GetHandleByIndex*", 0.3)], "90s", 0, "OK: 8 GPUs ok"),
        ([delay("*GetUtilizationRates", 2.2, gpu=3)], "90s", 0, "OK: 8 GPUs ok"),
        ([{"gpu": 3, "call": "*GetPowerUsage", "hang": True}], "90s", 2, "FAILED: GPU 3 hung (reboot_node)"),
        ([{"gpu": gpu, "hang": True} for gpu in range(8)], "10s", 1, "DEGRADED: node driver_stalled"),
        ([{"call": "nvmlInit*", "hang": True}], "3s", 3, "(starting)"),
    ],
    ids=["slow to open", "one slow call", "one call hangs", "all GPUs stall", "never opens"],
)
def test_it_keeps_trying_until_it_can_tell_slow_from_sick(check, tmp_path, changes, wait, status, headline):
    (tmp_path / "script.json").write_text(json.dumps({"changes": changes}))
    result = check("--demo", "--sim.script", tmp_path / "script.json", "--read-timeout=2s", "--wait", wait)
    assert (result[0], headline in result[1].splitlines()[0]) == (status, True), result


def test_every_exporter_is_checked_and_the_worst_counts(check, start_exporter):
    well, sick = start_exporter("--demo", PATIENT), start_exporter("--demo", PATIENT, "--demo.fault=lost:3")
    away = f"127.0.0.1:{free_port()}"
    status, output, _ = check("--exporter", sick.address, "--exporter", away, "--exporter", well.address)
    assert (status, output.splitlines()[0]) == (2, f"FAILED: not ok: {sick.url}, http://{away}")
    assert f"{sick.url}\nFAILED: GPU 3 lost" in output
    assert f"{well.url}\nOK: 8 GPUs ok" in output
    status, output, _ = check("--exporter", f"{away},{well.address}", "--format=json")
    assert (status, [node["health"] for node in json.loads(output)["nodes"]]) == (3, ["unknown", "ok"])


def test_without_a_driver_it_says_what_to_do(check):
    status, output, errors = check("--demo", "--demo.fault=driver-down")
    assert (status, errors) == (3, "")
    assert output.startswith("UNKNOWN: the NVIDIA kernel module is not loaded; run 'modprobe nvidia'")


@pytest.mark.parametrize(
    "flags",
    ["--bogus", "--expect-gpus=-1", "--format=xml", "--replay=nowhere", "--demo --exporter=x", "--exporter=a:b"],
)
def test_misuse_is_one_line_and_no_verdict(check, flags):
    status, output, errors = check(*flags.split())
    assert (status, output, errors.count("\n")) == (3, "", 1)


def test_an_exporter_that_is_away_gives_no_verdict(check):
    status, output, _ = check("--exporter", f"127.0.0.1:{free_port()}", "--format=json")
    report = json.loads(output)
    assert (status, report["health"], report["gpus"]) == (3, "unknown", [])
    assert report["summary"].endswith("Connection refused")


def test_a_running_exporter_remembers_an_xid(check, start_exporter):
    exporter = start_exporter("--demo", script={})
    exporter.scrape_until(lambda metrics: metrics.value("source_up", source="xid_events"))
    assert check("--exporter", exporter.address, "--expect-gpus=8")[0] == 0
    exporter.play({"gpu": 5, "xid": 119, "at": time.time()})
    exporter.scrape_until(lambda metrics: metrics.find("xid_errors_total", xid=119))
    status, output, _ = check("--exporter", f"{exporter.url}/metrics")
    assert (status, output.splitlines()[0]) == (2, "FAILED: GPU 5 xid_119 (reset_gpu) [demo data]")


def test_it_reaches_an_exporter_behind_mutual_tls_and_a_password(check, start_exporter, tmp_path):
    authority = Authority(tmp_path)
    server, client = authority.issue("server"), authority.issue("client")
    tls = {"cert_file": server.cert_file, "key_file": server.key_file, "client_ca_file": authority.cert_file}
    config = {
        "tls_server_config": tls | {"client_auth_type": "RequireAndVerifyClientCert"},
        "basic_auth_users": {"nagios": bcrypt.hashpw(b"s3cret", bcrypt.gensalt(4)).decode()},
    }
    (tmp_path / "web.yml").write_text(json.dumps(config, default=str))
    (tmp_path / "password.txt").write_text("s3cret\n")
    exporter = start_exporter("--demo", PATIENT, "--web.config.file", tmp_path / "web.yml")
    flags = ["--exporter", f"https://{exporter.address}"]
    assert "certificate is not trusted" in check(*flags)[1]
    flags += ["--remote.ca-file", authority.cert_file]
    assert check(*flags)[0] == 3
    flags += ["--remote.cert-file", client.cert_file, "--remote.key-file", client.key_file]
    assert "HTTP 401" in check(*flags)[1]
    assert check(*flags, "--remote.username=nagios", "--remote.password-file", tmp_path / "password.txt")[0] == 0


@pytest.mark.parametrize("capture", REAL_REPORTS)
def test_a_real_healthy_gpu_is_ok_also_at_full_load(check, capture, tmp_path):
    (tmp_path / "busy.json").write_text(json.dumps({"changes": [{"gpu": 0, "set": {"utilization": 100}}]}))
    status, output, _ = check("--replay", capture, "--sim.script", tmp_path / "busy.json")
    assert (status, output.splitlines()[0], output.count("\n")) == (0, "OK: 1 GPU ok [replay data]", 2)


def recipe(command, folder, exporter_says, driver_says=0, drained="", resume="no"):
    """Runs a recipe among stand-ins for the programs that it calls. Returns its status and what Slurm was told."""
    programs = {
        "nvgpu-exporter": f'[ "$2" = --exporter ] && s="{exporter_says}" || s="{driver_says}"\n'
        'echo "status $s"; echo more; exit ${s%% *}',
        "sinfo": f"echo {drained}",
        "scontrol": f'echo "$@" > {folder}/told',
    }
    (folder / "told").write_text("")
    for name, body in programs.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    variables = {"PATH": f"{folder}{os.pathsep}{os.defpath}", "SLURMD_NODENAME": "n7", "NVGPU_SLURM_RESUME": resume}
    status = subprocess.run(command, env=environment(variables), capture_output=True).returncode
    return status, (folder / "told").read_text().strip()


@pytest.mark.parametrize(
    ("exporter_says", "driver_says", "drained", "reason"),
    [
        (0, 2, "", ""),
        (1, 2, "", ""),
        (2, 0, "", "status 2"),
        (3, 0, "", ""),
        (3, 3, "", "status 3"),
        (2, 2, "n7", ""),
        ("3 (starting)", 2, "", ""),
        ("3 the driver is released", 2, "", ""),
        (3, "3 (slow)", "", ""),
        (3, 124, "", ""),
    ],
)
def test_the_slurm_recipe_drains_only_what_it_must(tmp_path, exporter_says, driver_says, drained, reason):
    told = reason and f"update NodeName=n7 State=DRAIN Reason={reason}"
    assert recipe([RECIPES / "slurm.sh"], tmp_path, exporter_says, driver_says, drained) == (0, told)


@pytest.mark.parametrize(
    ("resume", "drained", "exporter_says", "driver_says", "resumes"),
    [
        ("yes", "nvgpu-exporter: FAILED", 0, 2, True),
        ("yes", "nvgpu-check: FAILED", 3, 0, True),
        ("yes", "nvgpu-exporter: FAILED", 3, 0, False),
        ("yes", "nvgpu-exporter: FAILED", 1, 0, False),
        ("yes", "FAILED: the power supply", 0, 0, False),
        ("no", "nvgpu-exporter: FAILED", 0, 0, False),
    ],
)
def test_the_slurm_recipe_resumes_only_its_own_drain(tmp_path, resume, drained, exporter_says, driver_says, resumes):
    told = "update NodeName=n7 State=RESUME" * resumes
    assert recipe([RECIPES / "slurm.sh"], tmp_path, exporter_says, driver_says, drained, resume) == (0, told)


def test_the_node_problem_detector_recipe_exits_1_only_for_a_failed_gpu(tmp_path):
    (rule,) = json.loads((RECIPES / "node-problem-detector.json").read_text())["rules"]
    assert [recipe([rule["path"], *rule["args"]], tmp_path, status)[0] for status in range(4)] == [0, 0, 1, 3]
