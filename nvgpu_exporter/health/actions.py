"""The next step that each action stands for, in a line, and which step wins. The runbooks have the detail."""

from __future__ import annotations

from collections.abc import Iterable

from ..model import Problem

ACTIONS = {
    "check_app": "Restart or debug the application; the GPU can stay in service.",
    "check_logs": "Read the driver's messages: journalctl -k --grep NVRM.",
    "check_license": "Check that nvidia-gridd runs and reaches the licence server.",
    "check_cooling": "Check the fans, the airflow and the inlet temperature.",
    "check_power": "Check the power supplies and the GPU's power cables.",
    "check_link": "Check the GPU's seating, its riser or bridge, and the fabric manager.",
    "reset_gpu": "Release the driver (SIGUSR1 to the exporter), stop the GPU's jobs, run nvidia-smi --gpu-reset.",
    "reboot_node": "Drain the node and reboot it.",
    "replace_gpu": "Take the GPU out of service and have it replaced.",
}
"""From the weakest to the strongest."""

_STRENGTH = {action: strength for strength, action in enumerate(ACTIONS)}
REPAIRS = ("reset_gpu", "reboot_node", "replace_gpu")
"""Each one includes those before it."""


def consistent(problems: Iterable[Problem]) -> tuple[Problem, ...]:
    """Worst first, then by strength of action. "The GPU can stay in service" is dropped where it cannot."""
    ordered = sorted(problems, key=lambda problem: (-problem.health, -_STRENGTH.get(problem.action, 0)))
    needs_service = any(problem.action in REPAIRS for problem in ordered)
    return tuple(problem for problem in ordered if not (needs_service and problem.action == "check_app"))


def next_step(problem: Problem, problems: Iterable[Problem]) -> str:
    """The action to take for one of a GPU's problems: its own, or a stronger repair that another one asks for."""
    if problem.action not in REPAIRS:
        return problem.action
    return max((other.action for other in (problem, *problems) if other.action in REPAIRS), key=REPAIRS.index)


def next_steps(problems: Iterable[Problem]) -> list[str]:
    """The actions to take, strongest first. At most one of them is a repair."""
    kept = consistent(problems)
    actions = dict.fromkeys(next_step(problem, kept) for problem in kept)
    return sorted(actions, key=lambda action: -_STRENGTH.get(action, 0))
