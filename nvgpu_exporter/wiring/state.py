"""Builds the tracker, and connects it to the state folder."""

from __future__ import annotations

import logging
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from ..host.machine import read_boot_id, read_host_facts
from ..model import NodeHistory
from ..runtime.errors import UserError
from ..runtime.threads import BackgroundCall
from ..sampler import Sampler
from ..settings.history import HistoryUse
from ..settings.monitor import SamplerSettings
from ..side_sources import SideSource
from ..state.failures import failure_reasons
from ..state.folder import StateFolder
from ..state.log import log_remembered
from ..state.records import StateConfig
from ..state.release import serve_release
from ..state.store import HistoryStore, read_history
from ..state.tracker import Tracker
from .workloads import accounting_limits

log = logging.getLogger(__name__)


def build_tracker(settings: SamplerSettings) -> Tracker:
    config = StateConfig(
        accounting=accounting_limits(settings),
        node=settings.node_name,
        source=settings.source,
        health=settings.health_config,
        peak_window_seconds=settings.peak_window,
        host=read_host_facts(settings.path_sysfs)
        if settings.source == "nvml" or "path_sysfs" in settings.model_fields_set
        else {},
        keeps_pids=settings.collector_processes,
        failure_reasons=tuple(failure_reasons(settings.health_config)),
    )
    return Tracker(config, read_boot_id(settings.path_procfs))


def attach_history(
    settings: SamplerSettings, tracker: Tracker, stack: ExitStack
) -> tuple[SideSource, HistoryStore | None]:
    """Loads the history, and keeps saving it if this command does."""
    source = SideSource("history", "A restart would forget faults, since the history is not saved")
    path, use = settings.state_dir, settings.history_use
    if not settings.has_state_folder or (path is None and use is HistoryUse.WRITE_IF_GIVEN):
        return source, None
    if use is HistoryUse.READ:
        try:
            saved = read_history(path, tracker)
        except UserError as error:
            log.warning("%s", cause := str(error))
            return source._replace(why_unread=lambda: cause), None
        cause = "the exporter cannot save its history; see its log" if saved.is_behind else ""
        return source._replace(why_unread=lambda: cause, notes=lambda: saved.lost_faults), None
    store = HistoryStore(path, tracker, settings.local_address)
    stack.callback(store.close)
    store.wait_until_loaded()
    log_remembered(tracker.history().gpus)
    if not tracker.boot_id:
        log.warning("cannot read the boot id under --path.procfs, so a reboot will not clear any problem")
    source = source._replace(why_down=lambda: store.cause, why_unread=lambda: "" if store.has_loaded else store.cause)
    return source._replace(notes=lambda: store.lost_faults), store


def load_history(path: Path | None) -> tuple[StateFolder, NodeHistory | None]:
    """The history as it was last saved, for a command that reads no GPU. Raises UserError."""
    tracker = Tracker(StateConfig())
    saved = read_history(path, tracker)
    return saved.folder, tracker.history() if saved.exists else None


def serve_resets(store: HistoryStore, sampler: Sampler) -> None:
    """Lets go of the driver while `reset` asks for that."""
    call = BackgroundCall("a request from reset")
    serve = partial(serve_release, release=sampler.release_for_reset, take_back=partial(sampler.release_driver, 0))
    store.on_release_wanted = lambda folder: call.start(partial(serve, folder))
