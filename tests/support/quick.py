"""Gives the mark `quick` to each test that starts no program and waits for nothing, judged by what its file imports.

So a new or moved file needs no entry in any list. Property tests are left out, since each takes seconds.
"""

import functools
import inspect
import sys

import pytest

SLOW_MODULES = {"subprocess", "socket", "http.server", "tests.support.waiting"}


@functools.cache
def _is_slow(name):
    """Whether the module uses one of SLOW_MODULES, itself or through other code of the tests and benchmarks."""
    if name in SLOW_MODULES or not name.startswith(("tests.", "benchmarks.")) or name not in sys.modules:
        return name in SLOW_MODULES
    used = (inspect.getmodule(value) for value in vars(sys.modules[name]).values())
    return any(_is_slow(module.__name__) for module in used if module and module.__name__ != name)


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        fixtures = (each.func for overrides in item._fixtureinfo.name2fixturedefs.values() for each in overrides)
        is_property_test = hasattr(item.function, "is_hypothesis_test")
        if not is_property_test and not any(_is_slow(function.__module__) for function in (item.function, *fixtures)):
            item.add_marker("quick")
