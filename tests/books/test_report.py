"""`report` on the books of real exporters, and beside a real Prometheus."""

import contextlib
import csv
import io
import json
import os
import signal
import time

import pytest

from nvgpu_exporter.books import look
from nvgpu_exporter.books.database import BOOKS_FILE
from nvgpu_exporter.commands import main
from nvgpu_exporter.model import Owner
from tests.books.lab import ADA, BOB, HOUR, START, Lab
from tests.commands.report.command import Printed
from tests.support.exporter import Exporter
from tests.support.programs import ROOT, free_port
from tests.support.prometheus import Prometheus
from tests.support.waiting import wait_for

FIGURES = ("gpu_hours", "busy_gpu_hours", "wasted_gpu_hours", "kwh", "reclaimable_gpu_hours", "failed_gpu_hours")


def report(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main(["report", *map(str, arguments)])
    return Printed(status, out.getvalue(), err.getvalue())


@pytest.fixture(scope="module")
def run():
    """A demo node that Prometheus scrapes. It restarts, and later GPU 5 fails. Returns the flags of each source."""
    start = int(time.time()) - 1
    exporter = Exporter("--demo", "--read-timeout=30s", "--read-interval=0", script={})
    exporter._flags.append(f"--state.dir={exporter.folder}/state")
    with Prometheus(exporter) as prometheus:
        prometheus.wait_for("up")
        with exporter:

            def work(seconds):
                now = prometheus.wait_for("max(nvidia_gpu_capacity_seconds_total) and on () up == 1")[0][1]
                prometheus.wait_for(f"max(nvidia_gpu_capacity_seconds_total) > {now + seconds}")

            def stop():
                """The last scrape may not reach Prometheus, so the driver is released first, and it counts nothing."""
                exporter.process.send_signal(signal.SIGUSR1)
                prometheus.wait_for("nvidia_gpu_driver_released == 1")
                assert exporter.stop() == 0
                prometheus.wait_for("up == 0")

            work(2)
            stop()
            exporter.start()
            work(1)
            exporter.play({"gpu": 5, "set": {"remapped_rows": [0, 8, 0, 1]}})
            prometheus.wait_for("nvidia_gpu_workload_failed_seconds_total > 0")
            stop()
            end = int(time.time()) + 1
            wait_for(lambda: time.time() > end)
            both = (f"--from={start}", f"--to={end}", "--allow-partial", "--format=json")
            yield (f"--state.dir={exporter.folder}/state", *both), (f"--prometheus={prometheus.url}", *both)


def figures(row):
    return {name: row[name] for name in FIGURES}


@pytest.mark.parametrize("by", ["user,namespace", "node,model,day", "uuid,gpu_instance,command,pod,slurm_job"])
def test_a_bill_agrees_with_that_from_prometheus(run, by):
    own, other = (report(*source, f"--by={by}", "--price=2") for source in run)
    assert own.rows().keys() == other.rows().keys() != set()
    for key, row in own.rows().items():
        assert row.keys() == other.rows()[key].keys()
        assert figures(row) == pytest.approx(figures(other.rows()[key]), rel=0.01, abs=1e-9), key
    assert own.json()["total"]["cost"] == pytest.approx(other.json()["total"]["cost"], rel=0.01)
    assert own.json()["total"]["failed_gpu_hours"] > 0


@pytest.mark.parametrize("name", ["--job=48213", "--pod=notebooks/jupyter-*", "--pod=staging/*", "--user=media"])
def test_a_story_agrees_with_that_from_prometheus(run, name):
    own, other = (report(*source, name).json() for source in run)
    assert (own["users"], len(own["gpus"])) == (other["users"], len(other["gpus"]))
    for mine, theirs in zip(own["gpus"], other["gpus"], strict=True):
        assert (mine["uuid"], mine["peak_memory_bytes"]) == (theirs["uuid"], theirs["peak_memory_bytes"])
        assert figures(mine) == pytest.approx(figures(theirs), rel=0.01, abs=1e-9)
    assert [each["reason"] for each in own["faults"]] == [each["reason"] for each in other["faults"]]


def test_the_failures_are_those_from_prometheus(run):
    own, other = (report(*source, "--reliability").json()["failures"] for source in run)
    assert [(each["uuid"], each["reason"]) for each in own] == [(each["uuid"], each["reason"]) for each in other]
    assert len(own) == 1


@pytest.fixture
def two_days(tmp_path, monkeypatch):
    """ada's job runs on GPU a, which fails after 30 hours, and works again after a reboot. bob has GPU b all along."""
    lab = Lab()
    lab.owners = {"a": [ADA], "b": [BOB]}
    lab.run(0)
    lab.run(30 * HOUR, step=600)
    lab.xid("a", 79)
    del lab.owners["a"]
    lab.run(0)
    lab.run(2 * HOUR, step=600)
    lab.reboot()
    lab.set_clock(33 * HOUR)
    lab.run(0)
    lab.run(15 * HOUR, step=600)
    lab.writer.connection.execute("VACUUM INTO ?", (str(tmp_path / BOOKS_FILE),))
    monkeypatch.setattr(time, "time", lambda: START + 49 * HOUR)
    return lambda *flags: report(f"--state.dir={tmp_path}", f"--from={START}", f"--to={START + 48 * HOUR}", *flags)


def test_with_no_exporter_running_it_gives_bills_stories_and_failures(two_days, monkeypatch):
    bill = two_days("--by=day,user", "--timezone=Asia/Kolkata", "--format=csv")
    hours = [(row["day"], row["user"], float(row["gpu_hours"])) for row in csv.DictReader(io.StringIO(bill.out))]
    days = [("15", "ada", 10.5), ("15", "bob", 10.5), ("16", "ada", 19.5), ("16", "bob", 23), ("17", "bob", 13.5)]
    assert sorted(hours) == [(f"2027-01-{day}", user, pytest.approx(each, abs=1e-3)) for day, user, each in days]
    assert (bill.status, "no data for 1 h of 2 d" in bill.err) == (3, True)

    story = two_days("--job=7").out
    assert "30.00 GPU-hours" in story
    assert "The hardware is to blame" in story
    assert two_days("--job=8").status == 1
    assert "Faults   none" in two_days("--user=bob").out
    failures = two_days("--reliability").out
    assert "Time to repair: median 3 h" in failures
    assert "Jobs hit (1): job 7 (ada)" in failures
    assert "needs --prometheus" in two_days("--by=workload").err


def test_a_gpu_that_fails_again_before_the_books_saw_it_work_has_failed_twice(tmp_path, monkeypatch):
    lab = Lab()
    lab.run(600)
    lab.xid("a", 79)
    lab.run(600)
    lab.reboot()
    lab.read()  # which a kill keeps out of the books
    lab.xid("a", 79)
    lab.run(600)
    lab.writer.connection.execute("VACUUM INTO ?", (str(tmp_path / BOOKS_FILE),))
    monkeypatch.setattr(time, "time", lambda: START + 4 * HOUR)
    assert len(report(f"--state.dir={tmp_path}", "--reliability", "--format=json").json()["failures"]) == 2


def test_a_range_with_too_many_rows_is_asked_for_in_parts(tmp_path, monkeypatch):
    lab = Lab()
    for number in range(12):
        lab.owners = {"a": [Owner(f"user-{number}")]}
        lab.run(0)
        lab.run(HOUR, step=600)
    lab.writer.connection.execute("VACUUM INTO ?", (str(tmp_path / BOOKS_FILE),))
    monkeypatch.setattr(look, "MAX_ROWS", 4)
    monkeypatch.setattr(time, "time", lambda: START + 12 * HOUR)
    rows = report(f"--state.dir={tmp_path}", "--from=12h", "--by=user", "--format=json").rows()
    assert [row["gpu_hours"] for row in rows.values()] == pytest.approx([1] * 12, abs=1e-4)


def test_without_books_it_says_what_to_do(tmp_path):
    assert "there are no books in" in report(f"--state.dir={tmp_path}").err
    (tmp_path / BOOKS_FILE).write_text("no database " * 99)
    assert "is damaged" in report(f"--state.dir={tmp_path}").err


@pytest.fixture(scope="module")
def exporters():
    """The demo with its made-up week, and a node with the default folder, where ada-lovelace works."""
    script = {"changes": [{"gpu": 0, "set": {"processes": [{"pid": 7, "owner": {"user": "ada-lovelace"}}]}}]}
    replay = Exporter("--replay", ROOT / "tests/fixtures/two-gpus.xml", "--node-name=lab", script=script)
    replay._flags.append(f"--state.dir={replay.folder}/state")
    with Exporter("--demo", "--node-name=demo") as demo, replay:
        replay.scrape_until(
            lambda metrics: (metrics.value("workload_held_seconds_total", user="ada-lovelace") or 0) > 1
        )
        yield demo, replay


def test_exporters_add_up_and_one_that_does_not_answer_makes_the_bill_partial(exporters):
    demo, replay = exporters
    twice = f"{demo.address},localhost:{demo.port},{replay.url}/metrics"
    rows = report(f"--exporter={twice}", "--from=2d", "--by=node,user", "--allow-partial", "--format=json").rows()
    assert rows["demo", "jovyan"]["gpu_hours"] == pytest.approx(48, abs=0.02)
    assert rows["lab", "ada-lovelace"]["gpu_hours"] > 0

    down = f"127.0.0.1:{free_port()}"
    assert report(f"--exporter={demo.address}", "--from=2d").status == 0
    partial = report(f"--exporter={demo.address},{down}", "--from=2d")
    assert (partial.status, f"{down} is left out" in partial.out, "jovyan" in partial.out) == (3, True, True)
    assert f"{down} is left out" in report(f"--exporter={demo.address},{down}", "--job=48213").err
    assert report(f"--exporter={down}").status == 2


def test_a_stranger_gets_the_hours_and_no_name(exporters):
    _, replay = exporters
    flags = f"--exporter={replay.address}", "--by=user", "--allow-partial", "--format=json"
    stranger = "--remote.header=X-Forwarded-For: 192.0.2.7"
    own, public, later = (report(*flags, *more).rows() for more in ((), (stranger,), ()))
    assert (list(public), "ada-lovelace" in own) == ([""], True)
    least, most = (sum(row["gpu_hours"] for row in rows.values()) for rows in (own, later))  # the books go on
    assert least - 1e-9 <= public[""]["gpu_hours"] <= most + 1e-9
    # The other GPU's process has no known user, which is not the same as a hidden one.
    assert "" in own
    assert ["hides users" in report(*flags, *more).out for more in ((), (stranger,))] == [False, True]
    assert "user is hidden" in report(flags[0], stranger, "--user=ada-lovelace").err


def test_a_user_who_may_not_read_the_books_asks_the_exporter(exporters, monkeypatch):
    _, replay = exporters
    real_open = os.open

    def refuse(path, *rest, **more):
        if str(path).endswith(BOOKS_FILE):
            raise PermissionError
        return real_open(path, *rest, **more)

    monkeypatch.setattr(os, "open", refuse)
    monkeypatch.setattr("sqlite3.connect", None)
    assert "ada-lovelace" in report(f"--state.dir={replay.folder}/state").out


def test_the_demo_has_a_week_with_a_gap_an_idle_holder_and_faults(exporters):
    demo, _ = exporters
    week = demo.get("/api/v1/readings?last=604800").json()
    watts = week["gpus"][0]["power_watts"][1:-1]
    assert (len(week["gpus"]), round(watts.count(None) * week["step_seconds"] / HOUR)) in ((8, 4), (8, 5), (8, 6))
    assert [fault["reason"] for fault in week["faults"]] == ["xid_79", "xid_31"]
    for fault in week["faults"]:
        before = demo.get(f"/api/v1/readings?event={fault['id']}").json()
        assert len([*filter(None, before["gpus"][0]["temperature_celsius"])]) >= 20
    rows = demo.get("/api/v1/usage?last=604800&by=user").json()["rows"]
    assert max(rows, key=lambda row: row["reclaimable_gpu_hours"] or 0)["labels"] == {"user": "jovyan"}
    assert not (demo.folder / "default-state").exists()
    assert demo.get("/api/v1/usage?by=salary").status == 400


def test_with_no_scrape_the_bill_runs_up_to_the_question_and_up_to_the_stop(start_exporter, tmp_path):
    def billed_seconds():
        bill = report("--state.dir", tmp_path, "--from=1h", "--by=node", "--allow-partial", "--format=json")
        return json.loads(bill.out)["fleet"]["gpu_hours"] * 3600 / 8

    exporter = start_exporter("--demo", "--state.dir", tmp_path, "--read-interval=0", "--read-timeout=60s")
    exporter.scrape()
    before = wait_for(lambda: (seconds := billed_seconds()) > 1 and seconds)
    asked_at = time.monotonic()
    wait_for(lambda: time.monotonic() > asked_at + 2)
    exporter.stop()
    assert billed_seconds() > before + 1.5
