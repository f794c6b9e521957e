"""`nvgpu-exporter check`: each GPU's verdict, and an exit status that schedulers and Nagios understand."""

from __future__ import annotations

import io
import json
import logging
import sys
from collections.abc import Sequence

from ..clients.http import Address, RemoteError
from ..health.checkup import UNKNOWN_EXIT_STATUS, Checkup, check_node
from ..health.report import as_json, as_text
from ..model import Snapshot
from ..monitor import Monitor
from ..runtime import logs
from ..runtime.errors import UserError
from ..settings.base import load
from ..settings.check import VerdictSettings
from ..settings.logs import LogSettings
from ..settings.monitor import SamplerSettings
from ..settings.remote import RemoteSettings
from . import print_error

log = logging.getLogger(__name__)

_DESCRIPTION = "Prints each GPU's health and what to do. Exits with 0 ok, 1 degraded, 2 failed, 3 unknown or misused."
_TRANSIT_SECONDS = 2.0
"""A running exporter may itself wait a whole read timeout for the driver."""


class CheckSettings(RemoteSettings, LogSettings, SamplerSettings, VerdictSettings):
    pass


def main(arguments: Sequence[str]) -> int:
    # Anything that goes wrong here must end in 3: the usual 1 or 2 would pass for a verdict on the GPUs.
    try:
        settings = load(CheckSettings, arguments, "nvgpu-exporter check", _DESCRIPTION)
        logs.configure(settings.log_level, settings.log_format)
        if "log_level" not in settings.model_fields_set:
            logging.disable(logging.ERROR)  # the report says all that the log would, and scripts join the two
        checkup = _check(settings)
        report = json.dumps(as_json(checkup), indent=2) + "\n" if settings.format == "json" else as_text(checkup)
    except UserError as error:
        print_error(error)
        return UNKNOWN_EXIT_STATUS
    except Exception:
        log.critical("the check itself failed", exc_info=True)
        return UNKNOWN_EXIT_STATUS
    _print(report)
    return checkup.exit_status


def _print(report: str) -> None:
    """The verdict stands even if nobody can be told: the output may be closed, or a log on a full disk."""
    try:
        sys.stdout.buffer.write(report.encode(sys.stdout.encoding, errors="replace"))
        sys.stdout.flush()
    except OSError:
        sys.stdout = io.StringIO()  # or the flush at exit would fail, and change the status


def _check(settings: CheckSettings) -> Checkup:
    try:
        snapshot = _ask_exporter(settings) if settings.exporter else _ask_driver(settings)
    except RemoteError as error:
        return Checkup(None, str(error))
    return check_node(snapshot, settings.expect_gpus)


def _ask_exporter(settings: CheckSettings) -> Snapshot:
    if settings.source != "nvml":
        raise UserError(f"--exporter and --{settings.source} cannot be used together")
    if "remote_timeout" not in settings.model_fields_set:
        settings = settings.model_copy(update={"remote_timeout": settings.read_timeout + _TRANSIT_SECONDS})
    return settings.client().snapshot(Address.parse(settings.exporter))


def _ask_driver(settings: CheckSettings) -> Snapshot:
    # There is only this one read: no fault gets time to pass, and what no rule needs is not worth a call.
    one_look = {
        "health_stuck_timeout": 0.0,
        "health_fabric_timeout": 0.0,
        "kernel_log": False,
        "collector_disable": (*settings.collector_disable, "workloads", "gpm", "peaks", "mig"),
    }
    with Monitor.from_settings(settings.model_copy(update=one_look)) as monitor:
        return monitor.snapshot()
