"""Who uses each GPU, what that costs, and who holds one without using it."""

from collections.abc import Callable

from .dashboard import NODES_AND_GPUS, choice_variable, dashboard, text_variable
from .panels import Column, colour, graph, row, stat, table
from .promql import NODE_INFO, labelled, metric, on_nodes, or_none, per_gpu, with_index, zero_if
from .recurring import INDEX, NODE, OWNER, UUID, alarm, bar, owners_now, source

_ROWS, _LINES = 20, 10
_HOURS = "suffix:h"
_HUNDREDTHS = {"decimals": 2}
_HELD, _IDLE, _BUSY, _ENERGY = (
    metric(f"workload_{name}_total") for name in ("held_seconds", "idle_seconds", "busy_seconds", "energy_joules")
)
_IDLE_NOTE = "Idle time is unknown, and left out, where the driver gives no utilization for the owner."
_COST_NOTE = "GPU-hours and kWh at the prices above, in their currency."


def _gain(counter: str) -> str:
    """The terms of a total over the time range: each increase, and what each new series was born with.

    docs/workloads.md adds the two series by series. Keeping them apart until the sum spares a pass over the range.
    """
    birth = f"min_over_time({counter}[$__range]) unless last_over_time({counter}[1h] offset $__range)"
    return on_nodes(f"increase({counter}[$__range]) or {labelled(birth, 'term', 'birth')}", "$__range")


def _by_owner(series: str) -> str:
    # Two namespaces can each have a pod of one name.
    pods = f'label_join(sum by (namespace, $owner) ({series}), "pod", "/", "namespace", "pod")'
    return (
        f'sum by (owner) (label_replace(label_join({pods}, "owner", "", "$owner"), "owner", "(none)", "owner", "/?"))'
    )


def _by_workload(series: str) -> str:
    return f"sum by ({', '.join(column.source for column in OWNER)}) ({series})"


def _in_all(series: str) -> str:
    return f"sum({series})"


class _Totals:
    """The figures of the time range, summed by `group`."""

    def __init__(self, group: Callable[[str], str]) -> None:
        held, idle, busy, joules = map(_gain, (_HELD, _IDLE, _BUSY, _ENERGY))
        self.hours = f"{group(held)} / 3600"
        self.idle_hours = f"{group(idle)} / 3600"
        # idle / (idle + busy), reading each once. The comparison drops the NaN of an owner with no time yet.
        self.idle_share = f"1 / (1 + {group(busy)} / {group(idle)}) >= 0"
        self.kwh = f"{group(joules)} / 3.6e6"
        self.idle_cost = f"{self.idle_hours} * $gpu_hour_price"
        power_bill = labelled(f"({joules}) / 3.6e6 * $kwh_price", "bill", "power")
        self.cost = group(f"({held}) / 3600 * $gpu_hour_price or {power_bill}")


def _rate_by_owner(counter: str) -> dict[str, str]:
    rate = _by_owner(on_nodes(f"rate({counter}[$__rate_interval])"))
    nodes = f"last_over_time({NODE_INFO}[$__range] @ end())"
    gain = f"increase({counter}[$__range] @ end()) and on (job, instance) {nodes}"
    return {"{{owner}}": f"{rate} and on (owner) topk({_LINES}, {_by_owner(gain)})"}


_ALLOCATIONS = f"{metric('allocation_info')} and on (job, instance, uuid) {metric('up')} == 1"
# A process that cannot be traced to a named pod may be this pod's.
_UNTRACED = " or ".join(
    metric("workload_held_seconds_total", 'namespace=""', matchers) for matchers in ('pod!=""', 'user="", command=""')
)
_UNUSED = (
    f"{_ALLOCATIONS} unless on (job, instance, uuid, namespace, pod) {_HELD}"
    f" unless on (job, instance, uuid, gpu_instance) ({_UNTRACED})"
)
_UNUSED_ROWS = per_gpu(with_index(_UNUSED), "index", "gpu_instance", "namespace", "pod", "container")
_KUBELETS = 'nvidia_gpu_allocation_info or nvidia_gpu_source_up{source="kubelet"} == 1'
_NEEDS_KUBELET = "Needs Kubernetes, and the kubelet's pod-resources socket."

_ALL, _OWNERS, _WORKLOADS = _Totals(_in_all), _Totals(_by_owner), _Totals(_by_workload)
_WASTERS = f"topk({_ROWS}, {_WORKLOADS.idle_hours})"

WORKLOADS = dashboard(
    "workloads",
    "Who uses each GPU, what that costs, and who holds one without using it.",
    [
        *NODES_AND_GPUS,
        choice_variable("owner", "Owner", [column.source for column in OWNER]),
        text_variable("gpu_hour_price", "Price of a GPU-hour", "2"),
        text_variable("kwh_price", "Price of a kWh", "0.15"),
    ],
    [
        source(),
        stat(
            "GPU-hours",
            "Time for which GPUs were held in the time range. MIG counts by slices.",
            _HOURS,
            _ALL.hours,
            _HUNDREDTHS,
        ),
        stat(
            "Idle hours",
            f"The part of that in which the owner ran nothing. {_IDLE_NOTE}",
            _HOURS,
            _ALL.idle_hours,
            _HUNDREDTHS,
        ),
        stat("Idle share", f"Of the held time. {_IDLE_NOTE}", "percentunit", _ALL.idle_share, {"decimals": 0}),
        stat("Energy", "The owners' energy. That of an empty GPU goes to nobody.", "kwatth", _ALL.kwh),
        stat("Cost", _COST_NOTE, "locale", _ALL.cost, _HUNDREDTHS),
        stat(
            "Idle cost",
            "Idle hours at the price of a GPU-hour.",
            "locale",
            _ALL.idle_cost,
            _HUNDREDTHS | colour("orange"),
        ),
        stat(
            "Unused pods",
            f"Pods that hold a GPU or MIG instance now, and run no process on it. {_NEEDS_KUBELET}",
            "short",
            f"count(count by (namespace, pod) ({on_nodes(_UNUSED)})) or {zero_if(_KUBELETS)}",
            alarm("orange"),
        ),
        owners_now([NODE, INDEX, UUID]),
        row("By owner"),
        table(
            "Totals by $owner",
            f"Over the time range. (none) is work without this label. Cost: {_COST_NOTE} {_IDLE_NOTE}",
            [
                Column("Owner", "owner"),
                Column("GPU-hours", _OWNERS.hours, _HOURS, _HUNDREDTHS),
                Column("Idle hours", _OWNERS.idle_hours, _HOURS, _HUNDREDTHS),
                Column("Idle share", _OWNERS.idle_share, "percentunit", bar("orange")),
                Column("Energy", _OWNERS.kwh, "kwatth"),
                Column("Cost", _OWNERS.cost, "locale", _HUNDREDTHS),
            ],
            sort="GPU-hours",
            empty="No process ran in the time range",
        ),
        graph(
            "GPUs held",
            f"By the {_LINES} owners that held the most in the time range. A shared GPU is split among its owners.",
            "short",
            _rate_by_owner(_HELD),
            empty="No process ran in the time range",
            stacked=True,
        ),
        graph(
            "GPUs held idle",
            f"By the {_LINES} owners with the most idle time in the time range. {_IDLE_NOTE}",
            "short",
            _rate_by_owner(_IDLE),
            stacked=True,
        ),
        row("Waste"),
        table(
            "Top wasters",
            f"The {_ROWS} workloads with the most idle hours in the time range. {_IDLE_NOTE}",
            [
                *OWNER,
                Column("Idle hours", _WASTERS, _HOURS, _HUNDREDTHS),
                Column("Idle share", f"{_WORKLOADS.idle_share} and {_WASTERS}", "percentunit", bar("orange")),
                Column("Idle cost", f"{_WASTERS} * $gpu_hour_price", "locale", _HUNDREDTHS),
            ],
            sort="Idle hours",
        ),
        table(
            "Allocated but unused",
            "Pods that hold a GPU or MIG instance, and have had no process on it for a few minutes. "
            f"They are in none of the totals. {_NEEDS_KUBELET}",
            [
                *(column for column in OWNER if column.source in ("namespace", "pod", "container")),
                NODE,
                INDEX,
                Column("MIG", "gpu_instance"),
                UUID,
            ],
            rows=or_none(_UNUSED_ROWS, "pod", _KUBELETS),
            empty=_NEEDS_KUBELET,
            size=(24, 6),
        ),
    ],
    span="24h",
    refresh="5m",
)
