"""Keeps the log's level from leaking between tests. In conftest.py, it would make every test count as slow."""

import logging

import pytest


@pytest.fixture(autouse=True)
def _logging_as_it_was():
    """A command that runs in this process turns the log down, which would blind later tests."""
    levels = {logger: logger.level for logger in (logging.root, logging.getLogger("nvgpu_exporter"))}
    yield
    logging.disable(logging.NOTSET)
    for logger, level in levels.items():
        logger.setLevel(level)
