"""What the books answer. The field names are the JSON's, so they are only ever added to. Times are Unix seconds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ..model import Health, Owner
from ..runtime.errors import UserError

Periods = tuple[tuple[int, ...], ...]
"""Pairs of a start and an end."""

BAD_QUESTION, HIDDEN, NOT_FOUND, TOO_LARGE, UNAVAILABLE = 400, 403, 404, 422, 503


class NoAnswerError(UserError):
    """The error for a question that the books do not answer, with its HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True, slots=True)
class Use:
    """What the owners with these labels used. A figure that no GPU could measure is None."""

    labels: Mapping[str, str]
    gpu_hours: float
    busy_gpu_hours: float | None
    wasted_gpu_hours: float | None
    reclaimable_gpu_hours: float | None
    failed_gpu_hours: float | None
    kwh: float | None


@dataclass(frozen=True, slots=True)
class FleetUse:
    """What the GPUs of one model had to give."""

    gpu_hours: float
    kwh: float | None
    unallocated_gpu_hours: float | None
    unallocated_failed_gpu_hours: float | None


@dataclass(frozen=True, slots=True, kw_only=True)
class BooksAnswer:
    """What every answer has."""

    node: str
    source: str
    since: int
    until: int
    periods: Periods
    """When the books have data."""
    hidden_labels: tuple[str, ...]
    gpu_uuids: tuple[str, ...]
    """Of the GPUs that it has now. With the next field, they tell two nodes of one name from one with two addresses."""
    books_id: str


@dataclass(frozen=True, slots=True, kw_only=True)
class UsageAnswer(BooksAnswer):
    """Of `/api/v1/usage`."""

    rows: tuple[Use, ...]
    others: Use | None
    fleet: Mapping[str, FleetUse]
    unknown_owner_hours: float


@dataclass(frozen=True, slots=True)
class BookedFault:
    """An event of the kind `problem` or `xid`."""

    id: int
    timestamp_seconds: float
    uuid: str
    kind: str
    reason: str
    action: str
    health: Health
    detail: str
    failures: int
    """How often its GPU had failed by then."""
    victims: tuple[Owner, ...]


@dataclass(frozen=True, slots=True)
class CardVerdicts:
    """When a GPU in one place was `ok`, `degraded` and `failed`."""

    uuid: str
    index: int
    slot: str
    name: str
    serial: str
    periods: Mapping[str, Periods]


@dataclass(frozen=True, slots=True, kw_only=True)
class VerdictsAnswer(BooksAnswer):
    """Of `/api/v1/verdicts`."""

    cards: tuple[CardVerdicts, ...]
    node_failed: Periods
    faults: tuple[BookedFault, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class JobPart:
    """What a job did on one GPU or GPU instance."""

    use: Use
    """Its labels are `uuid`, `gpu_instance`, `index` and `name`."""
    start: int
    end: int
    began_earlier: bool
    opened: bool
    shared: bool
    has_verdict: bool
    busy_seconds: tuple[float, ...]
    """In equal parts of the job's time on this node, like the next."""
    wasted_seconds: tuple[float, ...]
    last_busy_ratio: float
    """Of its last ten minutes, like the next."""
    last_spinning_ratio: float
    spinning_gpu_hours: float | None
    unknown_owner_hours: float
    sm_active_ratio: float | None
    throttled_ratios: Mapping[str, float]
    was_cool: bool
    peak_memory_bytes: float | None
    memory_total_bytes: float | None
    mean_power_watts: float | None
    mean_sm_clock_hertz: float | None
    max_sm_clock_hertz: float | None


@dataclass(frozen=True, slots=True, kw_only=True)
class JobAnswer(BooksAnswer):
    """Of `/api/v1/job`. It has no GPU if the job was not here."""

    gpus: tuple[JobPart, ...] = ()
    users: tuple[str, ...] = ()
    faults: tuple[BookedFault, ...] = ()
