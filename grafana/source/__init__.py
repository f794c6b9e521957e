"""The source of the dashboards. `python3 -m grafana.source` writes the JSON files."""

import json
from pathlib import Path

from .fleet import FLEET
from .gpu import GPU
from .job import JOB
from .workloads import WORKLOADS

FILES = {
    Path(__file__).parents[1] / f"{name}.json": json.dumps(dashboard, indent=2) + "\n"
    for name, dashboard in {"fleet": FLEET, "gpu": GPU, "workloads": WORKLOADS, "job": JOB}.items()
}
