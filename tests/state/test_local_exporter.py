"""A command that is given no address must not call a GPU ok from a history that is older than the exporter's."""

import errno
import os
import socket
from contextlib import closing

import pytest

from nvgpu_exporter.commands import main
from nvgpu_exporter.state import folder as folder_module
from nvgpu_exporter.state.folder import StateFolder
from nvgpu_exporter.state.records import StateConfig
from nvgpu_exporter.state.store import HistoryStore
from nvgpu_exporter.state.tracker import Tracker
from nvgpu_exporter.wiring import local_exporter as module
from tests.support import stub
from tests.support.waiting import wait_for


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An ordinary user, with the history of an exporter that they once ran."""
    monkeypatch.setattr(folder_module, "SYSTEM_FOLDER", tmp_path / "system")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("STATE_DIRECTORY", raising=False)
    monkeypatch.setattr(os, "geteuid", lambda: 4711)
    own = tmp_path / "home/nvgpu-exporter" / socket.gethostname()
    own.mkdir(parents=True)
    (own / "clear-1.json").touch()
    return own


@pytest.fixture
def closed_service_folder(tmp_path, monkeypatch):
    """As systemd's DynamicUser lays it out. The tests may run as root, whom no mode refuses."""
    (tmp_path / "system").symlink_to(tmp_path / "private/nvgpu-exporter")
    real_open = os.open

    def refusing(path, *arguments, **options):
        if str(path).startswith(str(tmp_path / "system")):
            raise PermissionError
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(os, "open", refusing)


@pytest.mark.usefixtures("home", "closed_service_folder")
def test_a_users_own_old_folder_does_not_hide_the_service():
    assert module.local_exporter(None) == "localhost:9445"


@pytest.mark.usefixtures("closed_service_folder")
def test_a_users_exporter_says_that_it_lacks_the_services_history(home):
    (line,) = StateFolder(home).lost_faults()
    assert "system are missed" in line


@pytest.mark.usefixtures("home")
@pytest.mark.parametrize(
    ("flags", "user", "is_asked"),
    [((), 4711, True), ((), 0, False), (("--demo",), 4711, False), (("--node-name=far-away",), 4711, False)],
    ids=["a user", "root", "a demo", "a tunnel"],
)
def test_another_users_exporter_is_asked(start_exporter, tmp_path, monkeypatch, flags, user, is_asked):
    exporter = start_exporter(*flags, "--read-timeout=60s", env=stub.environment(stub.build(tmp_path / "stub").parent))
    exporter.scrape()
    monkeypatch.setattr(module, "USUAL_ADDRESS", exporter.address)
    monkeypatch.setattr(os, "geteuid", lambda: user)
    assert module.local_exporter(None) == (exporter.address if is_asked else None)


@pytest.mark.parametrize("command", ["clear", "reset"])
def test_a_cure_that_would_not_reach_the_running_exporter_is_refused(home, monkeypatch, capsys, command):
    monkeypatch.setattr("nvgpu_exporter.commands.cure_requests.is_on_the_usual_port", lambda: True)
    assert main([command, "1"]) == 2
    assert f"does not use {home}; give the --state.dir" in capsys.readouterr().err


def test_while_the_disk_is_full_the_exporter_is_asked_and_its_saved_history_gives_no_ok(machine, monkeypatch, capsys):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    tracker = Tracker(StateConfig(), "boot-1")
    with closing(HistoryStore(machine.state, tracker, "127.0.0.1:1")) as store:
        store.wait_until_loaded()
        wait_for((machine.state / "history.json").exists)
        assert module.local_exporter(machine.state) is None
        with monkeypatch.context() as full:
            full.setattr(StateFolder, "save", fail)
            tracker.release()
            assert wait_for(lambda: module.local_exporter(machine.state)) == "127.0.0.1:1"
            full.setattr("nvgpu_exporter.commands.check.local_exporter", lambda _: None)  # as if it did not answer
            assert main(["check", *machine.flags]) == 3
            assert "the exporter cannot save its history" in capsys.readouterr().out
        wait_for(lambda: module.local_exporter(machine.state) is None)


def test_the_loss_of_a_damaged_history_is_shown_until_its_file_is_deleted(machine, start_exporter, capsys):
    machine.state.mkdir()
    (machine.state / "history.json").write_text("{")
    exporter = start_exporter(*machine.flags)
    (aside,) = wait_for(lambda: list(machine.state.glob("*.damaged-*")))
    line = f"Earlier faults were lost with a damaged history. Check the GPUs, then delete {aside}."
    wait_for(lambda: exporter.get("/api/v1/snapshot").json()["blind_spots"] == [line])
    main(["check", *machine.flags])
    assert line in capsys.readouterr().out
    aside.unlink()
    wait_for(lambda: exporter.get("/api/v1/snapshot").json()["blind_spots"] == [])
