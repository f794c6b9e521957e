"""The JSON of `check` and `top` is not the model's, so its tables are not generated. They must name every field."""

import json
import re

import pytest

from tests.support.exporter import run
from tests.support.programs import ROOT

PAGE = ROOT / "docs/reference/json.md"


def field_names(data):
    if isinstance(data, dict):
        return {*data, *field_names(list(data.values()))}
    return {name for item in data for name in field_names(item)} if isinstance(data, list) else set()


@pytest.mark.parametrize("command", ["check", "top"])
def test_the_docs_name_every_field(command):
    printed = run(command, "--format=json", "--read-timeout=60s", "--demo", "--demo.fault=remap-pending:5").stdout
    section = PAGE.read_text().partition(f"## `{command}`")[2].partition("\n## ")[0]
    fields = field_names(json.loads(printed))
    assert {"gpus", "reason", "pod"} <= fields
    assert fields - set(re.findall(r"`(\w+)`", section)) == set()
