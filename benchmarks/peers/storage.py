"""What a sample costs on disk, by having Prometheus's own tool write real scrapes as a block."""

import json
import subprocess
import time

from .exporters import OUR_EXPORTER, RunningExporter
from .measures import INTERVAL_SECONDS, SPACING_SECONDS

_BLOCK_START_SECONDS = 1_800_000_000  # a multiple of two hours, so that one block holds them all


def bytes_per_sample(promtool, environment, folder, scrapes):
    """Chunks and index together. The scrapes are taken quickly, and stamped one interval apart."""
    samples, blocks = folder / "samples.txt", folder / "blocks"
    with RunningExporter(OUR_EXPORTER, environment) as exporter, samples.open("w") as file:
        for number in range(scrapes):
            time.sleep(SPACING_SECONDS)
            stamp = _BLOCK_START_SECONDS + number * INTERVAL_SECONDS
            file.writelines(f"{line} {stamp}\n" for line in exporter.scrape().series)
        file.write("# EOF\n")
    command = [promtool, "tsdb", "create-blocks-from", "openmetrics", samples, blocks]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    (meta,) = blocks.glob("*/meta.json")
    size_bytes = sum(path.stat().st_size for path in meta.parent.rglob("*") if path.is_file())
    return size_bytes / json.loads(meta.read_text())["stats"]["numSamples"]
