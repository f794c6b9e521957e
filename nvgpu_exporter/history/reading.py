"""Reads the state folder for a command that runs beside the exporter, or without one. It changes nothing there."""

from __future__ import annotations

import os
from concurrent.futures import TimeoutError as Late
from pathlib import Path

from ..runtime.errors import UserError
from ..runtime.threads import start_or_run
from .folder import HISTORY_FILE, StateFolder, default_folders
from .saved import ClearRequest, SavedHistory
from .store import HUNG_SECONDS, HistoryHolder


def read_history(path: Path | None, tracker: HistoryHolder) -> StateFolder:
    """Gives the tracker the history, and the requests that no exporter has carried out yet. Raises UserError.

    Without a path it takes the first default folder that has a history.
    """

    def read() -> tuple[StateFolder, SavedHistory, list[ClearRequest]]:
        folder = StateFolder(path or _default_folder())
        try:
            requests = folder.requests()  # first, since the exporter deletes a request once it has saved its effect
            history = folder.load()
        except OSError as error:
            hint = "; run this as root, or use the running exporter" if isinstance(error, PermissionError) else ""
            raise UserError(f"cannot read the history in {folder.path}: {error.strerror}{hint}") from None
        if history is None:
            hint = "give the exporter's --state.dir. If it has none, its history is in memory and ends with it"
            raise UserError(f"there is no history in {folder.path}; {hint}")
        return folder, history, list(requests.values())

    try:
        folder, history, requests = start_or_run(read, "history").result(HUNG_SECONDS)
    except Late:
        raise UserError(f"the disk with the history did not answer within {HUNG_SECONDS:g} s") from None
    tracker.restore(history)
    for request in requests:
        tracker.clear(request)
    return folder


def _default_folder() -> Path:
    folders = default_folders()
    return next((folder for folder in folders if os.path.exists(folder / HISTORY_FILE)), folders[-1])  # noqa: PTH110  # Path.exists raises where it may not look
