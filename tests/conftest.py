import signal
from contextlib import ExitStack

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

from tests.support.exporter import Exporter
from tests.support.prometheus import Prometheus

pytest_plugins = ["tests.support.log_level", "tests.support.quick"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")
# Hypothesis also draws constants from our imported modules, so its examples would depend on which tests ran before.
providers.is_local_module_file = lambda path: False
# A shell starts a background job with Ctrl-C ignored, which the programs under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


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
