"""The node's own problems: the driver's, an NVSwitch's, and those of a GPU that NVML does not list."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..host.pci import PciDevice, slot_of
from ..model import Driver, DriverState, Gpu, Health, Problem, Status
from .actions import consistent
from .config import HealthConfig
from .events import event_problems
from .state import HealthState


class NodeFacts(NamedTuple):
    """What one read says about the node, apart from its GPUs."""

    driver: Driver = Driver(DriverState.UP)
    stalled_seconds: float | None = None
    pci_devices: tuple[PciDevice, ...] = ()


_SWITCH_REASONS = ("nvswitch_fatal", "nvswitch_error")
_UNLISTED_REASONS = ("gpu_not_started", "unlisted_gpu_failed")


def node_problems(
    state: HealthState, config: HealthConfig, gpus: Sequence[Gpu], node: NodeFacts, unix_seconds: float
) -> list[Problem]:
    """At most one for each reason."""
    found = list(_stall(state, node, config))
    known = {*state.uuid_by_slot.values(), *(gpu.uuid for gpu in gpus)}
    in_vms = {device.slot for device in node.pci_devices if device.is_passed_through}
    unlisted = list(_not_responding(node, gpus))
    for slot in sorted((state.xids.keys() | state.logged_faults.keys()) - known - in_vms):
        problems = consistent(event_problems(state, config, slot, unix_seconds))
        found += [replace(p, detail=f"At {slot}: {p.detail}") for p in problems if p.reason in _SWITCH_REASONS]
        unlisted += _unlisted_gpu(slot, [problem for problem in problems if problem.reason not in _SWITCH_REASONS])
    if _list_is_complete(node, gpus):
        found += unlisted
    else:
        found += [problem for problem in state.node_problems if problem.reason in _UNLISTED_REASONS]
    return _merged(found)


def _stall(state: HealthState, node: NodeFacts, config: HealthConfig) -> Iterator[Problem]:
    """Once it has failed the node, only an answer ends it: a restart or a release merely starts the clock again."""
    failed = [p for p in state.node_problems if p.reason == "driver_stalled" and p.health is Health.FAILED]
    answers = node.driver.state is DriverState.UP and node.stalled_seconds is None
    if failed and not answers and (node.stalled_seconds or 0) < config.limits.stall_seconds:
        yield from failed
        return
    if node.stalled_seconds is None:
        return
    detail = f"The driver has answered for no GPU for {node.stalled_seconds:.0f} s."
    if node.stalled_seconds >= config.limits.stall_seconds:
        yield Problem("driver_stalled", "reboot_node", Health.FAILED, detail)
    else:
        yield Problem("driver_stalled", "check_logs", Health.DEGRADED, detail)


def _list_is_complete(node: NodeFacts, gpus: Sequence[Gpu]) -> bool:
    """False while an unknown address could be that of a GPU that we have yet to read."""
    if node.driver.state is DriverState.UP:
        unread = (gpu for gpu in gpus if gpu.status in (Status.OK, Status.UNREAD))
        return node.stalled_seconds is None and all("pci_bus_id" in gpu.info for gpu in unread)
    return node.driver.state is DriverState.DOWN and node.driver.reason not in ("starting", "timeout")


def _not_responding(node: NodeFacts, gpus: Sequence[Gpu]) -> Iterator[Problem]:
    listed = {slot_of(gpu.info.get("pci_bus_id", "")) for gpu in gpus}
    for device in node.pci_devices:
        if not (device.responds or device.is_passed_through or device.slot in listed):
            detail = f"At {device.slot}: The GPU does not respond on the PCI bus."
            yield Problem("unlisted_gpu_failed", "reboot_node", Health.FAILED, detail)


def _unlisted_gpu(slot: str, problems: Sequence[Problem]) -> Iterator[Problem]:
    """Only a failure counts: the GPU may be another container's, which reports its minor problems."""
    if failures := [problem for problem in problems if problem.health is Health.FAILED]:
        never_started = any(problem.reason == "init_failed" for problem in failures)
        detail = " ".join([f"At {slot}:", *(problem.detail for problem in failures[:2])])
        yield Problem(
            "gpu_not_started" if never_started else "unlisted_gpu_failed", failures[0].action, Health.FAILED, detail
        )


def _merged(problems: Sequence[Problem]) -> list[Problem]:
    by_reason: dict[str, list[Problem]] = {}
    for problem in consistent(problems):
        by_reason.setdefault(problem.reason, []).append(problem)
    return [
        replace(first, detail=f"{first.detail} There are {len(others) + 1} such reports.") if others else first
        for first, *others in by_reason.values()
    ]
