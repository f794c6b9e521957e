"""Is anything broken, idle, hot or throttled? No graph here draws a line for every GPU."""

from .dashboard import NODES_AND_GPUS, dashboard
from .panels import DASHED, GREY, SHARE, Column, colour, graph, row, stat, steps, table
from .promql import (
    HEADROOM,
    MEMORY_SHARE,
    NODE_INFO,
    THROTTLING,
    UTILIZATION,
    labelled,
    metric,
    per_gpu,
    with_index,
    with_node,
)
from .recurring import (
    FILLED,
    HEADROOM_COLOURS,
    INDEX,
    LOW_HEADROOM_CELSIUS,
    NODE,
    THROTTLED,
    TINTED,
    UUID,
    VERDICT,
    bar,
    latest_xids,
    problems,
    source,
    xid_counts,
)

_LINES = 10
_UP, _HEALTH = metric("up"), metric("health_status")
_TEMPERATURE, _POWER = metric("temperature_celsius"), metric("power_watts")
_RECENT_PEAK = (
    f"max_over_time({metric('utilization_ratio')}[15m]) and {metric('utilization_ratio')}"
    f" or rate({metric('graphics_active_seconds_total')}[15m]) and {_UP} == 1"
)
# A target that was removed on purpose has no `up`, so a node that was scaled away is not reported.
_EXPORTER_DOWN = f"max by (node) ({with_node('up == 0', '1d')}) unless on (node) {NODE_INFO}"
_DRIVER_DOWN = f"max by (node) ({with_node('nvidia_gpu_driver_up == 0')})"
# Each term outweighs all after it: the verdict (none ranks just above ok), then throttling, then heat.
_BADNESS = (
    f"(1000 * {_HEALTH} or 0 * {_UP} + 500) + (100 * ({THROTTLING} > 1) or 0 * {_UP})"
    f" - (clamp({HEADROOM}, 0, 99) or 0 * {_UP} + 99)"
)


def _count(series: str, test: str) -> str:
    """0 when no GPU passes the test, and absent when none can be tested."""
    return f"sum({per_gpu(series)} {test})"


def _total(series: str) -> str:
    return f"sum({per_gpu(series)})"


def _node_problem(nodes: str, reason: str) -> str:
    return labelled(labelled(f"({nodes}) + 2", "reason", reason), "action", "check_logs")


def _extremes(pick: str, series: str) -> dict[str, str]:
    """The history of the few GPUs that stand out at the end of the range. `series` has no operator."""
    now = f"max by (uuid) ({series} @ end() and on (job, instance) {NODE_INFO} @ end())"
    chosen = f"{series} and on (uuid) {pick}({_LINES}, {now})"
    return {"{{node}} GPU {{index}}": per_gpu(with_index(chosen), "index")}


def _alarm(name: str) -> dict:
    return steps("green", (1, name))


_SUMMARY = [
    source(),
    stat("GPUs", "GPUs that the exporters know of, readable or not.", "short", f"count({per_gpu(_UP)})"),
    stat("Failed", "GPUs that should run no work.", "short", _count(_HEALTH, "== bool 2"), _alarm("red")),
    stat("Degraded", "GPUs that work, but need attention.", "short", _count(_HEALTH, "== bool 1"), _alarm("orange")),
    stat(
        "Nodes down",
        "Nodes whose driver does not answer, or whose exporter stopped answering within the last day. "
        "Their GPUs have no verdict.",
        "short",
        f"count({_EXPORTER_DOWN} or {_DRIVER_DOWN}) or 0 * count({NODE_INFO})",
        _alarm("red"),
    ),
    stat(
        "Hot",
        f"GPUs within {LOW_HEADROOM_CELSIUS} °C of their own operating limit, or past it.",
        "short",
        _count(HEADROOM, f"<= bool {LOW_HEADROOM_CELSIUS}"),
        _alarm("orange"),
    ),
    stat(
        "Throttled",
        "GPUs slowed by heat or by the hardware. Running at the power cap is normal, and is not counted.",
        "short",
        _count(THROTTLING, "> bool 1"),
        _alarm("orange"),
    ),
    stat(
        "Idle",
        "GPUs that have stayed under 5% utilization for 15 minutes, or since their exporter started. "
        "Before Hopper, a GPU with MIG on gives no utilization and is not counted.",
        "short",
        _count(_RECENT_PEAK, "< bool 0.05"),
        _alarm("blue"),
    ),
]

_GPUS = table(
    "GPUs, worst first",
    "By verdict, then throttling, then heat. Click a row's node or number for that GPU. Headroom is the degrees left "
    "below the card's own operating limit. With MIG on, utilization is the engine's activity, and n/a before Hopper.",
    [
        NODE,
        INDEX,
        Column("Model", "name", look={"custom.minWidth": 210}),
        Column("Verdict", per_gpu(_HEALTH), "short", VERDICT | FILLED),
        Column("Utilization", per_gpu(UTILIZATION), "percentunit", bar("green")),
        Column("Memory", per_gpu(MEMORY_SHARE), "percentunit", bar("purple")),
        Column("Power of limit", per_gpu(f"{_POWER} / {metric('power_limit_watts')}"), "percentunit", bar("yellow")),
        Column("Temperature", per_gpu(_TEMPERATURE), "celsius"),
        Column("Headroom", per_gpu(HEADROOM), "celsius", HEADROOM_COLOURS | TINTED),
        Column("Throttled", per_gpu(THROTTLING), "short", THROTTLED | TINTED),
        UUID,
    ],
    rows=f"topk by (node, uuid) (1, {per_gpu(with_index(_BADNESS), 'index', 'name')})",
    empty="No GPU is reported",
    size=(24, 11),
)

_SLOWDOWNS = metric("clock_event_active", 'reason=~"sw_power_cap|sw_thermal_slowdown|hw_.*"')
_HISTORY = [
    graph(
        "Utilization",
        "The mean over the GPUs, and the spread: a tenth of them are above the top line, and a tenth below the bottom.",
        "percentunit",
        {
            "mean": f"avg({per_gpu(UTILIZATION)})",
            "90th percentile": f"quantile(0.9, {per_gpu(UTILIZATION)})",
            "10th percentile": f"quantile(0.1, {per_gpu(UTILIZATION)})",
        },
        looks={"percentile": DASHED | colour(GREY)},
        width=8,
        **SHARE,
    ),
    graph(
        "Memory",
        "Summed over the GPUs, without the driver's reserve.",
        "bytes",
        {"used": _total(metric("memory_used_bytes")), "total": _total(metric("memory_total_bytes"))},
        looks={"used": colour("purple"), "total": DASHED | colour(GREY)},
        width=8,
    ),
    graph(
        "Power",
        "Summed over the GPUs that report it.",
        "watt",
        {"draw": _total(_POWER), "limit": _total(metric("power_limit_watts"))},
        looks={"draw": colour("yellow"), "limit": DASHED | colour(GREY)},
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
        "A GPU has no verdict while its driver is down or released.",
        "short",
        {
            "failed": _count(_HEALTH, "== bool 2"),
            "degraded": _count(_HEALTH, "== bool 1"),
            "no verdict": _total(f"0 * {_HEALTH} or 0 * {_UP} + 1"),
        },
        looks={"failed": colour("red"), "degraded": colour("orange"), "no verdict": colour(GREY)},
        width=8,
        stacked=True,
        decimals=0,
    ),
    graph(
        "GPUs held down, by reason",
        "sw_power_cap is normal under load. The others mean heat or a power supply.",
        "short",
        {"{{reason}}": f"sum by (reason) ({per_gpu(_SLOWDOWNS, 'reason')})"},
        looks={"sw_power_cap": colour("blue")},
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
            _node_problem(_DRIVER_DOWN, "driver_down"),
        ),
        latest_xids([NODE, UUID]),
        row("Over time"),
        *_HISTORY,
    ],
)
