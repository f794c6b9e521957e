"""Each owner's running totals.

The time between two reads is billed to the owners seen at the first. So a total is born at zero, where PromQL's
`increase()` sees all of it, and the time missed at a job's start is made up, on average, at its end.
"""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial

from ..model import Gpu, Owner, Process, Workload
from ..model.raw import processes_of
from .exposure import limit
from .facts import OwnerFacts
from .shares import Holder, Share, combine, divide

log = logging.getLogger(__name__)

OVERFLOW = Owner(*["(overflow)"] * len(Owner._fields))
_UNKNOWN = Owner()


@dataclass(slots=True)
class _Account:
    seen_seconds: float
    """When it was last billed, or present."""
    held_seconds: float = 0.0
    busy_seconds: float = 0.0
    idle_seconds: float = 0.0
    energy_joules: float = 0.0
    utilization_known: bool = False


@dataclass(slots=True)
class _Book:
    """One GPU's accounts, and what the last read showed."""

    accounts: dict[Holder, _Account] = field(default_factory=dict)
    shares: Mapping[Holder, Share] = field(default_factory=dict)
    read_seconds: float = 0.0
    energy_joules: float | None = None


class Ledger:
    def __init__(self, labels: Collection[str], max_owners: int, max_gap_seconds: float, linger_seconds: float) -> None:
        self._limit = lru_cache(1024)(partial(limit, labels=frozenset(labels)))
        self._overflow = self._limit(OVERFLOW)
        self._max_owners = max_owners
        self._max_gap_seconds = max_gap_seconds
        self._linger_seconds = linger_seconds
        self._books: dict[str, _Book] = {}

    def settle(self, gpus: Sequence[Gpu], facts: OwnerFacts, now_seconds: float) -> tuple[Gpu, ...]:
        """Bill the time since the last read, and fill in each GPU's owners, workloads and allocations.

        Call it once per read, with every known GPU and a monotonic time.
        """
        self._books = {gpu.uuid: self._books.get(gpu.uuid) or _Book() for gpu in gpus}
        return tuple(self._settle(gpu, self._books[gpu.uuid], facts, now_seconds) for gpu in gpus)

    def _settle(self, gpu: Gpu, book: _Book, facts: OwnerFacts, now_seconds: float) -> Gpu:
        allocations = facts.allocations.get(gpu.uuid, ())
        if gpu.processes is None:
            # Nobody is billed for time that was not seen. The totals wait for the GPU to come back.
            book.shares = {}
            return replace(gpu, workloads=(), allocations=allocations)

        # The owner is a process's last field.
        processes = processes_of([(*each[:-1], facts.owners.get(each.pid, _UNKNOWN)) for each in gpu.processes])
        holders: dict[Holder, list[Process]] = {}
        for process in processes:
            holders.setdefault((self._limit(process.owner), process.gpu_instance), []).append(process)

        book.accounts = {
            holder: account
            for holder, account in book.accounts.items()
            if holder in holders or holder in book.shares or now_seconds - account.seen_seconds <= self._linger_seconds
        }
        shares = self._admit(book, divide(gpu, holders), now_seconds)
        energy_joules = gpu.readings.get("energy_joules_total")
        self._bill(book, shares, energy_joules, now_seconds)
        book.shares, book.read_seconds, book.energy_joules = shares, now_seconds, energy_joules
        workloads = tuple(
            _workload(holder, account, shares.get(holder), energy_joules is not None)
            for holder, account in book.accounts.items()
        )
        return replace(gpu, processes=processes, workloads=workloads, allocations=allocations)

    def _admit(self, book: _Book, shares: Mapping[Holder, Share], now_seconds: float) -> dict[Holder, Share]:
        """Open an account for each new owner while there is room, and fold the others into the overflow owner."""
        room = self._max_owners - sum(owner != self._overflow for owner, _ in book.accounts)
        admitted = {}
        folded: dict[Holder, list[Share]] = {}
        for holder, share in shares.items():
            is_new = holder not in book.accounts
            if holder[0] == self._overflow or (is_new and room <= 0):
                folded.setdefault((self._overflow, holder[1]), []).append(share)
            else:
                admitted[holder] = share
                room -= is_new
        admitted.update((holder, combine(parts)) for holder, parts in folded.items())
        for holder, share in admitted.items():
            if (account := book.accounts.get(holder)) is None:
                account = book.accounts[holder] = _Account(now_seconds)
            account.seen_seconds, account.utilization_known = now_seconds, share.busy_ratio is not None
        return admitted

    def _bill(
        self, book: _Book, shares: Mapping[Holder, Share], energy_joules: float | None, now_seconds: float
    ) -> None:
        seconds = now_seconds - book.read_seconds
        if book.shares and seconds > self._max_gap_seconds:
            log.warning("the GPUs went unread for longer than --workloads.max-gap; no owner is billed for that time")
            return
        joules = 0.0
        if energy_joules is not None and book.energy_joules is not None:
            joules = max(energy_joules - book.energy_joules, 0.0)  # it starts again with the driver
        # This read's utilization describes the time being billed, but fits only if nobody came or went.
        billed = shares if shares.keys() == book.shares.keys() else book.shares
        for holder, share in billed.items():
            account = book.accounts[holder]
            account.seen_seconds = now_seconds
            account.held_seconds += seconds * share.held_ratio
            account.energy_joules += joules * share.energy_ratio
            if share.busy_ratio is not None:
                account.busy_seconds += seconds * share.busy_ratio
                account.idle_seconds += seconds * (share.held_ratio - share.busy_ratio)


def _workload(holder: Holder, account: _Account, share: Share | None, has_energy: bool) -> Workload:
    return Workload(
        *holder,
        processes=share.processes if share else 0,
        memory_used_bytes=share.memory_used_bytes if share else None,
        utilization_ratio=share.utilization_ratio if share else None,
        held_seconds=account.held_seconds,
        busy_seconds=account.busy_seconds if account.utilization_known else None,
        idle_seconds=account.idle_seconds if account.utilization_known else None,
        energy_joules=account.energy_joules if has_energy else None,
    )
