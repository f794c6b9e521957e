"""A problem while it is open, what can cure it, and its words.

A name that ends in `_at` is a time on the monotonic clock, which every process of one boot shares and nobody can set.
So faults and cures are put in order by when they happened, whenever we learn of them and whatever the date says.
"""

from __future__ import annotations

import math
import re
import time
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ..model import Problem
from .actions import ACTIONS

EARLIER_BOOT = -1e12
"""The time of everything that happened before this boot."""


class Now(NamedTuple):
    """One moment by both clocks."""

    at: float
    unix_seconds: float

    def at_of(self, unix_seconds: float) -> float:
        return self.at - (self.unix_seconds - unix_seconds)

    def unix_of(self, at: float) -> float:
        return self.unix_seconds - (self.at - at)


class OpenProblem(NamedTuple):
    """A problem that has begun and not ended."""

    problem: Problem
    began_at: float
    seen_at: float
    """When its evidence was last seen. Only a later cure ends it."""


class Cure(NamedTuple):
    """One kind of evidence that a GPU or a node was repaired."""

    sentence: str
    actions: Collection[str]
    """It ends the Xids and logged faults that ask for these. A problem from a reading needs a reading to end it."""


_UP_TO_A_RESET = ("check_app", "check_logs", "check_power", "reset_gpu")
CURES = {
    "clear": Cure("Cleared by an operator.", ACTIONS),
    "reset": Cure("Cleared by a reset.", _UP_TO_A_RESET),
    "reload": Cure("Cleared when the driver was loaded again.", _UP_TO_A_RESET),
    "forgive": Cure("An operator forgave its failures.", ()),  # it alone ends `repeat_offender`
    "ecc_zero": Cure("", ()),  # the ECC count was 0 then, so no earlier Xid explains a later error
}
Cures = Mapping[str, float]
"""By the keys of `CURES`: when each last happened in this boot."""


def cured_at(cures: Cures, action: str) -> float:
    """The time of the latest cure for faults that ask for this action."""
    return max((at for kind, at in cures.items() if action in CURES[kind].actions), default=-math.inf)


def is_permanent(problem: Problem) -> bool:
    """Neither a reading nor a reboot ends it."""
    return problem.action == "replace_gpu"


def title(reason: str) -> str:
    """A reason as words, such as `too hot` or `Xid 79`."""
    return reason.replace("xid_", "Xid ").replace("_", " ")


_PAST_TENSE = {
    "is": "was", "are": "were", "has": "had", "have": "had", "asks": "asked", "holds": "held", "stays": "stayed",
    "give": "gave", "waits": "waited", "lists": "listed", "reaches": "reached", "crashes": "crashed", "does": "did",
    "cannot": "could not", "can": "could", "runs": "ran", "draws": "drew",
}  # fmt: skip
_VERB = re.compile(rf"\b({'|'.join(_PAST_TENSE)})\b")


def in_the_past(sentence: str) -> str:
    """A rule writes in the present tense. This is for when its reading is no longer current."""
    return _VERB.sub(lambda verb: _PAST_TENSE[verb[0]], sentence)


def dated(sentence: str, unix_seconds: float) -> str:
    return f"At {utc_time(unix_seconds)}: {in_the_past(sentence)}"


def since_when(problem: Problem) -> str:
    if problem.since_seconds is None:
        return ""
    return f"{'Since' if problem.since_is_exact else 'First noticed at'} {utc_time(problem.since_seconds)}."


def utc_time(unix_seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(min(max(unix_seconds, 0), 2**37)))
