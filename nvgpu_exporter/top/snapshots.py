"""A snapshot, this machine's or an exporter's, as a node."""

from ..model import DriverState, Gpu, Owner, Snapshot
from .fleet import DRIVER_DOWN, MIG_ACTIVITY, MODES, READINGS, RELEASED, FleetGpu, Node, Slice


def node_of(snapshot: Snapshot, endpoint: str = "") -> Node:
    node = Node(snapshot.node, endpoint, snapshot.source, gpus=[_gpu(gpu) for gpu in snapshot.gpus])
    driver = snapshot.driver
    if driver.state is DriverState.DOWN:
        node.fault, node.cause = DRIVER_DOWN, "; ".join(filter(None, (driver.cause, driver.cure))) or driver.reason
    elif driver.state is DriverState.RELEASED:
        node.fault = RELEASED
    return node


def _gpu(read: Gpu) -> FleetGpu:
    gpu = FleetGpu(read.uuid, read.index, read.minor_number, read.name, up=read.up)
    for key in READINGS:
        setattr(gpu, key, read.readings.get(key))
    for key in MODES:
        setattr(gpu, key, read.readings.get(key, 0))
    if gpu.utilization_ratio is None:
        gpu.utilization_ratio = read.rates.get(MIG_ACTIVITY)
    if read.verdict:
        gpu.health = read.verdict.health.name.lower()
        gpu.problems = sorted({(problem.reason, problem.action) for problem in read.verdict.problems})
    for instance in read.mig_instances:
        sizes = instance.readings.get("memory_total_bytes"), instance.readings.get("memory_free_bytes")
        gpu.slices[instance.gpu_instance] = Slice(instance.profile, *sizes)
    for workload in read.workloads:
        if workload.processes:
            gpu.add_use(workload.owner, workload.gpu_instance, workload.memory_used_bytes, workload.utilization_ratio)
    for given in read.allocations:
        gpu.holder(Owner(namespace=given.namespace, pod=given.pod), given.gpu_instance).allocated = True
    return gpu
