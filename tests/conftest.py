from contextlib import ExitStack

import pytest
from hypothesis import settings

from tests.support.exporter import Exporter
from tests.support.prometheus import Prometheus

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture
def servers():
    """Stops what a test started, last first."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_exporter(servers):
    return lambda *flags, **options: servers.enter_context(Exporter(*flags, **options))


@pytest.fixture
def start_prometheus(servers):
    return lambda *targets, **options: servers.enter_context(Prometheus(*targets, **options))
