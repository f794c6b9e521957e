"""Who uses each GPU, what that costs, and who holds one without using it."""

from .dashboard import NODES_AND_GPUS, choice_variable, dashboard
from .panels import Column, colour, graph, row, stat, table
from .promql import deduplicated, metric, on_nodes, or_none, per_gpu, with_index, zero_if
from .shared_panels import INDEX, NODE, OWNER, UUID, alarm, bar, owners_now, source
from .totals import COST_NOTE, HELD, HOURS, HUNDREDTHS, IDLE, IDLE_NOTE, PRICES, Totals, added, in_all, no_data

_ROWS, _LINES = 20, 10
_HELD = metric("workload_held_seconds_total")


def _by_owner(series: str) -> str:
    # Two namespaces can each have a pod of one name.
    pods = f'label_join(sum by (namespace, $owner) ({series}), "pod", "/", "namespace", "pod")'
    return (
        f'sum by (owner) (label_replace(label_join({pods}, "owner", "", "$owner"), "owner", "(none)", "owner", "/?"))'
    )


def _by_workload(series: str) -> str:
    return f"sum by ({', '.join(column.source for column in OWNER)}) ({series})"


def _rate_by_owner(counters: tuple[str, ...]) -> dict[str, str]:
    rates = added(f"rate({metric(name)}[$__rate_interval])" for name in counters)
    gains = added(f"increase({metric(name)}[$__range] @ end())" for name in counters)
    largest = f"topk({_LINES}, {_by_owner(deduplicated(on_nodes(gains, '$__range', ' @ end()')))})"
    return {"{{owner}}": f"{_by_owner(deduplicated(on_nodes(rates)))} and on (owner) {largest}"}


_ALLOCATIONS = f"{metric('allocation_info')} and on (job, instance, uuid) {metric('up')} == 1"
# A process that cannot be traced to a named pod may be this pod's.
_UNTRACED = " or ".join(
    metric("workload_held_seconds_total", 'namespace=""', matchers) for matchers in ('pod!=""', 'user="", command=""')
)
_UNUSED = (
    f"{_ALLOCATIONS} unless on (job, instance, uuid, namespace, pod, slurm_job) {_HELD}"
    f" unless on (job, instance, uuid, gpu_instance) ({_UNTRACED})"
    f" unless on (job, instance, uuid) {metric('owners_known')} == 0"
)
_UNUSED_ROWS = per_gpu(with_index(_UNUSED), "index", "gpu_instance", "namespace", "pod", "container", "slurm_job")
_SCHEDULERS = 'nvidia_gpu_allocation_info or nvidia_gpu_source_up{source=~"kubelet|slurm"} == 1'
_NO_OWNER = "No owner was seen in the time range"
_NEEDS_SCHEDULER = "Needs the kubelet's pod-resources socket, or --slurm.mapping-dir."

_ALL, _OWNERS, _WORKLOADS = Totals(in_all), Totals(_by_owner), Totals(_by_workload)
_WASTERS = f"topk({_ROWS}, {_WORKLOADS.idle_hours})"

WORKLOADS = dashboard(
    "workloads",
    "Who uses each GPU, what that costs, and who holds one without using it.",
    [
        *NODES_AND_GPUS,
        choice_variable("owner", "Owner", [column.source for column in OWNER]),
        *PRICES,
    ],
    [
        source(width=2),
        no_data(),
        stat(
            "GPU-hours",
            "Time for which GPUs were held in the time range, opened or not. MIG counts by slices.",
            HOURS,
            _ALL.hours,
            HUNDREDTHS,
        ),
        stat(
            "Idle hours",
            f"The part of that in which the owner ran nothing. {IDLE_NOTE}",
            HOURS,
            _ALL.idle_hours,
            HUNDREDTHS,
        ),
        stat("Idle share", f"Of the held time. {IDLE_NOTE}", "percentunit", _ALL.idle_share, {"decimals": 0}, width=2),
        stat("Energy", "The owners' energy. That of an empty GPU goes to nobody.", "kwatth", _ALL.kwh),
        stat("Cost", COST_NOTE, "locale", _ALL.cost, HUNDREDTHS),
        stat(
            "Idle cost",
            "Idle hours at the price of a GPU-hour.",
            "locale",
            _ALL.idle_cost,
            HUNDREDTHS | colour("orange"),
        ),
        stat(
            "Unused pods",
            f"Pods and jobs that hold a GPU or MIG instance now, and run no process on it. {_NEEDS_SCHEDULER}",
            "short",
            f"count(count by (namespace, pod, slurm_job) ({on_nodes(_UNUSED)})) or {zero_if(_SCHEDULERS)}",
            alarm("orange"),
        ),
        owners_now([NODE, INDEX, UUID]),
        row("By owner"),
        table(
            "Totals by $owner",
            f"Over the time range. (none) is work without this label. Cost: {COST_NOTE} {IDLE_NOTE}",
            [
                Column("Owner", "owner"),
                Column("GPU-hours", _OWNERS.hours, HOURS, HUNDREDTHS),
                Column("Idle hours", _OWNERS.idle_hours, HOURS, HUNDREDTHS),
                Column("Idle share", _OWNERS.idle_share, "percentunit", bar("orange")),
                Column("Energy", _OWNERS.kwh, "kwatth"),
                Column("Cost", _OWNERS.cost, "locale", HUNDREDTHS),
            ],
            sort="GPU-hours",
            empty=_NO_OWNER,
        ),
        graph(
            "GPUs held",
            f"By the {_LINES} owners that held the most in the time range. A shared GPU is split among its owners.",
            "short",
            _rate_by_owner(HELD),
            empty=_NO_OWNER,
            stacked=True,
        ),
        graph(
            "GPUs held idle",
            f"By the {_LINES} owners with the most idle time in the time range. {IDLE_NOTE}",
            "short",
            _rate_by_owner(IDLE),
            stacked=True,
        ),
        row("Waste"),
        table(
            "Top wasters",
            f"The {_ROWS} workloads with the most idle hours in the time range. {IDLE_NOTE}",
            [
                *OWNER,
                Column("Idle hours", _WASTERS, HOURS, HUNDREDTHS),
                Column("Idle share", f"{_WORKLOADS.idle_share} and {_WASTERS}", "percentunit", bar("orange")),
                Column("Idle cost", f"{_WASTERS} * $gpu_hour_price", "locale", HUNDREDTHS),
            ],
            sort="Idle hours",
        ),
        table(
            "Allocated but unused",
            "Pods and jobs that hold a GPU or MIG instance, and have had no process on it for a few minutes. "
            f"That time counts as idle. {_NEEDS_SCHEDULER}",
            [
                *(column for column in OWNER if column.source in ("namespace", "pod", "container", "slurm_job")),
                NODE,
                INDEX,
                Column("MIG", "gpu_instance"),
                UUID,
            ],
            rows=or_none(_UNUSED_ROWS, "pod", _SCHEDULERS),
            empty=_NEEDS_SCHEDULER,
            size=(24, 6),
        ),
    ],
    span="24h",
    refresh="5m",
)
