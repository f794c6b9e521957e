"""From the tracker's state to what is saved or served, and back."""

from __future__ import annotations

from dataclasses import replace

from ..health.events import FAULT_KINDS
from ..health.state import GpuHealth
from ..history.saved import SavedHistory
from ..model import Gpu, NodeHistory, Status
from .inventory import KnownGpu
from .state import TrackerState


def to_node_history(state: TrackerState, node: str) -> NodeHistory:
    gpus = sorted(state.gpus.values(), key=lambda gpu: (gpu.removed, gpu.index))
    return NodeHistory(node, tuple(gpus), state.events, state.node_problems)


def to_saved(state: TrackerState, node: str) -> SavedHistory:
    lasting = {
        uuid: replace(past, problems=(), since_seconds={}, counter_samples={}, reads_up=0)
        for uuid, past in state.health.gpus.items()
        if uuid in state.gpus
    }
    return SavedHistory(
        node,
        state.boot_id,
        tuple(state.gpus.values()),
        state.events,
        state.driver_version,
        state.repairs,
        state.node_problems,
        replace(state.health, gpus=lasting, node_problems=()),
        state.kernel_log,
        state.done_requests,
    )


def from_saved(state: TrackerState, saved: SavedHistory) -> TrackerState:
    """`saved` replaces the part of the state that is kept on disk. The counters and accounts go on."""
    inventory = {}
    for gpu in saved.gpus:
        identity = Gpu(gpu.uuid, gpu.index, gpu.minor_number, gpu.name, info=gpu.info)
        if not gpu.removed and (gpu.problems or not identity.is_stand_in):
            statuses = (_STATUS_BY_REASON.get(problem.reason) for problem in gpu.problems)
            inventory[gpu.uuid] = KnownGpu(identity, next(filter(None, statuses), Status.OK), only_from_disk=True)
    gpus = {gpu.uuid: gpu for gpu in saved.gpus if gpu.removed or gpu.uuid in inventory}
    pasts = {
        uuid: replace(saved.health.gpus.get(uuid, GpuHealth()), problems=gpus[uuid].problems) for uuid in inventory
    }
    logged_faults = {  # a later version may have saved a kind that this one does not know
        device: {reason: fault for reason, fault in faults.items() if fault.reason in FAULT_KINDS}
        for device, faults in saved.health.logged_faults.items()
    }
    return replace(
        state,
        boot_id=saved.boot_id,
        driver_version=saved.driver_version,
        repairs=saved.repairs,
        gpus=gpus,
        node_problems=saved.node_problems,
        events=saved.events,
        health=replace(saved.health, gpus=pasts, logged_faults=logged_faults, node_problems=saved.node_problems),
        kernel_log=saved.kernel_log,
        done_requests=saved.done_requests,
        inventory=inventory,
        awaiting_victims=(),
        last_reported_id=saved.events[-1].id if saved.events else 0,
    )


_STATUS_BY_REASON = {
    "lost": Status.LOST,
    "gone": Status.GONE,
    "missing": Status.GONE,
    "crashes_library": Status.CRASHED,
    "reset_required": Status.RESET_REQUIRED,
    "unreadable": Status.ERROR,
    "hung": Status.STUCK,
    "stuck": Status.STUCK,
}
"""A GPU's last status helps to tell which one an index is, if that gives no UUID."""
