"""`nvgpu-nomad-plugin`: the device plugin that a Nomad agent starts."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack

from ... import __version__
from ...monitor import Monitor
from ...runtime import logs
from ...runtime.errors import UserError, import_extra
from ...runtime.signals import SignalQueue
from ...runtime.threads import start_or_run
from ...settings.base import load
from ...settings.help import Usage
from ...settings.history import HistoryUse
from ...settings.logs import LogSettings
from ...settings.monitor import SamplerSettings
from ...settings.service import ReleaseSettings
from ...wiring.sampler import log_source
from . import host

_PROGRAM = "nvgpu-nomad-plugin"
_USAGE = Usage(
    _PROGRAM,
    "A Nomad device plugin for NVIDIA GPUs. Nomad starts it; flags go in the plugin block's `args`.",
    examples={"--demo": "Offer Nomad the GPUs of a simulated node"},
    groups={
        "Reading": "--read-timeout --release-duration",
        "Health": "--health.stuck-timeout --health.xid-class --kernel-log",
        "Without a GPU": "--demo --demo.fault --replay",
        "Logging": "--log.level",
    },
)
_BY_HAND = (
    f'Nomad starts this program: link it into Nomad\'s plugin_dir, and add `plugin "{_PROGRAM}" {{}}` to its config'
)


class NomadSettings(ReleaseSettings, LogSettings, SamplerSettings):
    """The settings of the Nomad plugin."""

    @property
    def history_use(self) -> HistoryUse:
        """With no folder of its own, it starts from what the node's exporter remembers."""
        return HistoryUse.WRITE if self.state_dir else HistoryUse.READ


class _LazyMonitor:
    """A monitor that is opened by the first call, from any thread, and never again once closed."""

    def __init__(self, settings: NomadSettings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._closed = False
        self.opened: Monitor | None = None

    def open(self) -> Monitor:
        with self._lock:
            if self.opened is None:
                if self._closed:
                    raise UserError("the plugin is stopping")
                # Nomad gives no work to a GPU that is not listed, so nothing would ever wake it.
                self.opened = Monitor.from_settings(self._settings.model_copy(update={"gpu_sleep": False}))
                log_source(self._settings)
            return self.opened

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self.opened:
                self.opened.close()


def main(arguments: Sequence[str]) -> int:
    signals = SignalQueue()
    if "--version" in arguments or "-version" in arguments:
        print(f"{_PROGRAM} {__version__}")
        return 0
    try:
        _run(load(NomadSettings, arguments, _USAGE), signals)
    except UserError as error:
        # Nomad quotes the line that it finds in the handshake's place, and drops what came on stderr.
        stream = sys.stdout if host.started_by_nomad() else sys.stderr
        print(f"{_PROGRAM}: {logs.printable(str(error))}", file=stream, flush=True)
        return 2
    return 0


def _run(settings: NomadSettings, signals: SignalQueue) -> None:
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # else gRPC gets in the way of starting a worker
    for module in ("grpc", "msgpack", "google.protobuf"):
        import_extra(module, "nomad")
    if not host.started_by_nomad():
        raise UserError(_BY_HAND)
    from .plugin import GROUPS_NEEDED, GROUPS_UNUSED, GROUPS_WANTED, Plugin
    from .server import serve

    logs.configure_for_service(settings.log_level, settings.log_format).setFormatter(host.LogLines())
    groups = {
        "collector_enable": (*settings.collector_enable, *GROUPS_WANTED),
        "collector_disable": tuple({*settings.collector_disable, *GROUPS_UNUSED}.difference(GROUPS_NEEDED)),
    }
    monitor = _LazyMonitor(settings.model_copy(update=groups))
    plugin = Plugin(monitor.open)

    def stop() -> None:
        signals.put(signal.SIGTERM)

    with ExitStack() as running:
        running.callback(monitor.close)
        print(running.enter_context(serve(plugin, stop)), flush=True)
        host.call_when_gone(stop)
        while (caught := signals.get()) != signal.SIGTERM:
            # SIGINT is ignored: Ctrl-C reaches Nomad too, which then stops its plugins in order.
            if monitor.opened and caught in (signal.SIGUSR1, signal.SIGUSR2):
                monitor.opened.release_driver(settings.release_duration if caught == signal.SIGUSR1 else 0)
                start_or_run(plugin.devices.read, "refresh")
