"""The real exporter, commands and routes, over restarts and reboots."""

import json
import os
import signal
import subprocess
import sys
import threading
import time

import pytest

from nvgpu_exporter.commands import main
from nvgpu_exporter.state.folder import StateFolder
from tests.state.machine import sick
from tests.support.exporter import run
from tests.support.processes import children, is_running
from tests.support.programs import free_port
from tests.support.simulator import DEMO, GPUS, UUIDS
from tests.support.waiting import wait_for


def failed(exporter):
    return {UUIDS.index(uuid) for uuid, value in exporter.scrape().by("uuid", "health_status").items() if value == 2}


@pytest.fixture
def command(capsys):
    def run_here(*arguments):
        return main(list(map(str, arguments))), *capsys.readouterr()

    return run_here


def test_the_life_of_a_fault_from_the_xid_to_the_ticket(machine, start_exporter, command):
    job = GPUS[3]["processes"][0]["owner"]["slurm_job"]
    exporter = start_exporter(*machine.flags)
    wait_for(lambda: "answers, with 8 GPUs" in exporter.log)
    machine.log_xid(3, 79)  # with no scrape from here to the kill
    wait_for(
        lambda: (
            f"GPU 3 is failed: Xid 79: GPU fell off the bus. Action: reboot_node. Affected: job {job}" in exporter.log
        )
    )
    wait_for(lambda: machine.on_disk() == {3: ["xid_79"]})
    exporter.process.kill()
    exporter.process.wait()

    checked = run("check", *machine.flags)
    assert (checked.returncode, f"    Affected: job {job}" in checked.stdout) == (2, True), checked
    machine.log_xid(5, 48, age_seconds=30)
    exporter = start_exporter(*machine.flags)
    assert failed(exporter) == {3, 5}
    metrics = exporter.scrape()
    assert [metrics.by("xid", "xid_errors_total", uuid=UUIDS[at]) for at in (3, 5)] == [{"79": 1}, {"48": 1}]
    assert [each.labels["reason"] for each in metrics.find("faults_total") if each.value] == ["xid_79", "xid_48"]
    assert metrics.by("uuid", "problem_victim", slurm_job=job, reason="xid_79") == {UUIDS[3]: 1}
    assert metrics.value("source_up", source="history") == 1
    assert "GPU 3 is still failed" in exporter.log

    exporter.process.send_signal(signal.SIGUSR1)
    exporter.scrape_until(lambda metrics: metrics.value("driver_released") and len(metrics.find("health_status")) == 2)
    exporter.process.send_signal(signal.SIGUSR2)
    exporter.scrape_until(lambda metrics: len(metrics.find("health_status")) == 8)
    assert failed(exporter) == {3, 5}

    status, ticket, _ = command("events", "--gpu", 3, "--exporter", exporter.url)
    facts = (GPUS[3][key] for key in ("serial", "part_number", "vbios_version", "pci_bus_id"))
    for words in (*facts, "Driver:", "0 uncorrected", "Remapped rows:", "1 xid_79", "NVRM: Xid (PCI:", f"job {job}"):
        assert words in ticket
    user = GPUS[3]["processes"][0]["owner"]["user"]
    assert (status, "xid_48" in ticket, "4711" in ticket, user in ticket) == (0, False, False, False)
    assert user in command("events", "--gpu", 3, "--names", "--exporter", exporter.url)[1]
    status, both, error = command("events", "--exporter", f"{exporter.url},127.0.0.1:{free_port()},{exporter.address}")
    assert (status, both.count("Xid 79: GPU fell off the bus."), error.count("\n")) == (2, 4, 1)
    assert "pid=(hidden)" in command("events", GPUS[3]["serial"], "--state.dir", machine.state)[1]

    status, said, _ = command("clear", "--state.dir", machine.state, 3, "--note", "reseated")
    assert (status, f"GPU 3 ({UUIDS[3]}): cleared xid_79." in said, failed(exporter)) == (0, True, {5})
    events = exporter.get("/api/v1/events?gpu=3").json()["events"]
    assert [event["kind"] for event in events] == ["boot", "xid", "problem", "release", "clear", "resolved"]
    assert events[4]["detail"].endswith("reseated")
    since = exporter.get(f"/api/v1/events?since={events[4]['timestamp_seconds']}").json()["events"]
    assert since == events[4:]
    for query in ("gpu=9", "since=yesterday", "until=nan", "colour=red"):
        assert exporter.get(f"/api/v1/events?{query}").status == 400


def test_a_reboot_clears_and_its_early_xids_are_found(machine):
    with machine.monitor() as monitor:
        sick(monitor)
        machine.log_xid(0, 79)
        machine.log_xid(1, 142)
        wait_for(lambda: len(sick(monitor)) == 2)
    machine.reboot()
    machine.log_xid(2, 119)
    for _ in range(2):
        with machine.monitor() as monitor:
            assert sick(monitor) == {1: ["xid_142"], 2: ["xid_119"]}
            assert [(xid.code, xid.count) for xid in monitor.snapshot().gpus[2].xids] == [(119, 1)]


def test_the_first_start_takes_up_the_xids_of_this_boot_with_or_without_a_folder(machine, command):
    machine.log_xid(0, 48, age_seconds=20)
    machine.log_xid(1, 79, age_seconds=10)
    with machine.monitor(state_dir=None) as monitor:
        assert sick(monitor) == {0: ["xid_48"], 1: ["xid_79"]}
    with machine.monitor() as monitor:
        assert sick(monitor) == {0: ["xid_48"], 1: ["xid_79"]}
        assert monitor.snapshot().gpus[1].verdict.problems[0].victims == ()
    times = [line[:25] for line in command("events", "--state.dir", machine.state)[1].splitlines() if line[0].isdigit()]
    assert (len(times), times) == (6, sorted(times))


def test_check_finds_what_the_kernel_logged_while_no_exporter_ran(machine):
    with machine.monitor() as monitor:
        sick(monitor)
    machine.log_xid(2, 48)
    checked = run("check", *machine.flags)
    assert (checked.returncode, checked.stdout.split(" [")[0]) == (2, "FAILED: GPU 2 xid_48 (reset_gpu)")
    assert machine.on_disk() == {}


def test_check_names_whom_a_memory_fault_hit_even_if_the_gpu_is_only_degraded():
    checked = run("check", *DEMO, "--read-timeout=60s", "--demo.fault=remap-pending:1")
    assert (checked.returncode, "    Affected: job 48213 (research)." in checked.stdout) == (1, True)


def test_the_index_of_a_missing_gpu_names_it_and_not_the_one_that_moved_up(machine, command):
    with machine.monitor() as monitor:
        sick(monitor)
    machine.reboot()
    script = machine.folder / "script.json"
    script.write_text(json.dumps({"order": [0, 1, 2, 3, 5, 6, 7]}))
    with machine.monitor(sim_script=script) as monitor:
        assert sick(monitor) == {4: ["missing"]}
    assert GPUS[4]["serial"] in command("events", "--gpu", 4, "--state.dir", machine.state)[1]
    assert f"({UUIDS[4]}): cleared missing." in command("clear", 4, "--state.dir", machine.state)[1]
    with machine.monitor(sim_script=script) as monitor:
        assert (sick(monitor), len(monitor.snapshot().gpus)) == ({}, 7)


def test_clear_with_no_exporter_running_counts_for_every_reader_and_once(machine, command):
    with machine.monitor(demo_fault="xid142:2") as monitor:
        wait_for(lambda: sick(monitor))
    assert command("clear", UUIDS[2][:12], "--state.dir", machine.state)[0] == 0
    shown = json.loads(command("events", "--format=json", "--state.dir", machine.state)[1])
    assert shown["gpus"][2]["problems"] == []
    with machine.monitor() as monitor:
        assert sick(monitor) == {}
        assert [event.kind.value for event in monitor.history().events].count("clear") == 1
    assert sorted(path.name for path in machine.state.iterdir()) == ["books.sqlite", "history.json", "lock"]

    for arguments, words in [
        (("clear",), "say which GPU"),
        (("clear", 9), "no GPU '9'"),
        (("clear", 1, 2), "unrecognized arguments"),
        (("events", "--since=soon"), "is not a time"),
    ]:
        status, _, error = command(*arguments, "--state.dir", machine.state)
        assert (status, words in error) == (2, True), error
    assert "there is no history in" in command("events", "--state.dir", machine.folder)[2]


def test_what_an_earlier_run_recorded_is_redacted_by_this_runs_settings(machine, start_exporter):
    owner = GPUS[3]["processes"][0]["owner"]
    with machine.monitor() as monitor:
        sick(monitor)
        machine.log_xid(3, 79)
        wait_for(lambda: sick(monitor))
    assert owner["user"] in (machine.state / "history.json").read_text()
    exporter = start_exporter(*machine.flags, "--workloads.labels=slurm_job")
    for path in ("/api/v1/events", "/api/v1/snapshot", "/metrics"):
        body = exporter.get(path).body.decode()
        assert f'"{owner["slurm_job"]}"' in body
        assert [secret for secret in (f'"{owner["user"]}"', "pid=4711", "secret", ",job") if secret in body] == []


def test_with_no_scraper_the_read_interval_finds_a_problem(machine, start_exporter):
    exporter = start_exporter(*machine.flags, "--read-interval=200ms", script={})
    exporter.play({"gpu": 6, "set": {"remapped_rows": [0, 8, 0, 1]}})
    wait_for(lambda: machine.on_disk() == {6: ["row_remap_failed"]})


def test_the_demo_never_touches_the_default_folder(start_exporter, tmp_path):
    exporter = start_exporter(*DEMO, "--demo.fault=xid79", env={"STATE_DIRECTORY": str(tmp_path)})
    metrics = exporter.scrape_until(lambda metrics: metrics.find("health_problem"))
    exporter.stop()
    assert (list(tmp_path.iterdir()), metrics.value("source_up", source="history")) == ([], None)


def test_the_read_interval_adds_no_read_while_someone_else_reads(machine):
    with machine.monitor(read_interval="2s") as monitor:
        sick(monitor)
        reads, end_seconds = [monitor.snapshot()], time.monotonic() + 2.5
        while time.monotonic() < end_seconds:
            time.sleep(0.1)
            reused = monitor.snapshot(max_age_seconds=3600)
            assert reused is reads[-1] or reused.timestamp_seconds - reads[-1].timestamp_seconds > 1.99
            reads.append(monitor.snapshot())
        wait_for(lambda: monitor.snapshot(max_age_seconds=3600) is not reads[-1])


def test_what_is_hidden_is_not_stored(machine):
    with machine.monitor(workloads_labels="none") as monitor:
        sick(monitor)
        machine.log_xid(3, 79)
        wait_for(lambda: sick(monitor))
    text = (machine.state / "history.json").read_text()
    assert "NVRM: Xid" in text
    assert [word for word in ("pid=4711", "secret", GPUS[3]["processes"][0]["owner"]["user"]) if word in text] == []


@pytest.mark.parametrize(("content", "cause"), [("{", "is damaged"), ('{"format": 99}', "from a newer version")])
def test_check_gives_no_verdict_with_a_history_that_it_cannot_use(machine, content, cause):
    machine.state.mkdir()
    (machine.state / "history.json").write_text(content)
    checked = run("check", *machine.flags)
    assert (checked.returncode, cause in checked.stdout.splitlines()[0]) == (3, True), checked


def test_check_with_no_history_fails_a_gpu_for_an_xid_in_the_log(machine):
    machine.log_xid(2, 48, age_seconds=1)
    assert run("check", *machine.flags).returncode == 2


def test_check_says_what_it_cannot_see(machine):
    machine.log.unlink()
    checked = run("check", *machine.flags)
    assert (checked.returncode, "the kernel log is not read" in checked.stdout.splitlines()[1]) == (0, True), checked


def test_the_ticket_has_the_evidence_as_it_was_and_the_hosts_serial(machine, command):
    dmi = machine.folder / "sys/class/dmi/id"
    dmi.mkdir(parents=True)
    for name, text in {"product_serial": "S123X", "board_asset_tag": "i-0abc", "product_uuid": "Not Settable"}.items():
        (dmi / name).write_text(f"{text}\n")
    with machine.monitor(demo_fault="sram:2@0s", path_sysfs=machine.folder / "sys") as monitor:
        wait_for(lambda: sick(monitor))
    with machine.monitor() as monitor:  # the counts have changed since
        sick(monitor)
    ticket = " ".join(command("events", "--gpu", 2, "--state.dir", machine.state)[1].split())
    then, _, since = ticket.partition("Last reading:")
    for words in ("Host serial number: S123X", "Cloud instance: i-0abc", "SRAM threshold: exceeded", "5 uncorrected"):
        assert words in then
    assert ("5 uncorrected" in since, "Not Settable" in ticket) == (False, False)


FORKS = """
import os, sys
from nvgpu_exporter import Monitor
Monitor(demo=True, state_dir=sys.argv[1], read_timeout=60).snapshot()
if os.fork():
    print(flush=True)
sys.stdin.read()
"""


def test_a_forked_child_keeps_neither_the_lock_nor_the_worker_alive(tmp_path):
    command = [sys.executable, "-c", FORKS, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        started = children(parent.pid)
        assert (len(started), StateFolder(tmp_path).is_in_use()) == (2, True)
        parent.kill()
        wait_for(lambda: sum(map(is_running, started)) == 1 and not StateFolder(tmp_path).is_in_use())


@pytest.mark.parametrize("place", ["state.store.HistoryStore.wait_until_loaded", "wiring.sampler.BackgroundReads"])
def test_an_interrupt_while_a_monitor_opens_leaves_no_thread_and_no_lock(machine, monkeypatch, place):
    def interrupt(*_):
        raise KeyboardInterrupt

    before = set(threading.enumerate())
    monkeypatch.setattr(f"nvgpu_exporter.{place}", interrupt)
    with pytest.raises(KeyboardInterrupt):
        machine.monitor()
    wait_for(lambda: set(threading.enumerate()) <= before)
    assert not StateFolder(machine.state).is_in_use()


def test_ctrl_c_while_a_monitor_starts_a_thread_leaves_no_thread_and_no_lock(machine, monkeypatch):
    real_start, before = threading.Thread.start, set(threading.enumerate())

    def start(thread):
        real_start(thread)
        if threading.current_thread() is threading.main_thread():  # only that one gets signals
            raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(threading.Thread, "start", start)
        with pytest.raises(KeyboardInterrupt):
            machine.monitor()
    wait_for(lambda: set(threading.enumerate()) <= before)
    assert not StateFolder(machine.state).is_in_use()


def test_a_user_who_may_not_read_the_history_is_answered_by_the_exporter(machine, start_exporter, command, monkeypatch):
    exporter = start_exporter(*machine.flags, "--demo.fault=xid79:3")
    exporter.scrape_until(lambda metrics: metrics.find("health_problem"))
    real_open = os.open

    def refusing(path, *arguments, **options):  # the tests may run as root, whom no mode refuses
        if str(path).endswith("history.json"):
            raise PermissionError
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(os, "open", refusing)
    monkeypatch.setattr(StateFolder, "load", lambda *_: refusing("history.json"))
    assert command("check", *machine.flags, "--log.level=error")[0] == 2
    assert "Xid 79" in command("events", "--state.dir", machine.state)[1]
    exporter.stop()
    status, said, _ = command("check", *machine.flags, "--log.level=error")
    assert (status, "may not read the history" in said) == (3, True)


def test_an_xid_74_from_nvml_waits_for_its_line_and_holds_up_no_other_xid(start_exporter):
    exporter = start_exporter(*DEMO, "--no-kernel-log", "--read-timeout=60s", script={})
    exporter.scrape_until(lambda metrics: set(metrics.by("uuid", "xid_watched").values()) == {1})
    at = time.time()
    exporter.play({"gpu": 0, "xid": 74, "at": at}, {"gpu": 1, "xid": 48, "at": at})
    wait_for(lambda: "GPU 0 is failed" in exporter.log)
    assert exporter.log.index("GPU 1 is failed") < exporter.log.index("GPU 0 is failed")
