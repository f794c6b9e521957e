"""The books on a real disk, with all that can go wrong there."""

import json
import shutil
import sqlite3
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest

from nvgpu_exporter import Monitor
from nvgpu_exporter.books import keeper
from nvgpu_exporter.books.answers import NoAnswerError
from nvgpu_exporter.books.database import BOOKS_FILE, Writer
from nvgpu_exporter.books.entries import Entries
from nvgpu_exporter.books.keeper import MAX_WAITING, Bookkeeper
from nvgpu_exporter.commands.report.nodes.books import FileBooks
from nvgpu_exporter.model import Owner
from tests.books.lab import ADA, START, Lab
from tests.support.waiting import wait_for

ALL_TIME = {"since": "0", "until": str(2 * START)}


class Kept:
    """A bookkeeper in a folder whose lock the test gives and takes. ada holds one GPU."""

    def __init__(self, path):
        self.folder = SimpleNamespace(path=path, is_writer=True, is_locked_out=False)
        self.file, self.lab = path / BOOKS_FILE, Lab()
        self.lab.owners = {"a": [ADA]}
        self.books = Bookkeeper(self.folder, Entries(Owner._fields, 600, 150), Owner._fields, tuple)
        self.read(0)

    def read(self, *pauses):
        for seconds in pauses:
            self.books.add(*self.lab.snapshot(seconds))

    def seconds(self):
        return held(json.loads(self.books.ask("usage", ALL_TIME, Owner._fields).result(30)))


def held(usage):
    return round(sum(row["gpu_hours"] for row in usage["rows"]) * 3600, 3)


def on_disk(path):
    return held(FileBooks(path, 30).ask("usage", ALL_TIME))


@pytest.fixture
def kept(tmp_path):
    kept = Kept(tmp_path)
    yield kept
    kept.books.close()


def test_reads_reach_the_disk_unasked_and_at_the_end(tmp_path, monkeypatch):
    monkeypatch.setattr(keeper, "_FIRST_WRITE_SECONDS", 0.01)
    monkeypatch.setattr(keeper, "WRITE_SECONDS", 0.01)
    kept = Kept(tmp_path)
    wait_for(lambda: kept.file.exists() and kept.file.stat().st_size)
    kept.read(30, 0.25, 0.25)
    wait_for(lambda: on_disk(kept.file) == 30.5)
    kept.read(30)
    kept.books.close()
    assert (on_disk(kept.file), kept.file.stat().st_mode & 0o777) == (60.5, 0o640)


def test_a_full_disk_loses_nothing_and_is_logged_once(kept, monkeypatch, caplog):
    kept.read(30)
    assert kept.seconds() == 30
    with monkeypatch.context() as patch:

        def fail(*_):
            raise sqlite3.OperationalError("database or disk is full")

        patch.setattr(Writer, "_write_accounts", fail)
        for _ in range(3):
            kept.read(30)
            assert (kept.seconds(), kept.books.cause) == (30, "database or disk is full")
    assert (kept.seconds(), kept.books.cause, caplog.text.count("disk is full")) == (120, "", 1)


def test_a_hung_disk_holds_up_no_read_and_few_questions_wait_for_it(kept, monkeypatch):
    hung, freed, write = threading.Event(), threading.Event(), Writer.write
    monkeypatch.setattr(Writer, "write", lambda *arguments: (hung.set(), freed.wait(), write(*arguments)))
    replies = [kept.books.ask("usage", ALL_TIME, ())]
    assert hung.wait(30)
    kept.read(30, 30, 30)
    replies += [kept.books.ask("usage", ALL_TIME, ()) for _ in range(MAX_WAITING)]
    with pytest.raises(NoAnswerError, match="busy"):
        kept.books.ask("usage", ALL_TIME, ())
    freed.set()
    assert held(json.loads(replies[-1].result(30))) == 90


def cut_short(path):
    path.write_bytes(path.read_bytes()[:20_000])


def overwrite_a_page(path):
    with path.open("r+b") as file:
        file.seek(4096 * 7)
        file.write(b"\xff" * 8192)


def of_another_program(path):
    path.unlink()
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE recipes (name)")


@pytest.mark.parametrize(
    "damage", [cut_short, overwrite_a_page, of_another_program, lambda path: path.write_text("no database " * 99)]
)
def test_damaged_books_are_set_aside(kept, damage, caplog):
    kept.read(30)
    kept.books.close()
    damage(kept.file)
    damaged = kept.file.read_bytes()
    again = Kept(kept.file.parent)
    again.read(60)
    assert again.seconds() == 60
    again.books.close()
    (aside,) = kept.file.parent.glob("*.damaged-*")
    assert (aside.read_bytes(), aside.name in caplog.text) == (damaged, True)


def test_newer_books_are_left_alone(kept, caplog):
    kept.books.close()
    with closing(sqlite3.connect(kept.file)) as connection:
        connection.execute("PRAGMA user_version = 2")
    newer = kept.file.read_bytes()
    again = Kept(kept.file.parent)
    with pytest.raises(NoAnswerError, match="newer version"):
        again.seconds()
    again.books.close()
    assert (kept.file.read_bytes(), list(kept.file.parent.iterdir())) == (newer, [kept.file])
    assert "the books are not kept" in caplog.text


def test_deleted_books_begin_again(kept):
    kept.read(30)
    assert kept.seconds() == 30
    kept.file.unlink()
    kept.read(10)
    assert (kept.seconds(), on_disk(kept.file)) == (10, 10)


def test_time_in_which_another_exporter_had_the_lock_is_not_written_later(kept):
    kept.read(30)
    assert kept.seconds() == 30
    kept.folder.is_writer, kept.folder.is_locked_out = False, True
    kept.read(100, 100)
    assert kept.seconds() == 30
    kept.folder.is_writer, kept.folder.is_locked_out = True, False
    kept.read(100, 5)
    assert kept.seconds() == 35


def test_books_of_an_exporter_that_was_killed_in_a_write_have_what_was_committed(kept, tmp_path, monkeypatch):
    kept.read(30)
    kept.books.close()
    (killed := tmp_path / "killed").mkdir()
    with closing(sqlite3.connect(kept.file, isolation_level=None)) as connection:
        connection.executescript("PRAGMA cache_size = 1; BEGIN; UPDATE usage SET held = 999")
        connection.execute("UPDATE node SET name = zeroblob(500000)")  # which spills into the file
        for name in (BOOKS_FILE, f"{BOOKS_FILE}-journal"):
            shutil.copy(tmp_path / name, killed)
    connect = sqlite3.connect
    monkeypatch.setattr(  # as for a user who may not write there
        sqlite3,
        "connect",
        lambda name, *rest, **more: connect(name.replace("=rw", "=ro") if "killed/" in name else name, *rest, **more),
    )
    assert (on_disk(killed / BOOKS_FILE), len(list(killed.iterdir()))) == (30, 2)


def test_books_that_are_not_kept_show_in_the_snapshot(tmp_path, monkeypatch):
    monkeypatch.setattr(keeper, "_FIRST_WRITE_SECONDS", 0)
    with closing(sqlite3.connect(tmp_path / BOOKS_FILE)) as connection:
        connection.execute("PRAGMA user_version = 2")
    with Monitor(demo=True, state_dir=tmp_path, read_timeout=60) as monitor:
        wait_for(lambda: not monitor.snapshot().sources["books"])
        snapshot = monitor.snapshot()
    (line,) = snapshot.blind_spots
    assert snapshot.sources["history"] and "books are not written" in line and "newer" in line
