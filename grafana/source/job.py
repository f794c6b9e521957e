"""What one job used, and what went wrong. `nvgpu-exporter report --job` adds who is to blame, and advice."""

from .dashboard import dashboard, label_variable, node_variable, text_variable
from .panels import SHARE, Column, graph, row, stat, table
from .promql import GPU_INFO, in_range, on_nodes, per_gpu
from .shared_panels import INDEX, NODE, UUID, bar, source
from .totals import (
    COST_NOTE,
    HOURS,
    HUNDREDTHS,
    IDLE_NOTE,
    PRICES,
    TOTAL,
    Totals,
    in_all,
    no_data,
    waste_stats,
)

_LINES = 32
_JOB = 'slurm_job=~"$slurm_job", namespace=~"$namespace", pod=~"$pod"'
_PRESENT, _GIVEN = f"nvidia_gpu_workload_tenant_info{{{_JOB}}}", f"nvidia_gpu_allocation_info{{{_JOB}}}"


def _own(name: str) -> str:
    """Of the job's own processes on each GPU, as each exporter gives it."""
    return f"sum without (user, command, container, pod, gpu_instance) (nvidia_gpu_workload_{name}{{{_JOB}}})"


def _while_there(series: str) -> str:
    return f"{series} and on (instance, uuid) {_PRESENT}"


def _over_range(how: str, series: str) -> str:
    return f"{how}_over_time({per_gpu(series, 'index')}[$__range:1m])"


def _sum_by_gpu(series: str) -> str:
    return f"sum by (node, uuid, index) ({series})"


def _lines(series: str) -> dict[str, str]:
    gpus = f"topk by (uuid) (1, last_over_time({GPU_INFO}[$__range] @ end()))"
    first = f"topk({_LINES}, {gpus} and on (uuid) last_over_time({_PRESENT}[$__range] @ end()))"
    return {"{{node}} GPU {{index}}": f"max by (node, index) (({series}) * on (uuid) group_left (node, index) {first})"}


_ALL, _GPUS = Totals(in_all, _JOB), Totals(_sum_by_gpu, _JOB)
_MEMORY = _own("memory_used_bytes")
_POWER, _CLOCK = _while_there("nvidia_gpu_power_watts"), _while_there('nvidia_gpu_clock_hertz{clock="sm"}')
_SLOWED = _while_there('nvidia_gpu_clock_event_active{reason=~"sw_thermal_slowdown|hw_.*"}')
_HOLDING = f"{_PRESENT} or {_GIVEN}"
_NODE_FAULTS = f"max by (instance, reason) (nvidia_gpu_node_problem and on (instance) ({on_nodes(_HOLDING)}))"
_NO_JOB = "No such job in the time range"

JOB = dashboard(
    "job",
    "What one job or pod used, and what went wrong. Enter a Slurm job, or a namespace and pods.",
    [
        text_variable("slurm_job", "Slurm job (regular expression)", ".*"),
        label_variable("namespace", "Namespace", "nvidia_gpu_workload_held_seconds_total", "namespace", multi=False),
        text_variable("pod", "Pods (regular expression)", ".*"),
        node_variable(),
        *PRICES,
    ],
    [
        source(),
        no_data(),
        stat(
            "Ran for",
            "Time for which it held any GPU in the time range, to the minute.",
            "dtdurations",
            f"60 * count_over_time(group({on_nodes(_HOLDING)})[$__range:1m]) or 0 * group({on_nodes(_PRESENT)})",
            width=2,
        ),
        stat("GPU-hours", "Time for which it held GPUs, opened or not.", HOURS, _ALL.hours, TOTAL),
        stat("Idle hours", f"The part of that in which it did no work. {IDLE_NOTE}", HOURS, _ALL.idle_hours, TOTAL),
        *waste_stats(_ALL),
        stat("Energy", "Its share of its GPUs' energy.", "kwatth", _ALL.kwh, TOTAL),
        stat("Cost", COST_NOTE, "locale", _ALL.cost, TOTAL),
        table(
            "Each GPU beside its peers",
            "The most idle hours first; the hours need records.yml. The other columns are from a sample each minute "
            "while the job had a process on the GPU. Spinning is full utilization with no work, as when a rank waits. "
            "Throttled is by heat or the hardware. Power and clock are the whole GPU's means.",
            [
                NODE,
                INDEX,
                Column("GPU-hours", _GPUS.hours, HOURS, HUNDREDTHS),
                Column("Idle hours", _GPUS.idle_hours, HOURS, HUNDREDTHS),
                Column(
                    "Spinning", _over_range("avg", f"nvidia_gpu_workload_spinning{{{_JOB}}}"), "percentunit", bar("red")
                ),
                Column("Throttled", _over_range("avg", _SLOWED), "percentunit", bar("orange")),
                Column("Peak memory", _over_range("max", _MEMORY), "bytes"),
                Column("Power", _over_range("avg", _POWER), "watt", {"decimals": 0}),
                Column("SM clock", _over_range("avg", _CLOCK), "rothz"),
                UUID,
            ],
            sort="Idle hours",
            empty=_NO_JOB,
        ),
        table(
            "Faults",
            "The problems of its GPUs that affected it. nvgpu-exporter report --job says who is to blame, and advises.",
            [Column("Fault", "reason", style={"custom.minWidth": 170}), NODE, INDEX, UUID],
            rows=per_gpu(in_range(f"nvidia_gpu_problem_victim{{{_JOB}}}"), "index", "reason", info=in_range(GPU_INFO)),
            empty="No fault names this job",
            size=(12, 6),
        ),
        table(
            "Node faults",
            "The problems that its nodes had while it ran, and that belong to no listed GPU.",
            [Column("Fault", "reason", style={"custom.minWidth": 170}), Column("Instance", "instance")],
            rows=f"max_over_time({_NODE_FAULTS}[$__range:1m])",
            empty="No fault was seen",
            size=(12, 6),
        ),
        row(f"Over time, on up to {_LINES} GPUs"),
        graph(
            "Utilization",
            "By this job's own processes.",
            "percentunit",
            _lines(_own("utilization_ratio")),
            empty=_NO_JOB,
            **SHARE,
        ),
        graph("Memory", "Used by this job's own processes.", "bytes", _lines(_MEMORY), empty=_NO_JOB),
        graph("Power", "Low power at full utilization is the sign of a hung job.", "watt", _lines(_POWER)),
        graph("SM clock", "One line well below the others is a straggler.", "rothz", _lines(_CLOCK)),
    ],
    span="24h",
    refresh="5m",
)
