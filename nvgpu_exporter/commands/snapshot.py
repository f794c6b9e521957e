"""`nvgpu-exporter snapshot`: one reading, on standard output."""

from __future__ import annotations

import json
import logging
import sys
import time
from collections.abc import Sequence
from typing import Annotated, Literal

from ..metrics import Exposition
from ..model import DriverState, Snapshot, Status
from ..model.json import to_json
from ..monitor import Monitor
from ..runtime import logs
from ..settings.base import Flag, load
from ..settings.help import Usage
from ..settings.logs import LogSettings
from ..settings.monitor import SchemeSettings
from ..wiring.sampler import log_source
from ..wiring.schemes import build_schemes
from . import RATE_SECONDS

log = logging.getLogger(__name__)

_SLOW_SECONDS = 30.0
_USAGE = Usage(
    "nvgpu-exporter snapshot",
    "Prints one reading. A slow driver gets 30 s, unless --read-timeout is given. "
    "Exits with status 1 if the driver is down.",
    examples={
        "": "Print what a scrape would get",
        "--format json --collector.processes": "Print JSON, with each GPU's processes",
        "--replay node-7.xml": "Print the metrics of a saved `nvidia-smi -q -x`",
    },
    groups={
        "Output": "--format --compat --workloads.labels --collector.processes",
        "Reading": "--read-timeout --collector.disable --collector.enable",
        "Without a GPU": "--demo --demo.fault --replay",
    },
)


class SnapshotSettings(LogSettings, SchemeSettings):
    """The output of `snapshot`."""

    format: Annotated[Literal["metrics", "json"], Flag("--format", "Print metrics or json.", "FORMAT")] = "metrics"


def main(arguments: Sequence[str]) -> int:
    settings = load(SnapshotSettings, arguments, _USAGE)
    logs.configure(settings.log_level, settings.log_format)
    schemes = build_schemes(settings)
    snapshot = _read(settings)
    log_source(settings)
    if _is_cut_short(snapshot) and "read_timeout" not in settings.model_fields_set:
        log.warning("the driver is slow; reading again, for up to %g s", _SLOW_SECONDS)
        snapshot = _read(settings.model_copy(update={"read_timeout": _SLOW_SECONDS}))
    if settings.format == "json":
        print(json.dumps(to_json(snapshot), indent=2))
    else:
        sys.stdout.buffer.write(Exposition(schemes).render(snapshot)[0])
    return int(snapshot.driver.state is DriverState.DOWN)


def _read(settings: SnapshotSettings) -> Snapshot:
    with Monitor.from_settings(settings) as monitor:
        snapshot = monitor.snapshot()
        if any("gpm_supported" in gpu.readings for gpu in snapshot.gpus):  # GPM measures between two reads
            time.sleep(RATE_SECONDS)
            return monitor.snapshot()
        may_hang = _is_cut_short(snapshot) and "read_timeout" not in settings.model_fields_set  # the next read tells
        return monitor.snapshot() if may_hang else snapshot


def _is_cut_short(snapshot: Snapshot) -> bool:
    """Only for want of time. A call that hangs is a finding, and is not waited for."""
    if snapshot.stalled_seconds is not None or any(gpu.stuck_seconds for gpu in snapshot.gpus):
        return False
    is_opening = snapshot.driver.reason in ("starting", "timeout")
    is_up = snapshot.driver.state is DriverState.UP
    return is_opening or (is_up and any(gpu.skipped_readings or gpu.status is Status.UNREAD for gpu in snapshot.gpus))
