import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import generate_latest

from nvgpu_exporter import Monitor
from nvgpu_exporter.metrics import Families
from tests.support.exporter import Metrics

NAMES = st.lists(
    st.sampled_from(["\\", "x", "1b", "5c", "\x1b", "\x9b", "\r", "\n", "u202e", "\u202e", "ud800", "\ud800", "é"])
).map("".join)


def exported(*values):
    families = Families()
    for value in values:
        families.add("a", "gauge", "", {"uuid": "GPU-a", "command": value}, 1)
    return [sample.labels["command"] for family in families for sample in family.samples]


@given(st.lists(NAMES | st.text(), unique=True))
def test_no_control_character_is_left_and_different_names_stay_different_series(names):
    values = exported(*names, *names)
    assert values[: len(names)] == values[len(names) :]
    assert len(set(values)) == len(names)
    assert {char for char in "".join(values) if unicodedata.category(char) == "Cc"} <= {"\n"}


def test_a_name_that_spells_an_escape_differs_from_one_that_needs_it():
    assert exported("a\x1b", "a\\x1b", "b\u202e", "\udc80") == ["a\\x1b", "a\\x5cx1b", "b\\u202e", "\\udc80"]


@pytest.mark.parametrize("name", ["python3.11", "C:\\xampp\\a.exe", "my\\x2dunit", "训练\u3000一", "👩\u200d🔬"])
def test_an_ordinary_name_is_unchanged(name):
    assert exported(name) == [name]


def test_control_characters_reach_no_naming_scheme(tmp_path):
    process = {"pid": 7, "kinds": ["compute"], "memory_bytes": 1, "owner": {"command": "a\x1b[2J\r", "user": "\x07"}}
    (tmp_path / "script").write_text(
        json.dumps({"changes": [{"gpu": 0, "set": {"name": "\x9b", "processes": [process]}}]})
    )
    settings = {"sim_script": tmp_path / "script", "compat": "dcgm,nvidia_smi", "collector_processes": True}
    with Monitor(demo=True, read_timeout=30, **settings) as monitor:
        text = generate_latest(monitor.collector).decode()
    assert text.replace("\n", "").isprintable()
    assert Metrics(text).value("process_info", pid=7, command="a\\x1b[2J\\x0d", user="\\x07", name="\\x9b") == 1
