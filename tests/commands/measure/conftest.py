import json

import pytest

from tests.support import gpu_job
from tests.support.exporter import run


@pytest.fixture(scope="session")
def job_library(tmp_path_factory):
    return gpu_job.build(tmp_path_factory.mktemp("job-driver"))


@pytest.fixture
def variables(job_library, tmp_path, monkeypatch):
    """For a node with three GPUs. This process can use them too, as a neighbour."""
    monkeypatch.setenv("NVML_STUB_JOB_FOLDER", str(tmp_path))
    return gpu_job.environment(job_library, tmp_path, gpus=3, switches=tmp_path)


@pytest.fixture
def measure(variables):
    """The JSON of a job, which must also have got its own exit status."""

    def measure(code, *flags, status=0, env=None):
        result = run("measure", "--format", "json", *flags, "--", *gpu_job.command(code), env=variables | (env or {}))
        assert result.returncode == status, result.stderr
        found = json.loads(result.stderr)
        assert found["exit_status"] == status
        return found

    return measure
