"""The supervisor's state, the events that change it, and the commands that follow. All are plain data."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from ..model.messages import Answer, ReadRequest
from ..model.raw import Driver, RawRead, Status

WHOLE_WORKER = -1
"""Stands for an index in `State.troubles`, when the serving worker as a whole is stalled or silent."""


class Role(Enum):
    """What a worker process is for. At most one worker is OPENING or SERVING, and at most one is PROBING or READY."""

    OPENING = "it will serve, once it has opened the driver"
    SERVING = "it answers the reads"
    PROBING = "it tries what the serving worker cannot read"
    READY = "it could read that, and takes over if the serving worker fails at it again"
    STOPPING = "it was told to stop, or has died"
    UNKILLABLE = "it survived SIGKILL, so it is stuck in the kernel"


class Worker(NamedTuple):
    """What the supervisor knows of one worker process."""

    role: Role
    started_at: float
    request: ReadRequest | None = None
    """The one that it has not answered yet."""
    asked_at: float = 0.0
    has_attached: bool = False
    """It has finished a read. The first call on a GPU can be as slow as opening the driver."""


class Trouble(NamedTuple):
    """A GPU that the serving worker cannot read, or must not."""

    status: Status
    seen_at: float
    retry_at: float
    excluded: bool = False
    """The serving worker leaves it out, since asking would crash or block that worker."""
    failed_probes: int = 0
    passed_probe: bool = False
    stuck_seconds: float = 0.0

    def is_due(self, now: float) -> bool:
        """For a probe. A stuck call or a stall may have ended unseen, so a read must have found it still there."""
        may_have_ended = self.status in (Status.STUCK, Status.UNREAD) and not self.excluded
        return not self.passed_probe and self.retry_at <= (self.seen_at if may_have_ended else now)

    def exclude(self) -> Trouble:
        """Only a probe ends an exclusion, so one that it has already passed no longer counts."""
        return self._replace(excluded=True, passed_probe=False)


class RecoveryProbe(NamedTuple):
    """The job of the second worker."""

    target: int
    """The key of the trouble that it tries."""
    excluded: frozenset[int]
    next_step_at: float
    stuck_since: float | None = None
    """When its call on that GPU began, if its last answer said that the call had not returned."""


class PendingRead(NamedTuple):
    """A read that has had no reply yet."""

    deadline: float
    asked: int | None = None
    answered_by: int | None = None
    answer: Answer | None = None
    """If its worker is replaced, the new one is asked, and this is kept in case time runs out."""
    waited_for_opening: bool = False


@dataclass
class State:
    """All that the supervisor remembers. `lifecycle.step` changes a copy."""

    budget_seconds: float
    workers: dict[int, Worker] = field(default_factory=dict)
    troubles: dict[int, Trouble] = field(default_factory=dict)
    disabled_until: dict[tuple[int | None, str], float] = field(default_factory=dict)
    read: PendingRead | None = None
    probe: RecoveryProbe | None = None
    suspects: frozenset[int] = frozenset()
    """GPUs that had the oldest call when a worker stalled. One of them may be blocking the others."""
    last_answer: Answer | None = None
    most_gpus: int = 0
    failure: Driver | None = None
    """Why the driver could not be opened, until it can."""
    down_since: float | None = None
    failed_at: float = 0.0
    failed_starts: int = 0
    unexplained_deaths: int = 0
    released: Released | None = None
    releases: int = 0
    workers_started: int = 0
    serving_workers: int = 0
    """How many have had that job."""
    worker_errors: int = 0
    driver_call_seconds: float = 0.0


class ReadRequested(NamedTuple):
    """Event: somebody wants a reply by this deadline."""

    deadline: float


class Tick(NamedTuple):
    """Event: time has passed."""


class Answered(NamedTuple):
    """Event: a worker has answered its request."""

    worker: int
    answer: Answer


class Died(NamedTuple):
    """Event: a worker's pipe has closed."""

    worker: int
    detail: str
    culprit: int | None = None
    in_xid_listener: bool = False


class StartFailed(NamedTuple):
    """Event: no process could be made."""

    worker: int


class SurvivedKill(NamedTuple):
    """Event: a worker is still there after SIGKILL."""

    worker: int


class Exited(NamedTuple):
    """Event: a worker's process is gone."""

    worker: int


class Released(NamedTuple):
    """Event: let go of the driver until this time. One in the past takes the driver back."""

    until: float
    until_unix_seconds: float | None = None


class Start(NamedTuple):
    """Command: start a worker under this number."""

    worker: int


class Ask(NamedTuple):
    """Command: send a request."""

    worker: int
    request: ReadRequest


class Stop(NamedTuple):
    """Command: close a worker's pipe, and kill it if it stays."""

    worker: int


class Reply(NamedTuple):
    """Command: end the pending read."""

    read: RawRead


class Log(NamedTuple):
    """Command: write a log line. Lines with the same key, or else the same text, are written once."""

    level: int
    text: str
    key: object = None


Event = ReadRequested | Tick | Answered | Died | StartFailed | SurvivedKill | Exited | Released
Command = Start | Ask | Stop | Reply | Log
