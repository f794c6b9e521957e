"""A snapshot, this machine's or an exporter's, as a node."""

from ...model import DriverState, Gpu, Snapshot, Verdict
from .fleet import ASLEEP, DRIVER_DOWN, MIG_ACTIVITY, MODES, READINGS, RELEASED, FleetGpu, Node, Slice


def node_of(snapshot: Snapshot, endpoint: str = "") -> Node:
    node = Node(snapshot.node, endpoint, snapshot.source, gpus=[_gpu(gpu) for gpu in snapshot.gpus])
    _add_verdict(node, snapshot.verdict)
    driver = snapshot.driver
    if driver.state is DriverState.DOWN:
        node.fault, node.cause = DRIVER_DOWN, "; ".join(filter(None, (driver.cause, driver.cure))) or driver.reason
    elif driver.state is DriverState.RELEASED:
        node.fault = ASLEEP if driver.is_asleep else RELEASED
    return node


def _add_verdict(subject: Node | FleetGpu, verdict: Verdict | None) -> None:
    if verdict:
        subject.health = verdict.health.name.lower()
        subject.problems = sorted({(problem.reason, problem.action) for problem in verdict.problems})
        subject.steps = {step.action: place for place, step in enumerate(verdict.next_steps, 1)}
        subject.advice = {step.action: step.text for step in verdict.next_steps}
        subject.since_seconds = {each.reason: each.since_seconds for each in verdict.problems if each.since_seconds}


def _gpu(read: Gpu) -> FleetGpu:
    gpu = FleetGpu(read.uuid, read.index, read.minor_number, read.name, up=read.up, owners_known=read.owners_known)
    for key in READINGS:
        setattr(gpu, key, read.readings.get(key))
    for key in MODES:
        setattr(gpu, key, read.readings.get(key, 0))
    if gpu.utilization_ratio is None:
        gpu.utilization_ratio = read.rates.get(MIG_ACTIVITY)
    _add_verdict(gpu, read.verdict)
    if read.verdict:
        gpu.victims = sorted(read.verdict.victims)
    gpu.why_not_free = {part.gpu_instance: part.reason for part in read.availability}
    for instance in read.mig_instances:
        sizes = instance.readings.get("memory_total_bytes"), instance.readings.get("memory_free_bytes")
        uuids = sorted(device.uuid for device in read.mig_devices if device.gpu_instance == instance.gpu_instance)
        gpu.slices[instance.gpu_instance] = Slice(instance.profile, *sizes, uuids)
    for workload in read.workloads:
        if workload.processes:
            gpu.add_workload(workload)
    for given in read.allocations:
        gpu.add_allocation(given)
    for process in read.processes or ():
        gpu.add_process(process.pid, process.owner, process.gpu_instance)
    return gpu
