"""What the running exporter makes of each answer that a driver can give."""

import json
import time

import pynvml as nvml
import pytest

from tests.support.exporter import Exporter, Metrics, run
from tests.support.simulator import DEMO, GPUS, UUIDS, all_up, calls
from tests.support.waiting import wait_for

MIB = 2**20
STILL = {"load": None}  # the GPU then gives its values at full load


@pytest.fixture(scope="module")
def running():
    with Exporter(*DEMO, "--read-timeout=20s", "--collector.processes", script={}) as exporter:
        yield exporter


@pytest.fixture
def exporter(running):
    running.play()
    running.scrape_until(all_up())
    return running


def first_gpu(metrics, name, **labels):
    return metrics.value(name, uuid=UUIDS[0], **labels)


def test_values_come_in_base_units(exporter):
    exporter.play({"gpu": 0, "set": STILL | {"clock_event_nanoseconds": {"sw_power_cap": 15 * 10**8}}})
    metrics = exporter.scrape()
    expected = {
        "memory_total_bytes": 81559 * MIB,
        "memory_used_bytes": 71484 * MIB,
        "memory_reserved_bytes": 479 * MIB,
        "memory_free_bytes": 9596 * MIB,
        "utilization_ratio": 1,
        "duty_cycle": 100,
        "memory_utilization_ratio": 0.58,
        "power_watts": 655,
        "power_usage_milliwatts": 655_000,
        "power_instant_watts": 671,
        "power_limit_watts": 700,
        "energy_joules_total": 410e6,
        "temperature_celsius": 66,
        "memory_temperature_celsius": 72,
        "temperature_margin_celsius": 21,
        "pcie_link_width": 16,
        "nvlink_links_up": 18,
        "fabric_ready": 1,
    }
    assert {name: first_gpu(metrics, name) for name in expected} == expected
    assert first_gpu(metrics, "clock_hertz", clock="memory") == 2619e6
    assert first_gpu(metrics, "clock_event_seconds_total", reason="sw_power_cap") == 1.5
    assert first_gpu(metrics, "temperature_margin_threshold_celsius", threshold="shutdown") == -8
    assert first_gpu(metrics, "nvlink_bytes_total", direction="tx") == 18 * 81e8 * 1024
    assert first_gpu(metrics, "info", architecture="Hopper", compute_capability="9.0", pci_bus_id="00000000:18:00.0")
    assert metrics.value("driver_info", driver_version="590.48.01", cuda_version="13.1")


def test_each_fan_is_read_and_may_run_past_its_maximum(exporter):
    exporter.play({"gpu": 7, "set": {"fans": [40, 120]}})
    metrics = exporter.scrape()
    assert metrics.by("fan", "fan_speed_ratio") == {"0": 0.4, "1": 1.2}
    assert metrics.by("uuid", "fanspeed_percent") == {UUIDS[7]: 40}


def test_uptime_is_there_only_where_the_driver_gives_it(start_exporter):
    script = {"order": [0, 1], "changes": [{"gpu": 1, "set": {"uptime_seconds": 86_400}}]}
    metrics = start_exporter(*DEMO, "--read-timeout=20s", script=script).scrape_until(all_up(2))
    assert metrics.by("uuid", "uptime_seconds") == {UUIDS[1]: 86_400}


def test_every_scrape_reads_anew(exporter):
    for celsius in (41, 77, 52):
        exporter.play({"gpu": 0, "set": {"temperature": celsius}})
        assert first_gpu(exporter.scrape(), "temperature_celsius") == celsius


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"call": "nvmlDeviceGetPowerUsage", "error": nvml.NVML_ERROR_UNKNOWN}, "power_watts"),
        ({"call": "nvmlDeviceGetMemoryInfo_v2", "error": nvml.NVML_ERROR_TIMEOUT}, "memory_used_bytes"),
        ({"call": "*TotalEnergy*", "error": 4242}, "energy_joules_total"),
        ({"field": nvml.NVML_FI_DEV_MEMORY_TEMP, "error": nvml.NVML_ERROR_UNKNOWN}, "memory_temperature_celsius"),
        ({"field": nvml.NVML_FI_DEV_NVLINK_GET_STATE, "error": nvml.NVML_ERROR_UNKNOWN}, "nvlink_links_up"),
        ({"set": {"utilization": 2619}}, "duty_cycle"),
        ({"set": {"utilization": 2**32 - 1}}, "utilization_ratio"),
        ({"set": {"energy": 2**64 - 1}}, "energy_joules_total"),
        ({"set": {"memory_temperature": 0x7FFFFFFFFFFFFFF2}}, "memory_temperature_celsius"),
        ({"set": {"memory_used": 2**40}}, "memory_used_bytes"),
        ({"set": {"pcie_replays": 2**32 - 1}}, "pcie_replays_total"),
        ({"set": {"performance_state": 32}}, "performance_state"),
        ({"set": {"temperature": 2**31 - 1}}, "temperature_celsius"),
        ({"set": {"nvlink_errors": {"replay": 2**64 - 1, "recovery": 0, "crc": 0}}}, "nvlink_errors_total"),
        ({"set": {"processes": [{"pid": 2**31, "memory_bytes": 1}]}}, "process_info"),
    ],
)
def test_a_failed_or_impossible_reading_is_absent_and_counted(exporter, change, name):
    before = exporter.scrape()
    exporter.play({"gpu": 0, **change})
    after = exporter.scrape()
    assert before.find(name, uuid=UUIDS[0])
    assert [sample for sample in after.find(name, uuid=UUIDS[0]) if sample.labels.get("type") in (None, "replay")] == []
    assert first_gpu(after, "read_errors_total") > first_gpu(before, "read_errors_total")
    assert first_gpu(after, "up") == 1
    assert after.find(name, uuid=UUIDS[1])


@pytest.mark.parametrize(
    ("key", "name"),
    [("energy", "energy_joules_total"), ("memory_temperature", "memory_temperature_celsius"),
     ("pcie_width", "pcie_link_width")],
)  # fmt: skip
def test_a_0_that_stands_for_no_sensor_is_absent_and_no_error(exporter, key, name):
    before = exporter.scrape()
    exporter.play({"gpu": 0, "set": {key: 0}})
    after = exporter.scrape()
    assert first_gpu(before, name) > 0
    assert (first_gpu(after, name), first_gpu(after, "failed_readings")) == (None, 0)
    assert first_gpu(after, "read_errors_total") == first_gpu(before, "read_errors_total")


def test_fields_that_all_fail_for_a_while_are_back_in_the_next_read(exporter):
    exporter.play({"gpu": 0, "call": "*FieldValues", "error": nvml.NVML_ERROR_UNKNOWN})
    metrics = exporter.scrape()
    assert (first_gpu(metrics, "recovery_action"), first_gpu(metrics, "power_limit_watts")) == (None, 700)
    exporter.play()
    metrics = exporter.scrape()
    assert (first_gpu(metrics, "recovery_action"), first_gpu(metrics, "failed_readings")) == (0, 0)


def test_an_error_that_repeats_is_logged_once(exporter):
    exporter.play({"call": "nvmlDeviceGetComputeMode", "error": nvml.NVML_ERROR_UNKNOWN})
    for _ in range(3):
        assert exporter.scrape().find("compute_mode") == []
    assert exporter.log.count("ComputeMode failed with UNKNOWN") == 1


def test_a_reason_that_the_gpu_cannot_report_is_absent(exporter):
    reasons = exporter.scrape().by("reason", "clock_event_active", uuid=UUIDS[3])
    assert {reason for reason, active in reasons.items() if active} == {"sw_power_cap"}
    assert len(reasons) == 9
    assert "board_limit" not in reasons


def test_a_sleeping_nvlink_is_up_and_an_inactive_one_is_not(exporter):
    errors = {"replay": 2, "recovery": 0, "crc": 7}
    exporter.play({"gpu": 0, "set": {"nvlink_states": [1, 2, 0, 3], "nvlink_errors": errors}})
    metrics = exporter.scrape()
    assert (first_gpu(metrics, "nvlink_links"), first_gpu(metrics, "nvlink_links_up")) == (4, 2)
    assert metrics.by("type", "nvlink_errors_total", uuid=UUIDS[0]) == errors


def test_a_gpu_on_a_racks_fabric_names_its_cluster_and_clique(exporter):
    cluster = "7c1f0a52-00e4-4b6d-9a00-3d5e8f21c0b7"
    names = {"fabric_cluster_uuid": cluster, "fabric_clique_id": 32766}
    exporter.play({"gpu": 0, "set": names}, {"gpu": 1, "set": names | {"fabric": [2, 0]}})
    metrics = exporter.scrape()
    assert metrics.by("uuid", "fabric_info", cluster_uuid=cluster, clique_id=32766) == {UUIDS[0]: 1}
    assert first_gpu(metrics, "fabric_ready") == 1
    assert metrics.find("fabric_info", uuid=UUIDS[1]) == []


def test_the_time_in_driver_calls_adds_up(exporter):
    exporter.play({"call": "*GetPowerUsage", "delay_seconds": 0.05})
    before, after = (exporter.scrape() for _ in range(2))
    assert after.value("driver_call_seconds_total") - before.value("driver_call_seconds_total") >= 8 * 0.05


def test_a_burst_between_scrapes_shows_in_the_peak(exporter):
    idle = STILL | {"utilization": 3}
    exporter.play({"gpu": 5, "set": idle | {"samples": {"utilization": [[time.time() + 0.01, 97]]}}})
    metrics = exporter.scrape_until(lambda metrics: metrics.value("utilization_peak_ratio", uuid=UUIDS[5]) == 0.97)
    assert metrics.value("utilization_ratio", uuid=UUIDS[5]) == 0.03
    assert exporter.scrape().value("utilization_peak_ratio", uuid=UUIDS[5]) == 0.97


def test_gpm_counters_grow_at_the_true_rate_however_many_readers_there_are(exporter):
    exporter.play({"gpu": 1, "set": {"load": {"mean": 0.5, "swing": 0, "period_seconds": 9, "phase": 0}}})

    def rates():
        gpu = exporter.get("/api/v1/snapshot").json()["gpus"][1]
        for _ in range(5):
            exporter.scrape()
        return gpu["rates"].get("sm_active_seconds_total") == pytest.approx(0.465) and gpu["rates"]

    at_half_load = wait_for(rates)
    assert at_half_load["pcie_bytes_total.rx"] == pytest.approx(950 * MIB)
    assert at_half_load["nvlink_wire_bytes_total.tx"] == pytest.approx(59_000 * MIB)
    began = time.monotonic()
    first = exporter.scrape().value("sm_active_seconds_total", uuid=UUIDS[1])
    exporter.scrape_until(lambda metrics: metrics.value("sm_active_seconds_total", uuid=UUIDS[1]) >= first + 0.465)
    assert time.monotonic() - began > 0.85  # a second of work, less the 0.11 s that a sample may be old


def test_gpm_that_fails_is_absent_and_then_resumes_where_it_was(exporter):
    total = first_gpu(
        exporter.scrape_until(lambda m: first_gpu(m, "sm_active_seconds_total")), "sm_active_seconds_total"
    )
    exporter.play({"gpu": 0, "call": "nvmlGpmSampleGet", "error": nvml.NVML_ERROR_UNKNOWN})
    exporter.scrape_until(lambda metrics: first_gpu(metrics, "sm_active_seconds_total") is None)
    exporter.play({"call": "nvmlGpmMetricsGet", "field": nvml.NVML_GPM_METRIC_PCIE_TX_PER_SEC, "error": 999})
    metrics = exporter.scrape_until(lambda metrics: first_gpu(metrics, "sm_active_seconds_total"))
    assert first_gpu(metrics, "sm_active_seconds_total") > total
    assert set(metrics.by("direction", "pcie_bytes_total", uuid=UUIDS[0])) == {"rx"}


def test_mig_follows_a_new_slicing_and_the_board_is_counted_once(exporter):
    before = exporter.scrape_until(lambda metrics: metrics.value("mig_sm_active_seconds_total", gpu_instance=1))
    assert before.value("mig_memory_used_bytes", gpu_instance=1, profile="3g.40gb") == 27323 * MIB
    assert len(before.find("power_watts", uuid=UUIDS[6])) == 1
    assert before.value("utilization_ratio", uuid=UUIDS[6]) is None
    shared = {"gpu_instance": 1, "slices": 4, "memory_total": 40 * 2**30, "memory_used": 5 * MIB}
    devices = [
        shared | {"slot": 2, "compute_instance": 0, "uuid": "MIG-a", "profile": "1c.4g.40gb"},
        shared | {"slot": 5, "compute_instance": 1, "uuid": "MIG-b", "profile": "3c.4g.40gb"},
    ]
    exporter.play({"gpu": 6, "set": {"mig_devices": devices, "processes": []}})
    after = exporter.scrape()
    assert {(mig.labels["mig_uuid"], mig.labels["profile"]) for mig in after.find("mig_info")} == {
        ("MIG-a", "1c.4g.40gb"),
        ("MIG-b", "3c.4g.40gb"),
    }
    assert after.by("profile", "mig_memory_used_bytes") == {"4g.40gb": 5 * MIB}
    assert after.find("mig_sm_active_seconds_total") == []


def test_mig_devices_that_die_in_mid_read_cost_the_board_nothing(exporter):
    exporter.play({"gpu": 6, "call": "nvmlDeviceGetGpuInstanceId", "error": nvml.NVML_ERROR_INVALID_ARGUMENT})
    metrics = exporter.scrape()
    assert metrics.find("mig_info") == metrics.find("mig_memory_used_bytes") == []
    assert metrics.value("power_watts", uuid=UUIDS[6]) > 0
    exporter.play()
    assert len(exporter.scrape().find("mig_info")) == 4


def test_counters_that_start_again_are_passed_on_and_give_no_absurd_rate(exporter):
    def with_counters(millijoules, kib):
        exporter.play({"gpu": 0, "set": STILL | {"energy": millijoules, "nvlink_kib": {"tx": kib, "rx": kib}}})
        return exporter.scrape()

    before, after = with_counters(9 * 10**9, 10**9), with_counters(5000, 1)
    assert (first_gpu(before, "energy_joules_total"), first_gpu(after, "energy_joules_total")) == (9e6, 5)
    assert first_gpu(after, "nvlink_bytes_total", direction="tx") == 18 * 1024
    assert first_gpu(after, "workload_energy_joules_total") == first_gpu(before, "workload_energy_joules_total") > 0
    assert exporter.get("/api/v1/snapshot").json()["gpus"][0]["rates"].get("nvlink_bytes_total.tx", 0) == 0


def test_processes_are_merged_and_unknown_memory_is_absent(exporter):
    processes = [
        {"pid": 11, "kinds": ["compute", "graphics"], "memory_bytes": 700, "utilization_share": 0.25},
        {"pid": 12, "kinds": ["graphics"], "utilization_share": 0},
        {"pid": 13, "kinds": ["mps"], "utilization_share": 0.5},
    ]
    exporter.play({"gpu": 0, "set": STILL | {"processes": processes}})
    metrics = exporter.scrape()
    assert set(metrics.by("type", "process_info", uuid=UUIDS[0])) == {"compute+graphics", "graphics", "mps"}
    assert metrics.by("pid", "process_memory_used_bytes", uuid=UUIDS[0]) == {"11": 700}
    assert metrics.by("pid", "process_utilization_ratio", uuid=UUIDS[0]) == {"11": 0.25, "12": 0, "13": 0.5}


def test_a_process_has_its_share_of_the_busier_video_engine(exporter):
    processes = [{"pid": 11, "utilization_share": 0, "video_share": 0.5}, {"pid": 12, "utilization_share": 1}]
    exporter.play({"gpu": 0, "set": {"processes": processes, "encoder_utilization": 20, "decoder_utilization": 80}})
    exporter.scrape()
    listed = exporter.get("/api/v1/snapshot").json()["gpus"][0]["processes"]
    assert {process["pid"]: process["video_ratio"] for process in listed} == {11: 0.4, 12: 0}


def test_a_busy_gpu_with_no_sample_for_its_processes_does_not_call_them_idle(exporter):
    exporter.play({"gpu": 0, "set": {"processes": [{"pid": 324, "utilization_share": 0}]}})
    metrics = exporter.scrape()
    assert first_gpu(metrics, "process_info", pid=324) == 1
    assert first_gpu(metrics, "process_utilization_ratio") is None


def test_an_mps_client_is_idle_when_its_whole_gpu_is(exporter):
    client = {"pid": 7, "kinds": ["mps"], "utilization_share": 1}
    exporter.play({"gpu": 0, "set": {"utilization": 0, "processes": [client]}})
    assert first_gpu(exporter.scrape(), "process_utilization_ratio", pid=7) == 0


def test_an_old_driver_gives_what_it_has_without_noise(start_exporter, tmp_path):
    newer = ["*_v3", "*MemoryInfo_v2", "*TemperatureV", "*ClocksEventReasons", "*FanSpeed_v2", "*NumFans", "nvmlGpm*"]
    changes = [{"call": call, "missing": True} for call in newer] + [{"gpu": 7, "set": {"temperature": 55}}]
    changes.append({"call": "nvmlDeviceGetEncoderStats", "error": nvml.NVML_ERROR_NOT_SUPPORTED})
    journal = tmp_path / "journal"
    script = {"changes": changes, "order": [7], "machine": {"driver_version": "575.51"}, "journal": str(journal)}
    exporter = start_exporter(*DEMO, "--read-timeout=20s", script=script)
    metrics = [exporter.scrape() for _ in range(4)][-1]
    assert metrics.value("temperature_celsius") == 55
    assert metrics.value("memory_used_bytes") == GPUS[7]["memory_used"] + GPUS[7]["memory_reserved"]
    assert set(metrics.by("fan", "fan_speed_ratio")) == {"0"}
    assert metrics.value("clock_event_active", reason="hw_slowdown") == 0
    assert len(metrics.find("workload_memory_used_bytes")) == 3
    for absent in ("memory_reserved_bytes", "encoder_sessions", "sm_active_seconds_total"):
        assert metrics.find(absent) == []
    assert metrics.value("read_errors_total") == 0
    assert "WARN  GPU" not in exporter.log
    assert calls(journal)["nvmlDeviceGetEncoderStats"] == calls(journal)["nvmlDeviceGetSerial"] == 1


def test_a_library_without_the_old_throttle_calls_or_any_process_list_gives_the_rest(tmp_path):
    changes = [{"call": call, "missing": True} for call in ("*ThrottleReasons", "*RunningProcesses*", "nvmlGpm*")]
    (tmp_path / "script").write_text(json.dumps({"changes": changes, "order": [3]}))
    metrics = Metrics(run("snapshot", *DEMO, "--read-timeout=20s", "--sim.script", tmp_path / "script").stdout)
    assert metrics.value("clock_event_active", reason="sw_power_cap") == 1
    assert metrics.find("workload_held_seconds_total") == []
    assert metrics.value("read_errors_total") == 0


@pytest.mark.parametrize(("version", "seconds"), [("570.86", None), ("575.51", 7), ("580.95.05", None), ("590.48", 7)])
def test_renumbered_fields_are_asked_by_the_drivers_own_ids(tmp_path, version, seconds):
    gpu = {"uuid": "GPU-1", "clock_event_nanoseconds": {"hw_thermal_slowdown": 7 * 10**9}}
    (tmp_path / "script").write_text(json.dumps({"machine": {"driver_version": version, "gpus": [gpu]}}))
    metrics = Metrics(run("snapshot", "--demo", "--read-timeout=20s", "--sim.script", tmp_path / "script").stdout)
    assert metrics.value("up") == 1
    assert metrics.value("clock_event_seconds_total", reason="hw_thermal_slowdown") == seconds


def test_junk_in_place_of_a_constant_is_not_kept(start_exporter):
    exporter = start_exporter(*DEMO, script={"order": [0], "changes": [{"set": {"power_default_limit": 2**32 - 1}}]})
    assert exporter.scrape_until(all_up(1)).find("power_default_limit_watts") == []
    exporter.play(order=[0])
    assert exporter.scrape_until(all_up(1)).value("power_default_limit_watts") == 700


def test_a_gpu_that_gives_only_its_name_is_still_served(start_exporter):
    gpus = [{"name": "Orin (nvgpu)"}, {"name": "GB10", "uuid": "GPU-1", "processes": [{"pid": 9, "memory_bytes": 5}]}]
    metrics = start_exporter("--demo", script={"machine": {"gpus": gpus}}).scrape_until(lambda m: m.find("up"))
    assert metrics.by("uuid", "up", minor_number="") == {"unknown-0": 1, "GPU-1": 1}
    assert metrics.find("memory_total_bytes") == []
    assert metrics.value("workload_memory_used_bytes", name="GB10") == 5


def test_without_the_mig_privilege_the_rest_is_served_and_the_log_names_it(start_exporter):
    denied = {"gpu": 6, "call": "*MigDeviceHandle*", "error": nvml.NVML_ERROR_NO_PERMISSION}
    exporter = start_exporter(*DEMO, script={"changes": [denied]})
    metrics = exporter.scrape_until(all_up())
    assert metrics.find("mig_info") == []
    assert metrics.value("power_watts", uuid=UUIDS[6]) > 0
    assert exporter.log.count("CAP_SYS_ADMIN") == 1


def test_groups_that_are_off_cost_no_calls_and_opt_in_ones_appear(start_exporter, tmp_path):
    def observe(*flags):
        journal = tmp_path / f"journal{len(flags)}"
        exporter = start_exporter(*DEMO, *flags, script={"journal": str(journal)})
        return exporter.scrape_until(all_up()), " ".join(calls(journal))

    _, default_calls = observe()
    metrics, chosen_calls = observe(
        "--collector.disable=gpm,clocks,workloads", "--collector.enable=pcie_sampled,nvlink_links"
    )
    for fragment in ("Gpm", "ClockInfo", "RunningProcesses"):
        assert fragment in default_calls
        assert fragment not in chosen_calls
    for never in ("PcieThroughput", "RowRemapperHistogram", "Inforom"):  # sleeps; upsets vGPU guests; is very slow
        assert never not in default_calls
    assert metrics.find("clock_hertz") == metrics.find("workload_held_seconds_total") == []
    assert first_gpu(metrics, "pcie_throughput_bytes_per_second", direction="tx") == 399_900 * 1024
    assert len(metrics.find("nvlink_link_up", uuid=UUIDS[0])) == 18
