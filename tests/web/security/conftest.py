import pytest

from tests.support.certificates import Authority
from tests.web.security.configs import write_config


@pytest.fixture
def authority(tmp_path):
    """Has issued server.crt and server.key, beside the config."""
    authority = Authority(tmp_path)
    authority.server = authority.issue("server")
    return authority


@pytest.fixture
def config_file(tmp_path):
    return tmp_path / "web.yml"


@pytest.fixture
def secured(serve, config_file, authority):
    return lambda limits=None, **sections: serve(config_file=write_config(config_file, **sections), limits=limits)
