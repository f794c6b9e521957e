"""`nvgpu-exporter`: serves until it is told to stop."""

from __future__ import annotations

import gc
import logging
import os
import signal
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

from prometheus_client.process_collector import ProcessCollector

from .. import __version__
from ..monitor import Monitor
from ..runtime import logs
from ..runtime.signals import Signals
from ..runtime.threads import start_thread
from ..settings.base import load
from ..settings.logs import LogSettings
from ..settings.monitor import MonitorSettings
from ..settings.service import ServiceSettings
from ..settings.web import WebSettings
from ..wiring.sampler import log_source
from ..wiring.web import build_web_server
from ..wiring.workloads import describe_redaction
from . import COMMANDS

log = logging.getLogger(__name__)

_WEB_FAILED = 255  # no signal has this number
_OBJECTS_BETWEEN_COLLECTIONS = 5000  # a scrape makes a few thousand and frees them all; the default is 700
_DESCRIPTION = "\n".join(
    [
        "Serves Prometheus metrics for this machine's NVIDIA GPUs.\n\nother commands (each has its own --help):",
        *(f"  {command:11} {text}" for command, text in COMMANDS.items()),
        f"  {'--version':11} print the version",
    ]
)


class ServeSettings(ServiceSettings, LogSettings, MonitorSettings, WebSettings):
    pass


def main(arguments: Sequence[str]) -> int:
    # Caught from the start, since as pid 1 an uncaught SIGTERM is ignored, and elsewhere SIGUSR1 kills.
    signals = Signals(signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2)
    settings = load(ServeSettings, arguments, description=_DESCRIPTION)
    logs.configure(settings.log_level, settings.log_format)
    status = _serve(settings, signals)
    if settings.publishes:
        # A publisher may be waiting for a frozen server. An orderly exit would free OpenSSL under its threads.
        os._exit(status)
    return status


def _serve(settings: ServeSettings, signals: Signals) -> int:
    with ExitStack() as running:
        server = build_web_server(settings)
        monitor = running.enter_context(Monitor.from_settings(settings, [ProcessCollector(registry=None)]))
        run_web = partial(server.run, monitor.app)
        log.info("nvgpu-exporter %s on node %s", __version__, settings.node_name)
        log_source(settings)
        log.info("%s", describe_redaction(settings))
        gc.freeze()  # what start-up made stays, so the collector need not walk it again
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        monitor.request()  # takes stock of the GPUs, so that one that vanishes before the first scrape is missed
        start_thread(partial(_run_web, run_web, signals), "web")
        running.callback(server.stop)
        return _wait(settings, monitor, signals)


def _run_web(run: Callable[[], None], signals: Signals) -> None:
    try:
        run()
    except Exception:
        log.exception("the web server failed")
        signals.put(_WEB_FAILED)


def _wait(settings: ServeSettings, monitor: Monitor, signals: Signals) -> int:
    limit_seconds = settings.exit_after_driver_down
    while True:
        if limit_seconds and monitor.driver_down_seconds() >= limit_seconds:
            log.error("exiting, since the driver has been down for %g s", limit_seconds)
            return 1
        caught = signals.get(limit_seconds and max(0.05, limit_seconds - monitor.driver_down_seconds()))
        if caught == signal.SIGUSR1:
            monitor.release_driver(settings.release_duration)
        elif caught == signal.SIGUSR2:
            monitor.release_driver(0)
        elif caught:
            log.info("stopping")
            return int(caught == _WEB_FAILED)
