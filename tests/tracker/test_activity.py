import pytest
from hypothesis import given
from hypothesis import strategies as st

from nvgpu_exporter.model.raw import Activity
from nvgpu_exporter.tracker.activity import ActivityCounters, RateWindow


@given(st.lists(st.just(0.0) | st.floats(0.11, 30), min_size=1))
def test_the_total_is_the_same_however_the_reads_fall(intervals):
    counters = ActivityCounters()
    for seconds in [1.0, *intervals]:
        totals, rates = counters.advance(Activity(seconds, {"sm": 0.25} if seconds else {}))
    assert totals == {"sm": pytest.approx(0.25 * (1 + sum(intervals)))}
    assert rates == {"sm": pytest.approx(0.25)}


def test_a_rate_covers_at_least_a_second():
    counters = ActivityCounters()
    assert counters.advance(Activity(0.5, {"sm": 1}))[1] == {}
    assert counters.advance(Activity(0.5, {"sm": 0}))[1] == {"sm": 0.5}
    assert counters.advance(Activity(15, {"sm": 0.75}))[1] == {"sm": 0.75}


def test_a_counter_that_was_reset_gives_no_rate():
    window = RateWindow()
    window.advance(0, {"tx": 1000})
    assert window.advance(10, {"tx": 3000}) == {"tx": 200}
    assert window.advance(20, {"tx": 5}) == {}
    assert window.advance(30, {"tx": 105}) == {"tx": 10}
