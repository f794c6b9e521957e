"""A whole fleet's readings, from instant queries."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from ...catalogue import PREFIX
from ...clients.prometheus import Labels, Prometheus, Vector, exported_label, exported_owner
from ...health.actions import advice
from ...model import ALLOCATION_LABELS, Allocation, Health, Owner, Workload
from ...runtime.threads import start_or_run
from .fleet import ASLEEP, DRIVER_DOWN, MIG_ACTIVITY, MODES, READINGS, RELEASED, UNREACHABLE, FleetGpu, Node, Slice
from .targets import ScrapeTarget, ScrapeTargets, metric_name, target_labels

_ValuesByOwner = dict[tuple[Owner, int | None], dict[str, float]]

_NODE_INFO = f"{PREFIX}node_info"
_ONCE_OURS = f"last_over_time({_NODE_INFO}[6h])"
_HEALTH = {float(health.value): health.name.lower() for health in Health}


def _select(*names: str) -> list[str]:
    """One query for each, since Google's and Azure's services refuse a pattern for a metric's name."""
    return [PREFIX + name for name in names]


# A target that is down has none of our series. It is ours if it had them lately (which also names its node), if its
# job is named after us, or if all that answers in its job is ours. One job may scrape every pod of a cluster.
_DOWN = (
    f"({_ONCE_OURS} and ignoring (node, exported_node) up == 0) or ignoring (node, exported_node) "
    f'(up{{job=~".*nvgpu.*"}} == 0 or '
    f"(up == 0 and on (job) {_ONCE_OURS} unless on (job) (up == 1 unless on (job, instance) {_NODE_INFO})))"
)
_SINCE = "problem_since_timestamp_seconds"
_NODE_STATES = ("driver_down_info", "driver_released", "asleep", "node_health_status", "node_problem", "node_next_step")
_MIG_FACTS = ("mig_info", "mig_memory_total_bytes", "mig_memory_free_bytes")
QUERIES = {
    "down": [_DOWN],
    "nodes": _select("node_info", "exporter_build_info", *_NODE_STATES, f"node_{_SINCE}"),
    "gpus": _select("up", "info", "health_status", "health_problem", _SINCE, "next_step", "free", *_MIG_FACTS),
    "readings": _select(*READINGS),
    "modes": [f"{metric} != 0" for metric in _select(*MODES)],
    "unseen": [f"{PREFIX}owners_known == 0"],
    "activity": [f"irate({PREFIX}{MIG_ACTIVITY}[5m]) and {PREFIX}{MIG_ACTIVITY} unless {PREFIX}utilization_ratio"],
    "tenants": _select(
        "workload_memory_used_bytes",
        "workload_utilization_ratio",
        "workload_system_info",
        "workload_tenant_info",
        "workload_working",
        "workload_spinning",
        "workload_idle_duration_seconds",
        "allocation_info",
        "allocation_tenant_info",
        "allocation_idle_duration_seconds",
        "process_info",
        "problem_victim",
    ),
}


def read_nodes(prometheus: Prometheus) -> list[Node]:
    asked = {name: [start_or_run(partial(prometheus.query, query)) for query in each] for name, each in QUERIES.items()}
    return nodes_of({name: [series for answer in each for series in answer.result()] for name, each in asked.items()})


def nodes_of(answers: Mapping[str, Vector]) -> list[Node]:
    targets = ScrapeTargets(answers["nodes"] + answers["gpus"])
    _describe_nodes(targets, answers["nodes"])
    for target, name, labels, value in targets.attribute(answers["gpus"] + answers["unseen"]):
        _describe(_gpu(target, labels), name, labels, value)
    for target, name, labels, value in targets.attribute(answers["readings"] + answers["modes"]):
        if name in READINGS or name in MODES:
            setattr(_gpu(target, labels), name, value)
    for target, _, labels, value in targets.attribute(answers["activity"]):
        _gpu(target, labels).utilization_ratio = min(value, 1.0)
    _add_tenants(targets, answers["tenants"])
    for target in targets.all:
        target.node.gpus = list(target.gpus.values())
    return _distinct(targets.all, answers["down"])


def _distinct(targets: list[ScrapeTarget], down: Vector) -> list[Node]:
    """Two jobs may scrape one exporter. It is one node, and down only if neither reaches it."""
    nodes = {(each.labels.get("cluster", ""), each.node.endpoint, each.node.name): each.node for each in targets}
    reached = {key[:2] for key in nodes}
    jobs = {(each.labels.get("job"), each.node.endpoint) for each in targets}
    # An address that has passed from one node to another is down only once.
    for labels in {frozenset(target_labels(labels).items()): labels for labels, _ in down}.values():
        cluster, instance = labels.get("cluster", ""), labels.get("instance", "")
        if (cluster, instance) not in reached or (labels.get("job"), instance) in jobs:
            name, cause = exported_label(labels, "node") or instance, f"Prometheus cannot scrape {instance}"
            nodes.setdefault((cluster, instance, name), Node(name, instance, fault=UNREACHABLE, cause=cause))
    return list(nodes.values())


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 10 else None


def _describe_nodes(targets: ScrapeTargets, series: Vector) -> None:
    notable = []
    for labels, value in series:
        name, nodes = metric_name(labels), [target.node for target in targets.candidates(labels)]
        if name == "exporter_build_info":
            for node in nodes:
                node.source = exported_label(labels, "source")
        elif name != "node_info" and (value or len(nodes) == 1):  # a 0 that fits several nodes needs no row
            notable.append((labels, value))
    for target, name, labels, value in targets.attribute(notable):
        node = target.node
        if name == "driver_down_info":
            node.fault, node.cause = DRIVER_DOWN, exported_label(labels, "reason")
        elif name == "driver_released" and value:
            node.fault = RELEASED
        elif name == "asleep" and value:
            node.fault = ASLEEP
        elif name == "node_health_status":
            node.health = _HEALTH.get(value, node.health)
        elif name == "node_problem":
            _add_problem(node, labels)
        elif name == f"node_{_SINCE}":
            node.since_seconds[exported_label(labels, "reason")] = value
        elif name == "node_next_step":
            node.steps[exported_label(labels, "action")] = value


def _add_problem(subject: Node | FleetGpu, labels: Labels) -> None:
    subject.problems = sorted({*subject.problems, (exported_label(labels, "reason"), exported_label(labels, "action"))})


def _gpu(target: ScrapeTarget, labels: Labels) -> FleetGpu:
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
        _add_problem(gpu, labels)
    elif name == _SINCE:
        gpu.since_seconds[exported_label(labels, "reason")] = value
    elif name == "next_step":
        gpu.steps[action := exported_label(labels, "action")] = value
        gpu.advice[action] = advice(action, gpu=gpu.uuid)
    elif name == "free":
        gpu.why_not_free[_number(labels.get("gpu_instance"))] = "" if value else exported_label(labels, "reason")
    elif name == "owners_known":
        gpu.owners_known = bool(value)
    elif (instance := _number(labels.get("gpu_instance"))) is not None:
        part = gpu.slices.setdefault(instance, Slice(exported_label(labels, "profile")))
        if name == "mig_info":
            part.uuids = sorted({*part.uuids, labels.get("mig_uuid", "")})
            return
        part.profile = exported_label(labels, "profile")  # `mig_info` has that of a compute instance, which can differ
        if name == "mig_memory_total_bytes":
            part.memory_total_bytes = value
        else:
            part.memory_free_bytes = value


def _add_tenants(targets: ScrapeTargets, series: Vector) -> None:
    """Puts each workload and allocation together again from its series."""
    found: dict[int, tuple[FleetGpu, dict[str, _ValuesByOwner]]] = {}
    processes = []
    for target, name, labels, value in targets.attribute(series):
        gpu, owner = _gpu(target, labels), exported_owner(labels, target.labels)
        instance = _number(labels.get("gpu_instance"))
        kind, _, key = name.partition("_")
        if name == "problem_victim":
            gpu.victims = sorted({*gpu.victims, owner})
        elif name == "process_info":
            processes.append((gpu, _number(labels.get("pid")) or 0, owner, instance))
        else:
            by_owner = found.setdefault(id(gpu), (gpu, {"workload": {}, "allocation": {}}))[1][kind]
            number = _number(exported_label(labels, "tenant")) or 0
            by_owner.setdefault((owner, instance), {})[key] = number if key == "tenant_info" else value
    for gpu, kinds in found.values():
        _add_owners(gpu, kinds["workload"], kinds["allocation"])
    for gpu, pid, owner, instance in processes:
        gpu.add_process(pid, owner, instance)


def _add_owners(gpu: FleetGpu, workloads: _ValuesByOwner, allocations: _ValuesByOwner) -> None:
    allocated = {values.get("tenant_info") for values in allocations.values()}
    unseen = {}
    for (owner, instance), values in workloads.items():
        workload = Workload(
            owner,
            instance,
            memory_used_bytes=values.get("memory_used_bytes"),
            utilization_ratio=values.get("utilization_ratio"),
            is_system="system_info" in values,
            tenant=int(values.get("tenant_info", 0)),
            working=bool(values["working"]) if "working" in values else None,
            spinning=bool(values.get("spinning")),
            idle_duration_seconds=values.get("idle_duration_seconds"),
        )
        # A tenant whose processes cannot be seen has a workload with no figures.
        if workload.tenant in allocated and not values.keys() & {"memory_used_bytes", "utilization_ratio"}:
            unseen[workload.tenant] = workload.working, workload.idle_duration_seconds
        else:
            gpu.add_workload(workload)
    for (owner, instance), values in allocations.items():
        number, seconds = int(values.get("tenant_info", 0)), values.get("idle_duration_seconds")
        working, seconds = unseen.get(number, (None, None)) if seconds is None else (False, seconds)
        names = {label: getattr(owner, label) for label in ALLOCATION_LABELS}
        gpu.add_allocation(
            Allocation(**names, gpu_instance=instance, tenant=number, working=working, idle_duration_seconds=seconds)
        )
