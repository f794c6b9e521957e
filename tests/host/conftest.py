import pytest

from nvgpu_exporter.host import timeouts
from tests.host.host_files import Host


@pytest.fixture(autouse=True)
def no_timeout(monkeypatch):
    """So that a loaded machine is not taken for a hung source, and a wait that should not happen ends the test."""
    monkeypatch.setattr(timeouts, "SOURCE_TIMEOUT_SECONDS", 3600.0)


@pytest.fixture
def host(tmp_path):
    host = Host(tmp_path)
    yield host
    host.heal()
