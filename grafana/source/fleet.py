"""Is anything broken, idle, hot or throttled? No graph here draws a line for every GPU."""

from .dashboard import NODES_AND_GPUS, dashboard
from .panels import DASHED, GREY, SHARE, Column, colour, graph, row, stat, table, value_texts
from .promql import (
    GPU_INFO,
    HEADROOM,
    MEMORY_SHARE,
    NODE_INFO,
    SHARED_MEMORY_NOTE,
    THROTTLING,
    UTILIZATION,
    labelled,
    metric,
    nodes_with,
    of_nodes,
    or_none,
    per_gpu,
    per_uuid,
    zero_if,
)
from .shared_panels import (
    FILLED,
    HEADROOM_COLOURS,
    INDEX,
    LOW_HEADROOM_CELSIUS,
    NODE,
    THROTTLED,
    TINTED,
    UUID,
    VERDICT,
    affected,
    alarm,
    bar,
    latest_xids,
    next_steps,
    node_problems,
    problems,
    source,
    xid_counts,
)

_LINES = 10
_POINTS = 120  # each point of each graph costs Prometheus a pass over every GPU
_UP, _HEALTH = metric("up"), metric("health_status")
_TEMPERATURE, _POWER = metric("temperature_celsius"), metric("power_watts")
_NO_VERDICT = f"0 * {_UP} + 1 unless {_HEALTH} unless {metric('asleep')} == 1"
_OWNERS_KNOWN = f"{metric('owners_known')} == 1"
_IDLE_SECONDS = f"{metric('workload_idle_duration_seconds')} or {metric('allocation_idle_duration_seconds')}"
# A target that was removed on purpose has no `up`, so a node that was scaled away is not reported.
# A node that pushes its metrics has none either when it dies; only the alert, if it is loaded, remembers that node.
_SILENT = 'max by (node) (ALERTS{alertname="GpuNodeSilent", alertstate="firing", node=~"$node"})'
_NOT_ANSWERING = nodes_with("up == 0", f"last_over_time({NODE_INFO}[1d])")
_EXPORTER_DOWN = f"({_NOT_ANSWERING} or {_SILENT}) unless on (node) {NODE_INFO}"
_DRIVER_DOWN = nodes_with("nvidia_gpu_driver_up == 0")
_NODE_HEALTH = "nvidia_gpu_node_health_status"
# The verdict outweighs the temperature. Having none ranks just above ok.
_SEVERITY = f"(1000 * {_HEALTH} or 0 * {_UP} + 500) + ({_TEMPERATURE} or 0 * {_UP})"


def _count(series: str, operator: str, value: int) -> str:
    """Absent, and not 0, where no GPU has the series."""
    return f"sum({per_gpu(series)} {operator} bool {value})"


def _total(series: str) -> str:
    return f"sum({per_uuid(series)})"


def _extremes(pick: str, series: str) -> dict[str, str]:
    """The history of the few GPUs that stand out at the end of the range. A bare topk would pick anew at each step."""
    named = f"{series} * on (uuid) group_left (node, index) topk by (uuid) (1, {GPU_INFO} @ end())"
    at_end = f"max by (uuid) ({series} @ end() and on (uuid) {GPU_INFO} @ end())"
    return {"{{node}} GPU {{index}}": f"max by (node, index, uuid) ({named}) and on (uuid) {pick}({_LINES}, {at_end})"}


_SUMMARY = [
    source(),
    stat("GPUs", "GPUs that the exporters know of, readable or not.", "short", f"count({per_gpu(_UP)})", width=2),
    stat("Failed", "GPUs that should run no work.", "short", _count(_HEALTH, "==", 2), alarm("red"), width=2),
    stat("Degraded", "GPUs that work, but need attention.", "short", _count(_HEALTH, "==", 1), alarm("orange")),
    stat(
        "Nodes down",
        "Nodes whose driver does not answer, or whose exporter stopped answering within the last day. "
        "Their GPUs have no verdict.",
        "short",
        f"count({_EXPORTER_DOWN} or {_DRIVER_DOWN}) or 0 * count({NODE_INFO})",
        alarm("red"),
    ),
    stat(
        "Node faults",
        "Nodes that are degraded or have failed for a reason that belongs to no listed GPU, such as an NVSwitch.",
        "short",
        f"count({nodes_with(f'{_NODE_HEALTH} > 0')}) or 0 * count({of_nodes(_NODE_HEALTH)})",
        alarm("red"),
    ),
    stat(
        "Hot",
        f"GPUs within {LOW_HEADROOM_CELSIUS} °C of their own operating limit, or past it.",
        "short",
        _count(HEADROOM, "<=", LOW_HEADROOM_CELSIUS),
        alarm("orange"),
        width=2,
    ),
    stat(
        "Throttled",
        "GPUs slowed by heat or by the hardware. Running at the power cap is normal, and is not counted.",
        "short",
        _count(THROTTLING, ">", 1),
        alarm("orange"),
    ),
    stat(
        "Free",
        "GPUs and MIG instances that nobody holds, and that are fit for work.",
        "short",
        f"sum({per_gpu(metric('free'), 'gpu_instance')})",
        width=2,
    ),
    stat(
        "Idle",
        "GPUs that are held, and on which no tenant has done any work for 15 minutes.",
        "short",
        _count(f"min by (instance, uuid) ({_IDLE_SECONDS})", ">=", 900) + f" or {zero_if(_OWNERS_KNOWN)}",
        alarm("blue"),
        width=2,
    ),
]

_DOWN = table(
    "Down now",
    "Nodes whose exporter or driver does not answer. Read the exporter's log.",
    [Column("Node", "node"), Column("Down", "part")],
    rows=f"{labelled(_EXPORTER_DOWN, 'part', 'exporter')} or {labelled(_DRIVER_DOWN, 'part', 'driver')}",
    empty="No node is known to be down",
    size=(6, 6),
)

_GPUS = table(
    "GPUs, worst first",
    "By verdict, then temperature. Click a row's node or number for that GPU. Headroom is the degrees left "
    "below the GPU's own operating limit. With MIG on, utilization is the engine's activity, and n/a before Hopper. "
    f"Memory is the share in use. {SHARED_MEMORY_NOTE}",
    [
        NODE,
        INDEX,
        Column("Model", "name", style={"custom.minWidth": 210}),
        Column("Verdict", per_gpu(_HEALTH), "short", VERDICT | FILLED),
        Column(
            "Free", per_gpu(metric("free")), "short", value_texts({0: ("no", "text"), 1: ("yes", "green")}) | TINTED
        ),
        Column("Utilization", per_gpu(UTILIZATION), "percentunit", bar("green")),
        Column("Memory", per_gpu(MEMORY_SHARE), "percentunit", bar("purple")),
        Column("Power of limit", per_gpu(f"{_POWER} / {metric('power_limit_watts')}"), "percentunit", bar("yellow")),
        Column("Temperature", per_gpu(_TEMPERATURE), "celsius"),
        Column("Headroom", per_gpu(HEADROOM), "celsius", HEADROOM_COLOURS | TINTED),
        Column("Throttled", per_gpu(THROTTLING), "short", THROTTLED | TINTED),
        UUID,
    ],
    rows=f"topk by (node, uuid) (1, {per_gpu(_SEVERITY, 'index', 'name')})",
    empty="No GPU is reported",
    size=(24, 11),
)

_SLOWDOWNS = metric("clock_event_active", 'reason=~"sw_power_cap|sw_thermal_slowdown|hw_.*"')
_POWER_CAP = metric("clock_event_active", 'reason="sw_power_cap"')
_HELD_DOWN = f"count by (reason) ({per_uuid(f'{_SLOWDOWNS} == 1', 'reason')})"
_HISTORY = [
    graph(
        "Utilization",
        "The mean over the GPUs, and the spread: a tenth of them are above the top line, and a tenth below the bottom.",
        "percentunit",
        {
            "mean": f"avg({per_uuid(UTILIZATION)})",
            "90th percentile": f"quantile(0.9, {per_uuid(UTILIZATION)})",
            "10th percentile": f"quantile(0.1, {per_uuid(UTILIZATION)})",
        },
        styles={"percentile": DASHED | colour(GREY)},
        width=8,
        **SHARE,
    ),
    graph(
        "Memory",
        "Summed over the GPUs, without the driver's reserve. Memory shared with a host has lines of its own.",
        "bytes",
        {
            "used": _total(metric("memory_used_bytes")),
            "total": _total(metric("memory_total_bytes")),
            "used of hosts' memory": _total(metric("host_memory_gpu_used_bytes")),
            "hosts' total": _total(metric("host_memory_total_bytes")),
        },
        styles={"used": colour("purple"), "total": DASHED | colour(GREY)},
        width=8,
    ),
    graph(
        "Power",
        "Summed over the GPUs that report it.",
        "watt",
        {"draw": _total(_POWER), "limit": _total(metric("power_limit_watts"))},
        styles={"draw": colour("yellow"), "limit": DASHED | colour(GREY)},
        width=8,
    ),
    graph(
        f"The {_LINES} least used GPUs",
        "Utilization of the GPUs that are least used at the end of the time range. GPUs with MIG on are left out.",
        "percentunit",
        _extremes("bottomk", metric("utilization_ratio")),
        **SHARE,
    ),
    graph(
        f"The {_LINES} hottest GPUs",
        "Temperature of the GPUs that are hottest at the end of the time range.",
        "celsius",
        _extremes("topk", _TEMPERATURE),
        min=None,
    ),
    graph(
        "GPUs that are not ok",
        "A GPU has no verdict while its driver is down or released. One that is asleep is not counted.",
        "short",
        {
            "failed": _count(_HEALTH, "==", 2),
            "degraded": _count(_HEALTH, "==", 1),
            "no verdict": f"count({per_gpu(_NO_VERDICT)}) or {zero_if(_UP)}",
        },
        styles={"failed": colour("red"), "degraded": colour("orange"), "no verdict": colour(GREY)},
        width=8,
        stacked=True,
        decimals=0,
    ),
    graph(
        "GPUs held down, by reason",
        "sw_power_cap is normal under load. The others mean heat or a power supply.",
        "short",
        {"{{reason}}": or_none(_HELD_DOWN, "reason", _POWER_CAP)},
        styles={"sw_power_cap": colour("blue")},
        width=8,
        decimals=0,
    ),
    xid_counts(width=8),
]

FLEET = dashboard(
    "fleet",
    "Is any GPU broken, idle, hot or throttled?",
    NODES_AND_GPUS,
    [
        *_SUMMARY,
        _GPUS,
        problems([NODE, INDEX, UUID]),
        next_steps(),
        node_problems(),
        _DOWN,
        latest_xids([NODE, UUID], 10),
        affected([NODE, INDEX, UUID]),
        row("Over time"),
        *(panel | {"maxDataPoints": _POINTS} for panel in _HISTORY),
    ],
)
