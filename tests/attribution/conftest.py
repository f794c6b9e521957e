import pytest

from nvgpu_exporter.attribution import errands
from tests.attribution.host_files import Host


@pytest.fixture(autouse=True)
def endless_patience(monkeypatch):
    """So that a loaded machine is not taken for a hung source, and a wait that should not happen ends the test."""
    monkeypatch.setattr(errands, "PATIENCE_SECONDS", 3600.0)


@pytest.fixture
def host(tmp_path):
    host = Host(tmp_path)
    yield host
    host.heal()
