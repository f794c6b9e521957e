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
from ..settings.base import Flag, load
from ..settings.logs import LogSettings
from ..settings.monitor import SchemeSettings
from ..wiring.sampler import log_source
from ..wiring.schemes import build_schemes
from . import RATE_SECONDS


class SnapshotSettings(LogSettings, SchemeSettings):
    format: Annotated[Literal["metrics", "json"], Flag("--format", "Print metrics or json.", "FORMAT")] = "metrics"


def main(arguments: Sequence[str]) -> int:
    description = "Prints one reading. Exits with status 1 if the driver is down."
    settings = load(SnapshotSettings, arguments, "nvgpu-exporter snapshot", description)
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
