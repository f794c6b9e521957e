"""Is anything broken, idle, hot or throttled? No graph here draws a line for every GPU."""

from .dashboard import NODES_AND_GPUS, dashboard
from .panels import DASHED, GREY, SHARE, Column, colour, graph, row, stat, table
from .promql import (
    HEADROOM,
    MEMORY_SHARE,
    NODE_INFO,
    THROTTLING,
    UTILIZATION,
    labelled,
    metric,
    on_nodes,
    or_none,
    per_gpu,
    per_node,
    per_uuid,
    rate_now,
    utilization,
    with_index,
    zero_if,
)
from .shared_panels import (
    FILLED,
    HEADROOM_COLOURS,
    INDEX,
    LOW_HEADROOM_CELSIUS,
    NODE,
    NODE_PROBLEMS,
    THROTTLED,
    TINTED,
    UUID,
    VERDICT,
    alarm,
    bar,
    latest_xids,
    problems,
    source,
    xid_counts,
)

_LINES = 10
_POINTS = 120  # each point of each graph costs Prometheus a pass over every GPU
_AT_END = " @ end()"
_UP, _HEALTH = metric("up"), metric("health_status")
_TEMPERATURE, _POWER = metric("temperature_celsius"), metric("power_watts")
_RATIO, _ACTIVE = metric("utilization_ratio"), metric("graphics_active_seconds_total")
# A rate over the whole window would call a busy GPU idle while its series is young.
_RECENT_PEAK = (
    f"max_over_time({_RATIO}[15m]) and {_RATIO}"
    f" or max_over_time({rate_now(_ACTIVE)}[15m:30s]) and {_ACTIVE} or {rate_now(_ACTIVE)}"
)
# A target that was removed on purpose has no `up`, so a node that was scaled away is not reported.
# A node that pushes its metrics has none either when it dies; only the alert, if it is loaded, remembers that node.
_SILENT = '0 * max by (node) (ALERTS{alertname="GpuNodeSilent", alertstate="firing", node=~"$node"})'
_EXPORTER_DOWN = f"(({per_node('up == 0', window='1d')} or {_SILENT}) unless on (node) {NODE_INFO})"
_DRIVER_DOWN = per_node("nvidia_gpu_driver_up == 0")
# A driver that has stalled may come back. The node's own verdict says how bad that is.
_STALLED = per_node('nvidia_gpu_node_problem{reason="driver_stalled"}', "reason", "action")
_NODE_HEALTH = per_node("nvidia_gpu_node_health_status")
# Each term outweighs all after it: the verdict (none ranks just above ok), then throttling, then heat.
_SEVERITY = (
    f"(1000 * {_HEALTH} or 0 * {_UP} + 500) + (100 * ({THROTTLING} > 1) or 0 * {_UP})"
    f" - (clamp({HEADROOM}, 0, 99) or 0 * {_UP} + 99)"
)


def _count(series: str, test: str) -> str:
    return f"count({per_gpu(f'({series}) {test}')}) or {zero_if(series)}"


def _total(series: str) -> str:
    return f"sum({per_uuid(series)})"


def _node_problem(nodes: str, reason: str) -> str:
    return labelled(labelled(f"({nodes}) + 2", "reason", reason), "action", "check_logs")


def _extremes(pick: str, series: str, series_at_end: str) -> dict[str, str]:
    """The history of the few GPUs that stand out at the end of the range. A bare topk would pick anew at each step."""
    at_end = f"max by (uuid) ({on_nodes(series_at_end, at=_AT_END)})"
    numbered = f"topk by (uuid) (1, {metric('info')}{_AT_END} and on (uuid) {pick}({_LINES}, {at_end}))"
    lines = per_gpu(f"({series}) * on (uuid) group_left (index) {numbered}", "index")
    return {"{{node}} GPU {{index}}": lines}


_SUMMARY = [
    source(width=2),
    stat("GPUs", "GPUs that the exporters know of, readable or not.", "short", f"count({per_gpu(_UP)})", width=2),
    stat("Failed", "GPUs that should run no work.", "short", _count(_HEALTH, "== 2"), alarm("red")),
    stat("Degraded", "GPUs that work, but need attention.", "short", _count(_HEALTH, "== 1"), alarm("orange")),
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
        f"count({_NODE_HEALTH} > 0) or 0 * count({_NODE_HEALTH})",
        alarm("red"),
    ),
    stat(
        "Hot",
        f"GPUs within {LOW_HEADROOM_CELSIUS} °C of their own operating limit, or past it.",
        "short",
        _count(HEADROOM, f"<= {LOW_HEADROOM_CELSIUS}"),
        alarm("orange"),
        width=2,
    ),
    stat(
        "Throttled",
        "GPUs slowed by heat or by the hardware. Running at the power cap is normal, and is not counted.",
        "short",
        _count(THROTTLING, "> 1"),
        alarm("orange"),
    ),
    stat(
        "Idle",
        "GPUs that have stayed under 5% utilization for 15 minutes, or since their exporter started. "
        "Before Hopper, a GPU with MIG on gives no utilization and is not counted.",
        "short",
        _count(_RECENT_PEAK, "< 0.05"),
        alarm("blue"),
    ),
]

_GPUS = table(
    "GPUs, worst first",
    "By verdict, then throttling, then heat. Click a row's node or number for that GPU. Headroom is the degrees left "
    "below the GPU's own operating limit. With MIG on, utilization is the engine's activity, and n/a before Hopper.",
    [
        NODE,
        INDEX,
        Column("Model", "name", style={"custom.minWidth": 210}),
        Column("Verdict", per_gpu(_HEALTH), "short", VERDICT | FILLED),
        Column("Utilization", per_gpu(UTILIZATION), "percentunit", bar("green")),
        Column("Memory", per_gpu(MEMORY_SHARE), "percentunit", bar("purple")),
        Column("Power of limit", per_gpu(f"{_POWER} / {metric('power_limit_watts')}"), "percentunit", bar("yellow")),
        Column("Temperature", per_gpu(_TEMPERATURE), "celsius"),
        Column("Headroom", per_gpu(HEADROOM), "celsius", HEADROOM_COLOURS | TINTED),
        Column("Throttled", per_gpu(THROTTLING), "short", THROTTLED | TINTED),
        UUID,
    ],
    rows=f"topk by (node, uuid) (1, {per_gpu(with_index(_SEVERITY), 'index', 'name')})",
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
        "Summed over the GPUs, without the driver's reserve.",
        "bytes",
        {"used": _total(metric("memory_used_bytes")), "total": _total(metric("memory_total_bytes"))},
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
        "Utilization of the GPUs that are least used at the end of the time range.",
        "percentunit",
        _extremes("bottomk", UTILIZATION, utilization(_AT_END)),
        **SHARE,
    ),
    graph(
        f"The {_LINES} hottest GPUs",
        "Temperature of the GPUs that are hottest at the end of the time range.",
        "celsius",
        _extremes("topk", _TEMPERATURE, _TEMPERATURE + _AT_END),
        min=None,
    ),
    graph(
        "GPUs that are not ok",
        "A GPU has no verdict while its driver is down or released.",
        "short",
        {
            "failed": _count(_HEALTH, "== 2"),
            "degraded": _count(_HEALTH, "== 1"),
            "no verdict": _count(_UP, f"unless {_HEALTH}"),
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
        problems(
            "What is wrong with each GPU or node now, and what to do.",
            [NODE, INDEX, UUID],
            _node_problem(_EXPORTER_DOWN, "exporter_down"),
            _node_problem(f"{_DRIVER_DOWN} unless on (node) {_STALLED}", "driver_down"),
            NODE_PROBLEMS,
        ),
        latest_xids([NODE, UUID]),
        row("Over time"),
        *(panel | {"maxDataPoints": _POINTS} for panel in _HISTORY),
    ],
)
