"""`pytest -m gpu`: this machine's readings against its nvidia-smi. test_comparison.py shows that this can fail."""

import shutil
import subprocess

import pytest

from tests.hardware import comparison

pytestmark = pytest.mark.gpu
_ATTEMPTS = 10


def run_nvidia_smi(*arguments):
    """A GPU without NVLink, or an old driver, refuses some of the questions. The report must not fail."""
    command = ["nvidia-smi", *arguments]
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check="-q" in arguments).stdout


def test_every_reading_is_what_nvidia_smi_shows(start_exporter):
    assert shutil.which("nvidia-smi"), "nvidia-smi is not on the PATH: these tests need an NVIDIA driver"
    exporter = start_exporter(*comparison.FLAGS)

    found = comparison.differences(lambda: comparison.fresh_snapshot(exporter), run_nvidia_smi, _ATTEMPTS)

    assert not found, "\n".join(f"{uuid} {key}: {said}" for (uuid, key), said in sorted(found.items()))
