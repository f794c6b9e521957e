"""The image's constraints file. test_image.py shows that it also covers the indirect dependencies."""

import re
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]


def test_each_dependency_is_pinned_to_a_version_that_the_project_allows():
    pins = dict(re.findall(r"^(\S+)==(\S+)$", (ROOT / "deploy/container/constraints.txt").read_text(), re.MULTILINE))
    declared = (ROOT / "pyproject.toml").read_text().partition("\ndependencies = [")[2].partition("\ndev = [")[0]
    needed = [Requirement(text) for text in re.findall(r'"([^"]+)"', declared) if not text.startswith("nvgpu-exporter")]
    assert {"uvicorn", "grpcio"} < {each.name for each in needed}
    unmet = [
        each for each in needed if not any(each.specifier.filter(pins.get(canonicalize_name(each.name), "").split()))
    ]
    assert unmet == [], "run .ci/pin-image"
