"""The node's own problems: the driver's, an NVSwitch's, and those of a GPU that NVML does not list."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..model import Driver, DriverState, Gpu, Health, Problem, Status
from ..model.pci import PciDevice, slot_of
from .actions import by_urgency
from .config import HealthConfig
from .problems import Cures, Now, OpenProblem
from .reports import Reports, reported_problems

_SWITCH_REASONS = ("nvswitch_fatal", "nvswitch_error")
UNLISTED_REASONS = ("gpu_not_started", "unlisted_gpu_failed")


class NodeFacts(NamedTuple):
    """What one read says about the node, apart from its GPUs."""

    driver: Driver = Driver(DriverState.DOWN, reason="starting")
    stalled_seconds: float | None = None
    pci_devices: tuple[PciDevice, ...] = ()


def node_problems(
    config: HealthConfig,
    node: NodeFacts,
    gpus: Sequence[Gpu],
    unplaced: Mapping[str, Reports],
    open_problems: Mapping[str, OpenProblem],
    cures: Cures,
    now: Now,
) -> tuple[list[OpenProblem], Collection[str]]:
    """At most one problem for each reason, and the reasons of which this read can tell nothing.

    `unplaced` has the reports of each PCI address at which no GPU was listed in this boot.
    """
    found = list(_stall(config, node, open_problems.get("driver_stalled"), now))
    answers = node.driver.state is DriverState.UP and node.stalled_seconds is None
    undecided = [] if answers else ["driver_stalled"]
    unlisted = list(_not_responding(node, gpus, now))
    in_vms = {device.slot for device in node.pci_devices if device.is_passed_through}
    for slot in sorted(unplaced.keys() - in_vms):
        problems = _worst_first(reported_problems(config, unplaced[slot], cures, now))
        switch = [each for each in problems if each.problem.reason in _SWITCH_REASONS]
        found += [_reworded(each, f"At {slot}: {each.problem.detail}") for each in switch]
        unlisted += _unlisted_gpu(slot, [each for each in problems if each not in switch])
    if not _list_is_complete(node, gpus):
        return _one_for_each_reason(found), [*undecided, *UNLISTED_REASONS]
    return _one_for_each_reason(found + unlisted), undecided


def is_of_address(slot: str, found: OpenProblem) -> bool:
    """Whether it is the problem of an unlisted GPU at this address."""
    return found.problem.reason in UNLISTED_REASONS and found.problem.detail.startswith(f"At {slot}:")


def _seen_now(reason: str, action: str, health: Health, detail: str, now: Now, age_seconds: float = 0) -> OpenProblem:
    times = now.unix_seconds - age_seconds, bool(age_seconds), now.unix_seconds
    return OpenProblem(Problem(reason, action, health, detail, (), *times), now.at - age_seconds, now.at)


def _reworded(found: OpenProblem, detail: str, reason: str = "") -> OpenProblem:
    return found._replace(problem=replace(found.problem, detail=detail, reason=reason or found.problem.reason))


def _worst_first(problems: Iterable[OpenProblem]) -> list[OpenProblem]:
    return sorted(problems, key=lambda each: by_urgency(each.problem))


def _stall(config: HealthConfig, node: NodeFacts, before: OpenProblem | None, now: Now) -> Iterator[OpenProblem]:
    """Only an answer ends it. A restart or a release does not start its clock again."""
    if node.stalled_seconds is None:
        return
    seconds = max(node.stalled_seconds, now.at - before.began_at if before else 0)
    has_failed = seconds >= config.limits.stall_seconds
    action, health = ("reboot_node", Health.FAILED) if has_failed else ("check_logs", Health.DEGRADED)
    detail = f"The driver has answered for no GPU for {seconds:.0f} s."
    yield _seen_now("driver_stalled", action, health, detail, now, seconds)


def _list_is_complete(node: NodeFacts, gpus: Sequence[Gpu]) -> bool:
    """False while an unknown address could be that of a GPU that we have yet to read."""
    if node.driver.state is DriverState.UP:
        is_known = (gpu.status is not Status.UNREAD and (not gpu.up or "pci_bus_id" in gpu.info) for gpu in gpus)
        return node.stalled_seconds is None and all(is_known)
    is_down = node.driver.state is DriverState.DOWN and node.driver.reason not in ("starting", "timeout")
    return is_down or node.driver.is_asleep


def _not_responding(node: NodeFacts, gpus: Sequence[Gpu], now: Now) -> Iterator[OpenProblem]:
    known = {slot_of(gpu.info.get("pci_bus_id", "")) for gpu in gpus}
    for device in node.pci_devices:
        if not (device.responds or device.is_passed_through or device.slot in known):
            detail = f"At {device.slot}: The GPU does not respond on the PCI bus."
            yield _seen_now("unlisted_gpu_failed", "reboot_node", Health.FAILED, detail, now)


def _unlisted_gpu(slot: str, problems: Sequence[OpenProblem]) -> Iterator[OpenProblem]:
    """Only a failure counts: the GPU may be another container's, which reports its minor problems."""
    if failures := [each for each in problems if each.problem.health is Health.FAILED]:
        never_started = any(each.problem.reason == "init_failed" for each in failures)
        detail = " ".join([f"At {slot}:", *(each.problem.detail for each in failures[:2])])
        yield _reworded(failures[0], detail, "gpu_not_started" if never_started else "unlisted_gpu_failed")


def _one_for_each_reason(problems: Iterable[OpenProblem]) -> list[OpenProblem]:
    by_reason: dict[str, list[OpenProblem]] = {}
    for each in _worst_first(problems):
        by_reason.setdefault(each.problem.reason, []).append(each)
    return [
        _reworded(first, f"{first.problem.detail} There are {len(others) + 1} such reports.") if others else first
        for first, *others in by_reason.values()
    ]
