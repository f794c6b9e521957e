import pytest
from hypothesis import given
from hypothesis import strategies as st

from nvgpu_exporter.model import Gpu, MigInstance, Status
from nvgpu_exporter.model.raw import Activity, RawGpu
from nvgpu_exporter.state.counters import (
    ActivityCounters,
    GpuCounters,
    add_activity,
    add_readings,
    find_peaks,
    measure_rates,
)

SLICE = MigInstance(1, "1g.10gb", 1, {})
BUSY = {None: Activity(10, {"sm": 0.5}), 1: Activity(10, {"sm": 1.0})}
TX = "nvlink_bytes_total.tx"


def last_of(*reads):
    counters = GpuCounters()
    for number, fields in enumerate(reads):
        raw = RawGpu(0, **{"status": Status.OK} | fields)
        counters, gpu = add_readings(counters, Gpu("a", 0, status=raw.status), raw, 10 * number, 60)
    return gpu


def test_totals_go_on_after_reads_that_skipped_them_or_failed_or_never_reached_the_gpu():
    whole = {"activity": BUSY, "mig_instances": (SLICE,)}
    gaps = (
        {"skipped_readings": ("sm", "mig_devices")},
        {"failed_readings": ("mig_devices",)},
        {"status": Status.UNREAD},
    )
    assert last_of(whole, gaps[0]).readings == {}
    gpu = last_of(whole, *gaps, whole)
    assert (gpu.readings, gpu.mig_instances[0].readings) == ({"sm": 10}, {"sm": 20})


def test_an_instance_that_was_destroyed_starts_from_zero():
    whole = {"activity": BUSY, "mig_instances": (SLICE,)}
    assert last_of(whole, {}, whole).mig_instances[0].readings == {"sm": 10}


def test_nvlink_traffic_that_is_read_only_every_other_time_still_has_a_rate():
    skipped = {"skipped_readings": (TX,)}
    assert last_of({"readings": {TX: 0}}, skipped).rates == {}
    assert last_of({"readings": {TX: 0}}, skipped, {"readings": {TX: 2000}}).rates == {TX: 100}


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
