"""docs/workloads.md, and its queries in the order in which it gives them."""

import re

from tests.support.programs import ROOT

PAGE = (ROOT / "docs/workloads.md").read_text()
GPU_HOURS, WASTED_HOURS, KWH, GPU_HOURS_FROM_BIRTH, ALLOCATED_BUT_IDLE = re.findall(r"```promql\n(.*?)```", PAGE, re.S)
