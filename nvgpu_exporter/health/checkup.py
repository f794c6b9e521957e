"""One verdict for a whole node, as `nvgpu-exporter check` gives it."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..logs import printable
from ..model import DriverState, Gpu, Health, Problem, Snapshot, Status
from .actions import ACTIONS

UNKNOWN_EXIT_STATUS = 3


class Checkup(NamedTuple):
    health: Health | None
    """None where nothing can be said."""
    summary: str
    snapshot: Snapshot | None = None
    problems: tuple[Problem, ...] = ()
    """Those that belong to no GPU."""

    @property
    def exit_status(self) -> int:
        return UNKNOWN_EXIT_STATUS if self.health is None else int(self.health)

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return self.snapshot.gpus if self.snapshot else ()


def check_node(snapshot: Snapshot, expected_gpus: int = 0) -> Checkup:
    driver = snapshot.driver
    if driver.state is DriverState.RELEASED:
        return Checkup(None, "the driver is released; SIGUSR2 takes it back", snapshot)
    if driver.state is DriverState.DOWN:
        return Checkup(None, "; ".join(filter(None, (driver.cause.rstrip("."), driver.cure))), snapshot)

    problems: tuple[Problem, ...] = ()
    headlines = []
    present = sum(gpu.status is not Status.GONE for gpu in snapshot.gpus)
    if present < expected_gpus:
        shortfall = f"{_gpus(present)} found, {expected_gpus} expected"
        problems = (Problem("gpus_missing", "reboot_node", Health.FAILED, f"{shortfall}."),)
        headlines.append(f"{shortfall} (reboot_node)")
    judged = sorted(((gpu, gpu.verdict) for gpu in snapshot.gpus if gpu.verdict), key=lambda pair: -pair[1].health)
    if not judged and not problems:
        why = "this user may open no GPU; check /dev/nvidia*" if snapshot.gpus else "the driver lists no GPU"
        return Checkup(None, why, snapshot)
    for gpu, verdict in judged:
        if verdict.health is not Health.OK:
            headlines += [f"GPU {gpu.index} {worst.reason} ({worst.action})" for worst in verdict.problems[:1]]
    hidden = len(snapshot.gpus) - len(judged)
    all_well = f"{_gpus(len(judged))} ok" + (f", {hidden} hidden from this user" if hidden else "")
    health = Health.FAILED if problems else judged[0][1].health
    return Checkup(health, ", ".join(headlines) or all_well, snapshot, problems)


def as_text(checkup: Checkup) -> str:
    """The first line stands alone, since Nagios and a drain reason show no more."""
    source = checkup.snapshot.source if checkup.snapshot else "nvml"
    simulated = "" if source == "nvml" else f" [{source} data]"
    lines = [f"{_word(checkup.health).upper()}: {checkup.summary}{simulated}", *_explain(checkup.problems)]
    for gpu in checkup.gpus:
        lines.append(f"GPU {gpu.index}  {_word(_health(gpu)):8}  {gpu.uuid}  {gpu.name}".rstrip())
        lines += _explain(_problems(gpu))
    # Nagios takes whatever follows a bar for performance data.
    return "".join(printable(line).replace("|", "/") + "\n" for line in lines)


def as_json(checkup: Checkup) -> dict[str, Any]:
    def described(problems: tuple[Problem, ...]) -> list[dict[str, str]]:
        return [
            {
                "reason": p.reason,
                "health": _word(p.health),
                "detail": p.detail,
                "action": p.action,
                "next_step": _step(p),
            }
            for p in problems
        ]

    return {
        "health": _word(checkup.health),
        "summary": checkup.summary,
        "node": checkup.snapshot and checkup.snapshot.node,
        "source": checkup.snapshot and checkup.snapshot.source,
        "problems": described(checkup.problems),
        "gpus": [
            {
                "index": gpu.index,
                "uuid": gpu.uuid,
                "name": gpu.name,
                "health": _word(_health(gpu)),
                "problems": described(_problems(gpu)),
            }
            for gpu in checkup.gpus
        ],
    }


def _explain(problems: tuple[Problem, ...]) -> list[str]:
    steps = {problem.action: _step(problem) for problem in problems}
    return [
        *(f"    {problem.reason}: {problem.detail}" for problem in problems),
        *(f"    next, {action}: {step}" for action, step in steps.items()),
    ]


def _step(problem: Problem) -> str:
    return ACTIONS.get(problem.action, "See the docs of the exporter's version.")


def _health(gpu: Gpu) -> Health | None:
    return gpu.verdict.health if gpu.verdict else None


def _problems(gpu: Gpu) -> tuple[Problem, ...]:
    return gpu.verdict.problems if gpu.verdict else ()


def _word(health: Health | None) -> str:
    return "unknown" if health is None else health.name.lower()


def _gpus(count: int) -> str:
    return f"{count} GPU{'' if count == 1 else 's'}"
