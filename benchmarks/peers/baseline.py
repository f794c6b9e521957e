"""The baseline: what a careful person writes in an hour with pynvml, prometheus-client and uvicorn. 40 gauges a GPU."""

import sys
import threading
from operator import attrgetter

import pynvml as nvml
import uvicorn
from prometheus_client import REGISTRY, make_asgi_app
from prometheus_client.core import GaugeMetricFamily

_LABELS = ("minor_number", "uuid", "name")
_CLOCKS = ("graphics", "sm", "memory", "video")
_ECC = {"corrected_volatile": (0, 0), "corrected_aggregate": (0, 1), "uncorrected_volatile": (1, 0)}


def _row(names, function, *arguments, pick=lambda value: (value,)):
    return names.split(), getattr(nvml, f"nvmlDeviceGet{function}"), arguments, pick


_ROWS = [
    _row("memory_total memory_used memory_free", "MemoryInfo", pick=attrgetter("total", "used", "free")),
    _row("bar1_total bar1_used", "BAR1MemoryInfo", pick=attrgetter("bar1Total", "bar1Used")),
    _row("utilization memory_utilization", "UtilizationRates", pick=attrgetter("gpu", "memory")),
    _row("encoder_utilization", "EncoderUtilization", pick=lambda pair: pair[:1]),
    _row("decoder_utilization", "DecoderUtilization", pick=lambda pair: pair[:1]),
    _row("encoder_sessions", "EncoderStats", pick=lambda stats: stats[:1]),
    _row("power", "PowerUsage"),
    _row("power_limit", "EnforcedPowerLimit"),
    _row("power_default_limit", "PowerManagementDefaultLimit"),
    _row("energy", "TotalEnergyConsumption"),
    _row("performance_state", "PerformanceState"),
    _row("temperature", "TemperatureV", nvml.NVML_TEMPERATURE_GPU),
    _row("temperature_shutdown", "TemperatureThreshold", nvml.NVML_TEMPERATURE_THRESHOLD_SHUTDOWN),
    _row("temperature_slowdown", "TemperatureThreshold", nvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN),
    _row("fan_speed", "FanSpeed"),
    *(_row(f"clock_{name}", "ClockInfo", clock) for clock, name in enumerate(_CLOCKS)),
    *(_row(f"clock_max_{name}", "MaxClockInfo", clock) for clock, name in enumerate(_CLOCKS)),
    _row("clock_events", "CurrentClocksEventReasons"),
    _row("pcie_generation", "CurrPcieLinkGeneration"),
    _row("pcie_generation_max", "MaxPcieLinkGeneration"),
    _row("pcie_width", "CurrPcieLinkWidth"),
    _row("pcie_width_max", "MaxPcieLinkWidth"),
    _row("pcie_replays", "PcieReplayCounter"),
    *(_row(f"ecc_{name}", "TotalEccErrors", *arguments) for name, arguments in _ECC.items()),
    _row("compute_mode", "ComputeMode"),
    _row("persistence_mode", "PersistenceMode"),
    _row("display_active", "DisplayActive"),
    _row("fans", "NumFans"),
]


class Collector:
    def __init__(self):
        self._lock = threading.Lock()

    def collect(self):
        gauges = {name: GaugeMetricFamily(f"gpu_{name}", name, labels=_LABELS) for row in _ROWS for name in row[0]}
        with self._lock:
            for index in range(nvml.nvmlDeviceGetCount()):
                gpu = nvml.nvmlDeviceGetHandleByIndex(index)
                minor_number = str(nvml.nvmlDeviceGetMinorNumber(gpu))
                labels = (minor_number, nvml.nvmlDeviceGetUUID(gpu), nvml.nvmlDeviceGetName(gpu))
                for names, function, arguments, pick in _ROWS:
                    try:
                        values = pick(function(gpu, *arguments))
                    except nvml.NVMLError:
                        continue
                    for name, value in zip(names, values, strict=True):
                        gauges[name].add_metric(labels, value)
        return gauges.values()


if __name__ == "__main__":
    nvml.nvmlInit()
    REGISTRY.register(Collector())
    uvicorn.run(make_asgi_app(), host="127.0.0.1", port=int(sys.argv[1]), log_level="warning", lifespan="off")
