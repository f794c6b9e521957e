"""Styles, columns and panels that appear on more than one dashboard."""

from .dashboard import address
from .panels import SHARE, Column, Json, colour, graph, stat, table, thresholds, value_texts
from .promql import GPU_INFO, NODE_INFO, XIDS_WATCHED, in_range, labelled, metric, of_nodes, or_none, per_gpu

VERDICT = value_texts({0: ("ok", "green"), 1: ("degraded", "orange"), 2: ("failed", "red")}) | {"noValue": "no verdict"}
THROTTLED = value_texts({0: ("no", "green"), 1: ("power cap", "blue"), 2: ("heat", "orange"), 3: ("hardware", "red")})
LOW_HEADROOM_CELSIUS = 5
HEADROOM_COLOURS = thresholds((-100, "red"), (1, "orange"), (LOW_HEADROOM_CELSIUS + 1, "green"))
FILLED = {"custom.cellOptions": {"type": "color-background", "mode": "basic"}}
_NEVER = value_texts({0: ("-", "text")})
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


def source(exporters: str = NODE_INFO, *, width: int = 2) -> Json:
    """Of the exporters that have served the series `exporters`."""
    kinds = {"nvml": ("live", "green"), "replay": ("REPLAY", "purple"), "demo": ("DEMO", "purple")}
    builds = (f'nvidia_gpu_exporter_build_info{{source="{kind}"}}' for kind in kinds)
    seen = " or ".join(f"{code} * {in_range(build)}" for code, build in enumerate(builds))
    return stat(
        "Source",
        "DEMO or REPLAY if any reading in the time range is simulated, or comes from a saved report.",
        "short",
        f"max(({seen}) and on (instance) {in_range(exporters)})",
        value_texts(dict(enumerate(kinds.values()))),
        width=width,
    )


def problems(place: list[Column]) -> Json:
    verdicts = metric("health_status")
    found = f"{metric('health_problem')} * ignoring (reason, action) group_left () {verdicts}"
    since = "1000 * " + per_gpu(metric("problem_since_timestamp_seconds"), "index", "reason")
    return table(
        "Problems",
        "What is wrong with a GPU now. docs/health.md explains each problem.",
        [
            Column(
                "Verdict", or_none(per_gpu(found, "index", "reason"), "reason", verdicts), "short", VERDICT | FILLED
            ),
            Column("Problem", "reason", style={"custom.minWidth": 170}),
            Column("Since", or_none(since, "reason", verdicts), "dateTimeFromNow", _NEVER),
            *place,
        ],
        sort="Verdict",
        empty="No verdict: the driver or the exporter is down",
        size=(12, 6),
    )


def node_problems(narrowed: str = "") -> Json:
    """`narrowed` is a further condition on the chosen nodes."""
    verdicts = "nvidia_gpu_node_health_status"
    found = f"nvidia_gpu_node_problem * ignoring (reason, action) group_left () {verdicts}"
    none = labelled(f"0 * count({of_nodes(verdicts)})", "reason", "none")

    def rows(series: str) -> str:
        return f"max by (instance, reason) ({of_nodes(series, 'reason', 'action')}{narrowed}) or on () {none}"

    return table(
        "Node problems",
        "What is wrong now, and belongs to no listed GPU. A node is named by its instance here, as in the alerts.",
        [
            Column("Verdict", rows(found), "short", VERDICT | FILLED),
            Column("Problem", "reason", style={"custom.minWidth": 170}),
            Column("Since", rows("1000 * nvidia_gpu_node_problem_since_timestamp_seconds"), "dateTimeFromNow", _NEVER),
            Column("Instance", "instance"),
        ],
        sort="Verdict",
        empty="No verdict",
        size=(8, 6),
    )


def next_steps(narrowed: str = "") -> Json:
    """`narrowed` is a further condition on the chosen nodes."""
    of_gpus = per_gpu(metric("next_step"), "index", "action")
    of_node = f'label_join({of_nodes("nvidia_gpu_node_next_step", "action")}{narrowed}, "node", "", "instance")'
    return table(
        "Next steps",
        "What to do for each GPU or node, step 1 first. docs/alerts.md has a runbook for each action. "
        "For reset_gpu, run nvgpu-exporter reset UUID on the node.",
        [
            Column("Step", f"{of_gpus} or max by (node, action) ({of_node})", "short", {"custom.width": 70}),
            Column("Action", "action", style={"custom.minWidth": 120}),
            Column("Node", "node"),
            Column("GPU", "index", style={"custom.width": 70}),
            Column("UUID", "uuid"),
        ],
        sort="Step",
        ascending=True,
        empty="No step is advised",
        size=(12, 6),
    )


def affected(place: list[Column]) -> Json:
    return table(
        "Affected",
        "The owners whose work a current problem has affected.",
        [*OWNER, *place],
        rows=per_gpu(metric("problem_victim"), "index", *(column.source for column in OWNER)),
        empty="Nobody is named",
        size=(24, 5),
    )


def latest_xids(place: list[Column], width: int) -> Json:
    def per_code(name: str) -> str:
        return per_gpu(in_range(metric(name)), "xid", info=in_range(GPU_INFO))

    latest = or_none("1000 * " + per_code("xid_last_timestamp_seconds"), "xid", XIDS_WATCHED)
    return table(
        "Latest Xids",
        "Each Xid code that an exporter running in the time range has seen, newest first, and its count in one boot. "
        "An application's fault (13, 31, 43) leaves the GPU ok.",
        [
            Column("Xid", "xid"),
            Column("Last seen", latest, "dateTimeFromNow", _NEVER),
            Column("Count", or_none(per_code("xid_errors_total"), "xid", XIDS_WATCHED), "short"),
            *place,
        ],
        sort="Last seen",
        empty="Xids are not being watched",
        size=(width, 6),
    )


def xid_counts(width: int) -> Json:
    counts = f"sum by (xid) ({per_gpu(metric('xid_errors_total'), 'xid')})"
    return graph(
        "Xid errors",
        "Xids by code, counted since each node booted. A step up is a new one.",
        "short",
        {"Xid: {{xid}}": or_none(counts, "xid", XIDS_WATCHED)},
        empty="Xids are not being watched",
        width=width,
        decimals=0,
    )


def owners_now(place: list[Column]) -> Json:
    labels = ("index", "gpu_instance", *(column.source for column in OWNER))

    def per_owner(series: str) -> str:
        return per_gpu(series, *labels)

    memory = metric("workload_memory_used_bytes")
    unknown = labelled(f"{metric('owners_known')} == 0", "user", "(unknown)")
    states = value_texts({-1: ("spinning", "red"), 0: ("idle", "orange"), 1: ("working", "green")})
    state = f"-({metric('workload_spinning')} == 1) or {metric('workload_working')}"
    return table(
        "Who is on which GPU now",
        "One row per owner and GPU or MIG instance, by memory. A row without names is an owner whose process the "
        "exporter cannot see, and (unknown) is a GPU whose processes it cannot list. Spinning is full utilization "
        "with no work. Utilization is n/a where the driver gives none per process and the GPU is shared.",
        [
            *place[:-1],
            Column("MIG", "gpu_instance", style={"custom.width": 70}),
            *OWNER,
            Column("State", per_owner(state), "short", states | TINTED),
            Column("Utilization", per_owner(metric("workload_utilization_ratio")), "percentunit", bar("green")),
            Column("Memory", per_owner(memory), "bytes"),
            *place[-1:],
        ],
        rows=per_owner(f"{memory} or {metric('workload_tenant_info')} or {unknown}"),
        empty="No process is running",
        size=(24, 10 if place else 5),
    )
