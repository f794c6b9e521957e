from hypothesis import given
from hypothesis import strategies as st

from nvgpu_exporter.tracker.peaks import find_peaks

KEY = "power_peak_watts"
READ = st.tuples(st.integers(1, 40), st.lists(st.tuples(st.integers(0, 80), st.integers(0, 700))), st.integers(0, 700))


@given(st.lists(READ))
def test_the_peak_is_the_highest_sample_or_reading_in_the_window(reads):
    candidates, now, seen = {}, 0, []
    for gap, samples, current in reads:
        now += gap
        seen += [(now - age, watts) for age, watts in samples] + [(now, current)]
        expected = max(watts for when, watts in seen if now - when <= 60)
        candidates, peaks = find_peaks(candidates, {KEY: samples}, {"power_watts": current}, now, 60)
        assert peaks == {KEY: expected}


def test_without_the_drivers_buffer_there_is_no_peak():
    candidates, _ = find_peaks({}, {KEY: [(0, 500)]}, {}, 0, 60)
    assert find_peaks(candidates, {}, {"power_watts": 100}, 1, 60)[1] == {}
