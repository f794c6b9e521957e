"""What we assume of a driver and nvidia-smi cannot confirm. Runs on this machine's with `-m gpu`, else on the stub."""

import json
import statistics
import subprocess
import sys

import pytest

from nvgpu_exporter.catalogue import READINGS, Gpm, units
from tests.hardware.comparison import fresh_snapshot
from tests.support import stub
from tests.support.exporter import Exporter, environment
from tests.support.waiting import wait_for

_SAMPLES = """
import json, time, pynvml as nvml
nvml.nvmlInit()
kind, samples = nvml.nvmlDeviceGetSamples(nvml.nvmlDeviceGetHandleByIndex(0), nvml.NVML_TOTAL_POWER_SAMPLES, 0)
print(json.dumps([(time.time() - each.timeStamp / 1e6, each.sampleValue.uiVal / 1000) for each in samples]))
nvml.nvmlShutdown()
"""


@pytest.fixture(scope="module", params=[pytest.param("driver", marks=pytest.mark.gpu), "stub"])
def driver(request, tmp_path_factory):
    """Its environment."""
    if request.param == "driver":
        return {}
    return stub.environment(stub.build(tmp_path_factory.mktemp("stub")).parent, moving=True)


@pytest.fixture(scope="module")
def snapshots(driver):
    """Several, over two seconds."""
    with Exporter(env=driver) as exporter:
        taken = [fresh_snapshot(exporter)]
        assert taken[0]["driver"]["state"] == "up", taken[0]["driver"]["cause"]

        def long_enough():
            taken.append(fresh_snapshot(exporter))
            return len(taken) > 5 and taken[-1]["timestamp_seconds"] - taken[1]["timestamp_seconds"] > 2

        wait_for(long_enough)
    return taken


def having(snapshot, *keys):
    gpus = [gpu for gpu in snapshot["gpus"] if gpu["readings"].keys() >= set(keys)]
    return gpus or pytest.skip(f"no GPU here has {' and '.join(keys)}")


def test_every_gpu_answers_in_time_from_the_first_scrape_and_no_reading_fails(snapshots):
    gpus = [gpu for snapshot in snapshots for gpu in snapshot["gpus"]]

    assert {(gpu["status"], gpu["read_errors"]) for gpu in gpus} == {("ok", 0)}


def test_total_memory_is_reserved_and_used_and_free(snapshots):
    parts = [f"memory_{part}_bytes" for part in ("reserved", "used", "free")]
    for gpu in having(snapshots[-1], *parts):
        readings = gpu["readings"]
        assert sum(readings[part] for part in parts) == pytest.approx(readings["memory_total_bytes"], abs=2**20)


def test_energy_grows_at_the_rate_of_the_power(snapshots):
    first, last = snapshots[1], snapshots[-1]
    for gpu in having(last, "energy_joules_total", "power_watts"):
        history = [each["gpus"][gpu["index"]]["readings"] for each in snapshots[1:]]
        joules = history[-1]["energy_joules_total"] - history[0]["energy_joules_total"]
        watts = joules / (last["timestamp_seconds"] - first["timestamp_seconds"])
        assert watts == pytest.approx(statistics.fmean(each["power_watts"] for each in history), rel=0.5)


def test_gpm_gives_shares_of_the_time(snapshots):
    shares = [row.key for row in READINGS if isinstance(row.sources[0], Gpm) and row.unit is units.GPM_PERCENT]
    for gpu in having(snapshots[-1], "gpm_supported"):
        for rates in [instance["rates"] for instance in gpu["mig_instances"]] or [gpu["rates"]]:
            assert "sm_active_seconds_total" in rates
            assert {key for key in shares if not 0 <= rates.get(key, 0) <= 1} == set()


def test_the_drivers_samples_are_milliwatts_stamped_with_unix_time(driver, snapshots, record_property):
    """How far back they reach is recorded: a scrape interval longer than that can miss a peak."""
    readings = having({"gpus": snapshots[-1]["gpus"][:1]}, "power_peak_watts", "power_watts")[0]["readings"]
    output = subprocess.check_output([sys.executable, "-c", _SAMPLES], env=environment(driver))
    ages_seconds, watts = zip(*json.loads(output), strict=True)
    record_property("power samples", f"{len(watts)} over {max(ages_seconds) - min(ages_seconds):.1f} s")

    assert 0 <= min(ages_seconds) < 30
    assert readings["power_watts"] <= readings["power_peak_watts"]
    assert 0.1 < max(watts) / readings["power_peak_watts"] < 10
