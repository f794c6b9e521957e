"""Who uses each GPU, what that costs, and who holds one without using it."""

from .dashboard import NODES_AND_GPUS, choice_variable, dashboard
from .panels import Column, graph, row, stat, table
from .promql import metric, of_nodes, on_nodes, per_gpu
from .shared_panels import INDEX, NODE, OWNER, UUID, alarm, owners_now, source
from .totals import (
    COST_NOTE,
    HELD,
    HOURS,
    HUNDREDTHS,
    IDLE,
    IDLE_NOTE,
    NO_TOTAL,
    PRICES,
    RECLAIMABLE_NOTE,
    TOTAL,
    Totals,
    deduplicated,
    in_all,
    no_data,
    rolled_up,
    waste_stats,
)

_ROWS, _LINES = 20, 10
_SOURCES_UP = 'nvidia_gpu_source_up{source=~"kubelet|slurm"} == 1'
_CHOSEN = 'uuid=~"$gpu"'


def _by_owner(series: str) -> str:
    # Two namespaces can each have a pod of one name.
    return f'sum by (owner) (label_join(label_join({series}, "pod", "/", "namespace", "pod"), "owner", "", "$owner"))'


def _by_workload(series: str) -> str:
    return f"sum by ({', '.join(column.source for column in OWNER)}) ({series})"


def _gpus_by_owner(kinds: str) -> dict[str, str]:
    largest = f"topk({_LINES}, {_by_owner(deduplicated(rolled_up(kinds, _CHOSEN)))} / 300)"
    return {"{{owner}}": f'label_replace({largest}, "owner", "(none)", "owner", "/?")'}


_UNUSED = metric("allocation_idle_duration_seconds")
_TENANT = [column for column in OWNER if column.source in ("namespace", "pod", "container", "slurm_job")]
_SCHEDULERS = f"0 * count({on_nodes('nvidia_gpu_allocation_info')} or {of_nodes(_SOURCES_UP, 'source')})"
_NEEDS_SCHEDULER = "Needs the kubelet's pod-resources socket, or --slurm.mapping-dir."
_NO_POD = {"noValue": "(none)", "mappings": [{"type": "value", "options": {"/": {"text": "(none)"}}}]}

_ALL, _OWNERS, _WORKLOADS = (Totals(group, _CHOSEN) for group in (in_all, _by_owner, _by_workload))
_WASTERS = f"topk({_ROWS}, {_WORKLOADS.reclaimable_hours} > 0)"

WORKLOADS = dashboard(
    "workloads",
    "Who uses each GPU, what that costs, and who holds one without using it.",
    [
        *NODES_AND_GPUS,
        choice_variable("owner", "Owner", [column.source for column in OWNER]),
        *PRICES,
    ],
    [
        source(),
        no_data(),
        stat(
            "GPU-hours",
            "Time for which GPUs were held in the time range, opened or not. MIG counts by slices.",
            HOURS,
            _ALL.hours,
            TOTAL,
        ),
        stat(
            "Idle hours", f"The part of that in which the owner did no work. {IDLE_NOTE}", HOURS, _ALL.idle_hours, TOTAL
        ),
        *waste_stats(_ALL),
        stat("Energy", "The owners' energy. That of an empty GPU goes to nobody.", "kwatth", _ALL.kwh, TOTAL),
        stat("Cost", COST_NOTE, "locale", _ALL.cost, TOTAL),
        stat(
            "Unused pods",
            f"Pods and jobs that hold a GPU or MIG instance now, and run no process on it. {_NEEDS_SCHEDULER}",
            "short",
            f"count(count by (namespace, pod, slurm_job) ({on_nodes(_UNUSED)})) or {_SCHEDULERS}",
            alarm("orange"),
            width=2,
        ),
        owners_now([NODE, INDEX, UUID]),
        row("By owner"),
        table(
            "Totals by $owner",
            f"Over the time range. (none) is work without this label. Cost: {COST_NOTE} {IDLE_NOTE} {RECLAIMABLE_NOTE}",
            [
                Column("Owner", "owner", style=_NO_POD),
                Column("GPU-hours", _OWNERS.hours, HOURS, HUNDREDTHS),
                Column("Idle hours", _OWNERS.idle_hours, HOURS, HUNDREDTHS),
                Column("Reclaimable hours", _OWNERS.reclaimable_hours, HOURS, HUNDREDTHS),
                Column("Energy", _OWNERS.kwh, "kwatth"),
                Column("Cost", _OWNERS.cost, "locale", HUNDREDTHS),
            ],
            sort="GPU-hours",
            empty=NO_TOTAL,
        ),
        graph(
            "GPUs held",
            f"By the {_LINES} owners that held the most in each 5 minutes. A shared GPU is split among its owners.",
            "short",
            _gpus_by_owner(HELD),
            empty=NO_TOTAL,
            stacked=True,
        ),
        graph(
            "GPUs held idle",
            f"By the {_LINES} owners with the most idle time in each 5 minutes. {IDLE_NOTE}",
            "short",
            _gpus_by_owner(IDLE),
            empty=NO_TOTAL,
            stacked=True,
        ),
        row("Waste"),
        table(
            "Top wasters",
            f"The {_ROWS} workloads with the most reclaimable hours in the time range. {RECLAIMABLE_NOTE}",
            [
                *OWNER,
                Column("Reclaimable hours", _WASTERS, HOURS, HUNDREDTHS),
                Column("Their cost", f"{_WASTERS} * $gpu_hour_price", "locale", HUNDREDTHS),
            ],
            sort="Reclaimable hours",
            empty="None, or records.yml is not loaded",
        ),
        table(
            "Allocated but unused",
            "Pods and jobs that hold a GPU or MIG instance, and have no process on it. "
            f"That time is idle and reclaimable. {_NEEDS_SCHEDULER}",
            [
                *_TENANT,
                Column(
                    "No work for",
                    per_gpu(_UNUSED, "index", "gpu_instance", *(column.source for column in _TENANT)),
                    "dtdurations",
                ),
                NODE,
                INDEX,
                Column("MIG", "gpu_instance"),
                UUID,
            ],
            sort="No work for",
            empty="None, or no scheduler is read",
            size=(24, 6),
        ),
    ],
    span="24h",
    refresh="5m",
)
