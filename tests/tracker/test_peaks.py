from hypothesis import given
from hypothesis import strategies as st

from nvgpu_exporter.tracker.peaks import Peaks

KEY = "power_peak_watts"
READ = st.tuples(st.integers(1, 40), st.lists(st.tuples(st.integers(0, 80), st.integers(0, 700))), st.integers(0, 700))


@given(st.lists(READ))
def test_the_peak_is_the_highest_sample_or_reading_in_the_window(reads):
    peaks, now, seen = Peaks(60), 0, []
    for gap, samples, current in reads:
        now += gap
        seen += [(now - age, watts) for age, watts in samples] + [(now, current)]
        expected = max(watts for when, watts in seen if now - when <= 60)
        assert peaks.advance({KEY: sorted(samples, reverse=True)}, {"power_watts": current}, now) == {KEY: expected}


def test_without_the_drivers_buffer_there_is_no_peak():
    peaks = Peaks(60)
    peaks.advance({KEY: [(0, 500)]}, {}, 0)
    assert peaks.advance({}, {"power_watts": 100}, 1) == {}
