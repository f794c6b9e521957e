"""Connects the tracker to the state folder."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from ..history.folder import StateFolder
from ..history.reading import read_history
from ..history.store import HistoryStore
from ..model import NodeHistory
from ..runtime.errors import UserError
from ..settings.history import HistoryUse
from ..settings.monitor import SamplerSettings
from ..tracker import Tracker
from ..tracker.change_log import log_remembered
from ..tracker.state import TrackerConfig

log = logging.getLogger(__name__)


def read_boot_id(procfs: Path) -> str:
    """Empty where it cannot be read."""
    try:
        with (procfs / "sys/kernel/random/boot_id").open(encoding="ascii", errors="replace") as file:
            return file.read(64).strip()
    except OSError:
        return ""


def attach_history(settings: SamplerSettings, tracker: Tracker, stack: ExitStack) -> Callable[[], bool] | None:
    """Loads the history, and keeps saving it if this command does. Returns what says whether saving works."""
    path, use = settings.state_dir, settings.history_use
    if path is None and (settings.source != "nvml" or use is HistoryUse.WRITE_IF_GIVEN):
        if use is HistoryUse.WRITE:
            log.info("the history of simulated GPUs stays in memory, unless --state.dir is given")
        return None
    if use is HistoryUse.READ:
        try:
            read_history(path, tracker)
        except UserError as error:
            # Most users may not read the default folder, and many machines have none.
            log.log(logging.WARNING if path else logging.DEBUG, "going on without the history: %s", error)
        return None
    store = HistoryStore(path, tracker)
    stack.callback(store.close)
    if not store.has_folder:
        return None
    tracker.add_listener(store.notify)
    log_remembered(tracker.history().gpus)
    if not tracker.boot_id:
        log.warning("cannot read the boot id under --path.procfs, so a reboot will not clear any problem")
    return lambda: store.up


def load_history(path: Path | None) -> tuple[StateFolder, NodeHistory]:
    """The history as it was last saved, for a command that reads no GPU. Raises UserError."""
    tracker = Tracker(TrackerConfig())
    folder = read_history(path, tracker)
    return folder, tracker.history()
