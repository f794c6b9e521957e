"""`nvgpu-exporter snapshot`: one reading, on standard output."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Sequence
from typing import Annotated, Literal

from ..metrics import Exposition
from ..model import DriverState
from ..model.json import to_json
from ..monitor import Monitor
from ..runtime import logs
from ..settings.base import Flag
from ..settings.help import Usage
from ..settings.logs import LogSettings
from ..settings.monitor import SchemeSettings
from ..wiring.sampler import log_source
from ..wiring.schemes import build_schemes
from . import RATE_SECONDS, load_settings

_USAGE = Usage(
    "nvgpu-exporter snapshot",
    "Prints one reading. Exits with status 1 if the driver is down.",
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
    settings = load_settings(SnapshotSettings, arguments, _USAGE)
    logs.configure(settings.log_level, settings.log_format)
    schemes = build_schemes(settings)
    with Monitor.from_settings(settings) as monitor:
        log_source(settings)
        snapshot = monitor.snapshot()
        if any("gpm_supported" in gpu.readings for gpu in snapshot.gpus):  # GPM measures between two reads
            time.sleep(RATE_SECONDS)
            snapshot = monitor.snapshot()
    if settings.format == "json":
        print(json.dumps(to_json(snapshot), indent=2))
    else:
        sys.stdout.buffer.write(Exposition(schemes).render(snapshot)[0])
    return int(snapshot.driver.state is DriverState.DOWN)
