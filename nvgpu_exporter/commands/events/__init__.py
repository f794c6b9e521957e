"""`nvgpu-exporter events`: what has happened to this node's GPUs, or to another's."""

from __future__ import annotations

import json
import math
import sys
import time
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from ...clients.http import Address
from ...host.machine import read_boot_id, read_host_facts
from ...model import NodeHistory
from ...model.history import NODE
from ...model.json import encode
from ...model.redaction import redact_history
from ...runtime.errors import UserError
from ...runtime.logs import printable
from ...runtime.threads import start_or_run
from ...settings.base import Flag, load
from ...settings.help import Usage
from ...settings.history import StateSettings
from ...settings.remote import RemoteSettings
from ...settings.values import Addresses
from ...wiring.local_exporter import local_exporter
from ...wiring.state import load_history
from .. import print_error
from ..report.periods import parse_time, time_zone
from .text import history_text

_USAGE = Usage(
    "nvgpu-exporter events",
    "Prints the node's history: problems, Xids and who was affected, boots, releases and changes of driver.",
    examples={
        "--since 12h": "What happened last night",
        "--gpu 3": "All that a vendor asks about GPU 3",
        "--exporter node-7 --format json": "Another node's history, as JSON",
    },
    groups={
        "What": "--gpu --since --until --names",
        "From where": "--state.dir --exporter",
        "Output": "--format --timezone",
    },
    operand="--gpu",
)


class EventsSettings(RemoteSettings, StateSettings):
    """The settings of `events`."""

    gpu: Annotated[
        str, Flag("--gpu", "Only this GPU, with its serial number and error counts: an index, UUID or address.", "GPU")
    ] = ""
    since: Annotated[
        str, Flag("--since", "Only from this time: 2026-03-01, 2026-03-01T14:30, or 12h (ago).", "TIME")
    ] = ""
    until: Annotated[str, Flag("--until", "Only up to this time.", "TIME")] = ""
    timezone: Annotated[str, Flag("--timezone", "The zone of all times, such as Europe/Berlin.", "ZONE")] = "UTC"
    exporter: Annotated[
        Addresses, Flag("--exporter", "Ask these running exporters, and not the state folder.", "URL", repeatable=True)
    ] = ()
    names: Annotated[
        bool, Flag("--names", "With --gpu, also show the names of users, programs and pods. A vendor needs none.")
    ] = False
    format: Annotated[Literal["text", "json"], Flag("--format", "Print text or json.", "FORMAT")] = "text"


def main(arguments: Sequence[str]) -> int:
    settings = load(EventsSettings, arguments, _USAGE)
    zone, now_seconds = time_zone(settings.timezone), math.ceil(time.time())
    since_seconds = parse_time(settings.since, zone, now_seconds) if settings.since else 0
    until_seconds = parse_time(settings.until, zone, now_seconds) if settings.until else math.inf
    histories, status = [], 0
    for read in _readers(settings):
        try:
            history = read.result().select(settings.gpu, since_seconds, until_seconds)
        except (ValueError, UserError) as error:
            if len(settings.exporter) <= 1:
                raise UserError(str(error)) from None
            if isinstance(error, UserError):  # a node that lacks the GPU is no error
                print_error(error)
                status = 2
            continue
        is_for_a_vendor = settings.gpu not in ("", NODE) and not settings.names
        histories.append(redact_history(history, ["slurm_job"], with_pids=False) if is_for_a_vendor else history)
    if not histories and not status:
        raise UserError(f"none of these nodes has a GPU {settings.gpu!r:.80}")
    if settings.format == "json":
        nodes = [encode(history) for history in histories]
        print(json.dumps({"nodes": nodes} if len(settings.exporter) > 1 else nodes[0], indent=2))
        return status
    texts = [history_text(history, zone, with_facts=bool(settings.gpu)) for history in histories]
    if len(settings.exporter) > 1:
        texts = [f"{printable(history.node)}\n{text}" for history, text in zip(histories, texts, strict=True)]
    sys.stdout.buffer.write("\n".join(texts).encode(sys.stdout.encoding, errors="replace"))
    return status


def _readers(settings: EventsSettings) -> list[Future[NodeHistory]]:
    local = None if settings.exporter else local_exporter(settings.state_dir)
    if addresses := [Address.parse(text) for text in ([local] if local else settings.exporter)]:
        client = settings.client()
        return [start_or_run(partial(client.history, address)) for address in addresses]
    return [start_or_run(partial(_saved_history, settings))]


def _saved_history(settings: EventsSettings) -> NodeHistory:
    folder, history = load_history(settings.state_dir)
    if history is None:
        raise UserError(f"there is no history in {folder.path}; start the exporter, or give its --state.dir")
    is_this_boot = any(gpu.boot_id == read_boot_id() for gpu in history.gpus)
    # Root may read more of the machine than the exporter's user could.
    return replace(history, host=read_host_facts(Path("/sys")) | dict(history.host)) if is_this_boot else history
