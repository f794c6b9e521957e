"""One GPU misbehaves; the others are served. Each test runs against the real server."""

from concurrent.futures import ThreadPoolExecutor

import pynvml as nvml
import pytest

from tests.support.processes import children
from tests.support.simulator import DEMO, UUIDS, all_up, blames_only, calls, nobody_failed, up
from tests.support.waiting import wait_for

THREE = [0, 1, 2]
TIMEOUT_SECONDS = 2
FAULTS = {
    "lost": {"error": nvml.NVML_ERROR_GPU_IS_LOST},
    "lost in mid-read": {"call": "nvmlDeviceGetPcieReplayCounter", "error": nvml.NVML_ERROR_GPU_IS_LOST},
    "unknown error": {"error": nvml.NVML_ERROR_UNKNOWN},
    "hang": {"call": "nvmlDeviceGetPowerUsage", "hang": True},
    "hang on opening": {"hang": True},
    "hang in GPM": {"call": "nvmlGpmSampleGet", "hang": True},
    "crash": {"call": "nvmlDeviceGetPowerUsage", "crash": True},
    "crash on opening": {"crash": True},
}


@pytest.fixture
def exporter(start_exporter):
    exporter = start_exporter(*DEMO, f"--read-timeout={TIMEOUT_SECONDS}s", script={"order": THREE})
    exporter.always = blames_only(1)
    exporter.scrape_until(all_up(3))
    return exporter


def did_not_wait(metrics):
    return metrics.value("read_duration_seconds") < TIMEOUT_SECONDS / 2


@pytest.mark.parametrize("fault", FAULTS)
def test_one_gpu_fails_the_others_are_fresh_and_it_comes_back(exporter, fault):
    exporter.always = lambda metrics: blames_only(1)(metrics) and (up(metrics)[0] or "crash" in fault)
    exporter.play({"gpu": 1, **FAULTS[fault]}, {"gpu": 2, "set": {"temperature": 44}}, order=THREE)
    metrics = exporter.scrape_until(all_up(3, but=[1]))
    assert metrics.value("temperature_celsius", uuid=UUIDS[2]) == 44
    assert metrics.value("up", uuid=UUIDS[1], minor_number=1, name="NVIDIA H100 80GB HBM3") == 0
    left = {sample.name.removeprefix("nvidia_gpu_") for sample in metrics.samples if UUIDS[1] in sample.labels.values()}
    totals = ("workload_", "allocation_", "capacity_", "unallocated_")  # the bill so far is no reading
    assert {name for name in left if not (name.startswith(totals) and name.endswith("_total"))} <= {
        "up",
        "info",
        "read_errors_total",
        "health_status",
        "health_problem",
        "faults_total",
        "problem_victim",
        "problem_since_timestamp_seconds",
        "next_step",
        "free",
    }
    exporter.scrape_until(lambda metrics: all_up(3, but=[1])(metrics) and did_not_wait(metrics))
    exporter.play(order=THREE)
    exporter.scrape_until(lambda metrics: all_up(3)(metrics) and metrics.value("power_watts", uuid=UUIDS[1]))


@pytest.mark.parametrize(("death", "restarts"), [("crash", 2), ("exit", 3)])
def test_the_scrape_that_meets_a_crash_has_the_other_gpus(start_exporter, death, restarts):
    exporter = start_exporter(*DEMO, "--read-timeout=30s", script={})
    exporter.scrape_until(all_up())
    exporter.play(*({"gpu": gpu, "call": "*ClockInfo", death: True} for gpu in (2, 5)))
    metrics = exporter.scrape()
    assert up(metrics) == {index: index not in (2, 5) for index in range(8)}
    assert metrics.value("worker_restarts_total") == restarts


def test_retrying_a_crashing_gpu_does_not_disturb_the_serving_worker(exporter, tmp_path):
    journal = tmp_path / "journal"
    exporter.play({"gpu": 1, "crash": True}, order=THREE, journal=str(journal))
    restarts = exporter.scrape_until(all_up(3, but=[1])).value("worker_restarts_total")
    wait_for(lambda: calls(journal)["nvmlInitWithFlags"] >= 3)
    assert exporter.scrape().value("worker_restarts_total") == restarts


def test_a_gpu_that_crashes_only_in_gpm_is_served_without_it(exporter):
    exporter.play({"gpu": 1, "call": "nvmlGpmSampleGet", "crash": True}, order=THREE)
    exporter.scrape_until(all_up(3, but=[1]))
    metrics = exporter.scrape_until(
        lambda metrics: all_up(3)(metrics) and len(metrics.find("sm_active_seconds_total")) == 2
    )
    assert metrics.value("sm_active_seconds_total", uuid=UUIDS[1]) is None
    assert metrics.value("read_errors_total", uuid=UUIDS[1]) > 0


@pytest.mark.parametrize(
    "fault", [{"call": "nvmlEventSetWait*", "crash": True}, {"call": "nvmlEventSetCreate", "hang": True}]
)
def test_trouble_in_listening_for_xids_costs_no_gpu(start_exporter, fault):
    exporter = start_exporter(*DEMO, "--read-timeout=20s", script={"order": THREE, "changes": [fault]})
    metrics = exporter.scrape_until(
        lambda metrics: all_up(3)(metrics) and metrics.value("source_up", source="xid_events") == 0
    )
    assert set(metrics.by("uuid", "xid_watched").values()) == set(metrics.by("uuid", "health_status").values()) == {0}
    assert exporter.scrape().value("worker_restarts_total") <= 1


def test_a_gpu_on_which_every_reading_fails_is_down(exporter):
    fields = [{"gpu": 1, "field": field, "error": nvml.NVML_ERROR_UNKNOWN} for field in range(300)]
    others = [
        {"gpu": 1, "call": f"nvmlDeviceGet{start}*", "error": nvml.NVML_ERROR_UNKNOWN}
        for start in ("[B-EMPRT]", "Ut", "Jpg", "Ofa")
    ]
    exporter.play(*fields, *others, order=THREE)
    assert exporter.scrape_until(all_up(3, but=[1])).value("health_status", uuid=UUIDS[1]) == 2


def test_a_gpu_that_is_slow_to_look_up_is_still_read(exporter):
    exporter.play({"gpu": 1, "call": "*GetHandleByIndex*", "delay_seconds": TIMEOUT_SECONDS + 0.5}, order=THREE)
    assert up(exporter.scrape())[1] == 0
    exporter.scrape_until(lambda metrics: all_up(3)(metrics) and did_not_wait(metrics))


def test_a_gpu_that_comes_back_while_a_probe_runs_stays_back(exporter, tmp_path):
    journal = tmp_path / "journal"
    slow_start = {"call": "nvmlInit*", "hang": True}
    exporter.play({"gpu": 1, **FAULTS["lost"]}, slow_start, order=THREE, journal=str(journal))
    exporter.scrape_until(all_up(3, but=[1]))
    wait_for(lambda: calls(journal)["nvmlInitWithFlags"])
    exporter.play(slow_start, order=THREE)
    exporter.scrape_until(all_up(3))
    exporter.play(order=THREE)
    wait_for(lambda: exporter.scrape() and len(children(exporter.process.pid)) == 1)
    assert exporter.scrape_until(all_up(3)).value("worker_restarts_total") == 0
    assert "Traceback" not in exporter.log


@pytest.mark.parametrize(
    ("slow", "name"),
    [
        ({"call": "nvmlDeviceGetTotalEnergyConsumption"}, "energy_joules_total"),
        ({"field": nvml.NVML_FI_DEV_MEMORY_TEMP}, "memory_temperature_celsius"),
    ],
)
def test_a_call_that_is_always_too_slow_is_backed_off(exporter, slow, name):
    exporter.always = nobody_failed
    exporter.play({"delay_seconds": TIMEOUT_SECONDS + 0.5, **slow}, order=THREE)
    assert len(exporter.scrape().find("temperature_celsius")) == 3
    metrics = exporter.scrape_until(lambda metrics: all_up(3)(metrics) and did_not_wait(metrics))
    assert metrics.find(name) == []
    assert len(metrics.find("power_instant_watts")) == 3
    assert metrics.value("read_errors_total", uuid=UUIDS[0]) > 0
    exporter.play(order=THREE)
    exporter.scrape_until(lambda metrics: len(metrics.find(name)) == 3)


def test_a_gpu_that_never_answered_is_unknown_until_it_does(start_exporter):
    exporter = start_exporter(*DEMO, script={"order": THREE, "changes": [{"gpu": 2, "error": nvml.NVML_ERROR_UNKNOWN}]})
    exporter.scrape_until(lambda metrics: up(metrics) == {0: 1, 1: 1, "unknown-2": 0})
    exporter.play(order=THREE)
    exporter.scrape_until(all_up(3))


@pytest.mark.parametrize("excluded", [False, True], ids=["its thread is stuck", "it is excluded"])
def test_a_healthy_gpu_that_takes_the_index_of_a_hung_one_is_served_at_once(start_exporter, excluded):
    exporter = start_exporter(*DEMO, "--read-timeout=5s", script={"order": THREE})
    exporter.scrape_until(all_up(3))
    if excluded:
        exporter.play({"gpu": 1, **FAULTS["crash"]}, order=THREE)
        exporter.scrape_until(all_up(3, but=[1]))
    hang = {"gpu": 1, **FAULTS["hang on opening"]}
    exporter.play(hang, order=THREE)
    assert up(exporter.scrape()) == {0: 1, 1: 0, 2: 1}
    exporter.play(hang, order=[1, 2])
    assert up(exporter.scrape()) == {0: 0, 1: 0, 2: 1}


def test_gpus_vanish_appear_and_are_renumbered_and_nothing_is_mislabelled(exporter):
    marks = [{"gpu": gpu, "set": {"temperature": 40 + gpu}} for gpu in range(8)]
    for order, gone in (([0, 2], {1}), ([3, 2, 0], {1}), ([1, 0, 2, 3], set())):
        exporter.play(*marks, order=order)
        metrics = exporter.scrape_until(lambda metrics, order=order: sum(up(metrics).values()) == len(order))
        assert up(metrics) == dict.fromkeys(order, 1) | dict.fromkeys(gone, 0)
        assert metrics.value("num_devices") == len(order)
        for index, gpu in enumerate(order):
            assert metrics.value("temperature_celsius", uuid=UUIDS[gpu], minor_number=gpu) == 40 + gpu
            assert metrics.value("info", uuid=UUIDS[gpu], index=index) == 1


def test_a_gpu_that_goes_or_comes_during_a_read_fails_no_neighbour(start_exporter, tmp_path):
    journal, slow = tmp_path / "journal", {"call": "*HandleByIndex*", "delay_seconds": 0.2, "queued": True}
    script = {"order": [0, 1, 2, 3], "journal": str(journal), "changes": [slow]}
    exporter = start_exporter(*DEMO, "--read-timeout=60s", script=script)
    exporter.scrape_until(all_up(4))

    def lookups():
        return sum(times for name, times in calls(journal).items() if "HandleByIndex" in name)

    for order in ([1, 2, 3], [0, 1, 2, 3]):
        before = lookups()
        with ThreadPoolExecutor() as pool:
            scrape = pool.submit(exporter.scrape)
            wait_for(lambda: lookups() >= before + 2)  # noqa: B023
            exporter.play(slow, order=order, journal=str(journal))
        assert blames_only(0)(scrape.result())
        exporter.scrape_until(all_up(4, but={0} - set(order)))
