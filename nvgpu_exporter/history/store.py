"""Keeps the history on disk, from a thread of its own, so that no read of the GPUs ever waits for the disk."""

from __future__ import annotations

import logging
import os
import threading
import time
from pathlib import Path
from typing import Protocol

from ..runtime.errors import UserError
from ..runtime.threads import start_thread
from .folder import DEFAULT_FOLDER, DamagedHistoryError, NewerHistoryError, StateFolder, default_folders
from .saved import ClearRequest, SavedHistory

log = logging.getLogger(__name__)

HUNG_SECONDS = 3.0
"""A disk that takes longer than this is down. The start and the exit wait no longer for it."""
_POLL_SECONDS = 1.0
"""Between looks for a request from `clear`, and between tries after an error."""
_PAUSE_SECONDS = 0.2
"""The least time between two writes."""
_COUNTS_PAUSE_SECONDS = 10.0
"""The same in a storm, when only Xid counts have changed, so that it does not wear the disk."""
_BURST_WRITES = 10


class HistoryHolder(Protocol):
    """The methods of the tracker that the store calls."""

    def saved(self) -> SavedHistory: ...

    def restore(self, history: SavedHistory) -> None: ...

    def clear(self, request: ClearRequest) -> None: ...


class HistoryStore:
    """A thread that loads the history into the tracker, saves each change, and passes on the requests of `clear`.

    Without a path it takes systemd's folder, else the usual one if it can write there. After an error the history
    stays in memory, and it tries again.
    """

    def __init__(self, path: Path | None, tracker: HistoryHolder) -> None:
        self._path, self._tracker = path, tracker
        self._on_disk: SavedHistory | None = None
        self._rate_limit_seconds = 0.0
        """Each write of counts alone adds a pause to this time. While it is too far ahead, such writes wait."""
        self._is_writer = self._works = self._has_read = False
        self._busy_since_seconds: float | None = time.monotonic()
        self.has_folder = True
        self._loaded, self._changed, self._closing = threading.Event(), threading.Event(), threading.Event()
        self._thread = start_thread(self._run, "history")
        if not self._loaded.wait(HUNG_SECONDS):
            log.warning("the disk with the history does not answer; starting without waiting for it")

    @property
    def up(self) -> bool:
        since = self._busy_since_seconds
        return self._works and (since is None or time.monotonic() - since < HUNG_SECONDS)

    def notify(self) -> None:
        """The history may have changed."""
        self._changed.set()

    def close(self) -> None:
        self._closing.set()
        self._changed.set()
        self._thread.join(HUNG_SECONDS if self.up else _PAUSE_SECONDS)

    def _run(self) -> None:
        path = self._path or default_folders()[0]
        if self._path is None and path == DEFAULT_FOLDER and not os.access(path, os.W_OK):
            log.info("the history stays in memory, so a restart forgets every Xid; make %s, or pass --state.dir", path)
            self.has_folder = False
        else:
            folder = StateFolder(path)
            self._keep(folder)
            folder.release_lock()
        self._loaded.set()

    def _keep(self, folder: StateFolder) -> None:
        last_error = ""
        while True:
            is_last = self._closing.is_set()
            self._changed.clear()
            self._busy_since_seconds = time.monotonic()
            try:
                self._step(folder, is_last)
                if last_error:
                    log.info("the history is saved in %s again", folder.path)
                last_error = ""
            except NewerHistoryError as error:
                log.error("%s. It is left untouched, and the history stays in memory", error)
                self._works = False
                return
            except Exception as error:
                self._works = False
                why = (isinstance(error, OSError) and error.strerror) or str(error)
                if why != last_error:
                    is_bug = not isinstance(error, OSError | UserError)
                    log.warning(
                        "cannot save the history in %s, so it stays in memory for now: %s",
                        folder.path,
                        why,
                        exc_info=is_bug,
                    )
                last_error = why
            self._busy_since_seconds = None
            self._loaded.set()
            if is_last:
                return
            self._closing.wait(_POLL_SECONDS if last_error else _PAUSE_SECONDS)
            self._changed.wait(0 if last_error else _POLL_SECONDS)

    def _step(self, folder: StateFolder, is_last: bool) -> None:
        if not (self._is_writer and folder.has_lock()):
            self._lock_and_load(folder)
        requests = folder.requests()
        for request in requests.values():
            self._tracker.clear(request)
        history = self._tracker.saved()
        if history != self._on_disk and (is_last or self._is_due(history)):
            folder.save(history)
            self._on_disk = history
        for file in requests:  # only now, so that a request is never lost
            file.unlink(missing_ok=True)
        self._works = True

    def _is_due(self, history: SavedHistory) -> bool:
        if self._on_disk is None or not self._works or history.has_urgent_change_since(self._on_disk):
            return True
        now = time.monotonic()
        if self._rate_limit_seconds - now > _BURST_WRITES * _COUNTS_PAUSE_SECONDS:
            return False
        self._rate_limit_seconds = max(self._rate_limit_seconds, now) + _COUNTS_PAUSE_SECONDS
        return True

    def _lock_and_load(self, folder: StateFolder) -> None:
        self._is_writer = False
        try:
            if not folder.take_lock():
                raise UserError("another exporter is using the folder")
        except (OSError, UserError):
            if not self._has_read:  # its problems stand, even though we cannot add to them
                self._has_read = True
                self._load(folder)
            raise
        try:
            self._load(folder)
        except DamagedHistoryError as error:
            log.error("%s. It is now %s, and a new history begins", error, folder.set_aside().name)
            self._on_disk = None
        self._is_writer = self._has_read = True
        log.info("the history is kept in %s", folder.path)

    def _load(self, folder: StateFolder) -> None:
        history = folder.load()
        if history is not None and history != self._on_disk:
            self._tracker.restore(history)
        self._on_disk = history
