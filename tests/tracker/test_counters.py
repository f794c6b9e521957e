from nvgpu_exporter.model import Gpu, MigInstance, Status
from nvgpu_exporter.model.raw import Activity, RawGpu
from nvgpu_exporter.tracker.counters import GpuCounters, add_readings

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
