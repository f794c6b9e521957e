import logging
import signal
from contextlib import ExitStack

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

from tests.support.exporter import Exporter
from tests.support.prometheus import Prometheus

pytest_plugins = ["tests.support.quick"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")
# Hypothesis also draws constants from our imported modules, so its examples would depend on which tests ran before.
providers.is_local_module_file = lambda path: False
# A shell starts a background job with Ctrl-C ignored, which the programs under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _logging_as_it_was():
    """A command that runs in this process turns the log down, which would blind later tests."""
    levels = {logger: logger.level for logger in (logging.root, logging.getLogger("nvgpu_exporter"))}
    yield
    logging.disable(logging.NOTSET)
    for logger, level in levels.items():
        logger.setLevel(level)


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
