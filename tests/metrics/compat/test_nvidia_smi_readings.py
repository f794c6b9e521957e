"""The readings that only nvidia_gpu_exporter's names need, from the simulated driver through real pynvml."""

import json
from dataclasses import replace

import pytest

from nvgpu_exporter import Monitor
from nvgpu_exporter.catalogue import SRAM_ERRORS
from nvgpu_exporter.metrics import Exposition
from nvgpu_exporter.metrics.compat.nvidia_smi import FailedScrapes, nvidia_smi_scheme
from nvgpu_exporter.model import Driver, DriverState
from tests.publish.snapshots import snapshot
from tests.support.exporter import Metrics
from tests.support.simulator import NODE, UUIDS, calls

LOCATIONS = ("l1_cache", "l2_cache", "device_memory", "register_file", "texture_memory", "cbu", "sram")
SPANS = [f"{kind}.{span}" for kind in ("corrected", "uncorrected") for span in ("volatile", "aggregate")]
ECC = {key: number for number, key in enumerate((f"{span}.{place}" for span in SPANS for place in LOCATIONS), 100)}
OWN_CALLS = {"MemoryErrorCounter", "RemappedRows_v2", "GpuMaxPcieLinkGeneration", "GspFirmwareMode", "C2cModeInfoV",
             "AccountingMode", "AccountingBufferSize"}  # fmt: skip


def read(folder, *changes, compat="nvidia_smi"):
    """GPU 0's series by name, without the prefix."""
    (folder / "script").write_text(json.dumps({"changes": changes, "journal": str(folder / "journal")}))
    with Monitor(demo=True, node_name=NODE, read_timeout=60, compat=compat, sim_script=folder / "script") as monitor:
        state = monitor.snapshot()
    assert [gpu.failed_readings for gpu in state.gpus] == [()] * 8
    samples = Metrics(Exposition([nvidia_smi_scheme]).render(state, "")[0].decode()).samples
    own = (sample for sample in samples if sample.labels.get("uuid") == UUIDS[0].removeprefix("GPU-"))
    return {sample.name.removeprefix("nvidia_smi_"): sample.value for sample in own}


def test_each_value_of_the_driver_reaches_its_own_name(tmp_path):
    values = {
        "ecc_locations": ECC, "sram_errors": {key: number for number, key in enumerate(SRAM_ERRORS, 1)},
        "sram_threshold_exceeded": 1, "remapped_rows_inactive": [11, 12], "encoder_fps": 59, "encoder_latency": 4201,
        "pcie_generation": 3, "pcie_gpu_generation_max": 6, "fabric_clique_id": 32766, "gsp_mode": [0, 1],
        "c2c_mode": 1, "accounting_mode": 1, "accounting_buffer_size": 4000,
    }  # fmt: skip
    sram = ("volatile_sram_parity", "volatile_sram_secded", "aggregate_sram_parity", "aggregate_sram_secded",
            *(f"aggregate_sram_{unit}" for unit in ("l2", "sm", "mcu", "pcie", "other")))  # fmt: skip
    expected = {
        **{f"ecc_errors_{key.replace('.', '_')}": count for key, count in ECC.items()},
        **{f"ecc_errors_{span.replace('.', '_')}_dram": ECC[f"{span}.device_memory"] for span in SPANS},
        **{f"ecc_errors_uncorrected_{name}": number for number, name in enumerate(sram, 1)},
        "ecc_errors_uncorrected_aggregate_sram_threshold_exceeded": 1,
        "remapped_rows_correctable_inactive": 11, "remapped_rows_uncorrectable_inactive": 12,
        "encoder_stats_average_fps": 59, "encoder_stats_average_latency": 4201,
        "pcie_link_gen_gpucurrent": 3, "pcie_link_gen_gpumax": 6, "fabric_clique_id": 32766,
        "gsp_mode_current": 0, "gsp_mode_default": 1, "c2c_mode": 1,
        "accounting_mode": 1, "accounting_buffer_size": 4000,
    }  # fmt: skip
    served = read(tmp_path, {"gpu": 0, "set": values})
    assert {name: served.get(name) for name in expected} == expected
    assert "clocks_throttle_reasons_gpu_idle" not in served
    assert {f"nvmlDeviceGet{name}" for name in OWN_CALLS} <= set(calls(tmp_path / "journal"))


@pytest.mark.parametrize("compat", [(), "dcgm"])
def test_no_other_scheme_pays_for_these_calls(tmp_path, compat):
    read(tmp_path, compat=compat)
    assert not {f"nvmlDeviceGet{name}" for name in OWN_CALLS} & set(calls(tmp_path / "journal"))


def test_a_scrape_without_a_driver_counts_once_and_stays_counted():
    count, down = FailedScrapes(), replace(snapshot(at=1), driver=Driver(DriverState.DOWN))
    reads = [snapshot(at=0.5), down, down, replace(down, timestamp_seconds=2), snapshot(at=3)]
    assert [next(iter(count(each))).samples[0].value for each in reads] == [0, 1, 1, 2, 2]
