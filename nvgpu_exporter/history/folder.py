"""The files in the state folder. Every call here can block on a hung disk.

| file | holds |
|---|---|
| `history.json` | the `SavedHistory`. It is replaced by rename, so a reader sees the old one or the new one |
| `lock` | nothing. The exporter that writes the history holds a lock on it |
| `clear-*.json` | a `ClearRequest` that no exporter has carried out yet |
"""

from __future__ import annotations

import fcntl
import functools
import json
import os
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..model import Event
from ..model.json import decode, encode
from ..runtime.errors import UserError
from .saved import ClearRequest, SavedHistory

FORMAT = 1
"""Goes up only if older exporters would misread the file. They ignore a field that they do not know."""
MAX_BYTES = 32 * 2**20
DEFAULT_FOLDER = Path("/var/lib/nvgpu-exporter")
HISTORY_FILE = "history.json"


class DamagedHistoryError(UserError):
    """The error for a file that is not a valid history."""


class NewerHistoryError(UserError):
    """The error for a file in the format of a later version."""


def default_folders() -> list[Path]:
    """The first is systemd's, which lists a unit's state folders with colons between them."""
    given = os.environ.get("STATE_DIRECTORY", "").partition(":")[0]
    return [Path(given), DEFAULT_FOLDER] if given else [DEFAULT_FOLDER]


class StateFolder:
    """The folder with the history. Any process may read it and add requests; only the one with the lock may save."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._history = path / HISTORY_FILE
        self._lock_file = path / "lock"
        self._lock_descriptor: int | None = None
        self._event_texts: dict[Event, str] = {}

    def load(self) -> SavedHistory | None:
        """None if nothing was saved yet. Raises DamagedHistoryError, NewerHistoryError and OSError."""
        try:
            data = _read_json(self._history)
            version = data.get("format") if isinstance(data, dict) else None
            if type(version) is not int or version < 1:
                raise ValueError("it has no format number")
            if version > FORMAT:
                raise NewerHistoryError(f"{self._history} is from a newer version (format {version}); upgrade this one")
            return decode(SavedHistory, data, "history")
        except FileNotFoundError:
            return None
        except (ValueError, RecursionError) as error:
            raise DamagedHistoryError(f"{self._history} is damaged: {error}") from None

    def save(self, history: SavedHistory) -> None:
        # Most of the file is events that have not changed, and encoding them again would slow a scrape.
        known = self._event_texts
        self._event_texts = {event: known.get(event) or _dumps(encode(event)) for event in history.events}
        fields = {"format": FORMAT, **encode(replace(history, events=()))}
        del fields["events"]
        head, events = _dumps(fields).removesuffix("}"), ",\n".join(self._event_texts.values())
        _replace(self._history, f'{head},"events":[\n{events}\n]}}\n', 0o640)

    def set_aside(self) -> Path:
        """Give a damaged history a name that is never overwritten."""
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        return self._history.rename(self.path / f"{HISTORY_FILE}.damaged-{stamp}-{os.urandom(2).hex()}")

    def has_lock(self) -> bool:
        """False also if the lock file was deleted, since another exporter can then make a new one."""
        try:
            held = self._lock_descriptor
            return held is not None and os.path.samestat(os.fstat(held), self._lock_file.stat())
        except FileNotFoundError:
            return False

    def take_lock(self) -> bool:
        """False if another exporter has it."""
        self.release_lock()
        self.path.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self._lock_file, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o660)
        with suppress(OSError):  # so that another user of our group can take over; only the file's owner may do this
            os.fchmod(descriptor, 0o660)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(descriptor)
            if isinstance(error, BlockingIOError):
                return False
            raise
        self._lock_descriptor = descriptor
        for unfinished in self.path.glob(f".{HISTORY_FILE}.*"):  # left by an exporter that was killed
            unfinished.unlink()
        return True

    def release_lock(self) -> None:
        if self._lock_descriptor is not None:
            os.close(self._lock_descriptor)
            self._lock_descriptor = None

    def is_in_use(self) -> bool:
        """Whether an exporter has the lock."""
        try:
            with self._lock_file.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def add_request(self, request: ClearRequest) -> Path:
        """All may read the file, since the exporter's user is seldom the one who asks."""
        path = self.path / f"clear-{request.id}.json"
        _replace(path, _dumps(encode(request)), 0o644)
        return path

    def requests(self) -> dict[Path, ClearRequest]:
        """Oldest first. A file that is no request is left alone."""
        found = {}
        for path in sorted(self.path.glob("clear-*.json")):
            with suppress(OSError, ValueError, RecursionError):
                found[path] = decode(ClearRequest, _read_json(path), "request")
        return found


_dumps = functools.partial(json.dumps, separators=(",", ":"))


def _read_json(path: Path) -> object:
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES // 2**20} MiB")
        return json.loads(file.read())


def _replace(path: Path, text: str, mode: int) -> None:
    """After a crash or a power cut, the file is whole: either the old text or the new."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open(draft, "x", encoding="ascii", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            os.fchmod(file.fileno(), mode)  # whatever the umask is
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
