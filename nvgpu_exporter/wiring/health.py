"""Builds the tracker and its kernel log reader from the settings."""

from ..host.kernel_cursor import KernelLogCursor
from ..host.kernel_log import KernelLog
from ..settings.history import HistoryUse
from ..settings.monitor import SamplerSettings
from ..tracker import Tracker
from ..tracker.state import TrackerConfig
from .history import read_boot_id
from .workloads import accounting_limits


def build_tracker(settings: SamplerSettings) -> Tracker:
    config = TrackerConfig(
        settings.node_name,
        settings.source,
        settings.health_config,
        accounting_limits(settings),
        settings.peak_window,
        settings.health_repeat_threshold,
    )
    return Tracker(config, read_boot_id(settings.path_procfs))


def start_kernel_log(settings: SamplerSettings, tracker: Tracker, *, keeps_history: bool) -> KernelLog:
    """With a history, it first reads what the kernel has logged in this boot since the last run.

    So does a command such as `check`, which would otherwise end before any line came.
    """
    looks_back = keeps_history or settings.history_use is HistoryUse.READ
    saved, since = tracker.restored, None
    if looks_back and saved and saved.kernel_log:
        since = saved.kernel_log
    elif looks_back and not (saved and saved.boot_id == tracker.boot_id):
        since = KernelLogCursor()  # no earlier run in this boot can have counted an Xid
    kernel_log = KernelLog(settings.kernel_log_path, tracker.report_kernel_log, tracker.boot_id, since)
    if looks_back and not saved:
        tracker.start_first_history(is_kept=keeps_history)
    return kernel_log
