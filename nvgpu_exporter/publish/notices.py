"""What to tell a chat: the difference between a snapshot and what the chat has been told. Pure functions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from ..health.problems import since_when
from ..model import DriverState, Gpu, Health, NextStep, Owner, Problem, Snapshot, Verdict, describe_victims
from ..model.snapshot import unique_name
from ..runtime.logs import printable
from ..runtime.wording import length_text, listed

_HOLD_SECONDS = (3.0, 120.0, 900.0, 3600.0)
"""How long good news must last before it is told. Each time that a fault comes back, the next one applies."""
_CALM_SECONDS = 6 * 3600.0
"""After this long without a message, a GPU is no longer taken to flap."""
_DRIVER_DOWN_SECONDS = 60.0
_NODE = "node"
# Slack reads <!channel>, and the others @everyone and [a](link). A backtick would end the code span around a name.
_HARMLESS = str.maketrans({"@": "@\u200b", "]": "]\u200b", "<": "\u2039", ">": "\u203a", "`": "'"})


@dataclass(frozen=True, slots=True)
class Told:
    """What the chat knows of one GPU, or of the node."""

    title: str
    health: Health = Health.OK
    actions: tuple[str, ...] = ()
    timestamp_seconds: float = 0.0
    recoveries: int = 0
    differs_since_seconds: float | None = None
    """Since when there has been news that waits to be told."""


@dataclass(frozen=True, slots=True)
class Conversation:
    """All that is remembered of one chat."""

    told: Mapping[str, Told] = field(default_factory=dict)
    """By UUID, or `node`."""
    idle: tuple[str, ...] = ()
    """The UUID and tenant of each idle GPU that was told of."""
    waiting: tuple[str, ...] = ()
    """Paragraphs that the chat has not taken yet, oldest first."""


def with_news(before: Conversation, snapshot: Snapshot, idle_seconds: float | None, now_seconds: float) -> Conversation:
    """Bad news is told at once. GPUs with the same news share a paragraph."""
    told: dict[str, Told] = {}
    groups: dict[tuple[object, ...], list[tuple[str, Verdict | None]]] = {}
    for key, title, verdict, is_there in _subjects(snapshot, before.told):
        old = before.told.get(key) or Told(title)
        is_driver = bool(verdict and verdict.problems and verdict.problems[0].reason == "driver_down")
        new, is_told = _next(old, verdict, _DRIVER_DOWN_SECONDS if is_driver else 0.0, now_seconds)
        if is_told:
            reasons = tuple(each.reason for each in _serious(verdict))
            groups.setdefault((key == _NODE, is_there, new.health, reasons), []).append((title, verdict))
        if new.health or new.differs_since_seconds or abs(now_seconds - new.timestamp_seconds) < _CALM_SECONDS:
            told[key] = new
    where = _quoted(snapshot.node) + ("" if snapshot.source == "nvml" else f" ({snapshot.source} data)")
    paragraphs = [_paragraph(where, members, is_there=bool(key[1])) for key, members in groups.items()]
    idle, about_idle = _idle_news(before.idle, snapshot, idle_seconds, where)
    return Conversation(told, idle, (*before.waiting, *paragraphs, *about_idle))


def _subjects(snapshot: Snapshot, told: Mapping[str, Told]) -> Iterator[tuple[str, str, Verdict | None, bool]]:
    """The key, title and verdict of the node and each GPU, and whether it is still there."""
    driver, verdict = snapshot.driver, snapshot.verdict
    if driver.state is DriverState.DOWN and not _serious(verdict):
        detail = f"The driver is down: {driver.cause.rstrip('.') or driver.reason}."
        step = NextStep("check_logs", driver.cure or "Read the exporter's log.")
        verdict = Verdict(Health.FAILED, (Problem("driver_down", step.action, Health.FAILED, detail),), (step,))
    if verdict and verdict.health is Health.FAILED:
        verdict = replace(verdict, victims=tuple(owner for gpu in snapshot.gpus for owner in gpu.occupants))
    yield _NODE, "The node", verdict, True
    for gpu in snapshot.gpus:
        yield gpu.uuid, f"GPU {as_plain_text(unique_name(gpu, snapshot.gpus).removeprefix('GPU-'))}", gpu.verdict, True
    for key in told.keys() - {_NODE, *(gpu.uuid for gpu in snapshot.gpus)}:
        yield key, told[key].title, Verdict(Health.OK) if driver.state is DriverState.UP else None, False


def _serious(verdict: Verdict | None) -> list[Problem]:
    return [problem for problem in verdict.problems if problem.health is not Health.OK] if verdict else []


def _next(old: Told, verdict: Verdict | None, patience_seconds: float, now_seconds: float) -> tuple[Told, bool]:
    """What the chat will know, and whether it is told anything for that. No verdict is no news."""
    actions = tuple(verdict.action_for(each) for each in _serious(verdict)) if verdict else ()
    if verdict is None or (verdict.health == old.health and set(actions) <= set(old.actions)):
        return replace(old, differs_since_seconds=None), False
    is_better = verdict.health < old.health
    recoveries = old.recoveries if abs(now_seconds - old.timestamp_seconds) < _CALM_SECONDS else 0
    since_seconds = min(old.differs_since_seconds or now_seconds, now_seconds)
    hold_seconds = _HOLD_SECONDS[min(recoveries, len(_HOLD_SECONDS) - 1)] if is_better else patience_seconds
    if now_seconds - since_seconds < hold_seconds:
        return replace(old, differs_since_seconds=since_seconds), False
    known = actions if is_better else tuple(dict.fromkeys((*old.actions, *actions)))
    return Told(old.title, verdict.health, known, now_seconds, recoveries + is_better), True


def _paragraph(where: str, members: list[tuple[str, Verdict | None]], *, is_there: bool) -> str:
    titles, verdicts = listed([title for title, _ in members]), [verdict for _, verdict in members if verdict]
    is_, has = ("is", "has") if len(members) == 1 else ("are", "have")
    first = verdicts[0]
    if first.health is Health.OK:
        return f"{where}: {titles} {f'{has} recovered' if is_there else f'{is_} no longer in the node'}."
    lines = [f"{where}: {titles} {f'{has} failed' if first.health is Health.FAILED else f'{is_} degraded'}."]
    lead = f"{members[0][0]}: " if len(members) > 1 else ""
    lines += [
        lead + as_plain_text(f"{problem.detail} {since_when(problem)}".strip()) for problem in _serious(first)[:3]
    ]
    if victims := describe_victims(victim for verdict in verdicts for victim in verdict.victims):
        lines.append(f"Affected: {_quoted(victims)}.")
    return "\n".join([*lines, *(f"Next: {as_plain_text(step.text)}" for step in first.next_steps[:3])])


def _idle_tenants(gpu: Gpu) -> Iterator[tuple[str, float | None, bool | None]]:
    """Each tenant's name, for how long it has done no work, and whether it works now."""
    present: Iterable[tuple[Owner, float | None, bool | None]] = [
        *((each.owner, each.idle_duration_seconds, each.working) for each in gpu.workloads if each.tenant is not None),
        *((each.owner, each.idle_duration_seconds, each.working) for each in gpu.allocations if each.is_unused),
    ]
    return ((describe_victims([owner]) or "someone", seconds, working) for owner, seconds, working in present)


def _idle_news(
    before: tuple[str, ...], snapshot: Snapshot, idle_seconds: float | None, where: str
) -> tuple[tuple[str, ...], list[str]]:
    """A tenant is told of once, until it works or leaves. The exporter's idle clock starts again at a restart."""
    seen = {gpu.uuid for gpu in snapshot.gpus if gpu.up and gpu.owners_known}
    still = dict.fromkeys(key for key in before if key.partition(" ")[0] not in seen)
    new: dict[str, dict[str, float]] = {}
    for gpu in snapshot.gpus:
        for name, seconds, working in _idle_tenants(gpu):
            key, is_long = f"{gpu.uuid} {name}", bool(idle_seconds and seconds and seconds >= idle_seconds)
            if is_long and key not in before:
                new.setdefault(name, {})[f"GPU {gpu.index}"] = seconds or 0.0
            if is_long or (key in before and not working):
                still[key] = None
    paragraphs = [
        f"{where}: {_quoted(name)} has held {listed(list(gpus))} for {length_text(min(gpus.values()))} without "
        "doing any work.\nNext: Ask them to end the program or the job, so that others can use the GPU."
        for name, gpus in new.items()
    ]
    return tuple(still), paragraphs


def as_plain_text(text: str) -> str:
    """For text that has names in it. None of them can then mention anybody, or be a link."""
    return printable(text[:600]).translate(_HARMLESS).replace("://", ":\u200b//")


def _quoted(name: str) -> str:
    return f"`{as_plain_text(name)}`"


def trial_message(node: str) -> str:
    return f"{_quoted(node)}: This is a test from nvgpu-exporter. Notices about this node's GPUs will come here."
