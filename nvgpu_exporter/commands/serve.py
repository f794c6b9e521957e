"""`nvgpu-exporter`: serves until it is told to stop."""

from __future__ import annotations

import gc
import logging
import os
import signal
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Annotated

from prometheus_client.process_collector import ProcessCollector
from prometheus_client.registry import Collector

from .. import __version__
from ..metrics.collector import LogCollector
from ..monitor import Monitor
from ..runtime import logs
from ..runtime.signals import SignalQueue
from ..runtime.threads import start_thread
from ..settings.base import load
from ..settings.help import Usage
from ..settings.history import READ_INTERVAL, HistoryUse
from ..settings.logs import LogSettings
from ..settings.monitor import MonitorSettings
from ..settings.service import ServiceSettings
from ..settings.values import OptionalDuration, duration
from ..settings.web import WebSettings
from ..wiring.sampler import log_source
from ..wiring.web import build_web_server
from ..wiring.workloads import describe_redaction
from . import COMMANDS

log = logging.getLogger(__name__)

_WEB_FAILED = 255  # no signal has this number
_OBJECTS_BETWEEN_COLLECTIONS = 5000  # a scrape makes a few thousand and frees them all; the default is 700
_USAGE = Usage(
    "nvgpu-exporter",
    "\n".join(
        [
            "Serves Prometheus metrics for this machine's NVIDIA GPUs.\n\nOther commands (each has its own --help):",
            *(f"  {command:11} {text}" for command, text in COMMANDS.items()),
            f"  {'--version':11} print the version",
        ]
    ),
    examples={
        "": "Serve this machine's GPUs, with a status page at http://localhost:9445",
        "--demo --demo.fault overheat:3": "Try it on a simulated node with one hot GPU; --help-all lists the faults",
        "--compat dcgm --web.listen-address :9400": "Replace dcgm-exporter, and keep its dashboards",
    },
    groups={
        "Serving": "--web.listen-address --web.config.file --compat",
        "Reading": "--read-timeout --node-name",
        "Who uses the GPUs": "--workloads.labels --collector.processes --path.rootfs",
        "History": "--state.dir --read-interval",
        "Without a GPU": "--demo --replay",
        "Publishing": "--notify.url --kubernetes.node-condition",
        "Logging": "--log.level --log.format",
    },
)


class ServeSettings(ServiceSettings, LogSettings, MonitorSettings, WebSettings):
    """The settings of the exporter."""

    read_interval: Annotated[OptionalDuration, READ_INTERVAL] = duration("30s")

    @property
    def history_use(self) -> HistoryUse:
        return HistoryUse.WRITE

    @property
    def local_address(self) -> str:
        host, _, port = self.web_listen_address.rpartition(":")
        return f"{'localhost' if host in ('', '0.0.0.0', '[::]') else host}:{port}"


def main(arguments: Sequence[str]) -> int:
    signals = SignalQueue()
    settings = load(ServeSettings, arguments, _USAGE)
    log_handler = logs.configure_for_service(settings.log_level, settings.log_format)
    collectors: list[Collector] = [ProcessCollector(registry=None)]
    if not settings.compat_only:
        collectors.append(LogCollector(log_handler))
    status = _serve(settings, collectors, signals)
    if settings.publishes:
        # A publisher may be waiting for a frozen server. An orderly exit would free OpenSSL under its threads.
        log_handler.flush()
        os._exit(status)
    return status


def _serve(settings: ServeSettings, collectors: Sequence[Collector], signals: SignalQueue) -> int:
    with ExitStack() as running:
        server = build_web_server(settings)
        monitor = running.enter_context(Monitor.from_settings(settings, collectors))
        run_web = partial(server.run, monitor.app)
        log.info("nvgpu-exporter %s on node %s", __version__, settings.node_name)
        log_source(settings)
        log.info("%s", describe_redaction(settings))
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        monitor.request()  # lists the GPUs, so that we notice if one disappears before the first scrape
        start_thread(partial(_run_web, run_web, signals), "web")
        running.callback(server.stop)
        return _wait(settings, monitor, signals)


def _run_web(run: Callable[[], None], signals: SignalQueue) -> None:
    try:
        run()
    except Exception:
        log.exception("the web server failed")
        signals.put(_WEB_FAILED)


def _wait(settings: ServeSettings, monitor: Monitor, signals: SignalQueue) -> int:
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
        elif caught == signal.SIGHUP:
            log.info("SIGHUP is ignored: the web config reloads by itself, and other settings need a restart")
        elif caught:
            log.info("stopping")
            return int(caught == _WEB_FAILED)
