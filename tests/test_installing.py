"""The package installs outside the checkout, and runs there."""

import subprocess
import sys
import sysconfig

import pytest

from tests.support.exporter import Metrics, environment
from tests.support.programs import ROOT, require


def succeed(*command, cwd):
    result = subprocess.run(list(map(str, command)), cwd=cwd, env=environment(), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def built_wheel(folder):
    succeed(sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}", cwd=ROOT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    require("git")
    return f"git+file://{ROOT}"


@pytest.mark.parametrize("origin", [built_wheel, git_url])
def test_it_runs_where_it_was_installed(tmp_path, origin):
    succeed(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    # The dependencies are borrowed from this environment, so that the test needs no network.
    [packages] = (tmp_path / "venv").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = tmp_path / "venv" / "bin" / "python"
    succeed(
        python,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--ignore-installed",
        origin(tmp_path),
        cwd=tmp_path,
    )
    assert str(packages) in succeed(python, "-c", "import nvgpu_exporter as n; print(n.__file__)", cwd=tmp_path)
    output = succeed(python.with_name("nvgpu-exporter"), "snapshot", "--demo", "--read-timeout=20s", cwd=tmp_path)
    assert Metrics(output).value("num_devices") == 8
