"""The state folder: where it is, and its files. Every call here can block on a hung disk.

| file | holds |
|---|---|
| `history.json` | the `History`. It is replaced by rename, and locked for as long as that fails |
| `history.json.new` | the next one, while it is being written. If it is whole, it counts |
| `books.sqlite` | the use and the readings, which the package `books` keeps |
| `address` | where that exporter listens, for users who may not read the history |
| `release.*` | a running `reset`, and the exporter's answer to it; see `release` |
| `lock` | nothing. The exporter that writes the history holds a lock on it |
| `clear-*.json`, `reset-*.json` | a `CureRequest` that no exporter has carried out yet |
"""

from __future__ import annotations

import fcntl
import io
import json
import math
import os
import socket
import time
from contextlib import suppress
from pathlib import Path

from ..host.machine import read_boot_id
from ..runtime.errors import UserError
from ..runtime.threads import close_in_forks
from .cures import CureRequest
from .file_format import HistoryWriter, NewerFormatError, history_from, request_from, request_text
from .records import History
from .tracker import read_clocks

MAX_BYTES = 32 * 2**20
SYSTEM_FOLDER = Path("/var/lib/nvgpu-exporter")
HISTORY_FILE = "history.json"


class DamagedHistoryError(UserError):
    """The error for a file that is not a valid history."""


class NewerHistoryError(UserError):
    """The error for a file in the format of a later version."""


def _default_folders() -> list[Path]:
    """systemd's, the system's, and the user's. Nodes can share a home folder, so that one has the host's name."""
    systemd = os.environ.get("STATE_DIRECTORY", "").partition(":")[0]
    return [*([Path(systemd)] if systemd else []), SYSTEM_FOLDER, *_users_folders()]


def _users_folders() -> list[Path]:
    state_home = os.environ.get("XDG_STATE_HOME", "")
    return _folders_under(state_home if state_home.startswith("/") else "~/.local/state")


def _folders_under(state_home: str) -> list[Path]:
    home = Path(os.path.expanduser(state_home))  # noqa: PTH111  # Path raises for a user with no home
    return [home / "nvgpu-exporter" / socket.gethostname()] if home.is_absolute() else []


def folder_to_write() -> Path:
    """The first default folder that we can write in. It is made if need be."""
    folders = _default_folders()
    for folder in folders:
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    return folders[0]


def folder_to_read() -> Path:
    """The first default folder whose exporter is running, else the one written last, even if we may not look into it.

    Under sudo, that can be the folder of the user who ran sudo.
    """
    written, sudo_user = {}, os.environ.get("SUDO_USER")
    for folder in _default_folders() + (_folders_under(f"~{sudo_user}/.local/state") if sudo_user else []):
        with suppress(OSError):
            if StateFolder(folder).is_in_use():
                return folder
        with suppress(OSError):
            if folder.is_symlink() and _is_refused(folder):  # systemd's, whose exporter may well be running
                written[folder] = math.inf
            elif not os.access(folder, os.R_OK | os.X_OK) or any(folder.glob("*.json")):
                written[folder] = folder.stat().st_mtime
    return max(written, key=written.__getitem__, default=_default_folders()[0])


def _is_refused(path: Path) -> bool:
    try:
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _is_at(file: io.FileIO | None, path: Path) -> bool:
    """Whether this open file is still the one with that name."""
    return file is not None and os.path.samestat(os.fstat(file.fileno()), path.stat())


class StateFolder:
    """The folder with the history. Any process may read it and add requests; only the one with the lock may save."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._history, self._draft = path / HISTORY_FILE, path / f"{HISTORY_FILE}.new"
        self._lock_file = path / "lock"
        self._lock: io.FileIO | None = None
        self._mark: io.FileIO | None = None
        self._writer = HistoryWriter()

    def load(self, boot_id: str = "") -> History | None:
        """None if nothing was saved yet. Raises DamagedHistoryError, NewerHistoryError and OSError."""
        with suppress(OSError, ValueError, RecursionError):  # so that a kill does not wait for the disk to flush
            return history_from(_read_json(self._draft), boot_id, read_clocks())
        try:
            return history_from(_read_json(self._history), boot_id, read_clocks())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except NewerFormatError as error:
            raise NewerHistoryError(f"{self._history} is from a newer version ({error}); upgrade this one") from None
        except (ValueError, RecursionError) as error:
            raise DamagedHistoryError(f"{self._history} is damaged: {error}") from None

    def version(self) -> object:
        """It changes whenever the history is saved."""
        with suppress(FileNotFoundError, NotADirectoryError):
            status = self._history.stat()
            return status.st_ino, status.st_mtime_ns
        return None

    def save(self, history: History) -> None:
        with suppress(OSError, ValueError, RecursionError):  # a killed exporter's draft may be the only copy
            _read_json(self._draft)
            self._draft.replace(self._history)
        replace_file(self._history, self._writer.text(history, read_clocks()), 0o640)

    def set_aside(self) -> Path:
        """Give a damaged history a name that is never overwritten."""
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        return self._history.rename(self.path / f"{HISTORY_FILE}.damaged-{stamp}-{os.urandom(2).hex()}")

    def has_lock(self) -> bool:
        """False also if the lock file was deleted, since another exporter can then make a new one."""
        try:
            return _is_at(self._lock, self._lock_file)
        except FileNotFoundError:
            return False

    def take_lock(self) -> bool:
        """False if another exporter has it."""
        self.release_lock()
        self.path.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self._lock_file, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o660)
        with suppress(OSError):  # so that another user of our group can take over; only the file's owner may do this
            os.fchmod(descriptor, 0o660)
        give_to_owner_of(self.path, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(descriptor)
            if isinstance(error, BlockingIOError):
                return False
            raise
        self._lock = close_in_forks(io.FileIO(descriptor))
        return True

    def release_lock(self) -> None:
        self.clear_mark()
        if self._lock is not None:
            self._lock.close()
            self._lock = None

    def is_in_use(self) -> bool:
        """Whether an exporter has the lock."""
        return is_locked(self._lock_file)

    def save_address(self, address: str) -> None:
        if address:
            replace_file(self.path / "address", address, 0o644)

    def address(self) -> str:
        """Empty if it is not known."""
        with suppress(OSError, ValueError):
            return (self.path / "address").read_text(encoding="ascii")
        return ""

    def may_read_history(self) -> bool:
        return not _is_refused(self._history)

    def mark_as_behind(self) -> None:
        """Says that the history on disk lacks something. It takes a lock, since that works on a full disk too."""
        with suppress(OSError):
            if not (self._mark and _is_at(self._mark, self._history)):
                self.clear_mark()
                self._mark = close_in_forks(io.FileIO(self._history))
            fcntl.flock(self._mark, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def clear_mark(self) -> None:
        if self._mark is not None:
            self._mark.close()
            self._mark = None

    def is_behind(self) -> bool:
        """Whether a running exporter cannot save what it knows."""
        return is_locked(self._history)

    def lost_faults(self) -> list[str]:
        """A sentence for each other history of this node, whose faults are not in this one."""
        lines = [
            f"Earlier faults were lost with a damaged history. Check the GPUs, then delete {path}"
            for path in sorted(self.path.glob(f"{HISTORY_FILE}.damaged-*"))[-1:]
        ]
        if self.path in _users_folders() and _is_refused(SYSTEM_FOLDER / HISTORY_FILE):
            lines.append(f"The faults that are remembered in {SYSTEM_FOLDER} are missed, since only root may read them")
        return lines

    def add_request(self, request: CureRequest) -> Path:
        """All may read the file, since the exporter's user is seldom the one who asks."""
        path = self.path / f"{request.kind}-{time.time_ns()}.json"
        replace_file(path, request_text(request, read_boot_id()), 0o644)
        return path

    def requests(self) -> dict[Path, CureRequest]:
        """Oldest first. A file that is no request is left alone."""
        found = {}
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            for name in os.listdir(self.path):  # noqa: PTH208 - it runs every second, and pathlib is much slower
                if name.startswith(("clear-", "reset-")) and name.endswith(".json"):
                    with suppress(OSError, ValueError, RecursionError):
                        path = self.path / name
                        found[path] = request_from(_read_json(path), read_boot_id(), read_clocks())
        return dict(sorted(found.items(), key=lambda item: item[1].made_at))


def is_locked(path: Path) -> bool:
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (FileNotFoundError, NotADirectoryError):
        pass
    return False


def _read_json(path: Path) -> object:
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES // 2**20} MiB")
        return json.loads(file.read())


def give_to_owner_of(folder: Path, descriptor: int) -> None:
    """So that one run as root does not lock the service's user out of its own files. Only root can do this."""
    with suppress(OSError):
        status = folder.stat()
        if os.fstat(descriptor).st_nlink == 1:  # else it could be any file
            os.fchown(descriptor, status.st_uid, -1)


def replace_file(path: Path, text: str, mode: int) -> None:
    """After a crash or a power cut, the file is whole: either the old text or the new."""
    draft = path.with_name(f"{path.name}.new")
    draft.unlink(missing_ok=True)
    try:
        with open(draft, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            os.fchmod(file.fileno(), mode)  # whatever the umask is
            give_to_owner_of(path.parent, file.fileno())
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError:
        with suppress(OSError):
            draft.unlink()
        raise
    folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
