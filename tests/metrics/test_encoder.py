from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.exposition import choose_encoder
from prometheus_client.metrics_core import GaugeMetricFamily

from nvgpu_exporter.metrics.encoder import CachingEncoder
from nvgpu_exporter.metrics.families import Families

ACCEPTS = [
    "",
    "application/openmetrics-text;version=1.0.0",
    "application/openmetrics-text;version=1.0.0;escaping=allow-utf-8",
    "text/plain;version=1.0.0;escaping=allow-utf-8",
]
TEXT = st.text('ab "\\\n\r#{},=é🙂', max_size=6)
FLOATS = st.floats().map(lambda number: number + 0.0)  # which is never -0.0
VALUES = FLOATS | st.integers(-(2**64), 2**64) | st.booleans() | st.sampled_from([999999.9, 1e6, 1e16, 1e-7])


@st.composite
def schemes(draw):
    out = Families()
    for name, kind in draw(st.lists(st.sampled_from([("a", "gauge"), ("b_total", "counter"), ("DCGM_X", "unknown")]))):
        labels, more = (draw(st.dictionaries(st.sampled_from(names), TEXT)) for names in (["uuid", "name"], ["a"]))
        out.add(name, kind, draw(TEXT), labels, draw(VALUES), more)
    return out


@pytest.mark.parametrize("accept", ACCEPTS)
@given(scrapes=st.lists(schemes(), max_size=3))
def test_it_gives_the_same_bytes_as_the_stock_encoder(accept, scrapes):
    stock, _ = choose_encoder(accept)
    encoder, other = CachingEncoder(stock), [GaugeMetricFamily("other", "Of another collector.", 1)]
    for scrape in [*scrapes, *scrapes[::-1]]:
        assert encoder([scrape, other]) == stock(SimpleNamespace(collect=[*scrape, *other].__iter__))
