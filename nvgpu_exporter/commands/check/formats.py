"""A node's health as text and as JSON."""

from __future__ import annotations

from typing import Any

from ...health.node_health import NodeHealth
from ...health.problems import since_when
from ...model import Health, Verdict, describe_victims
from ...runtime.logs import printable


def as_text(node: NodeHealth) -> str:
    """The first line stands alone, since Nagios and a drain reason show no more."""
    source = node.snapshot.source if node.snapshot else "nvml"
    simulated = "" if source == "nvml" else f" [{source} data]"
    lines = [f"{_word(node.health).upper()}: {node.summary}{simulated}", *_blind_spots(node), *_explain(node.own)]
    for gpu in node.gpus:
        lines.append(
            f"GPU {gpu.index}  {_word(gpu.verdict.health if gpu.verdict else None):8}  {gpu.uuid}  {gpu.name}".rstrip()
        )
        lines += _explain(gpu.verdict) if gpu.verdict else []
    # Nagios takes whatever follows a bar for performance data.
    return "".join(printable(line).replace("|", "/") + "\n" for line in lines)


def as_json(node: NodeHealth) -> dict[str, Any]:
    return {
        "health": _word(node.health),
        "summary": node.summary,
        "node": node.snapshot and node.snapshot.node,
        "source": node.snapshot and node.snapshot.source,
        "blind_spots": _blind_spots(node),
        **_described(node.own),
        "gpus": [
            {
                "index": gpu.index,
                "uuid": gpu.uuid,
                "name": gpu.name,
                "health": _word(gpu.verdict.health if gpu.verdict else None),
                **_described(gpu.verdict or Verdict(Health.OK)),
            }
            for gpu in node.gpus
        ],
    }


def _blind_spots(node: NodeHealth) -> list[str]:
    return list(node.snapshot.blind_spots) if node.snapshot else []


def _described(verdict: Verdict) -> dict[str, Any]:
    texts = {step.action: step.text for step in verdict.next_steps}
    problems = [
        {
            "reason": problem.reason,
            "health": _word(problem.health),
            "detail": problem.detail,
            "action": problem.action,
            "next_step": texts.get(verdict.action_for(problem), ""),
            "since_seconds": problem.since_seconds,
            "since_is_exact": problem.since_is_exact,
        }
        for problem in verdict.problems
    ]
    steps = [{"action": action, "text": text} for action, text in texts.items()]
    return {"problems": problems, "next_steps": steps, "victims": [victim._asdict() for victim in verdict.victims]}


def _explain(verdict: Verdict) -> list[str]:
    victims = describe_victims(verdict.victims)
    return [
        *(f"    {problem.reason}: {problem.detail} {since_when(problem)}".rstrip() for problem in verdict.problems),
        *([f"    Affected: {victims}."] if victims else []),
        *(f"    next, {step.action}: {step.text}" for step in verdict.next_steps),
    ]


def _word(health: Health | None) -> str:
    return "unknown" if health is None else health.name.lower()
