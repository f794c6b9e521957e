"""`nvgpu-exporter`: serves until it is told to stop."""

from __future__ import annotations

import gc
import logging
import os
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from prometheus_client.process_collector import ProcessCollector
from prometheus_client.registry import Collector

from .. import __version__
from ..metrics import Exposition
from ..runtime import logs
from ..sampler import Sampler
from ..settings.base import load
from ..settings.publish import PublishSettings
from ..settings.service import ServiceSettings
from ..settings.web import WebSettings
from . import COMMANDS
from .exposed import Exposed
from .reading import log_source, open_sampler
from .schemes import SchemeSettings, build_schemes
from .signals import Signals
from .web import build_web_server
from .workloads import describe_exposure, exposure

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


class ServeSettings(PublishSettings, ServiceSettings, SchemeSettings, WebSettings):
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
        sampler = running.enter_context(open_sampler(settings))
        others: list[Collector] = [ProcessCollector(registry=None)]
        publishers = None
        if settings.publishes:
            from .publishers import build_publishers

            publishers = build_publishers(settings, sampler, settings.node_name, settings.path_procfs)
            others.append(publishers)
        exposition = Exposition(build_schemes(settings), others)
        server = build_web_server(settings, Exposed(sampler, exposure(settings)), exposition.render)
        log.info("nvgpu-exporter %s on node %s", __version__, settings.node_name)
        log_source(settings)
        log.info("%s", describe_exposure(settings))
        gc.freeze()  # what start-up made stays, so the collector need not walk it again
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        sampler.request()  # takes stock of the GPUs, so that one that vanishes before the first scrape is missed
        threading.Thread(target=_run_web, args=(server.run, signals), name="web", daemon=True).start()
        running.callback(server.stop)
        if publishers:
            running.enter_context(publishers)
        return _wait(settings, sampler, signals)


def _run_web(run: Callable[[], None], signals: Signals) -> None:
    try:
        run()
    except Exception:
        log.exception("the web server failed")
        signals.put(_WEB_FAILED)


def _wait(settings: ServeSettings, sampler: Sampler, signals: Signals) -> int:
    limit_seconds = settings.exit_after_driver_down
    while True:
        if limit_seconds and sampler.driver_down_seconds() >= limit_seconds:
            log.error("exiting, since the driver has been down for %g s", limit_seconds)
            return 1
        caught = signals.get(limit_seconds and max(0.05, limit_seconds - sampler.driver_down_seconds()))
        if caught == signal.SIGUSR1:
            sampler.release_driver(settings.release_duration)
        elif caught == signal.SIGUSR2:
            sampler.release_driver(0)
        elif caught:
            log.info("stopping")
            return int(caught == _WEB_FAILED)
