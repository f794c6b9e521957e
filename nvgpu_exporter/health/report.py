"""A checkup as text and as JSON."""

from __future__ import annotations

from typing import Any

from ..model import Gpu, Health, Problem
from ..runtime.logs import printable
from .actions import ACTIONS
from .checkup import Checkup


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
