"""`nvgpu-exporter check`: each GPU's verdict, and an exit status that schedulers and Nagios understand."""

from __future__ import annotations

import io
import json
import logging
import sys
from collections.abc import Sequence

from pydantic import model_validator

from ..clients.http import Address, RemoteError
from ..health.node_health import UNKNOWN_EXIT_STATUS, NodeHealth, check_node
from ..health.report import as_json, as_text
from ..model import Snapshot
from ..monitor import Monitor
from ..runtime import logs
from ..runtime.errors import UserError
from ..settings.check import VerdictSettings
from ..settings.help import Usage
from ..settings.logs import LogSettings
from ..settings.monitor import SamplerSettings
from ..settings.remote import RemoteSettings
from . import load_settings, print_error

log = logging.getLogger(__name__)

_USAGE = Usage(
    "nvgpu-exporter check",
    "Prints each GPU's health and what to do. Exits with 0 ok, 1 degraded, 2 failed, 3 unknown or misused.",
    examples={
        "--expect-gpus 8": "Ask the driver, and fail if a GPU is missing",
        "--exporter localhost": "Ask the running exporter, which remembers earlier faults",
        "--demo --demo.fault lost:2": "See what a failed GPU looks like",
    },
    groups={
        "Checking": "--exporter --expect-gpus --format --read-timeout",
        "Reaching an exporter": "--remote.timeout --remote.username --remote.password-file --remote.ca-file",
        "Without a GPU": "--demo --demo.fault --replay",
    },
)
_TRANSIT_SECONDS = 2.0
"""A running exporter may itself wait a whole read timeout for the driver."""


class CheckSettings(RemoteSettings, LogSettings, SamplerSettings, VerdictSettings):
    """The settings of `check`."""

    @model_validator(mode="after")
    def _exporter_or_simulator(self) -> CheckSettings:
        if self.exporter and self.source != "nvml":
            raise ValueError(f"--exporter and --{self.source} cannot be used together")
        return self


def main(arguments: Sequence[str]) -> int:
    # Anything that goes wrong here must end in 3: the usual 1 or 2 would pass for a verdict on the GPUs.
    try:
        settings = load_settings(CheckSettings, arguments, _USAGE)
        logs.configure(settings.log_level, settings.log_format)
        if "log_level" not in settings.model_fields_set:
            logging.disable(logging.ERROR)  # the report says all that the log would, and scripts join the two
        node = _check(settings)
        report = json.dumps(as_json(node), indent=2) + "\n" if settings.format == "json" else as_text(node)
    except UserError as error:
        print_error(error)
        return UNKNOWN_EXIT_STATUS
    except Exception:
        log.critical("the check itself failed", exc_info=True)
        return UNKNOWN_EXIT_STATUS
    _print(report)
    return node.exit_status


def _print(report: str) -> None:
    """The verdict stands even if nobody can be told: the output may be closed, or a log on a full disk."""
    try:
        sys.stdout.buffer.write(report.encode(sys.stdout.encoding, errors="replace"))
        sys.stdout.flush()
    except OSError:
        sys.stdout = io.StringIO()  # or the flush at exit would fail, and change the status


def _check(settings: CheckSettings) -> NodeHealth:
    try:
        snapshot = _ask_exporter(settings) if settings.exporter else _ask_driver(settings)
    except RemoteError as error:
        return NodeHealth(None, str(error))
    return check_node(snapshot, settings.expect_gpus)


def _ask_exporter(settings: CheckSettings) -> Snapshot:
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
