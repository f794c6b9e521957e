import logging

import pytest

from tests.web.served import Served


@pytest.fixture
def serve(servers, caplog):
    """Starts a server in this process. Whatever the test does to it, no traceback may reach the log."""
    yield lambda **options: servers.enter_context(Served(**options))
    servers.close()
    records = [*caplog.get_records("call"), *caplog.records]
    foreign = [record for record in records if not record.name.startswith("nvgpu_exporter")]
    assert [record.getMessage() for record in foreign if record.levelno >= logging.WARNING] == []
