"""On the exporter's PYTHONPATH, this lets the storm move its wall clock without touching the machine's."""

import mmap
import os
import struct
import time
from pathlib import Path

with Path(os.environ["STORM_CLOCK_FILE"]).open("rb") as file:
    offset = mmap.mmap(file.fileno(), 8, prot=mmap.PROT_READ)
true_time = time.time
time.time = lambda: true_time() + struct.unpack_from("d", offset)[0]
