import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kubernetes.utils.quantity import parse_quantity as official

from nvgpu_exporter.commands.top.cluster import annotations
from nvgpu_exporter.commands.top.cluster.allocations import allocations
from nvgpu_exporter.commands.top.cluster.quantities import parse_quantity
from nvgpu_exporter.commands.top.join import join
from tests.commands.top.objects import ALLOCATED, GPU_MEM, IDX, REGISTER, SPREAD, gpushare_node, node, pod, printed

_JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 200) | st.floats() | st.sampled_from(["0", "GPU-a", "", "²"]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["0", "1", "id", "index", "devmem"]), inner),
    max_leaves=8,
)
_PIECES = st.sampled_from([*",,,:;[]- .e٣\x1b", "GPU-a", "NVIDIA", "0", "1", "4000", "true", "Ki", "9" * 30])
TEXTS = st.text() | _JSON.map(json.dumps) | st.lists(_PIECES, max_size=24).map("".join)


@pytest.mark.parametrize(
    ("text", "value"),
    [("8", 8), ("16k", 16000), ("16Ki", 16384), ("1.5k", 1500), ("1e3", 1000), ("1E", 10**18), ("2000m", 2), (".1", 1)],
)
def test_quantities(text, value):
    assert parse_quantity(text) == value


@pytest.mark.parametrize("text", ["", "-1", "NaN", "1e999999999", "1 k", "1K", "٣", "9" * 5000, "10E", "1\n"])
def test_what_is_no_quantity(text):
    with pytest.raises(ValueError, match="is not a quantity"):
        parse_quantity(text)


@given(st.integers(0, 10**6), st.sampled_from(["", "k", "M", "G", "Ki", "Mi", "Gi", "Ti", "e2", "000m"]))
def test_quantities_agree_with_the_official_client(number, suffix):
    assert parse_quantity(f"{number}{suffix}") == official(f"{number}{suffix}")


@given(TEXTS)
def test_any_text_is_parsed_or_refused(text):
    for parse in (
        parse_quantity,
        annotations.gpushare_index,
        annotations.gpushare_spread,
        annotations.hami_devices,
        annotations.hami_containers,
    ):
        with contextlib.suppress(ValueError):
            parse(text)


@pytest.mark.parametrize("parse", [annotations.gpushare_spread, annotations.hami_devices])
def test_deep_json_is_refused(parse):
    with pytest.raises(ValueError, match="not JSON"):
        parse("[" * 200_000)


@given(TEXTS, TEXTS, st.sampled_from([IDX, SPREAD, ALLOCATED]), st.sampled_from(["a", "b", "c"]))
def test_no_annotation_hides_another_pod_or_reaches_the_terminal(register, text, key, node_name):
    nodes = [
        gpushare_node("a", 2, 16),
        node("b", {"nvidia.com/gpu": 10}, annotations={REGISTER: "GPU-a,10,8000,100,T4,0,true:"}),
        node("c", {"nvidia.com/gpu": 10}, annotations={REGISTER: register}),
    ]
    pods = [
        pod("fuzzed", node_name, {GPU_MEM: 1, "nvidia.com/gpu": 1}, annotations={key: text}),
        pod("sound", "a", {GPU_MEM: 5}, annotations={IDX: "1"}),
    ]
    fleet = join(None, allocations(nodes, pods))
    assert fleet.nodes[0].allocation.pods[-1].shares == {1: 5 * 2**30}
    for by in ("node", "gpu"):
        assert printed(fleet, by, details=True, width=80).replace("\n", "").isprintable()
