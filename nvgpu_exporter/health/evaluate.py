"""From the state and one read to the next state and the verdicts. Pure functions: no I/O, no clock and no lock."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..model import DriverState, Gpu, Health, Problem, Status, Verdict
from .actions import consistent
from .config import HealthConfig
from .events import event_problems, fault_problem, learn_slots, standing_xids, xid_counts, xid_problem
from .node_rules import NodeFacts, node_problems
from .rules import RULES
from .rules.evidence import has_vital_readings
from .rules.rates import with_counter_samples
from .rules.rule import UNKNOWN, RuleInput
from .state import GpuHealth, HealthState


class Evaluation(NamedTuple):
    """The result of judging one read."""

    state: HealthState
    gpus: tuple[Gpu, ...]
    """The GPUs that were given, with their Xids and verdicts."""
    verdict: Verdict | None
    """The node's own."""


def evaluate(
    state: HealthState,
    config: HealthConfig,
    gpus: Sequence[Gpu],
    node: NodeFacts,
    now_seconds: float,
    unix_seconds: float,
) -> Evaluation:
    """`now_seconds` is monotonic. A GPU that is not among `gpus` keeps its state."""
    state = _without_old_init_failures(learn_slots(state, gpus), gpus)
    pasts, judged = dict(state.gpus), []
    for gpu in gpus:
        past = _with_readings(pasts.get(gpu.uuid, GpuHealth()), gpu, now_seconds)
        xids = state.xids.get(gpu.uuid, {})
        found, since_seconds = _apply_rules(RuleInput(gpu, past, config.limits, gpus, xids, now_seconds))
        problems = _carried_over([*found, *event_problems(state, config, gpu.uuid, unix_seconds)], past.problems)
        pasts[gpu.uuid] = replace(past, problems=problems, since_seconds=since_seconds)
        verdict = _verdict(problems, looked=has_vital_readings(gpu))
        judged.append(replace(gpu, xids=xid_counts(state, gpu.uuid), verdict=verdict))
    problems = _carried_over(node_problems(state, config, gpus, node, unix_seconds), state.node_problems)
    verdict = _verdict(problems, looked=node.driver.state is DriverState.UP)
    return Evaluation(replace(state, gpus=pasts, node_problems=problems), tuple(judged), verdict)


def _verdict(problems: tuple[Problem, ...], *, looked: bool) -> Verdict | None:
    """Ok needs evidence too: without it, only a problem gives a verdict."""
    health = problems[0].health if problems else Health.OK
    return Verdict(health, problems) if looked or health is not Health.OK else None


def _without_old_init_failures(state: HealthState, gpus: Sequence[Gpu]) -> HealthState:
    """The driver tries to start a GPU at each open, so a GPU that answers has recovered from an earlier failure."""
    for gpu in gpus:
        if gpu.up and "init_failed" in (faults := state.logged_faults.get(gpu.uuid, {})):
            others = {reason: fault for reason, fault in faults.items() if reason != "init_failed"}
            state = replace(state, logged_faults={**state.logged_faults, gpu.uuid: others})
    return state


def _with_readings(past: GpuHealth, gpu: Gpu, now_seconds: float) -> GpuHealth:
    readings = gpu.readings
    return replace(
        past,
        widest_pcie_link=max(past.widest_pcie_link, readings.get("pcie_link_width", 0)),
        most_nvlinks_up=max(past.most_nvlinks_up, readings.get("nvlink_links_up", 0)),
        fabric_was_ready=past.fabric_was_ready or bool(readings.get("fabric_ready")),
        nvlink_was_up=past.nvlink_was_up or bool(readings.get("nvlink_links_up")),
        listed_in_this_boot=past.listed_in_this_boot or gpu.status not in (Status.GONE, Status.UNREAD),
        reads_up=past.reads_up + 1 if gpu.up else 0,
        counter_samples=with_counter_samples(past.counter_samples, readings, now_seconds),
    )


def _apply_rules(given: RuleInput) -> tuple[list[Problem], dict[str, float]]:
    """The problems that the rules find or leave standing, and the new `since_seconds`."""
    standing = {problem.reason: problem for problem in given.past.problems}
    problems, since_seconds = [], {}
    for rule in RULES:
        reason, found = rule.reason, rule.apply(given)
        if found is UNKNOWN:
            if reason in standing:
                problems.append(standing[reason])
            if reason in given.past.since_seconds:
                since_seconds[reason] = given.past.since_seconds[reason]
        elif found:
            since_seconds[reason] = given.past.since_seconds.get(reason, given.now_seconds)
            if reason in standing or given.now_seconds - since_seconds[reason] >= rule.wait_seconds(given):
                problems.append(Problem(reason, rule.action, rule.health, found))
    return problems, since_seconds


def _carried_over(problems: Iterable[Problem], before: Iterable[Problem]) -> tuple[Problem, ...]:
    """Worst first. A problem that goes on keeps the victims that it had when it began."""
    victims = {problem.reason: problem.victims for problem in before}
    return consistent(replace(problem, victims=victims.get(problem.reason, ())) for problem in problems)


def clear_problems(state: HealthState, config: HealthConfig, ends: Callable[[str, Problem], bool]) -> HealthState:
    """Withdraws each problem for which `ends(device, problem)` is true; the node's own device is "".

    Xid counts stay. A problem that a reading still shows is back at the next evaluation.
    """

    def kept(device: str, problems: Iterable[Problem]) -> tuple[Problem, ...]:
        return tuple(problem for problem in problems if not ends(device, problem))

    xids = {device: dict(tallies) for device, tallies in state.xids.items()}
    for device, tallies in xids.items():
        for code, tally in standing_xids(state, device).items():
            if (problem := xid_problem(config, code, tally)) and ends(device, problem):
                tallies[code] = replace(tally, cleared=tally.count)
    return replace(
        state,
        gpus={uuid: replace(past, problems=kept(uuid, past.problems)) for uuid, past in state.gpus.items()},
        xids=xids,
        logged_faults={
            device: {reason: fault for reason, fault in faults.items() if not ends(device, fault_problem(fault))}
            for device, faults in state.logged_faults.items()
        },
        node_problems=kept("", state.node_problems),
    )


def forget_gpu(state: HealthState, uuid: str) -> HealthState:
    """For a GPU that has left the node for good."""
    return replace(
        state,
        gpus={key: value for key, value in state.gpus.items() if key != uuid},
        xids={key: value for key, value in state.xids.items() if key != uuid},
        logged_faults={key: value for key, value in state.logged_faults.items() if key != uuid},
        uuid_by_slot={slot: value for slot, value in state.uuid_by_slot.items() if value != uuid},
    )
