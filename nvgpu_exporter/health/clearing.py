"""What ends a problem, other than a reading that shows that it is over. A restart of the exporter ends none."""

from __future__ import annotations

from dataclasses import replace

from ..model import Problem
from .evaluate import forget_gpu
from .rules import RULES
from .state import GpuHealth, HealthState
from .xids import XIDS

ABSENT_REASONS = ("gone", "missing")
_FROM_READINGS = frozenset(rule.reason for rule in RULES)
_APPLICATION_XIDS = frozenset(f"xid_{code}" for code, xid in XIDS.items() if xid.class_name == "app")


def is_permanent(problem: Problem) -> bool:
    """Only `nvgpu-exporter clear` ends it, whatever the readings say later."""
    return problem.action == "replace_gpu"


def ends_at_release(problem: Problem) -> bool:
    """A release is the first step of a reset. The next read shows whether that cured a problem from a reading."""
    return problem.action in ("reset_gpu", "check_power") and problem.reason not in _FROM_READINGS


def ends_at_boot(problem: Problem) -> bool:
    return not is_permanent(problem) and problem.reason != "missing"


def is_gpus_own_failure(problem: Problem) -> bool:
    """Whether it counts towards replacing the GPU. A new GPU would not fix an application or a hot room."""
    return problem.reason not in _APPLICATION_XIDS and problem.action != "check_cooling"


def after_boot(state: HealthState) -> HealthState:
    """Xid counts begin again. Each GPU keeps its remaining problems, and the best that its links have been."""
    gpus = {
        uuid: GpuHealth(past.problems, past.widest_pcie_link, past.most_nvlinks_up, listed_in_this_boot=False)
        for uuid, past in state.gpus.items()
    }
    return HealthState(gpus, uuid_by_slot=state.uuid_by_slot)


def after_release(state: HealthState) -> HealthState:
    """A reset takes a GPU off the NVLink fabric, so it gets time to join again."""
    gpus = {uuid: replace(past, fabric_was_ready=False, nvlink_was_up=False) for uuid, past in state.gpus.items()}
    return replace(state, gpus=gpus)


def after_removal(state: HealthState, uuid: str, slot: str) -> HealthState:
    """Forgets a GPU. If it had left before this boot, what the kernel logged for its slot was about its successor."""
    rest = forget_gpu(state, uuid)
    if not slot or state.gpus.get(uuid, GpuHealth()).listed_in_this_boot:
        return rest
    return replace(
        rest,
        xids={**rest.xids, slot: state.xids.get(uuid, {})},
        logged_faults={**rest.logged_faults, slot: state.logged_faults.get(uuid, {})},
        uuid_by_slot={other: owner for other, owner in rest.uuid_by_slot.items() if other != slot},
    )


def without_link_baseline(state: HealthState, uuid: str) -> HealthState:
    """For a GPU that was rewired: its links are from now on compared with what they are next."""
    if uuid not in state.gpus:
        return state
    past = replace(state.gpus[uuid], widest_pcie_link=0, most_nvlinks_up=0, fabric_was_ready=False)
    return replace(state, gpus={**state.gpus, uuid: past})
