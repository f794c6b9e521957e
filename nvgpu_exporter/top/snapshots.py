"""A snapshot, this machine's or an exporter's, as a node."""

from ..model import DriverState, Gpu, Owner, Snapshot
from .fleet import DRIVER_DOWN, MIG_ACTIVITY, MODES, READINGS, RELEASED, Card, Node, Slice


def node_of(snapshot: Snapshot, endpoint: str = "") -> Node:
    node = Node(snapshot.node, endpoint, snapshot.source, cards=[_card(gpu) for gpu in snapshot.gpus])
    driver = snapshot.driver
    if driver.state is DriverState.DOWN:
        node.fault, node.cause = DRIVER_DOWN, "; ".join(filter(None, (driver.cause, driver.cure))) or driver.reason
    elif driver.state is DriverState.RELEASED:
        node.fault = RELEASED
    return node


def _card(gpu: Gpu) -> Card:
    card = Card(gpu.uuid, gpu.index, gpu.minor_number, gpu.name, up=gpu.up)
    for key in READINGS:
        setattr(card, key, gpu.readings.get(key))
    for key in MODES:
        setattr(card, key, gpu.readings.get(key, 0))
    if card.utilization_ratio is None:
        card.utilization_ratio = gpu.rates.get(MIG_ACTIVITY)
    if gpu.verdict:
        card.health = gpu.verdict.health.name.lower()
        card.problems = sorted({(problem.reason, problem.action) for problem in gpu.verdict.problems})
    for instance in gpu.mig_instances:
        sizes = instance.readings.get("memory_total_bytes"), instance.readings.get("memory_free_bytes")
        card.slices[instance.gpu_instance] = Slice(instance.profile, *sizes)
    for workload in gpu.workloads:
        if workload.processes:
            card.add_use(workload.owner, workload.gpu_instance, workload.memory_used_bytes, workload.utilization_ratio)
    for given in gpu.allocations:
        card.holder(Owner(namespace=given.namespace, pod=given.pod), given.gpu_instance).allocated = True
    return card
