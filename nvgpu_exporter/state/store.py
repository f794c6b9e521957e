"""Keeps the history on disk, from a thread of its own, so that no read of the GPUs ever waits for the disk."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import TimeoutError as Late
from pathlib import Path
from typing import NamedTuple

from ..model import Health
from ..runtime.errors import UserError
from ..runtime.threads import start_or_run, start_thread
from .cures import CureRequest
from .folder import DamagedHistoryError, NewerHistoryError, StateFolder, folder_to_read, folder_to_write
from .records import History, TrackerState
from .release import is_release_wanted
from .tracker import Tracker

log = logging.getLogger(__name__)

HUNG_SECONDS = 3.0
"""A disk that takes longer than this is down. The start and the exit wait no longer for it."""
_POLL_SECONDS = 1.0
"""Between looks for a request, and between tries after an error."""
_PAUSE_SECONDS = 0.2
"""The least time between two writes, unless a GPU has failed."""
_COUNTS_PAUSE_SECONDS = 10.0
"""The same in a storm, when only Xid counts have changed, so that it does not wear the disk."""
_BURST_WRITES = 10
_RENEW_SECONDS = 600.0
"""How long the times and figures that change at every read wait for a write."""


class SavedHistory(NamedTuple):
    """What `read_history` found."""

    folder: StateFolder
    exists: bool
    is_behind: bool
    lost_faults: Sequence[str]


def read_history(path: Path | None, tracker: Tracker) -> SavedHistory:
    """For a command that only reads. Gives the tracker the history, and the requests that no exporter has taken yet.

    Raises UserError.
    """

    def read() -> tuple[SavedHistory, History | None, list[CureRequest]]:
        folder = StateFolder(path or folder_to_read())
        try:
            requests = folder.requests()  # first, since the exporter deletes a request once it has saved its effect
            history = folder.load(tracker.boot_id)
            saved = SavedHistory(folder, history is not None, folder.is_behind(), folder.lost_faults())
            return saved, history, list(requests.values())
        except PermissionError:
            raise UserError(f"this user may not read the history in {folder.path}; run this as root") from None
        except OSError as error:
            raise UserError(f"cannot read the history in {folder.path}: {error.strerror}") from None

    try:
        saved, history, requests = start_or_run(read, "history").result(HUNG_SECONDS)
    except Late:
        raise UserError(f"the disk with the history did not answer within {HUNG_SECONDS:g} s") from None
    if history:
        tracker.merge(history)
    for request in requests:
        tracker.carry_out(request)
    return saved


class HistoryStore:
    """A thread that merges the saved history into the tracker, saves each change, and passes on requests.

    Without a path it takes a default folder. After an error the history stays in memory, and it tries again.
    """

    def __init__(self, path: Path | None, tracker: Tracker, address: str = "") -> None:
        self.path, self._tracker, self._address = path, tracker, address
        self.has_loaded = False
        self.lost_faults: Sequence[str] = ()
        self.on_release_wanted: Callable[[StateFolder], None] | None = None
        """It is called while `reset` waits for the driver, and must not block."""
        self._error = ""
        self._on_disk: History | None = None
        self._can_wait: History | None = None
        """The latest history that differed from the disk's in nothing urgent, so that a poll need not compare again."""
        self._loaded_version: object = None
        self._saved_at = self._rate_limit_at = 0.0
        """Each write of counts alone adds a pause to the second. While that is too far ahead, such writes wait."""
        self.is_writer = self.is_locked_out = False
        """Both are False until it has tried to take the lock."""
        self._last_event_id = 0
        self._busy_since_at: float | None = time.monotonic()
        self._tried, self._changed, self._hurry, self._closing = (threading.Event() for _ in range(4))
        tracker.add_listener(self._notify)
        self._thread = start_thread(self._run, "history")

    def wait_until_loaded(self) -> None:
        if not self._tried.wait(HUNG_SECONDS):
            log.warning("the disk with the history does not answer; starting without waiting for it")

    @property
    def cause(self) -> str:
        """Why the history is not being saved; empty while it is."""
        since_at = self._busy_since_at
        is_hung = not self._tried.is_set() or (since_at is not None and time.monotonic() - since_at >= HUNG_SECONDS)
        return "its disk does not answer" if is_hung else self._error

    def close(self) -> None:
        for event in (self._closing, self._hurry, self._changed):
            event.set()
        self._thread.join(0.2 if self.cause else HUNG_SECONDS)

    def _notify(self, state: TrackerState) -> None:
        self._changed.set()
        for event in reversed(state.events):
            if event.id <= self._last_event_id:
                break
            if event.health is Health.FAILED:
                self._hurry.set()
        self._last_event_id = state.events[-1].id if state.events else 0

    def _run(self) -> None:
        self.path = self.path or folder_to_write()
        folder, is_last = StateFolder(self.path), False
        while not is_last:
            is_last = self._closing.is_set()
            self._changed.clear()
            self._busy_since_at = time.monotonic()
            try:
                self._step(folder, is_last)
                if self._error:
                    log.info("the history is saved in %s again", folder.path)
                self._error = ""
                folder.clear_mark()
            except Exception as error:
                self._complain(error, folder)
                if self.is_writer:
                    folder.mark_as_behind()
                is_last |= isinstance(error, NewerHistoryError)  # which is left untouched
            self._busy_since_at = None
            self._tried.set()
            if self._error and not is_last:
                self._closing.wait(_POLL_SECONDS)
            elif not self._closing.is_set():
                self._hurry.wait(_PAUSE_SECONDS)
                self._hurry.clear()
                self._changed.wait(0 if self._closing.is_set() else _POLL_SECONDS)
        folder.release_lock()

    def _complain(self, error: Exception, folder: StateFolder) -> None:
        why = f"{folder.path}: {error.strerror}" if isinstance(error, OSError) and error.strerror else str(error)
        if why != self._error:
            is_bug = not isinstance(error, OSError | UserError)
            log.warning("cannot save the history, so it stays in memory for now: %s", why, exc_info=is_bug)
        self._error = why

    def _step(self, folder: StateFolder, is_last: bool) -> None:
        if not (self.is_writer and folder.has_lock()):
            self._lock_and_load(folder)
        elif self.lost_faults:
            self.lost_faults = folder.lost_faults()
        requests = folder.requests()
        for request in requests.values():
            self._tracker.carry_out(request)
        history = self._tracker.state.history
        if history != self._on_disk and (is_last or requests or self._is_due(history)):
            folder.save(history)
            self._on_disk, self._saved_at, self._can_wait = history, time.monotonic(), None
        for file in requests:  # only now, so that a request is never lost
            file.unlink(missing_ok=True)
        if self.on_release_wanted and is_release_wanted(folder):
            self.on_release_wanted(folder)

    def _is_due(self, history: History) -> bool:
        saved, now = self._on_disk, time.monotonic()
        if saved is None or self._error or now - self._saved_at >= _RENEW_SECONDS:
            return True
        if history == self._can_wait:
            return False
        if _essentials(history) != _essentials(saved):
            return True
        self._can_wait = history if _counts(history) == _counts(saved) else None
        if self._can_wait or self._rate_limit_at - now > _BURST_WRITES * _COUNTS_PAUSE_SECONDS:
            return False
        self._rate_limit_at = max(self._rate_limit_at, now) + _COUNTS_PAUSE_SECONDS
        return True

    def _lock_and_load(self, folder: StateFolder) -> None:
        self.is_writer = False
        try:
            if not folder.take_lock():
                raise UserError(f"another exporter is using {folder.path}")
        except (OSError, UserError):  # what it says stands, even though we cannot add to it
            self.is_locked_out = True
            if (version := folder.version()) != self._loaded_version or not self.has_loaded:
                self._load(folder)
                self._loaded_version = version
            raise
        try:
            self._load(folder)
        except DamagedHistoryError as error:
            log.error("%s. It is now %s, and a new history begins", error, folder.set_aside().name)
        self._on_disk, self.is_locked_out, self.lost_faults = None, False, folder.lost_faults()
        self.is_writer = self.has_loaded = True
        folder.save_address(self._address)
        log.info("the history is kept in %s", folder.path)

    def _load(self, folder: StateFolder) -> None:
        if history := folder.load(self._tracker.boot_id):
            self._tracker.merge(history)
        self.has_loaded = True


def _essentials(history: History) -> object:
    """What must reach the disk at once."""
    gpus = [
        (
            (each.identity, each.absence, each.slot, each.boot_id, each.baseline, each.failures, each.cures),
            [(found.problem.reason, found.problem.victims) for found in each.problems],
            {key: count for key, count in each.error_counts.items() if ".corrected" not in key},
        )
        for each in history.gpus.values()
    ]
    return history.events[-1].id if history.events else 0, history.node.cures, history.node.notes, gpus


def _counts(history: History) -> object:
    return (
        history.events,
        history.node.kernel_log,
        history.node.unplaced,
        [each.reports for each in history.gpus.values()],
    )
