"""A whole fleet's readings, from a few instant queries."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from ..catalogue import PREFIX
from ..clients.prometheus import Labels, Prometheus, Vector, exported_label, exported_owner
from ..model import Health, Owner
from ..runtime.threads import start_or_run
from .fleet import DRIVER_DOWN, MIG_ACTIVITY, MODES, READINGS, RELEASED, UNREACHABLE, FleetGpu, Node, Slice

_Key = tuple[str | None, ...]

_NODE_INFO = f"{PREFIX}node_info"
_ONCE_OURS = f"last_over_time({_NODE_INFO}[6h])"
_HEALTH = {float(health.value): health.name.lower() for health in Health}


def _select(*names: str) -> str:
    return f'{{__name__=~"{"|".join(PREFIX + name for name in names)}"}}'


# A target that is down has none of our series. It is ours if it had them lately (which also names its node), if its
# job is named after us, or if all that answers in its job is ours. One job may scrape every pod of a cluster.
_DOWN = (
    f"({_ONCE_OURS} and on (job, instance) up == 0) or on (job, instance) "
    f'(up{{job=~".*nvgpu.*"}} == 0 or '
    f"(up == 0 and on (job) {_ONCE_OURS} unless on (job) (up == 1 unless on (job, instance) {_NODE_INFO})))"
)
QUERIES = {
    "down": _DOWN,
    "nodes": _select("node_info", "exporter_build_info", "driver_down_info", "driver_released"),
    "gpus": _select("up", "info", "health_status", "health_problem", "mig_memory_(total|free)_bytes"),
    "readings": _select(*READINGS),
    "modes": f"{_select(*MODES)} != 0",
    "activity": f"irate({PREFIX}{MIG_ACTIVITY}[5m]) and {PREFIX}{MIG_ACTIVITY} unless {PREFIX}utilization_ratio",
    "holders": _select("workload_memory_used_bytes", "workload_utilization_ratio", "allocation_info"),
}


@dataclass(slots=True)
class _Target:
    node: Node
    labels: Labels
    """Those that Prometheus adds to each of its series."""
    gpus: dict[str, FleetGpu] = field(default_factory=dict)


def read_nodes(prometheus: Prometheus) -> list[Node]:
    asked = {name: start_or_run(partial(prometheus.query, query)) for name, query in QUERIES.items()}
    return nodes_of({name: answer.result() for name, answer in asked.items()})


def nodes_of(answers: Mapping[str, Vector]) -> list[Node]:
    targets = _targets(answers["nodes"])
    for target, name, labels, value in _ours(targets, answers["gpus"]):
        _describe(_gpu(target, labels), name, labels, value)
    for target, name, labels, value in _ours(targets, answers["readings"] + answers["modes"]):
        if name in READINGS or name in MODES:
            setattr(_gpu(target, labels), name, value)
    for target, _, labels, value in _ours(targets, answers["activity"]):
        _gpu(target, labels).utilization_ratio = min(value, 1.0)
    _add_holders(targets, answers["holders"])

    # Two jobs may scrape one exporter. It is one node, and down only if neither reaches it.
    nodes = {}
    for labels, _ in answers["down"]:
        instance = labels.get("instance", "")
        cause = f"Prometheus cannot scrape {instance}"
        nodes[_key(labels)[1:]] = Node(
            exported_label(labels, "node") or instance, instance, fault=UNREACHABLE, cause=cause
        )
    for key, target in targets.items():
        target.node.gpus = list(target.gpus.values())
        nodes[key[1:]] = target.node
    return list(nodes.values())


def _key(labels: Labels) -> _Key:
    """Where one Prometheus holds several clusters, their addresses can repeat."""
    return labels.get("job"), labels.get("instance"), labels.get("cluster")


def _name(labels: Labels) -> str:
    return labels.get("__name__", "").removeprefix(PREFIX)


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 10 else None


def _ours(targets: Mapping[_Key, _Target], series: Vector) -> Iterator[tuple[_Target, str, Labels, float]]:
    """Other exporters use some of our metric names, but have no `node_info`."""
    for labels, value in series:
        if target := targets.get(_key(labels)):
            yield target, _name(labels), labels, value


def _targets(series: Vector) -> dict[_Key, _Target]:
    targets = {
        _key(labels): _Target(Node(exported_label(labels, "node"), labels.get("instance", "")), labels)
        for labels, _ in series
        if _name(labels) == "node_info"
    }
    for target, name, labels, value in _ours(targets, series):
        if name == "exporter_build_info":
            target.node.source = exported_label(labels, "source")
        elif name == "driver_down_info":
            target.node.fault, target.node.cause = DRIVER_DOWN, exported_label(labels, "reason")
        elif name == "driver_released" and value:
            target.node.fault = RELEASED
    return targets


def _gpu(target: _Target, labels: Labels) -> FleetGpu:
    uuid = labels.get("uuid", "")
    if uuid not in target.gpus:
        target.gpus[uuid] = FleetGpu(
            uuid, minor_number=_number(labels.get("minor_number")), name=exported_label(labels, "name")
        )
    return target.gpus[uuid]


def _describe(gpu: FleetGpu, name: str, labels: Labels, value: float) -> None:
    if name == "up":
        gpu.up = bool(value)
    elif name == "info":
        gpu.index = _number(labels.get("index"))
    elif name == "health_status":
        gpu.health = _HEALTH.get(value, gpu.health)
    elif name == "health_problem":
        gpu.problems = sorted({*gpu.problems, (exported_label(labels, "reason"), exported_label(labels, "action"))})
    elif (instance := _number(labels.get("gpu_instance"))) is not None:
        part = gpu.slices.setdefault(instance, Slice(exported_label(labels, "profile")))
        if name == "mig_memory_total_bytes":
            part.memory_total_bytes = value
        else:
            part.memory_free_bytes = value


def _add_holders(targets: Mapping[_Key, _Target], series: Vector) -> None:
    workloads: dict[tuple[int, Owner, int | None], tuple[FleetGpu, dict[str, float]]] = {}
    for target, name, labels, value in _ours(targets, series):
        gpu, owner = _gpu(target, labels), exported_owner(labels, target.labels)
        instance = _number(labels.get("gpu_instance"))
        if name == "allocation_info":
            gpu.holder(Owner(namespace=owner.namespace, pod=owner.pod), instance).allocated = True
        else:
            workloads.setdefault((id(gpu), owner, instance), (gpu, {}))[1][name] = value
    for (_, owner, instance), (gpu, values) in workloads.items():
        gpu.add_use(owner, instance, values.get("workload_memory_used_bytes"), values.get("workload_utilization_ratio"))
