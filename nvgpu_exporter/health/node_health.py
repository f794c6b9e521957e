"""One verdict for a whole node, as `nvgpu-exporter check` gives it."""

from __future__ import annotations

from typing import NamedTuple

from ..model import DriverState, Gpu, Health, Problem, Snapshot, Status, Verdict
from .actions import verdict_of
from .rules.evidence import TOO_SLOW

UNKNOWN_EXIT_STATUS = 3


class NodeHealth(NamedTuple):
    """The worst of a node's own verdict and those of its GPUs, with a line that says why."""

    health: Health | None
    """None where nothing can be said."""
    summary: str
    snapshot: Snapshot | None = None
    own: Verdict = Verdict(Health.OK)
    """On what belongs to no GPU."""

    @property
    def exit_status(self) -> int:
        return UNKNOWN_EXIT_STATUS if self.health is None else int(self.health)

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return self.snapshot.gpus if self.snapshot else ()


def check_node(snapshot: Snapshot, expected_gpus: int = 0) -> NodeHealth:
    """Ok needs a verdict on every GPU that this user may open."""
    own = verdict_of(())
    if shortfall := _shortfall(snapshot, expected_gpus):
        own = verdict_of([*shortfall, *(snapshot.verdict or own).problems])
    elif snapshot.verdict:
        own = snapshot.verdict
    headlines = [(problem.health, f"{_node_words(problem)} ({own.action_for(problem)})") for problem in own.problems]
    for gpu in snapshot.gpus:
        if gpu.verdict and gpu.verdict.problems:
            worst = gpu.verdict.problems[0]
            headlines.append((gpu.verdict.health, f"GPU {gpu.index} {worst.reason} ({gpu.verdict.action_for(worst)})"))
    headlines.sort(key=lambda headline: -headline[0])
    health = headlines[0][0] if headlines else Health.OK
    trouble = ", ".join(text for severity, text in headlines if severity is not Health.OK)

    # "Degraded" would hide that a driver which is down runs no work at all.
    driver = snapshot.driver
    is_away = driver.state is not DriverState.UP and snapshot.stalled_seconds is None and not driver.is_asleep
    if health is Health.FAILED or (health is Health.DEGRADED and not is_away):
        return NodeHealth(health, trouble, snapshot, own)
    if driver.is_asleep and snapshot.verdict:
        return NodeHealth(
            Health.OK, "asleep, with no known fault; --no-gpu-sleep wakes and reads the GPU", snapshot, own
        )
    if why := _why_unknown(snapshot):
        return NodeHealth(None, why, snapshot, own)
    hidden = sum(gpu.verdict is None for gpu in snapshot.gpus)
    all_well = f"{_gpus(len(snapshot.gpus) - hidden)} ok" + (f", {hidden} hidden from this user" if hidden else "")
    return NodeHealth(Health.OK, all_well, snapshot, own)


def _shortfall(snapshot: Snapshot, expected_gpus: int) -> list[Problem]:
    driver = snapshot.driver
    present = max(driver.device_count or 0, sum(gpu.status is not Status.GONE for gpu in snapshot.gpus))
    if driver.state is not DriverState.UP or snapshot.stalled_seconds is not None or present >= expected_gpus:
        return []
    return [Problem("gpus_missing", "reboot_node", Health.FAILED, f"{_gpus(present)} found, {expected_gpus} expected.")]


def _node_words(problem: Problem) -> str:
    return problem.detail.rstrip(".") if problem.reason == "gpus_missing" else f"node {problem.reason}"


def _why_unknown(snapshot: Snapshot) -> str | None:
    driver = snapshot.driver
    if driver.is_asleep:
        return "the GPU is asleep, and its earlier faults are not known"
    if driver.state is DriverState.RELEASED:
        return "the driver is released; SIGUSR2 takes it back"
    if driver.state is DriverState.DOWN:
        return "; ".join(filter(None, (driver.cause.rstrip("."), driver.cure))) or "the driver is down"
    if not snapshot.gpus:
        return "the driver lists no GPU"
    visible = [gpu for gpu in snapshot.gpus if gpu.status is not Status.NO_PERMISSION]
    if not visible:
        return "this user may open no GPU; check /dev/nvidia*"
    if cause := next((gpu.no_verdict_reason for gpu in visible if is_in_doubt(gpu)), ""):
        return cause.rstrip(".")
    if unjudged := [str(gpu.index) for gpu in visible if gpu.verdict is None]:
        return f"the driver is slow: no verdict yet on GPU {', '.join(unjudged)}"
    return None


def is_in_doubt(gpu: Gpu) -> bool:
    """It has no verdict, and not for want of readings. So another read would not help."""
    return gpu.verdict is None and gpu.up and gpu.no_verdict_reason not in ("", TOO_SLOW)


def _gpus(count: int) -> str:
    return f"{count} GPU{'' if count == 1 else 's'}"
