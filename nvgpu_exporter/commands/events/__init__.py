"""`nvgpu-exporter events`: what has happened to this node's GPUs, or to another's."""

from __future__ import annotations

import json
import math
import sys
import time
from collections.abc import Sequence
from typing import Annotated, Literal

from ...clients.http import Address
from ...model import NodeHistory
from ...model.json import encode
from ...runtime.errors import UserError
from ...settings.base import Flag
from ...settings.help import Usage
from ...settings.history import StateSettings
from ...settings.remote import RemoteSettings
from ...state.store import exporter_to_ask
from ...wiring.state import load_history
from .. import load_settings
from ..report.periods import parse_time, time_zone
from .text import history_text

_USAGE = Usage(
    "nvgpu-exporter events",
    "Prints the node's history: problems, Xids and whom they hit, boots, releases and changes of driver.",
    examples={
        "--since 12h": "What happened last night",
        "--gpu 3": "All that a vendor asks about GPU 3",
        "--exporter node-7 --format json": "Another node's history, as JSON",
    },
    groups={"What": "--gpu --since --until", "From where": "--state.dir --exporter", "Output": "--format --timezone"},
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
    exporter: Annotated[str, Flag("--exporter", "Ask this running exporter, and not the state folder.", "URL")] = ""
    format: Annotated[Literal["text", "json"], Flag("--format", "Print text or json.", "FORMAT")] = "text"


def main(arguments: Sequence[str]) -> int:
    settings = load_settings(EventsSettings, arguments, _USAGE)
    zone, now_seconds = time_zone(settings.timezone), math.ceil(time.time())
    since_seconds = parse_time(settings.since, zone, now_seconds) if settings.since else 0
    until_seconds = parse_time(settings.until, zone, now_seconds) if settings.until else math.inf
    history: NodeHistory | None
    if address := settings.exporter or exporter_to_ask(settings.state_dir):
        history = settings.client().history(Address.parse(address))
    else:
        folder, history = load_history(settings.state_dir)
    if history is None:
        raise UserError(f"there is no history in {folder.path}; start the exporter, or give its --state.dir")
    try:
        history = history.select(settings.gpu, since_seconds, until_seconds)
    except ValueError as error:
        raise UserError(str(error)) from None
    if settings.format == "json":
        print(json.dumps(encode(history), indent=2))
    else:
        text = history_text(history, zone, with_facts=bool(settings.gpu))
        sys.stdout.buffer.write(text.encode(sys.stdout.encoding, errors="replace"))
    return 0
