"""A node's health as text and as JSON."""

from __future__ import annotations

from typing import Any

from ...health.actions import ACTIONS, REPAIRS, next_step, next_steps
from ...health.node_health import NodeHealth
from ...model import Gpu, Health, Owner, Problem, describe_victims
from ...runtime.logs import printable


def as_text(node: NodeHealth) -> str:
    """The first line stands alone, since Nagios and a drain reason show no more."""
    source = node.snapshot.source if node.snapshot else "nvml"
    simulated = "" if source == "nvml" else f" [{source} data]"
    lines = [f"{_word(node.health).upper()}: {node.summary}{simulated}", *_explain(node.problems)]
    for gpu in node.gpus:
        lines.append(f"GPU {gpu.index}  {_word(_health(gpu)):8}  {gpu.uuid}  {gpu.name}".rstrip())
        lines += _explain(_problems(gpu))
    # Nagios takes whatever follows a bar for performance data.
    return "".join(printable(line).replace("|", "/") + "\n" for line in lines)


def as_json(node: NodeHealth) -> dict[str, Any]:
    def described(problems: tuple[Problem, ...]) -> list[dict[str, str]]:
        return [
            {
                "reason": p.reason,
                "health": _word(p.health),
                "detail": p.detail,
                "action": p.action,
                "next_step": _step(next_step(p, problems)),
            }
            for p in problems
        ]

    return {
        "health": _word(node.health),
        "summary": node.summary,
        "node": node.snapshot and node.snapshot.node,
        "source": node.snapshot and node.snapshot.source,
        "problems": described(node.problems),
        "gpus": [
            {
                "index": gpu.index,
                "uuid": gpu.uuid,
                "name": gpu.name,
                "health": _word(_health(gpu)),
                "problems": described(_problems(gpu)),
                "victims": [victim._asdict() for victim in _victims(_problems(gpu))],
            }
            for gpu in node.gpus
        ],
    }


def _explain(problems: tuple[Problem, ...]) -> list[str]:
    victims = describe_victims(_victims(problems))
    return [
        *(f"    {problem.reason}: {problem.detail}" for problem in problems),
        *([f"    It hit {victims}."] if victims else []),
        *(f"    next, {action}: {_step(action)}" for action in next_steps(problems)),
    ]


def _victims(problems: tuple[Problem, ...]) -> list[Owner]:
    """Of the problems that can end jobs. Heat or a narrow link only slows them down."""
    faults = (p for p in problems if p.health is Health.FAILED or p.action in REPAIRS or p.reason.startswith("xid_"))
    return list(dict.fromkeys(victim for fault in faults for victim in fault.victims))


def _step(action: str) -> str:
    return ACTIONS.get(action, "See the docs of the exporter's version.")


def _health(gpu: Gpu) -> Health | None:
    return gpu.verdict.health if gpu.verdict else None


def _problems(gpu: Gpu) -> tuple[Problem, ...]:
    return gpu.verdict.problems if gpu.verdict else ()


def _word(health: Health | None) -> str:
    return "unknown" if health is None else health.name.lower()
