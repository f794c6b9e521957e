import pytest
from hypothesis import given
from hypothesis import strategies as st

from nvgpu_exporter.model.raw import Activity
from nvgpu_exporter.tracker.activity import ActivityCounters, add_activity, measure_rates


@given(st.lists(st.just(0.0) | st.floats(0.11, 30), min_size=1))
def test_the_total_is_the_same_however_the_reads_fall(intervals):
    counters = ActivityCounters()
    for seconds in [1.0, *intervals]:
        counters = add_activity(counters, Activity(seconds, {"sm": 0.25} if seconds else {}))
    assert counters.current == {"sm": pytest.approx(0.25 * (1 + sum(intervals)))}
    assert counters.rates == {"sm": pytest.approx(0.25)}


def test_a_rate_covers_at_least_a_second():
    counters = ActivityCounters()
    for seconds, busy, rates in [(0.5, 1, {}), (0.5, 0, {"sm": 0.5}), (15, 0.75, {"sm": 0.75})]:
        counters = add_activity(counters, Activity(seconds, {"sm": busy}))
        assert counters.rates == rates


def test_a_counter_that_was_reset_gives_no_rate():
    window = ()
    for now, total, expected in [(0, 1000, {}), (10, 3000, {"tx": 200}), (20, 5, {}), (30, 105, {"tx": 10})]:
        window, rates = measure_rates(window, {"tx": total}, now)
        assert rates == expected
