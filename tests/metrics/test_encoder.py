from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.exposition import choose_encoder
from prometheus_client.metrics_core import Metric
from prometheus_client.samples import Sample

from nvgpu_exporter.metrics.encoder import CachingEncoder

ACCEPTS = [
    "",
    "application/openmetrics-text;version=1.0.0",
    "application/openmetrics-text;version=1.0.0;escaping=allow-utf-8",
    "text/plain;version=1.0.0;escaping=allow-utf-8",
]
TEXT = st.text('ab "\\\n\r#{},=é🙂', max_size=6)
VALUES = st.floats() | st.integers(-(2**64), 2**64) | st.booleans() | st.sampled_from([999999.9, 1e6, 1e16, -0.0, 1e-7])


@st.composite
def families(draw):
    kind = draw(st.sampled_from(["gauge", "counter", "unknown", "summary"]))
    family = Metric(draw(st.sampled_from(["a", "b_total", "DCGM_X"])), draw(TEXT), kind)
    names = st.sampled_from([family.name + ("_total" if kind == "counter" else "")] * 8 + [f"{family.name}_created"])
    labels = st.dictionaries(st.sampled_from(["uuid", "name", "a"]), TEXT)
    timestamps = st.sampled_from([None] * 8 + [12.5])
    family.samples = [
        Sample(*sample) for sample in draw(st.lists(st.tuples(names, labels, VALUES, timestamps), max_size=4))
    ]
    return family


@pytest.mark.parametrize("accept", ACCEPTS)
@given(scrapes=st.lists(st.lists(families(), max_size=3), max_size=3))
def test_it_gives_the_same_bytes_as_the_stock_encoder(accept, scrapes):
    stock, _ = choose_encoder(accept)
    encoder = CachingEncoder(stock)
    for scrape in scrapes * 2:
        assert encoder(scrape) == stock(SimpleNamespace(collect=scrape.__iter__))
