"""The kernel's own figures for a process and all that it started."""

import re
import time
from pathlib import Path

from tests.support.processes import children

_CPUCLOCK_SCHED = 2


def process_tree(pid):
    tree = [pid]
    for member in tree:
        tree += sorted(children(member))
    return tree


def cpu_seconds(pids):
    """User and system time of every thread, to the nanosecond: the clock that clock_getcpuclockid(3) names."""
    return sum(time.clock_gettime(~pid << 3 | _CPUCLOCK_SCHED) for pid in pids)


def memory_bytes(pids, measure):
    """`measure` is Rss, which counts a shared page once for each process, or Pss, which splits it among them."""
    texts = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return sum(int(re.search(rf"^{measure}: +(\d+) kB", text, re.MULTILINE)[1]) * 1024 for text in texts)
