"""The source of the dashboards and their recording rules. `python3 -m grafana.source` writes the files."""

import json
from pathlib import Path

from .fleet import FLEET
from .gpu import GPU
from .job import JOB
from .records import RECORDS
from .workloads import WORKLOADS

FILES = {
    Path(__file__).parents[1] / f"{name}.json": json.dumps(dashboard, indent=2) + "\n"
    for name, dashboard in {"fleet": FLEET, "gpu": GPU, "workloads": WORKLOADS, "job": JOB}.items()
} | {Path(__file__).parents[2] / "deploy" / "prometheus" / "records.yml": RECORDS}
