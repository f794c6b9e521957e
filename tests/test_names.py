"""A reader who searches for a class finds one, and it says what it is."""

import ast
from collections import Counter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "nvgpu_exporter"


@pytest.fixture(scope="module")
def classes():
    modules = [ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")]
    found = [node for module in modules for node in module.body if isinstance(node, ast.ClassDef)]
    assert "Monitor" in {each.name for each in found}
    return found


def test_no_class_name_is_used_twice(classes):
    assert [name for name, count in Counter(each.name for each in classes).items() if count > 1] == []


def test_every_public_class_has_a_docstring(classes):
    assert [each.name for each in classes if not each.name.startswith("_") and not ast.get_docstring(each)] == []
