"""`nvgpu-exporter top`: what is allocated beside what is used, for a machine or a cluster."""

from __future__ import annotations

import gc
import io
import json
import logging
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NoReturn

from pydantic import model_validator

from ...clients.http import Address
from ...clients.prometheus import PROMETHEUS_PORT, Prometheus
from ...monitor import Monitor
from ...runtime import logs
from ...runtime.errors import UserError
from ...runtime.threads import start_or_run
from ...settings.base import load
from ...settings.help import Usage
from ...settings.logs import LogSettings
from ...settings.monitor import SamplerSettings
from ...settings.remote import RemoteSettings, read_addresses
from ...wiring.local_exporter import local_exporter
from .. import RATE_SECONDS, print_error
from ..table import Cell, Line, Screen, paragraph
from ..terminal import Frame, Output
from .cluster.api import Cluster
from .exporters import Exporters
from .filters import Filters
from .fleet import Fleet, Node
from .join import join
from .prometheus import read_nodes
from .settings import TopSourceSettings, TopViewSettings
from .snapshots import node_of
from .views.document import document
from .views.page import View, page

_YOUNG_OBJECTS = 200_000
_USAGE = Usage(
    "nvgpu-exporter top",
    "Shows what is allocated beside what is used. With no source, it reads this machine.",
    examples={
        "--watch": "Watch this machine",
        "--prometheus http://prometheus:9090 --sick": "List what is broken in the fleet, and what to do",
        "--exporter node-1,node-2 --free 40GiB": "Find a GPU with room for a 40 GiB job",
        "--prometheus http://prometheus:9090 --kubernetes --idle": "List the pods that hold a GPU and do not use it",
    },
    groups={
        "Sources": "--exporter --exporter.file --prometheus --kubernetes --demo",
        "Filters": "--node --namespace --user --job --pod --sick --free --idle",
        "Output": "--by --details --watch --format",
        "Reaching a server": "--remote.timeout --remote.username --remote.password-file --remote.ca-file",
    },
)


class TopSettings(LogSettings, SamplerSettings, RemoteSettings, TopViewSettings, TopSourceSettings):
    """All the flags of `top`."""

    @property
    def reads_use(self) -> bool:
        return not self.kubernetes or self.reads_exporters or bool(self.prometheus) or self.source != "nvml"

    @model_validator(mode="after")
    def _one_source_of_use(self) -> TopSettings:
        if self.source != "nvml" and (self.prometheus or self.reads_exporters):
            raise ValueError(f"--{self.source} cannot be used with --prometheus or --exporter")
        if (self.user or self.idle or self.job or self.sick) and not self.reads_use:
            raise ValueError(
                "--user, --job, --idle and --sick need readings, which Kubernetes lacks; add --prometheus or --exporter"
            )
        if self.sick and self.free is not None:
            raise ValueError("--sick and --free cannot be used together")
        return self


def main(arguments: Sequence[str]) -> int:
    settings = load(TopSettings, arguments, _USAGE)
    logs.configure(settings.log_level, settings.log_format)
    if "log_level" not in settings.model_fields_set:  # the table says what the exporter's log would
        logging.getLogger("nvgpu_exporter").setLevel(logging.CRITICAL)
    gc.set_threshold(_YOUNG_OBJECTS)  # a fleet's JSON is millions of objects, and none of them is in a cycle
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    filters, view = _filters(settings), _view(settings)
    with ExitStack() as stack:
        read = partial(_read, _open_use(settings, stack), _open_cluster(settings), filters)
        fleet, output = read(), Output()
        if settings.watch:
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so the terminal is restored
            if settings.format == "json" or not output.can_redraw:
                _repeat(fleet, read, partial(_print, settings, output, view), settings.watch)
            logging.root.handlers = [logging.NullHandler()]  # a log line would tear the screen
            output.watch(partial(_framed, fleet, view), partial(_next_frame, read, view), settings.watch)
            return 0
        _print(settings, output, view, fleet)
    nothing_read = bool(fleet.nodes) and all(node.is_unread and not node.allocation for node in fleet.nodes)
    return int(nothing_read and not fleet.nothing_matches)


def _filters(settings: TopSettings) -> Filters:
    return Filters(
        nodes=settings.node,
        namespaces=settings.namespace,
        users=settings.user,
        free_bytes=settings.free,
        idle=settings.idle,
        jobs=settings.job,
        pods=settings.pod,
        sick=settings.sick,
    )


def _view(settings: TopSettings) -> View:
    view = View(
        by=settings.by or ("problem" if settings.sick else "gpu" if settings.reads_use else "node"),
        details=settings.details or bool(settings.job or settings.pod),  # on a shared GPU, only these show its own use
        show_free=settings.free is not None,
        when_empty=_when_empty(settings),
        problems_first=bool(settings.watch),
    )
    is_only_sick = _filters(settings) == Filters(sick=True)
    return view._replace(when_no_match="No GPU that could be read has a problem.") if is_only_sick else view


def _open_use(settings: TopSettings, stack: ExitStack) -> Callable[[], list[Node]] | None:
    if settings.prometheus:
        return partial(read_nodes, Prometheus(settings.client(), Address.parse(settings.prometheus, PROMETHEUS_PORT)))
    if settings.reads_exporters:
        listed = read_addresses(settings.exporter_file) if settings.exporter_file else []
        return Exporters(settings.client(), [*map(Address.parse, settings.exporter), *listed]).read
    if not settings.reads_use:
        return None
    # Only a running exporter knows how long a tenant has been idle. But it shows owners by its own flags.
    wants_details = settings.details and not settings.model_fields_set & {"workloads_labels", "collector_processes"}
    if settings.has_state_folder and (address := local_exporter(settings.state_dir, even_if_saved=wants_details)):
        read = Exporters(settings.client(), [Address.parse(address)]).read
        if read()[0].source == settings.source:
            return read
    return _this_machine(stack.enter_context(Monitor.from_settings(settings)))


def _this_machine(monitor: Monitor) -> Callable[[], list[Node]]:
    # A MIG instance's utilization is measured between two reads.
    if any(gpu.mig_instances and "gpm_supported" in gpu.readings for gpu in monitor.snapshot().gpus):
        time.sleep(RATE_SECONDS)
    return lambda: [node_of(monitor.snapshot())]


def _open_cluster(settings: TopSettings) -> Cluster | None:
    if not settings.kubernetes:
        return None
    return Cluster(settings.kubeconfig, settings.context, settings.gpushare_unit, settings.remote_timeout)


def _read(read_use: Callable[[], list[Node]] | None, cluster: Cluster | None, filters: Filters) -> Fleet:
    use = start_or_run(read_use) if read_use else None
    allocations = cluster.read() if cluster else None
    fleet = join(use.result() if use else None, allocations)
    filters.apply(fleet)
    return fleet


def _when_empty(settings: TopSettings) -> str:
    if settings.kubernetes:
        return "The cluster has no GPU nodes: none offers nvidia.com/* or aliyun.com/gpu-mem, or is known to HAMi."
    return "This Prometheus has no nvidia_gpu_node_info series; check that it scrapes nvgpu-exporter."


def _print(settings: TopSettings, output: Output, view: View, fleet: Fleet) -> None:
    for warning in fleet.warnings:
        print_error(f"warning: {warning}")
    if settings.format == "json":
        print(json.dumps(document(fleet)))
    else:
        output.show(partial(page, fleet, view))
        print(end="\n" if settings.watch else "")
    sys.stdout.flush()


def _repeat(
    fleet: Fleet, read: Callable[[], Fleet], show: Callable[[Fleet], None], interval_seconds: float
) -> NoReturn:
    show(fleet)
    while True:
        time.sleep(interval_seconds)
        try:
            show(read())
        except UserError as error:
            print_error(error)


def _framed(fleet: Fleet, view: View, screen: Screen) -> list[Line]:
    warnings = [line for text in fleet.warnings for line in paragraph(Cell(f"warning: {text}", "yellow"), screen)]
    return page(fleet, view, screen) + warnings


def _next_frame(read: Callable[[], Fleet], view: View) -> Frame:
    """A read that fails takes the place of the last one, which would pass for fresh."""
    try:
        return partial(_framed, read(), view)
    except UserError as error:
        return partial(paragraph, Cell(str(error), "red"))
