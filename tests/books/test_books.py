"""What goes into the books, and what comes out."""

import sqlite3

import pytest

from nvgpu_exporter.books import database, look
from nvgpu_exporter.books.answers import NoAnswerError
from nvgpu_exporter.books.entries import MAX_ROWS, USAGE, Batch
from nvgpu_exporter.books.questions import answer
from nvgpu_exporter.model import Owner
from tests.books.lab import ADA, BOB, HOUR, START, Lab
from tests.support.programs import ROOT

DAY = 24 * HOUR


@pytest.fixture
def lab():
    lab = Lab()
    lab.owners = {"a": [ADA]}
    lab.run(0)
    yield lab
    lab.writer.connection.close()


def line(chart, name="power_watts", uuid="a"):
    return next(gpu[name] for gpu in chart["gpus"] if gpu["uuid"] == uuid)


def test_each_owner_has_its_hours_and_the_rest_is_unallocated(lab):
    lab.run(HOUR)
    lab.owners["b"] = [BOB]
    lab.run(0)
    lab.run(HOUR // 2)
    assert lab.hours() == {"ada": 1.5, "bob": 0.5}
    fleet = lab.ask("usage")["fleet"]["model b"]
    assert (fleet["gpu_hours"], fleet["unallocated_gpu_hours"]) == pytest.approx((1.5, 1))
    assert lab.ask("usage")["periods"] == [[START, START + 5400]]
    limited = lab.ask("usage", limit=1)
    assert (len(limited["rows"]), limited["others"]["gpu_hours"]) == (1, pytest.approx(0.5))


def test_a_restart_and_a_return_count_nothing_twice(lab):
    lab.run(HOUR)
    lab.restart()
    lab.run(0)
    lab.run(HOUR)
    lab.owners = {}
    lab.run(0)
    lab.run(HOUR)  # her totals are dropped, and start again at 0
    lab.owners = {"a": [ADA]}
    lab.run(0)
    lab.run(HOUR)
    assert lab.hours() == {"ada": 3}


def test_idle_time_is_reclaimable_in_the_minutes_in_which_it_happened(lab):
    def minutes(since, until):
        (row,) = lab.ask("usage", 60 * since, 60 * until)["rows"]
        return round(60 * row["reclaimable_gpu_hours"], 3), round(60 * row["wasted_gpu_hours"], 3)

    lab.run(600)
    lab.faults["a"]["utilization_ratio"] = 0.0
    lab.run(1800)
    for _ in ("as written", "once the rows are joined"):
        assert [minutes(0, 9), minutes(12, 21), minutes(21, 30), minutes(0, 39)] == [(0, 0), (9, 9), (9, 9), (29, 29)]
        lab.run(5 * HOUR, step=600)


def test_a_slowdown_counts_while_its_counter_does_not_move(lab):
    lab.faults["a"] |= {"clock_event_active.sw_thermal_slowdown": 1, "clock_event_seconds_total.sw_thermal_slowdown": 0}
    lab.run(600)
    assert lab.writer.connection.execute("SELECT min(sw_thermal_slowdown) FROM readings").fetchone() == (1,)


def test_a_batch_that_is_written_again_counts_once(lab):
    batch = Batch()
    lab.entries.enter(*lab.snapshot(360), batch)
    for _ in range(2):
        lab.writer.write(batch, 77)
    assert lab.hours() == {"ada": 0.1}


def test_old_hours_get_coarser_and_ranges_that_touch_still_add_up(lab):
    lab.run(9 * DAY, step=600)
    assert lab.count("usage") < 9 * 24 * 4.2
    assert lab.hours() == {"ada": 9 * 24}
    cut = 5 * HOUR + 1234
    assert lab.hours(until=cut) == {"ada": round(cut / HOUR, 6)}
    assert lab.hours(since=cut) == {"ada": round(9 * 24 - cut / HOUR, 6)}


def test_the_oldest_hours_go_but_a_wrong_clock_deletes_nothing(lab, monkeypatch):
    monkeypatch.setattr(database, "KEPT_HOURS", 10)
    lab.run(5 * HOUR, step=600)
    for wrong in (3650 * DAY, -3650 * DAY):
        lab.set_clock(wrong)
        lab.run(600, step=600)
    assert lab.hours(until=5 * HOUR) == {"ada": 5}
    assert lab.hours(since=-4000 * DAY) == {"ada": round(5 + 1 / 3, 6)}

    lab.set_clock(6 * HOUR)
    lab.owners = {"a": [BOB]}
    lab.run(40 * HOUR, step=600)
    assert lab.hours(since=-4000 * DAY) == {"bob": 9}
    assert lab.count("accounts") == 2  # hers was last written in the same batch


def test_at_the_size_limit_the_oldest_hours_go(caplog):
    lab = Lab(max_bytes=200_000)
    for number in range(60):
        lab.owners = {"a": [Owner(f"user-{number}", pod="p" * 2000)]}
        lab.run(HOUR, step=600)
    kept = lab.hours()
    assert ("user-0" in kept, kept["user-58"], len(kept) > 10) == (False, 1, True)
    assert lab.writer.connection.execute("PRAGMA page_count").fetchone()[0] * 4096 <= 200_000
    assert caplog.text.count("size limit") == 1


def test_rows_that_wait_for_the_disk_are_bounded_and_keep_their_totals(lab):
    lab.owners = {"a": [ADA._replace(command=str(number)) for number in range(50)]}
    lab.run(0)
    batch = Batch()
    for _ in range(240):
        lab.entries.enter(*lab.snapshot(), batch)
    assert len(batch.rows[USAGE.name]) < MAX_ROWS / 3
    lab.writer.write(batch, 99)
    assert lab.hours() == {"ada": 1}


def test_hidden_labels_are_not_stored(tmp_path):
    lab = Lab(tmp_path / "books.sqlite", labels=("slurm_job",))
    lab.owners = {"a": [ADA._replace(user="ada-lovelace", command="secret-model")]}
    lab.run(120)
    lab.xid("a", 79, line="pid=4711, name=secret-model")
    lab.run(120)
    assert lab.ask("verdicts")["faults"][0]["victims"][0]["slurm_job"] == "7"
    stored = (tmp_path / "books.sqlite").read_bytes()
    assert [word for word in (b"lovelace", b"secret", b"4711") if word in stored] == []


def test_a_client_sees_only_its_labels_and_the_same_totals(lab):
    lab.owners["b"] = [BOB]
    lab.run(0)
    lab.run(HOUR)
    lab.xid("a", 79)
    lab.run(0)
    labels = ("slurm_job", "pod")
    assert lab.hours(labels=labels) == {"": pytest.approx(2, abs=1e-4)}
    answers = [lab.ask(topic, labels=labels) for topic in ("usage", "verdicts", "readings")]
    answers.append(lab.ask("job", labels=labels, slurm_job="7"))
    assert (len(answers[-1]["gpus"]), len(answers[1]["faults"])) == (1, 1)
    assert [word for word in ("'ada'", "'bob'", "'train'") if word in str(answers)] == []
    with pytest.raises(NoAnswerError, match="user is hidden"):
        lab.ask("job", labels=labels, user="a*")


def test_a_gap_is_drawn_as_a_gap_and_slow_reads_are_not(lab):
    lab.run(1200, step=120)
    lab.run(540, step=540)  # the exporter was frozen; the owner is still billed
    lab.run(1860, step=60)
    chart = lab.ask("readings", 0, HOUR)
    missing = [time - START for time, watts in zip(chart["times"], line(chart), strict=True) if watts is None]
    assert (len(chart["times"]), min(missing), max(missing), len(missing)) == (240, 1208, 1718, 35)
    assert (set(line(chart)), lab.hours()) == ({300, None}, {"ada": 1})


def test_a_point_is_the_mean_of_its_step_and_the_highest_temperature(lab):
    for watts, celsius in ((100, 90), (300, 50)):
        lab.faults["a"] |= {"power_watts": watts, "temperature_celsius": celsius}
        lab.run(180)
    chart = lab.ask("readings", 0, DAY, gpu="a")
    assert (len(chart["gpus"]), line(chart)[:2], line(chart, "temperature_celsius")[0]) == (1, [200, None], 90)


def test_the_minutes_before_a_fault_are_kept_whole_for_as_long_as_its_event(lab):
    for celsius in range(60, 80):
        lab.faults["a"]["temperature_celsius"] = celsius
        lab.run(60)
    lab.xid("a", 31)
    lab.run(60)
    (fault,) = lab.ask("readings", 0, HOUR)["faults"]
    fresh = lab.ask("readings", event=fault["id"])
    assert line(fresh, "temperature_celsius") == [*range(70, 80), 79]
    lab.run(2 * DAY, step=600)
    assert lab.ask("readings", event=fault["id"]) == fresh
    lab.tracker.state = lab.state._replace(events=())
    lab.run(HOUR, step=600)
    with pytest.raises(NoAnswerError, match="no readings were kept"):
        lab.ask("readings", event=fault["id"])


@pytest.mark.parametrize(
    ("topic", "given", "message"),
    [
        ("usage", {"by": "user; DROP TABLE usage"}, "there is no label"),
        ("usage", {"since": "nan"}, "since must be a number"),
        ("usage", {"until": "1e400"}, "until must be a number"),
        ("usage", {"since": "9", "until": "9"}, "since must be before until"),
        ("readings", {"event": "9" * 30}, "event must be a number"),
        ("readings", {"step": "1"}, "there is no parameter 'step'"),
        ("job", {}, "give one of"),
        ("job", {"pod": "*" * 1000}, "at most 400 characters"),
    ],
)
def test_a_bad_question_is_refused(lab, topic, given, message):
    with pytest.raises(NoAnswerError, match=message) as refused:
        answer(lab.writer.connection, topic, given, Owner._fields)
    assert refused.value.status == 400


def test_an_answer_has_a_limit_of_rows_and_of_time(lab, monkeypatch):
    lab.owners["b"] = [BOB]
    lab.run(2 * HOUR, step=15)
    with pytest.raises(NoAnswerError, match="takes over 0 s"):
        answer(lab.writer.connection, "readings", {"since": "0", "until": str(2 * START)}, (), limit_seconds=0)
    assert len(lab.hours()) == 2
    monkeypatch.setattr(look, "MAX_ROWS", 1)
    with pytest.raises(NoAnswerError, match="more than 1 rows"):
        lab.hours()


def test_a_job_was_cool_only_if_every_thermal_alarm_found_it_so(lab):
    found = []
    for celsius, alarm in ((90, 0), (40, 1), (90, 1)):
        lab.faults["a"] |= {"temperature_celsius": celsius, "clock_event_active.hw_thermal_slowdown": alarm}
        lab.run(600)
        (gpu,) = lab.ask("job", slurm_job="7")["gpus"]
        found.append((gpu["was_cool"], gpu["throttled_ratios"].get("hw_thermal_slowdown")))
    assert found == [(False, None), (True, pytest.approx(1 / 2)), (False, pytest.approx(2 / 3))]


def test_names_with_wildcards_of_sqlite_are_plain_text(lab):
    lab.owners = {"a": [Owner(namespace="ml", pod="x[1]?")], "b": [Owner(namespace="ml", pod="x1y", user="\udc80")]}
    lab.run(120)
    assert [len(lab.ask("job", namespace="ml", pod=pod)["gpus"]) for pod in ("x[1]?", "x*", "X*")] == [1, 2, 0]


def test_books_of_format_1_open_whole(tmp_path):
    """The fixture has two hours of job 7 on GPU a, which then falls off the bus, and five more of bob on GPU b."""
    connection = sqlite3.connect(tmp_path / "books.sqlite")
    connection.executescript((ROOT / "tests/fixtures/books-format-1.sql").read_text())
    connection.close()
    lab = Lab(tmp_path / "books.sqlite")
    assert lab.hours() == {"ada": 2, "bob": 5}
    (fault,) = lab.ask("verdicts")["faults"]
    assert (fault["reason"], fault["victims"][0]["user"]) == ("xid_79", "ada")
    assert set(line(lab.ask("readings", event=fault["id"]))) == {300}
    assert lab.ask("job", slurm_job="7")["gpus"][0]["end"] == START + 2 * HOUR
    lab.set_clock(8 * HOUR)
    lab.owners = {"b": [BOB]}
    lab.run(0)
    lab.run(HOUR)
    assert lab.hours() == {"ada": 2, "bob": 6}
