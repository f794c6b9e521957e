"""Styles, columns and panels that appear on more than one dashboard."""

from .dashboard import address
from .panels import SHARE, Column, Json, colour, graph, stat, table, thresholds, value_texts
from .promql import (
    XIDS_WATCHED,
    deduplicated,
    labelled,
    metric,
    on_nodes,
    or_none,
    per_gpu,
    per_node,
    rate_now,
    with_index,
    with_node,
)

VERDICT = value_texts({0: ("ok", "green"), 1: ("degraded", "orange"), 2: ("failed", "red")}) | {"noValue": "no verdict"}
THROTTLED = value_texts({0: ("no", "green"), 1: ("power cap", "blue"), 2: ("heat", "orange"), 3: ("hardware", "red")})
LOW_HEADROOM_CELSIUS = 5
HEADROOM_COLOURS = thresholds((-100, "red"), (1, "orange"), (LOW_HEADROOM_CELSIUS + 1, "green"))
FILLED = {"custom.cellOptions": {"type": "color-background", "mode": "basic"}}
TINTED = {"custom.cellOptions": {"type": "color-text"}}


def alarm(name: str) -> Json:
    return thresholds((0, "green"), (1, name))


def bar(name: str) -> Json:
    cell = {"type": "gauge", "mode": "basic", "valueDisplayMode": "text"}
    return SHARE | colour(name) | {"decimals": 0, "custom.cellOptions": cell, "custom.minWidth": 120}


_TO_GPU = "&var-node=${__data.fields.Node:percentencode}&var-gpu=${__data.fields.UUID:percentencode}"
_LINKED = {"links": [{"title": "Open this GPU", "url": address("gpu") + _TO_GPU + "&${__url_time_range}"}]}
NODE = Column("Node", "node", style=_LINKED | {"custom.minWidth": 130})
INDEX = Column("GPU", "index", style=_LINKED | {"custom.width": 70})
UUID = Column("UUID", "uuid", style=_LINKED)
OWNER = [
    Column("User", "user"),
    Column("Namespace", "namespace"),
    Column("Pod", "pod", style={"custom.minWidth": 200}),
    Column("Container", "container"),
    Column("Slurm job", "slurm_job"),
    Column("Command", "command"),
]


NODE_PROBLEMS = per_node(
    "nvidia_gpu_node_problem * ignoring (reason, action) group_left () nvidia_gpu_node_health_status",
    "reason",
    "action",
)


def source(exporters: str = "", *, width: int = 3) -> Json:
    """`exporters` narrows the chosen nodes to those that have served this series."""
    kinds = {"nvml": ("live", "green"), "replay": ("REPLAY", "purple"), "demo": ("DEMO", "purple")}
    seen = " or ".join(
        f'{code} * last_over_time(nvidia_gpu_exporter_build_info{{source="{kind}"}}[$__range])'
        for code, kind in enumerate(kinds)
    )
    narrowed = f" and on (job, instance) last_over_time({exporters}[$__range])" if exporters else ""
    return stat(
        "Source",
        "DEMO or REPLAY if any reading in the time range is simulated, or comes from a saved report.",
        "short",
        f"max({on_nodes(seen, '$__range')}{narrowed})",
        value_texts(dict(enumerate(kinds.values()))),
        width=width,
    )


def problems(description: str, place: list[Column], *more: str) -> Json:
    """`more` are further rows, with a `reason` and an `action`."""
    verdicts = f"topk by (job, instance, uuid) (1, {metric('health_status')})"
    found = with_index(f"{metric('health_problem')} * on (job, instance, uuid) group_left () {verdicts}")
    rows = " or ".join((per_gpu(found, "index", "reason", "action"), *more))
    return table(
        "Problems",
        description + " docs/health.md explains the reasons and actions.",
        [
            Column("Verdict", or_none(rows, "reason", metric("health_status")), "short", VERDICT | FILLED),
            Column("Problem", "reason", style={"custom.minWidth": 170}),
            Column("Action", "action", style={"custom.minWidth": 120}),
            *place,
        ],
        sort="Verdict",
        empty="No verdict: the driver or the exporter is down",
        size=(12, 6),
    )


def latest_xids(place: list[Column]) -> Json:
    def per_code(how: str, series: str) -> str:
        last = deduplicated(f"last_over_time({series}[$__range])")
        return f"{how} by (node, uuid, xid) ({with_node(last, '$__range')})"

    latest = "1000 * " + per_code("max", metric("xid_last_timestamp_seconds"))
    counts = per_code("sum", metric("xid_errors_total"))
    return table(
        "Latest Xids",
        "Each Xid code that an exporter running in the time range has seen, newest first. An application's fault "
        "(13, 31, 43) leaves the GPU ok; the others also stand under Problems.",
        [
            Column("Xid", "xid"),
            Column(
                "Last seen", or_none(latest, "xid", XIDS_WATCHED), "dateTimeFromNow", value_texts({0: ("-", "text")})
            ),
            Column("Count", or_none(counts, "xid", XIDS_WATCHED), "short"),
            *place,
        ],
        sort="Last seen",
        empty="Xids are not being watched",
        size=(12, 6),
    )


def xid_counts(width: int) -> Json:
    counts = f"sum by (xid) ({per_gpu(metric('xid_errors_total'), 'xid')})"
    return graph(
        "Xid errors",
        "Xids by code, counted since each exporter started. A step up is a new one.",
        "short",
        {"Xid: {{xid}}": or_none(counts, "xid", XIDS_WATCHED)},
        empty="Xids are not being watched",
        width=width,
        decimals=0,
    )


def owners_now(place: list[Column]) -> Json:
    labels = ("index", "gpu_instance", *(column.source for column in OWNER))

    def per_owner(series: str) -> str:
        return per_gpu(with_index(series), *labels)

    memory, utilization = metric("workload_memory_used_bytes"), metric("workload_utilization_ratio")
    # An owner that has left keeps its counters for a while. One for which the driver gives nothing has only counters.
    holding = f"{rate_now(metric('workload_held_seconds_total'))} > 0"
    unknown = labelled(f"{metric('owners_known')} == 0", "user", "(unknown)")
    return table(
        "Who is on which GPU now",
        "One row per owner and GPU or MIG instance, by memory. A row without names is an owner whose process the "
        "exporter cannot see, and (unknown) is a GPU whose processes it cannot list. "
        "Utilization is n/a where the driver gives none per process and the GPU is shared.",
        [
            *place[:-1],
            Column("MIG", "gpu_instance", style={"custom.width": 70}),
            *OWNER,
            Column("Utilization", per_owner(utilization), "percentunit", bar("green")),
            Column("Memory", per_owner(memory), "bytes"),
            *place[-1:],
        ],
        rows=per_owner(f"{memory} or 0 * {utilization} or 0 * ({holding}) or {unknown}"),
        empty="No process is running",
        size=(24, 10 if place else 5),
    )
