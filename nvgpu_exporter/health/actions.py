"""What to do about problems, and in which order. The runbooks have the detail."""

from __future__ import annotations

from collections.abc import Iterable

from ..model import Health, NextStep, Problem, Verdict

COMMAND = "sudo nvgpu-exporter"
ACTIONS = {
    "check_app": "Restart or debug the application; the GPU can stay in service.",
    "check_logs": "Read the driver's messages: journalctl -k --grep NVRM.",
    "check_license": "Check that nvidia-gridd runs and reaches the licence server.",
    "check_cooling": "Check the fans, the airflow and the inlet temperature.",
    "check_power": "Check the power supplies and the GPU's power cables.",
    "check_link": "Check the GPU's seating, its riser or bridge, and the fabric manager.",
    "reset_gpu": "Stop the GPU's jobs, then run: {command} reset {gpu}",
    "reboot_node": "Drain the node and reboot it.",
    "replace_gpu": "Take the GPU out of service and have it replaced.",
}
"""From the weakest to the strongest."""
REPAIRS = ("reset_gpu", "reboot_node", "replace_gpu")
"""Each one includes those before it."""

_STRENGTH = {action: strength for strength, action in enumerate(ACTIONS)}
_ALL_WELL = Verdict(Health.OK)


def advice(action: str, command: str = COMMAND, gpu: str = "GPU") -> str:
    """`command` is what runs this program on the node, and `gpu` is how its command line names the GPU."""
    return ACTIONS.get(action, "See the docs of the exporter's version.").format(command=command, gpu=gpu)


def by_urgency(problem: Problem) -> tuple[int, int]:
    """A sort key: the worst first, and then the strongest action."""
    return -problem.health, -_STRENGTH.get(problem.action, 0)


def verdict_of(problems: Iterable[Problem], command: str = COMMAND, gpu: str = "GPU") -> Verdict:
    """Every output shows this order. "The GPU can stay in service" is dropped where it cannot."""
    if not (ordered := sorted(problems, key=by_urgency)):
        return _ALL_WELL
    repair = max((each.action for each in ordered if each.action in REPAIRS), key=REPAIRS.index, default="")
    ordered = [each for each in ordered if not (repair and each.action == "check_app")]
    reasons: dict[str, list[str]] = {}
    for problem in ordered:
        reasons.setdefault(repair if problem.action in REPAIRS else problem.action, []).append(problem.reason)
    actions = sorted(reasons, key=lambda action: -_STRENGTH.get(action, 0))
    steps = tuple(NextStep(action, advice(action, command, gpu), tuple(reasons[action])) for action in actions)
    victims = dict.fromkeys(victim for problem in ordered for victim in problem.victims)
    return Verdict(ordered[0].health, tuple(ordered), steps, tuple(victims))
