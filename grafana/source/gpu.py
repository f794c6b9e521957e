"""Everything about one GPU. Its history follows the UUID through restarts and renumbering."""

from .dashboard import dashboard, label_variable, node_variable
from .panels import DASHED, DATASOURCE, GREY, SHARE, Column, colour, graph, row, stat, table, timeline, value_texts
from .promql import (
    GPU_INFO,
    HEADROOM,
    LOWEST_REAL_THRESHOLD_CELSIUS,
    MEMORY_SHARE,
    SHARED_MEMORY_NOTE,
    THROTTLING,
    UTILIZATION,
    labelled,
    metric,
    on_nodes,
    per_gpu,
)
from .shared_panels import (
    HEADROOM_COLOURS,
    THROTTLED,
    VERDICT,
    affected,
    latest_xids,
    next_steps,
    node_problems,
    owners_now,
    problems,
    source,
    xid_counts,
)

_NEEDS_GPM = "Needs a data-centre GPU, Hopper or newer: a GeForce GPU cannot fill it."
_NEEDS_ECC = "Needs ECC memory: most GeForce GPUs cannot fill it."
_NO_NVLINK = "Most GeForce GPUs have no NVLink."
_NEEDS_MIG = "A GeForce GPU has no MIG. With MIG off, this shows the whole GPU."
_OFF = ("no", "transparent")
_HEALTH = on_nodes(metric("health_status"))


def _merged(series: str, *labels: str) -> str:
    """One line, whichever exporter served it."""
    return f"max by ({', '.join(('uuid', *labels))}) ({series})"


def _rate(name: str) -> str:
    return f"rate({metric(name)}[$__rate_interval])"


def _highest(series: str) -> str:
    """So that a wide time range does not step over a short event."""
    return f"max_over_time({series}[$__rate_interval])"


def _lines(by_name: dict[str, str], *labels: str) -> dict[str, str]:
    """A query for each line, of which a GPU may give only some. The legend is the name, then `labels`."""
    more = "".join(f" {{{{{label}}}}}" for label in labels)
    return {name + more: _merged(series, *labels) for name, series in by_name.items()}


def _slices(sliced: str, whole: str) -> dict[str, str]:
    query = f"{sliced} or on (uuid) {labelled(whole, 'profile', 'whole GPU')}"
    return {"{{profile}} {{gpu_instance}}": _merged(query, "profile", "gpu_instance")}


_FACTS = {
    "name": "Model",
    "architecture": "Architecture",
    "vbios_version": "VBIOS",
    "pci_bus_id": "PCI address",
    "serial": "Serial",
}
_VERSIONS = "driver_version, cuda_version"
_DRIVER = (
    f"{metric('up')} * ignoring (uuid, minor_number, name, {_VERSIONS}) group_left ({_VERSIONS})"
    f" (nvidia_gpu_driver_info and ignoring ({_VERSIONS}) count without ({_VERSIONS}) (nvidia_gpu_driver_info) == 1)"
)
_OF_THIS_GPU = f" and on (instance) {metric('up')}"

_NOW = [
    source(metric("up"), width=3),
    stat("Verdict", "There is none while the driver is down or released.", "short", _merged(_HEALTH), VERDICT),
    stat(
        "Utilization now",
        "Share of the time in which a kernel ran. With MIG on, the engine's activity, and n/a before Hopper.",
        "percentunit",
        _merged(UTILIZATION),
        {"decimals": 0},
    ),
    stat(
        "Memory now",
        f"Share of the memory that is in use. {SHARED_MEMORY_NOTE}",
        "percentunit",
        _merged(MEMORY_SHARE),
        {"decimals": 0},
    ),
    stat("Power now", "Power draw of the whole board.", "watt", _merged(metric("power_watts")), {"decimals": 0}),
    stat("Temperature now", "Of the GPU die.", "celsius", _merged(metric("temperature_celsius"))),
    stat(
        "Headroom", "Degrees left below the GPU's own operating limit.", "celsius", _merged(HEADROOM), HEADROOM_COLOURS
    ),
    stat("Throttled", "What holds the clocks down. The power cap is normal.", "short", _merged(THROTTLING), THROTTLED),
    table(
        "Hardware",
        "What the GPU is, and where. A GeForce GPU has no serial number.",
        [
            Column("Node", "node"),
            Column("GPU", "index", style={"custom.width": 70}),
            *(Column(title, label) for label, title in _FACTS.items()),
            Column("Driver", "driver_version"),
            Column("CUDA", "cuda_version"),
        ],
        rows=per_gpu(metric("info"), "index", *_FACTS),
        more_labels=_merged(on_nodes(_DRIVER), _VERSIONS),
        empty="No exporter reports this GPU now",
        size=(24, 4),
    ),
    problems([]),
    next_steps(_OF_THIS_GPU),
    node_problems(_OF_THIS_GPU),
    latest_xids([], 16),
    affected([]),
    owners_now([]),
]

_LOAD = [
    graph(
        "Utilization",
        "Share of the time in which a kernel ran. The peak comes from the driver's own samples, so it shows bursts "
        "between scrapes. With MIG on, the engine's activity, which needs Hopper or newer.",
        "percentunit",
        _lines({"utilization": UTILIZATION, "peak": _highest(metric("utilization_peak_ratio"))}),
        styles={"utilization": colour("green"), "peak": DASHED | colour("light-green")},
        empty="No utilization: with MIG on, it needs Hopper or newer",
        **SHARE,
    ),
    graph(
        "Memory",
        "Used memory is what nvidia-smi shows: it leaves out the driver's reserve. "
        "A GPU that shares the host's memory, as on DGX Spark, has the host's lines instead.",
        "bytes",
        _lines(
            {name: metric(f"memory_{name}_bytes") for name in ("used", "reserved", "total")}
            | {
                "used of the host's memory": metric("host_memory_gpu_used_bytes"),
                "host's available": metric("host_memory_available_bytes"),
                "host's total": metric("host_memory_total_bytes"),
            }
        ),
        styles={"used": colour("purple"), "reserved": colour("blue"), "total": DASHED | colour(GREY)},
    ),
    graph(
        "SM and pipe activity",
        f"How much of the chip really works: one small kernel is enough for 100% utilization. {_NEEDS_GPM}",
        "percentunit",
        _lines(
            {
                "SM active": _rate("sm_active_seconds_total"),
                "SM occupancy": _rate("sm_occupancy_seconds_total"),
                "DRAM": _rate("dram_active_seconds_total"),
                "pipe": _rate("pipe_active_seconds_total"),
            },
            "pipe",
        ),
        empty=_NEEDS_GPM,
        **SHARE,
    ),
    graph(
        "Memory bus and media engines",
        "How busy each is. With MIG on, the driver gives none of these, and only DRAM bandwidth shows.",
        "percentunit",
        _lines(
            {
                "memory bus": metric("memory_utilization_ratio"),
                "DRAM bandwidth": _rate("dram_active_seconds_total"),
                "encoder": metric("encoder_utilization_ratio"),
                "decoder": metric("decoder_utilization_ratio"),
                "JPEG": metric("jpeg_utilization_ratio"),
                "optical flow": metric("optical_flow_utilization_ratio"),
            }
        ),
        **SHARE,
    ),
]

_LIMIT_STYLES = {
    "gpu_max|memory_max": DASHED | colour("yellow"),
    "slowdown": DASHED | colour("orange"),
    "shutdown": DASHED | colour("red"),
}
_POWER_AND_HEAT = [
    graph(
        "Power",
        "Draw against the limit in force. The peak shows bursts between scrapes.",
        "watt",
        _lines(
            {
                "draw": metric("power_watts"),
                "peak": _highest(metric("power_peak_watts")),
                "limit": metric("power_limit_watts"),
            }
        ),
        styles={"draw": colour("yellow"), "peak": DASHED | colour("light-yellow"), "limit": DASHED | colour("red")},
        width=8,
    ),
    graph(
        "Temperature",
        "Against the GPU's own thresholds. Newer GPUs may give those only as margins: see Headroom. "
        "A GeForce GPU gives no memory temperature.",
        "celsius",
        _lines(
            {
                "GPU": metric("temperature_celsius"),
                "memory": metric("memory_temperature_celsius"),
                "limit:": f"{metric('temperature_threshold_celsius')} >= {LOWEST_REAL_THRESHOLD_CELSIUS}",
            },
            "threshold",
        ),
        styles={"^GPU": colour("green"), "^memory": colour("purple")} | _LIMIT_STYLES,
        width=8,
        min=None,
    ),
    graph(
        "Headroom and fans",
        "Degrees left below the operating limit: the T.Limit margin with its thresholds where the GPU has one, else "
        "its limit less its temperature. Fans show the speed that the driver asks for; a passive GPU has none.",
        "celsius",
        _lines(
            {
                "headroom": HEADROOM,
                "limit:": metric("temperature_margin_threshold_celsius"),
                "fan": metric("fan_speed_ratio"),
            },
            "threshold",
            "fan",
        ),
        styles={"headroom": colour("green"), "^fan": {"unit": "percentunit", "min": 0, "custom.axisPlacement": "right"}}
        | _LIMIT_STYLES,
        width=8,
        min=None,
    ),
]

_CLOCKS = [
    timeline(
        "Throttle reasons",
        "Why the clocks were held down when the GPU was read. Blue is normal; red is heat or the power supply. "
        "A bar lasts a few scrapes longer than its cause.",
        {"{{reason}}": _merged(_highest(metric("clock_event_active")), "reason")},
        value_texts({0: _OFF, 1: ("active", "blue")}),
        styles={"^hw_|thermal": value_texts({0: _OFF, 1: ("active", "red")})},
    ),
    graph(
        "Time throttled",
        "Share of the time for which each reason held the clocks down. The driver counts it, so nothing between "
        "scrapes is missed. Older drivers count fewer reasons.",
        "percentunit",
        {"{{reason}}": _merged(_rate("clock_event_seconds_total"), "reason")},
        **SHARE,
    ),
    graph(
        "Clocks",
        "Each clock, and its maximum.",
        "rothz",
        _lines({"now:": metric("clock_hertz"), "max:": metric("clock_max_hertz")}, "clock"),
        styles={"^max": DASHED},
    ),
    graph(
        "Performance state",
        "From P0, the fastest, to P15.",
        "prefix:P",
        {"state": _merged(metric("performance_state"))},
        styles={"state": {"custom.lineInterpolation": "stepAfter"}},
        max=15,
        decimals=0,
    ),
]

_LINKS = [
    graph(
        "PCIe and NVLink traffic",
        "Seen from the GPU. Before Hopper, and on a GeForce GPU, PCIe traffic needs --collector.enable pcie_sampled. "
        + _NO_NVLINK,
        "Bps",
        _lines(
            {
                "PCIe": f"{_rate('pcie_bytes_total')} or {metric('pcie_throughput_bytes_per_second')}",
                "NVLink": _rate("nvlink_bytes_total"),
            },
            "direction",
        ),
        styles={"NVLink": {"custom.axisPlacement": "right", "custom.axisLabel": "NVLink"}},
        empty="On this GPU, it needs --collector.enable pcie_sampled",
        width=8,
    ),
    graph(
        "PCIe and NVLink state",
        "An idle GPU slows its PCIe link to save power, and a slot can be narrower than the GPU. A link that narrows "
        f"under load is a fault. MIG switches NVLink off. {_NO_NVLINK}",
        "short",
        _lines(
            {
                "PCIe lanes": metric("pcie_link_width"),
                "PCIe lanes, max": metric("pcie_link_width_max"),
                "PCIe generation": metric("pcie_link_generation"),
                "PCIe generation, max": metric("pcie_link_generation_max"),
                "NVLinks up": metric("nvlink_links_up"),
                "NVLinks, max": metric("nvlink_links"),
            }
        ),
        styles={"lanes": colour("green"), "generation": colour("blue"), "NVLink": colour("purple"), "max": DASHED},
        width=8,
        decimals=0,
    ),
    graph(
        "PCIe and NVLink errors",
        f"A steady rate is a bad link. {_NO_NVLINK}",
        "cps",
        _lines({"PCIe replay": _rate("pcie_replays_total"), "NVLink": _rate("nvlink_errors_total")}, "type"),
        width=8,
    ),
]

_ERRORS = [
    timeline(
        "Verdict and problems",
        "The verdict over time, and a bar for each problem. A gap is a time without a verdict.",
        _lines(
            {
                "verdict": on_nodes(_highest(metric("health_status"))),
                "problem:": on_nodes(_highest(metric("health_problem"))),
            },
            "reason",
        ),
        VERDICT,
        styles={"^problem": value_texts({1: ("present", "orange")})},
    ),
    xid_counts(width=12),
    graph(
        "ECC errors",
        f"Since the driver loaded (volatile), and over the GPU's life (aggregate). {_NEEDS_ECC}",
        "short",
        {"{{type}}, {{span}}": _merged(metric("ecc_errors_total"), "type", "span")},
        styles={"^uncorrected": colour("red"), "^corrected": colour("blue"), "aggregate": DASHED},
        empty=_NEEDS_ECC,
        width=8,
        decimals=0,
    ),
    graph(
        "Bad memory",
        f"Rows replaced by spares (Ampere and newer), or pages taken out of use (older GPUs). {_NEEDS_ECC}",
        "short",
        _lines(
            {"remapped rows:": metric("remapped_rows_total"), "retired pages:": metric("retired_pages_total")}, "cause"
        ),
        empty=_NEEDS_ECC,
        width=8,
        decimals=0,
    ),
    graph(
        "Readings left out",
        "Readings that failed, were impossible or were too slow. Each leaves a gap in a graph, never a zero. "
        "Errors in health rules are those of the whole node. Each leaves a GPU without an ok.",
        "cps",
        _lines(
            {
                "left out": on_nodes(_rate("read_errors_total")),
                "rule errors": f"rate(nvidia_gpu_rule_errors_total[$__rate_interval]){_OF_THIS_GPU}",
            }
        ),
        width=8,
    ),
]

_MIG = [
    graph(
        "Memory by MIG instance",
        f"Share of each GPU instance's memory that is in use. {_NEEDS_MIG}",
        "percentunit",
        _slices(f"{metric('mig_memory_used_bytes')} / {metric('mig_memory_total_bytes')}", MEMORY_SHARE),
        **SHARE,
    ),
    graph(
        "SM activity by MIG instance",
        f"{_NEEDS_GPM} With MIG off, this shows the whole GPU.",
        "percentunit",
        _slices(_rate("mig_sm_active_seconds_total"), _rate("sm_active_seconds_total")),
        empty=_NEEDS_GPM,
        **SHARE,
    ),
]

_XID_MARKS = {
    "name": "Xids",
    "datasource": DATASOURCE,
    "enable": True,
    "iconColor": "red",
    "expr": f"1000 * {_merged(metric('xid_last_timestamp_seconds'), 'xid')}",
    "titleFormat": "Xid {{xid}}",
    "useValueForTime": True,
}

GPU = dashboard(
    "gpu",
    "Everything about one GPU.",
    [
        node_variable(multi=False),
        label_variable("index", "GPU", GPU_INFO, "index", multi=False),
        label_variable("gpu", "UUID", GPU_INFO.replace("}", ', index=~"$index"}'), "uuid", multi=False, every=False),
    ],
    [
        *_NOW,
        *(row("Load"), *_LOAD),
        *(row("Power and heat"), *_POWER_AND_HEAT),
        *(row("Clocks"), *_CLOCKS),
        *(row("PCIe and NVLink"), *_LINKS),
        *(row("Errors"), *_ERRORS),
        *(row("MIG"), *_MIG),
    ],
) | {"annotations": {"list": [_XID_MARKS]}}
