"""The state folder on bad disks, with bad files, and with other processes."""

import errno
import json
import os
import random
import shutil
import subprocess
import sys
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from nvgpu_exporter.health.reports import xid_counts
from nvgpu_exporter.host.kernel_cursor import KernelLogCursor
from nvgpu_exporter.model.raw import XidEvent
from nvgpu_exporter.state import folder as folder_module
from nvgpu_exporter.state import store as store_module
from nvgpu_exporter.state.folder import StateFolder
from nvgpu_exporter.state.records import StateConfig
from nvgpu_exporter.state.store import HistoryStore, read_history
from nvgpu_exporter.state.tracker import Tracker
from tests.state.machine import sick
from tests.support.waiting import wait_for


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(store_module, "_POLL_SECONDS", 0.02)
    monkeypatch.setattr(store_module, "_PAUSE_SECONDS", 0.01)


@pytest.fixture
def open_store(servers):
    def start(path):
        tracker = Tracker(StateConfig("node-a"), "boot-1")
        store = servers.enter_context(closing(HistoryStore(path, tracker)))
        store.wait_until_loaded()
        return tracker, store

    return start


def xid(tracker, code):
    tracker.report(XidEvent(code, 1, time.time(), "xid_events", "GPU-a", "0000:01:00"))


def reasons(history):
    return [event.reason for event in history.events if event.reason] if history else None


def saved(path):
    return reasons(StateFolder(path).load())


def history_is_up(monitor):
    return monitor.snapshot().sources["history"]


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS, None], ids=["full", "read-only", "hung"])
def test_a_bad_disk_shows_and_holds_up_no_read_and_nothing_is_lost(machine, monkeypatch, caplog, code):
    is_mended, fsync = threading.Event(), os.fsync

    def bad_fsync(descriptor):
        if code and not is_mended.is_set():
            raise OSError(code, os.strerror(code))
        is_mended.wait()
        fsync(descriptor)

    with machine.monitor() as monitor:
        wait_for(lambda: sick(monitor) == machine.on_disk() == {} and history_is_up(monitor))
        monkeypatch.setattr(os, "fsync", bad_fsync)
        monkeypatch.setattr(store_module, "HUNG_SECONDS", 0.2)
        machine.log_xid(4, 79)
        wait_for(lambda: sick(monitor) and not history_is_up(monitor))
        assert machine.on_disk() == {}
        is_mended.set()
        wait_for(lambda: machine.on_disk() == {4: ["xid_79"]} and history_is_up(monitor))
    assert caplog.text.count("cannot save the history") == bool(code)
    names = {path.name for path in machine.state.iterdir()}
    assert names - {"books.sqlite", "books.sqlite-journal"} == {"history.json", "lock"}


def test_a_history_that_loads_late_is_joined_with_what_happened_meanwhile(tmp_path, open_store, monkeypatch):
    tracker, store = open_store(tmp_path)
    xid(tracker, 79)
    store.close()
    file = tmp_path / "history.json"
    text = file.read_text()
    file.unlink()
    os.mkfifo(file)  # opening it blocks, like a hung disk
    monkeypatch.setattr(store_module, "HUNG_SECONDS", 0.1)
    tracker, store = open_store(tmp_path)
    xid(tracker, 48)
    assert store.cause and not store.has_loaded
    file.write_text(text)
    wait_for(lambda: file.is_file() and saved(tmp_path) == ["xid_79", "xid_48"])


def test_a_history_that_loads_late_already_has_the_old_lines_of_the_kernel_log(tmp_path, open_store, monkeypatch):
    def logged(code, age_seconds):
        return XidEvent(code, 1, time.time() - age_seconds, "kernel_log", pci_bus_id="0000:01:00")

    old_lines = [logged(48, 2 * 86400), logged(79, 60)]
    tracker, store = open_store(tmp_path)
    tracker.report_kernel_log(old_lines, KernelLogCursor("boot-1", 2), True)
    store.close()
    file = tmp_path / "history.json"
    text = file.read_text()
    file.unlink()
    os.mkfifo(file)
    monkeypatch.setattr(store_module, "HUNG_SECONDS", 0.1)
    tracker, store = open_store(tmp_path)
    tracker.report_kernel_log([*old_lines, logged(119, -5)], KernelLogCursor("boot-1", 3), False)
    file.write_text(text)
    wait_for(lambda: store.has_loaded)
    counts = xid_counts(tracker.state.node.unplaced["0000:01:00"])
    assert {xid.code: xid.count for xid in counts} == {48: 1, 79: 1, 119: 1}
    assert tracker.state.node.kernel_log.sequence == 3


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\0" * 4096,
        b'{"format":1,"node":"a","boot_id":"b","gpus":[{"uu',
        b"[]",
        b'{"format":1,"gpus":7}',
        b'{"format":2,"saved_at":1,"node":{},"gpus":{"a":{}}}',
        b"[" * 10**5,
    ],
    ids=["empty", "zeros", "cut short", "no object", "wrong type", "no identity", "deep"],
)
def test_a_damaged_history_is_set_aside_and_never_overwritten(tmp_path, open_store, caplog, content):
    for _ in range(2):
        (tmp_path / "history.json").write_bytes(content)
        tracker, store = open_store(tmp_path)
        xid(tracker, 79)
        wait_for(lambda store=store: not store.cause and saved(tmp_path) == ["xid_79"])
        store.close()
    assert [path.read_bytes() for path in tmp_path.glob("history.json.damaged-*")] == [content] * 2
    assert "is damaged" in caplog.text


def test_a_newer_history_is_left_untouched(tmp_path, open_store, caplog):
    (tmp_path / "history.json").write_text('{"format": 99}')
    tracker, store = open_store(tmp_path)
    xid(tracker, 79)
    store.close()
    assert ((tmp_path / "history.json").read_text(), store.has_loaded) == ('{"format": 99}', False)
    assert "from a newer version" in caplog.text


def test_a_second_exporter_reads_and_does_not_write_until_the_first_has_ended(tmp_path, open_store):
    first, first_store = open_store(tmp_path)
    xid(first, 79)
    wait_for(lambda: saved(tmp_path) == ["xid_79"])
    second, second_store = open_store(tmp_path)
    assert (reasons(second.history()), "another exporter" in second_store.cause) == (["xid_79"], True)
    xid(second, 48)  # both hear this one
    xid(first, 48)
    first_store.close()
    xid(second, 119)
    wait_for(lambda: not second_store.cause and saved(tmp_path) == ["xid_79", "xid_48", "xid_119"])


def test_a_folder_that_is_deleted_is_made_again(tmp_path, open_store):
    tracker, _ = open_store(tmp_path / "state")
    xid(tracker, 79)
    wait_for(lambda: saved(tmp_path / "state") == ["xid_79"])
    shutil.move(tmp_path / "state", tmp_path / "deleted")
    wait_for(lambda: saved(tmp_path / "state") == ["xid_79"])


def test_the_default_folder_is_systemds_else_the_systems_else_this_hosts_in_the_users_home(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(folder_module, "SYSTEM_FOLDER", tmp_path / "file/system")  # which even root cannot make
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("STATE_DIRECTORY", raising=False)

    def keep():
        with closing(HistoryStore(None, Tracker(StateConfig(), "boot-1"))) as store:
            store.wait_until_loaded()
        assert read_history(None, Tracker(StateConfig()))[0].path == store.path
        os.utime(store.path, (0, 0))
        return store.path.relative_to(tmp_path).as_posix()

    for host in ("one", "two"):
        monkeypatch.setattr("socket.gethostname", lambda host=host: host)
        assert keep() == f"home/nvgpu-exporter/{host}"
    monkeypatch.setattr(folder_module, "SYSTEM_FOLDER", tmp_path / "system")
    assert keep() == "system"
    monkeypatch.setenv("STATE_DIRECTORY", f"{tmp_path}/systemd:/other")
    assert keep() == "systemd"


def test_sudo_finds_the_exporter_that_its_user_started_and_a_running_one_comes_first(tmp_path, open_store, monkeypatch):
    monkeypatch.setattr(folder_module, "SYSTEM_FOLDER", tmp_path / "system")
    monkeypatch.setattr("socket.gethostname", lambda: "one")
    monkeypatch.setattr("pwd.getpwnam", lambda name: SimpleNamespace(pw_dir=f"{tmp_path}/{name}"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "root"))
    monkeypatch.setenv("SUDO_USER", "erin")
    monkeypatch.delenv("STATE_DIRECTORY", raising=False)
    open_store(erins := tmp_path / "erin/.local/state/nvgpu-exporter/one")
    (tmp_path / "system").mkdir()
    (tmp_path / "system/history.json").touch()
    assert folder_module.folder_to_read() == erins


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file away")
def test_a_run_as_root_leaves_its_files_to_the_folders_owner(tmp_path, open_store):
    os.chown(tmp_path, 4711, 4711)
    open_store(tmp_path)
    assert [(tmp_path / name).stat().st_uid for name in ("history.json", "lock")] == [4711, 4711]


def test_a_failure_counts_as_saved_before_the_disk_has_flushed_it(tmp_path, open_store, monkeypatch):
    tracker, _ = open_store(tmp_path)
    is_flushed = threading.Event()
    monkeypatch.setattr(store_module, "_PAUSE_SECONDS", 3600)  # which a failure does not wait for
    tracker.release()
    wait_for(lambda: len(StateFolder(tmp_path).load().events) == 2)
    monkeypatch.setattr(os, "fsync", lambda _: is_flushed.wait())
    xid(tracker, 79)
    wait_for(lambda: saved(tmp_path) == ["xid_79"])
    is_flushed.set()


def test_a_storm_of_one_xid_is_not_a_storm_of_writes(tmp_path, open_store, monkeypatch):
    writes, save = [], StateFolder.save
    monkeypatch.setattr(StateFolder, "save", lambda *arguments: writes.append(save(*arguments)))
    monkeypatch.setattr(store_module, "_COUNTS_PAUSE_SECONDS", 3600)
    tracker, store = open_store(tmp_path)
    for _ in range(50):
        xid(tracker, 13)
        time.sleep(0.015)
    store.close()
    assert len(writes) <= 15
    assert sum(event.times for event in StateFolder(tmp_path).load().events if event.reason) == 50


WRITER = """
import pathlib, sys, time
from nvgpu_exporter.state import store
from nvgpu_exporter.state.tracker import Tracker
from nvgpu_exporter.state.records import StateConfig

store._PAUSE_SECONDS = 0  # so that it is nearly always in the middle of a write
tracker = Tracker(StateConfig("node-a"), "boot-1")
store.HistoryStore(pathlib.Path(sys.argv[1]), tracker).wait_until_loaded()
while True:
    tracker.release()
    time.sleep(0.001)
"""


def test_a_kill_at_any_moment_loses_nothing_that_was_written(tmp_path):
    dice, folder, last_id = random.Random(15), StateFolder(tmp_path), 0
    for _ in range(10):
        with subprocess.Popen([sys.executable, "-c", WRITER, tmp_path]) as writer:
            try:
                wait_for(lambda last_id=last_id: (history := folder.load()) and history.events[-1].id > last_id)
                time.sleep(dice.uniform(0, 0.05))
                written = folder.load()
            finally:
                writer.kill()
        after = folder.load()
        assert after.events[-1].id >= written.events[-1].id
        assert after.events[0].kind.value == "boot" or len(after.events) >= 900
        last_id = after.events[-1].id
    assert not list(tmp_path.glob("*damaged*"))
    assert json.loads((tmp_path / "history.json").read_text())["format"] == 2
