"""One job's story, as `nvgpu-exporter report --job` tells it."""

from .dashboard import NODES_AND_GPUS, dashboard, label_variable, text_variable
from .panels import SHARE, Column, colour, graph, row, stat, table, value_texts
from .promql import deduplicated, labelled, metric, on_nodes, or_none, per_gpu, with_node
from .shared_panels import FILLED, INDEX, NODE, NODE_PROBLEMS, UUID, bar, source
from .totals import COST_NOTE, HOURS, HUNDREDTHS, IDLE_NOTE, PRICES, Totals, in_all, no_data

_LINES = 32
_OWNERS = ('slurm_job=~"$slurm_job"', 'namespace=~"$namespace"', 'pod=~"$pod"')
_ANY_OWNER = '{__name__=~"nvidia_gpu_(workload_held_seconds_total|allocation_info)"}'
_HELD, _GIVEN = metric("workload_held_seconds_total", *_OWNERS), metric("allocation_info", *_OWNERS)
_SAME_GPU = "on (job, instance, uuid)"

# The Xids for which `report` blames the code. A test compares the two.
CODE_XIDS = "8|1[13]|25|3[129]|4[013]|6[089]|7[012567]|8[0234568]|89|9[6-9]|10[0-5]|12[6-9]|13[0-579]"
_BLAME = value_texts({0: ("-", "green"), 1: ("the code", "orange"), 2: ("hardware", "red")})


def _holding(window: str) -> str:
    """The job's GPUs at a moment. The counters of an owner that has left stay for a while, but stop growing."""
    return f"({_GIVEN} or delta({_HELD}[{window}]) > 0)"


def _while_held(series: str, window: str = "2m") -> str:
    return f"({series}) and {_SAME_GPU} {_holding(window)}"


def _over_range(how: str, series: str) -> str:
    """The second half is for a job that began within the last step."""
    return f"({how}_over_time(({series})[$__range:1m]) or ({series}))"


def _indexed(series: str) -> str:
    """With the labels `node` and `index`, also for a GPU whose exporter has gone."""
    indexes = f"topk by (job, instance, uuid) (1, last_over_time({metric('info')}[$__range]))"
    return with_node(f"({series}) * {_SAME_GPU} group_left (index) {indexes}", "$__range")


def _sum_by_gpu(series: str) -> str:
    return f"sum by (node, index, uuid) ({_indexed(series)})"


def _max_by_gpu(series: str) -> str:
    return f"max by (node, index, uuid) ({_indexed(series)})"


def _of_job(name: str) -> str:
    return f"sum by (job, instance, uuid) ({deduplicated(metric(name, *_OWNERS))})"


def _lines(series: str) -> dict[str, str]:
    seen = f"last_over_time({_HELD}[$__range] @ end()) or last_over_time({_GIVEN}[$__range] @ end())"
    first = f"topk({_LINES}, group by (uuid) ({on_nodes(seen, '$__range', ' @ end()')}))"
    numbered = f"topk by (uuid) (1, {metric('info')})"
    lines = per_gpu(f"(({series}) and on (uuid) {first}) * on (uuid) group_left (index) {numbered}", "index")
    return {"{{node}} GPU {{index}}": lines}


_ALL, _GPUS = Totals(in_all, *_OWNERS), Totals(_sum_by_gpu, *_OWNERS)
_MEMORY, _UTILIZATION = _of_job("workload_memory_used_bytes"), _of_job("workload_utilization_ratio")
_MEMORY_SIZE = f"max by (job, instance, uuid) ({metric('memory_total_bytes')})"
_PEAK_SHARE = _max_by_gpu(_over_range("max", f"{_MEMORY} / {_SAME_GPU} {_MEMORY_SIZE}"))
_POWER, _CLOCK = _while_held(metric("power_watts")), _while_held(metric("clock_hertz", 'clock="sm"'))
_MEAN_CLOCK = _max_by_gpu(_over_range("avg", _CLOCK))
_RUNNING = f"group({on_nodes(_holding('2m'))})"
_BUSY_SHARE = f"1 - ({_GPUS.idle_share})"

_CODE_XID_TIMES = metric("xid_last_timestamp_seconds", f'xid=~"{CODE_XIDS}"')
# An Xid that is older than the job's held time belongs to the job before.
_XID_AGES = f"time() - {_CODE_XID_TIMES} < 120 < {_SAME_GPU} group_left () {_of_job('workload_held_seconds_total')}"
_FRESH_XIDS = _while_held(f"0 * ({_XID_AGES}) + 1")
_BUGS = f'label_replace({_FRESH_XIDS}, "reason", "xid_$1", "xid", "(.*)")'
_PROBLEMS = metric("health_problem", 'action!="check_app"') + f" and {_SAME_GPU} {metric('health_status')} > 0"
_NODES_HELD = f"group by (node) ({with_node(_holding('5m'))})"
_GPU_FAULTS = _over_range("max", f"2 * ({_while_held(_PROBLEMS, '5m')}) or {_BUGS}")
_FAULTS = (
    f"max by (node, index, uuid, reason) ({_indexed(_GPU_FAULTS)})"
    f" or max by (node, reason) ({_over_range('max', f'2 * sgn({NODE_PROBLEMS} > 0) and on (node) {_NODES_HELD}')})"
)

_NEVER_OPENED = f"last_over_time({_GIVEN}[$__range]) unless {_SAME_GPU} last_over_time({_HELD}[$__range])"
_MIG_CAPABLE = f"last_over_time({metric('mig_mode_enabled')}[$__range]) == 0"
# As in the alert GpuJobHung, but for one GPU by itself.
_SPINNING = (
    f"min_over_time({metric('utilization_ratio')}[10m]) >= 0.95"
    f" and max_over_time({metric('power_watts')}[10m]) < 0.3 * {metric('power_default_limit_watts')}"
    f" unless avg_over_time({metric('memory_utilization_ratio')}[10m]) > 0.02"
)
_ADVICE = {
    "Looked busy at idle power for 10 minutes, as in a hung job. Look for a rank that stopped.": _max_by_gpu(
        f"max_over_time(({_while_held(_SPINNING)})[$__range:5m])"
    ),
    "Never opened. Ask for fewer GPUs, or start a process on each.": _max_by_gpu(_NEVER_OPENED),
    "Clocked well below its peers, which may have waited for it.": (
        f"({_MEAN_CLOCK} and ({_BUSY_SHARE}) >= 0.5) < 0.9 * scalar(quantile(0.5, {_MEAN_CLOCK}))"
    ),
    "Its memory would fit a MIG slice. Ask for one.": (
        f"{_PEAK_SHARE} < 0.45 and ({_BUSY_SHARE}) < 0.5 and {_max_by_gpu(_MIG_CAPABLE)}"
    ),
    "Mostly waited. Look at data loading and CPU work first.": f"({_BUSY_SHARE}) < 0.25",
}
_ADVICE_ROWS = " or on (uuid) ".join(labelled(gpus, "advice", text) for text, gpus in _ADVICE.items())
_VERDICTS = f"last_over_time({metric('health_status')}[$__range])"
_NO_JOB = "No such job in the time range"

JOB = dashboard(
    "job",
    "What one job or pod used, and what went wrong. Choose a Slurm job, or a namespace and pods.",
    [
        label_variable("slurm_job", "Slurm job", _ANY_OWNER, "slurm_job", multi=False),
        label_variable("namespace", "Namespace", _ANY_OWNER, "namespace", multi=False),
        text_variable("pod", "Pods (regular expression)", ".*"),
        *NODES_AND_GPUS,
        *PRICES,
    ],
    [
        source(width=2),
        no_data(),
        stat(
            "Ran for",
            "Time for which it held any GPU in the time range, to the minute.",
            "dtdurations",
            f"60 * count_over_time(({_RUNNING})[$__range:1m]) or 0 * {_RUNNING}",
        ),
        stat(
            "Busy",
            f"Of the held time. {IDLE_NOTE}",
            "percentunit",
            f"1 - ({_ALL.idle_share})",
            {"decimals": 0},
            width=2,
        ),
        stat("Peak memory", "On the fullest GPU, of that GPU's memory.", "percentunit", f"max({_PEAK_SHARE})"),
        stat("GPU-hours", "Time for which it held GPUs, opened or not.", HOURS, _ALL.hours, HUNDREDTHS),
        stat(
            "Idle hours", f"The wasted part of that. {IDLE_NOTE}", HOURS, _ALL.idle_hours, HUNDREDTHS | colour("orange")
        ),
        stat("Energy", "Its share of its GPUs' energy.", "kwatth", _ALL.kwh),
        stat("Cost", COST_NOTE, "locale", _ALL.cost, HUNDREDTHS),
        table(
            "Each GPU beside its peers",
            "The most idle hours first. Power and clock are the whole GPU's means while the job held it.",
            [
                NODE,
                INDEX,
                Column("Busy", _BUSY_SHARE, "percentunit", bar("green")),
                Column("GPU-hours", _GPUS.hours, HOURS, HUNDREDTHS),
                Column("Idle hours", _GPUS.idle_hours, HOURS, HUNDREDTHS),
                Column("Peak memory", _PEAK_SHARE, "percentunit", bar("purple")),
                Column("Power", _max_by_gpu(_over_range("avg", _POWER)), "watt", {"decimals": 0}),
                Column("SM clock", _MEAN_CLOCK, "rothz"),
                UUID,
            ],
            sort="Idle hours",
            empty=_NO_JOB,
        ),
        table(
            "Faults",
            "What went wrong on its GPUs and nodes while it held them. On a shared GPU, or just after the job's "
            "end, the code at fault can be another job's.",
            [
                Column("To blame", or_none(_FAULTS, "reason", _VERDICTS), "short", _BLAME | FILLED),
                Column("Fault", "reason", style={"custom.minWidth": 170}),
                NODE,
                INDEX,
                UUID,
            ],
            sort="To blame",
            empty="Its GPUs have no verdict",
            size=(12, 6),
        ),
        table(
            "Advice",
            "The most useful change for each GPU.",
            [NODE, INDEX, Column("Advice", "advice", style={"custom.minWidth": 400}), UUID],
            rows=or_none(_ADVICE_ROWS, "advice", _VERDICTS),
            empty=_NO_JOB,
            size=(12, 6),
        ),
        row(f"Over time, on up to {_LINES} GPUs"),
        graph(
            "Utilization", "By this job's own processes.", "percentunit", _lines(_UTILIZATION), empty=_NO_JOB, **SHARE
        ),
        graph("Memory", "Used by this job's own processes.", "bytes", _lines(_MEMORY), empty=_NO_JOB),
        graph("Power", "Low power at full utilization is the sign of a hung job.", "watt", _lines(_POWER)),
        graph("SM clock", "One line well below the others is a straggler.", "rothz", _lines(_CLOCK)),
    ],
    span="24h",
    refresh="5m",
)
