"""The questions that the books answer. `report` asks the same ones of a file as the web routes do."""

from __future__ import annotations

import math
import sqlite3
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

from ..model import Health, Owner
from ..model.json import encode
from .answers import BAD_QUESTION, TOO_LARGE, CardVerdicts, FleetUse, NoAnswerError, UsageAnswer, VerdictsAnswer
from .charts import chart, chart_of_event
from .entries import NO_VERDICT, Values
from .jobs import job_story
from .look import BILLED, HOUR_SECONDS, JOULES_PER_KWH, MAX_ROWS, Look, added, in_unit, limited, sums_sql, use_of

LABELS = (*Owner._fields, "account", "partition", "uuid", "index", "gpu_instance", "node", "name")
"""What use can be grouped by. `name` is the GPU's model."""
_JOB_LABELS = ("slurm_job", "namespace", "pod", "user")
_PARAMETERS = {"readings": ("gpu", "event"), "usage": ("by", "limit"), "job": _JOB_LABELS, "verdicts": ()}
_LAST_SECOND = 10**11
_LONGEST_TEXT = 400


def answer(
    connection: sqlite3.Connection,
    topic: str,
    given: Mapping[str, str],
    labels: Collection[str],
    limit_seconds: float = math.inf,
) -> dict[str, Any]:
    """As JSON, with only these owner labels. Raises NoAnswerError and sqlite3.Error."""
    known = ("last", "since", "until", *_PARAMETERS[topic])
    if unknown := given.keys() - {*known}:
        raise _bad(f"there is no parameter {min(unknown)!r:.80}; choose from {', '.join(known)}")
    if any(len(text) > _LONGEST_TEXT or "\0" in text for text in given.values()):
        raise _bad(f"a parameter must be text of at most {_LONGEST_TEXT} characters")
    until = _number(given, "until", math.ceil(time.time()), _LAST_SECOND)
    since = _number(given, "since", max(until - _number(given, "last", HOUR_SECONDS, _LAST_SECOND), 0), _LAST_SECOND)
    if since >= until:
        raise _bad("since must be before until")
    deadline = time.thread_time() + limit_seconds  # CPU time, so that a busy machine is only slower
    connection.set_progress_handler(lambda: time.thread_time() > deadline, 20_000)
    connection.execute("BEGIN")  # so that all its queries see the same books
    try:
        return _answer(Look(connection, since * 1000, until * 1000, labels), topic, given)
    except sqlite3.OperationalError as error:
        if str(error) != "interrupted":
            raise
        raise NoAnswerError(TOO_LARGE, f"the answer takes over {limit_seconds:g} s; ask for a shorter range") from None
    finally:
        connection.set_progress_handler(None, 0)
        connection.rollback()


def _answer(look: Look, topic: str, given: Mapping[str, str]) -> dict[str, Any]:
    if topic == "readings":
        if "event" in given:
            return chart_of_event(look, _number(given, "event", 0, 2**63 - 1))
        return chart(look, given.get("gpu", ""))
    if topic == "usage":
        by = [*dict.fromkeys(filter(None, given.get("by", "user,namespace").split(",")))]
        if wrong := [label for label in by if label not in LABELS]:
            raise _bad(f"there is no label {wrong[0]!r:.80}; choose from {', '.join(LABELS)}")
        return encode(_usage(look, by, _number(given, "limit", MAX_ROWS, MAX_ROWS)))
    if topic == "job":
        if not (texts := {label: given[label] for label in _JOB_LABELS if given.get(label)}):
            raise _bad(f"give one of {', '.join(_JOB_LABELS)}")
        return encode(job_story(look, texts))
    return encode(_verdicts(look))


def _usage(look: Look, by: Sequence[str], limit: int) -> UsageAnswer:
    """Owners that differ only in a hidden label are one row."""
    shown = [label for label in by if label != "node" and look.may_show(label)]
    keys = ", ".join(["''", *(f'"{label}"' for label in shown)])
    groups: dict[tuple[Any, ...], Values] = {}
    for row in look.in_pieces("usage", f"{keys}, {sums_sql(BILLED)}", f"GROUP BY {keys}"):
        group = row[1 : len(shown) + 1]
        groups[group] = added(groups.get(group), row[len(shown) + 1 :])
        limited(groups)
    ordered = sorted(groups.items(), key=lambda item: (-(item[1][0] or 0.0), item[0]))
    same = {label: look.node if label == "node" else "" for label in by}
    rest = [sums for _, sums in ordered[limit:]]

    models: dict[str, Values] = {}
    capacity = sums_sql(("seconds", "joules", "unallocated", "unallocated_failed", "unknown_owner"))
    for name, *sums in look.in_pieces("readings", f"name, {capacity}", "GROUP BY name"):
        models[name] = added(models.get(name), sums)
    return UsageAnswer(
        **look.about(),
        rows=tuple(use_of(same | dict(zip(shown, map(str, key), strict=True)), sums) for key, sums in ordered[:limit]),
        others=use_of({}, reduce(added, rest)) if rest else None,
        fleet={
            name: FleetUse(
                (had or 0.0) / HOUR_SECONDS,
                in_unit(joules, JOULES_PER_KWH),
                in_unit(free, HOUR_SECONDS),
                in_unit(failed, HOUR_SECONDS),
            )
            for name, (had, joules, free, failed, _) in models.items()
        },
        unknown_owner_hours=sum(sums[-1] or 0.0 for sums in models.values()) / HOUR_SECONDS,
    )


def _verdicts(look: Look) -> VerdictsAnswer:
    periods: dict[int, dict[str, list[tuple[int, int]]]] = defaultdict(dict)
    for card, health, start, end in look.verdicts():
        of_card = periods[card]
        if health != NO_VERDICT:
            of_card.setdefault(Health(health).name.lower(), []).append((start, end))
    return VerdictsAnswer(
        **look.about(),
        cards=tuple(
            CardVerdicts(uuid, index, slot, name, serial, {key: tuple(each) for key, each in periods[card].items()})
            for card, uuid, index, slot, name, serial in look.rows(
                'SELECT id, uuid, "index", slot, name, serial FROM cards'
            )
            if card in periods
        ),
        node_failed=tuple(periods[0].get("failed", ())),
        faults=look.faults(f"AND kind = 'problem' AND health = {Health.FAILED.value}"),
    )


def _number(given: Mapping[str, str], name: str, default: int, most: int) -> int:
    text = given.get(name, str(default))
    with suppress(ValueError, OverflowError):
        if 0 <= (number := int(text) if text.isdecimal() else round(float(text))) <= most:
            return number
    raise _bad(f"{name} must be a number from 0 to {most}, not {text!r:.80}")


def _bad(message: str) -> NoAnswerError:
    return NoAnswerError(BAD_QUESTION, message)
