"""The workflows: actionlint reads them all, and the release's steps that need no GitHub are run."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from nvgpu_exporter import __version__
from tests.deploy.rendered import CHART, output
from tests.support.programs import ROOT, require

WORKFLOW = ROOT / ".github" / "workflows" / "release.yml"


def run_step(name, folder, **variables):
    steps = [step for job in yaml.safe_load(WORKFLOW.read_text())["jobs"].values() for step in job.get("steps", ())]
    (script,) = [step["run"] for step in steps if step.get("name", "").startswith(name)]
    env = os.environ | variables | {"PATH": f"{Path(require('helm')).parent}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=folder, env=env, capture_output=True)


def test_actionlint_finds_nothing():
    assert output("actionlint", *WORKFLOW.parent.glob("*.yml"), cwd=ROOT) == ""


def test_a_release_needs_the_tests_on_the_oldest_and_newest_python_that_we_support():
    jobs = yaml.safe_load(WORKFLOW.read_text())["jobs"]
    assert [name for name, job in jobs.items() if "needs" not in job] == ["test"]
    tested = yaml.safe_load((ROOT / jobs["test"]["uses"]).read_text())["jobs"]["tests"]["strategy"]["matrix"]["python"]
    supported = re.findall(r"Python :: (3\.\d+)", (ROOT / "pyproject.toml").read_text())
    assert tested == [supported[0], supported[-1]]


@pytest.mark.parametrize(("tag", "status"), [(f"v{__version__}", 0), ("v99.0.0", 1)])
def test_only_the_tag_of_this_version_is_released(tag, status):
    assert run_step("Refuse a tag", ROOT, GITHUB_REF_NAME=tag).returncode == status


def test_the_released_chart_needs_no_value(tmp_path):
    shutil.copytree(CHART, tmp_path / CHART.relative_to(ROOT))
    github = {"GITHUB_SERVER_URL": "https://git.example", "GITHUB_REPOSITORY": "Org/gpu", "GITHUB_REF_NAME": "v1.0.0"}
    assert run_step("Package the chart", tmp_path, REGISTRY="registry.example/org", **github).returncode == 0
    text = output("helm", "template", *tmp_path.glob("dist/*.tgz"), "--set=prometheusRule.enabled=true")
    assert f'image: "registry.example/org/nvgpu-exporter:{__version__}"' in text
    assert "runbook_url: https://git.example/Org/gpu/blob/v1.0.0/docs/alerts.md#gpulost" in text
