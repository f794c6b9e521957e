"""The tables of docs/reference/compatible-names.md."""

from nvgpu_exporter.catalogue import BY_KEY, GROUPS_OFF, PREFIX
from nvgpu_exporter.metrics.compat import dcgm_names, nvidia_smi_names
from nvgpu_exporter.metrics.names import GPU, NODE

_HEADER = ("their name", "type", "under our names, or meaning", "note")
_INHERITED = {
    "num_devices": "",
    "memory_used_bytes": "",
    "memory_total_bytes": "",
    "duty_cycle": "utilization_ratio",
    "power_usage_milliwatts": "power_watts",
    "temperature_celsius": "",
    "fanspeed_percent": 'fan_speed_ratio{fan="0"}',
}


def _rows(rows, prefix=""):
    for row in rows:
        reading = BY_KEY.get(row.key)
        is_opt_in = reading and reading.group in GROUPS_OFF.keys() - {"compat", "nvidia_smi"}
        needs = f"needs `--collector.enable {reading.group}`" if is_opt_in else ""
        notes = "; ".join(filter(None, (row.scale.words, needs)))
        yield f"`{prefix}{row.name}`", row.kind, f"`{row.ours}`" if row.ours else reading.help, notes


def _computed(described, prefix=""):
    return [(f"`{prefix}{name}`", kind, text, "") for name, (kind, text) in described.items()]


def inherited(table):
    described = NODE | GPU | BY_KEY
    rows = [
        (f"`{PREFIX}{name}`", described[name].help, f"`{PREFIX}{newer}`" if newer else "the same")
        for name, newer in _INHERITED.items()
    ]
    return table(("name", "meaning", "in base units"), rows)


def dcgm(table):
    return table(_HEADER, [*_rows(dcgm_names.OWN + dcgm_names.BOARD), *_computed(dcgm_names.COMPUTED)])


def nvidia_smi(table):
    names = nvidia_smi_names
    return table(_HEADER, [*_rows(names.GPU + names.MIG, names.PREFIX), *_computed(names.COMPUTED, names.PREFIX)])
