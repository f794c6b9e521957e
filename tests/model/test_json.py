import copy
import json
import math
import re
from collections.abc import Mapping
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nvgpu_exporter import model as m
from nvgpu_exporter.model.json import decode, from_json, to_json
from tests.support.programs import ROOT

OWNER = m.Owner("ada", "python", "trainer", "ml", "llm-0", "42")
GPU = m.Gpu(
    "GPU-0", 0, 3, 'H100 "\n<é>', info={"serial": "17"}, readings={"power_watts": 250.5},
    rates={"pcie_bytes_total.tx": 9.0},
    mig_devices=(m.MigDevice("MIG-0", 1, 0, "1g.10gb"),),
    mig_instances=(m.MigInstance(1, "1g.10gb", 1, {"memory_used_bytes": 5.0}),),
    processes=(m.Process(7, ("compute",), 1024, 0.5, 1, 0, OWNER),),
    xids=(m.XidCount(31, 2, 1700000000.0),),
    verdict=m.Verdict(m.Health.DEGRADED, (m.Problem("too_hot", "check_cooling", m.Health.DEGRADED, "91 °C."),)),
    workloads=(m.Workload(OWNER, 1, 1, 1024.0, 0.5, 10.0, 4.0, 6.0, 900.0),),
    allocations=(m.Allocation("ml", "llm-0", "trainer", 1),),
)  # fmt: skip
SNAPSHOT = m.Snapshot(
    "node-1", "nvml", 1700000000.5, 0.01, m.Driver(m.DriverState.UP, 2, "580.65.06", "13.0"),
    (GPU, m.Gpu("GPU-1", 1, status=m.Status.LOST)), {"kubelet": False},
    events=(m.Event(7, 1700000000.0, m.EventKind.XID, "Xid 31.", "GPU-0", 0, health=m.Health.OK, victims=(OWNER,)),),
)  # fmt: skip


def places(data, path=()):
    yield path
    children = data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ()
    for key, child in children:
        yield from places(child, (*path, key))


def changed(path, value):
    root = {"top": copy.deepcopy(to_json(SNAPSHOT))}
    parent, key = root, "top"
    for step in path:
        parent, key = parent[key], step
    parent[key] = value
    return root["top"]


def test_a_snapshot_survives_the_trip():
    assert from_json(json.loads(json.dumps(to_json(SNAPSHOT)))) == SNAPSHOT


def test_states_are_words_and_records_are_objects():
    data = to_json(SNAPSHOT)
    first, second = data["gpus"]
    assert (data["driver"]["state"], first["verdict"]["health"], second["status"]) == ("up", "degraded", "lost")
    assert (first["up"], second["up"], second["verdict"], second["processes"]) == (True, False, None, None)
    assert first["workloads"][0]["owner"]["pod"] == "llm-0"


def test_the_docs_name_every_field():
    documented = set(
        re.findall(r"`(\w+)`", (ROOT / "docs/reference/json.md").read_text().partition("## The history")[0])
    )
    paths = [path for path in places(to_json(SNAPSHOT)) if path and isinstance(path[-1], str)]
    fields = {path[-1] for path in paths if not {"info", "readings", "rates"} & set(path[:-1])}
    assert fields - documented == set()
    assert {status.value for status in m.Status} <= documented


def test_a_number_that_is_not_finite_is_left_out():
    gpu = replace(GPU, readings={"a": math.nan, "b": math.inf, "c": 0.0})
    assert to_json(replace(SNAPSHOT, gpus=(gpu,)))["gpus"][0]["readings"] == {"c": 0.0}


def test_fields_of_newer_and_older_exporters():
    data = changed(("gpus", 0, "from_the_future"), [1])
    del data["gpus"][0]["allocations"]
    assert from_json(data).gpus[0] == replace(GPU, allocations=())


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ((), [], "snapshot should be a valid dictionary"),
        ((), {"status": "success"}, "snapshot.node is missing"),
        (("gpus", 0, "index"), True, "snapshot.gpus[0].index should be a valid integer"),
        (("gpus", 0, "name"), None, "snapshot.gpus[0].name should be a valid string"),
        (("gpus", 0, "readings", "x"), "5", "snapshot.gpus[0].readings.x should be a valid number"),
        (("timestamp_seconds",), math.nan, "snapshot.timestamp_seconds should be a finite number"),
        (("timestamp_seconds",), 10**400, "snapshot.timestamp_seconds should be a valid number"),
        (("worker_errors",), 2**64, f"snapshot.worker_errors should be less than {2**64}"),
        (("gpus", 0, "verdict", "health"), 0, "snapshot.gpus[0].verdict.health should be 'ok', 'degraded' or 'failed'"),
        (("gpus",), {}, "snapshot.gpus should be a valid tuple"),
    ],
)
def test_what_is_not_ours_is_refused_by_name(path, value, message):
    with pytest.raises(ValueError) as error:
        from_json(changed(path, value))
    assert str(error.value) == message


@pytest.mark.parametrize(
    ("kind", "data", "value"),
    [
        (float | None, None, None),
        (float | None, 2, 2.0),
        (Mapping[int, m.Health], {"79": "failed"}, {79: m.Health.FAILED}),
        (tuple[m.Owner, ...], [{"user": "ad\udce4", "new": 1}], (m.Owner("ad\udce4"),)),
    ],
)
def test_a_part_is_decoded_by_its_hint(kind, data, value):
    assert repr(decode(kind, data, "part")) == repr(value)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=4,
)


@given(st.sampled_from(list(places(to_json(SNAPSHOT)))), JSON)
def test_any_damage_gives_a_snapshot_or_a_value_error(path, value):
    try:
        snapshot = from_json(changed(path, value))
    except ValueError:
        return
    assert from_json(json.loads(json.dumps(to_json(snapshot), allow_nan=False))) == snapshot
