"""The figures that `nomad node status -stats` shows. Names and units are those of HashiCorp's plugin."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from .devices import MIB, NOT_AVAILABLE, TYPE, VENDOR, NomadDevice, by_model
from .messages import messages

_PER_UNIT = {"MiB": MIB, "%": 0.01}


class _StatRow(NamedTuple):
    """One of a device's figures, and the reading that it comes from."""

    unit: str
    description: str
    key: str
    limit_key: str = ""
    whole_gpu_only: bool = False
    """N/A for a MIG device, or a sum over devices would count the board's figure once per slice."""


def _ecc(location: str, words: str) -> _StatRow:
    description = f"Corrected errors in {words} since the driver loaded"
    return _StatRow("#", description, f"ecc_corrected_errors_total.{location}", whole_gpu_only=True)


def _busy(key: str, words: str) -> _StatRow:
    return _StatRow("%", f"Share of the driver's last sample period in which {words}", key, whole_gpu_only=True)


_USED = _StatRow("MiB", "Memory in use by the device", "memory_used_bytes")
_SUMMARY = _USED._replace(limit_key="memory_total_bytes")
_STATS = {
    "Used Memory": _USED,
    "Memory state": _SUMMARY._replace(description="Used memory / total memory"),
    "BAR1 buffer state": _StatRow("MiB", "Used BAR1 / total BAR1", "bar1_memory_used_bytes", "bar1_memory_total_bytes"),
    "Power usage": _StatRow("W", "Power draw / power limit", "power_watts", "power_limit_watts", whole_gpu_only=True),
    "GPU utilization": _busy("utilization_ratio", "a kernel ran"),
    "Memory utilization": _busy("memory_utilization_ratio", "memory was read or written"),
    "Encoder utilization": _busy("encoder_utilization_ratio", "the video encoder was busy"),
    "Decoder utilization": _busy("decoder_utilization_ratio", "the video decoder was busy"),
    "Temperature": _StatRow("C", "Temperature of the GPU die", "temperature_celsius"),
    "ECC L1 errors": _ecc("l1_cache", "the L1 cache"),
    "ECC L2 errors": _ecc("l2_cache", "the L2 cache"),
    "ECC memory errors": _ecc("device_memory", "device memory"),
}


def stats(devices: Iterable[NomadDevice], timestamp_seconds: float) -> Any:
    time = messages.Time(seconds=int(timestamp_seconds), nanos=int(timestamp_seconds % 1 * 1e9))
    return messages.Stats(
        groups=[
            messages.GroupStats(
                vendor=VENDOR, type=TYPE, model=model, devices={each.id: _device_stats(each, time) for each in group}
            )
            for model, group in by_model(devices).items()
        ]
    )


def _device_stats(device: NomadDevice, time: Any) -> Any:
    # Without the table or the time, Nomad's command line panics.
    table = messages.StatTable(stats={name: _value(stat, device) for name, stat in _STATS.items()})
    return messages.DeviceStats(summary=_value(_SUMMARY, device), table=table, time=time)


def _value(stat: _StatRow, device: NomadDevice) -> Any:
    value = messages.Stat(unit=stat.unit, description=stat.description)
    readings = {} if stat.whole_gpu_only and device.mig_ids else device.readings
    if stat.key not in readings:
        value.text.value = NOT_AVAILABLE
        return value
    per_unit = _PER_UNIT.get(stat.unit, 1)
    value.numerator.value = _whole(readings[stat.key] / per_unit)
    if stat.limit_key in readings:
        value.denominator.value = _whole(readings[stat.limit_key] / per_unit)
    return value


def _whole(number: float) -> int:
    """Rounded down, like the fingerprint's totals, but 0.29 / 0.01 must not become 28."""
    return int(round(number, 6))
