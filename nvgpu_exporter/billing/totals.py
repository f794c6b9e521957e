"""The running totals of one GPU, and of each of its owners.

The time between two reads is billed to the owners seen at the first. So a total starts at zero, where PromQL's
`increase()` sees all of it, and the time missed at a job's start is made up, on average, at its end. Across a failed
read or a release, nobody knows when an owner left, so only the owners seen on both sides are billed.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from ..model import Owner
from ..model.redaction import redact_owner
from .shares import Key, Share, combine

OVERFLOW = Owner(*["(overflow)"] * len(Owner._fields))


class AccountingLimits(NamedTuple):
    """The `--workloads.*` settings."""

    labels: Collection[str]
    max_owners: int
    max_gap_seconds: float
    linger_seconds: float


class BillingStep(NamedTuple):
    """One read of one GPU, as the accounts see it."""

    now_seconds: float
    meter_joules: float
    continues_seconds: float | None
    """The time of the read before this one, or None if the driver was released in between."""
    is_complete: bool
    """Whether an owner with no share has left. If not, it may only have been missed."""
    has_failed: bool
    """In the time since the last read."""
    is_steady: bool = False
    """Whether nobody came or went. Only then do this read's shares, with its utilization, fit the time before it."""


class Account(NamedTuple):
    """One owner's totals."""

    share: Share | None = None
    """As last seen. None once the owner has left."""
    billed_seconds: float = 0.0
    """The time up to which it is billed. The next field is the energy meter at that time."""
    billed_joules: float = 0.0
    utilization_known: bool = False
    held_seconds: float = 0.0
    busy_seconds: float = 0.0
    idle_seconds: float = 0.0
    energy_joules: float = 0.0
    reclaimable_seconds: float = 0.0
    spinning_seconds: float = 0.0
    held_failed_seconds: float = 0.0
    idle_failed_seconds: float = 0.0


Accounts = Mapping[Key, Account]


class Amount(NamedTuple):
    """GPU time, the part of it in which the GPU had failed, and its energy."""

    seconds: float = 0.0
    failed_seconds: float = 0.0
    joules: float = 0.0


class GpuTotals(NamedTuple):
    """All of one GPU's time and energy, and where it went."""

    read_seconds: float | None = None
    watched: Amount = Amount()
    billed: Amount = Amount()
    """To every owner so far, also those whose accounts have expired."""
    unallocated: Amount = Amount()

    def with_billed(self, to_workloads: Iterable[Account], to_allocations: Iterable[Account]) -> GpuTotals:
        """Of an allocation, only the unused time counts. The rest is in its tenant's workloads."""
        amounts = [Amount(each.held_seconds, each.held_failed_seconds, each.energy_joules) for each in to_workloads]
        amounts += [Amount(each.idle_seconds, each.idle_failed_seconds, each.energy_joules) for each in to_allocations]
        return self._replace(billed=Amount(*map(sum, zip(self.billed, *amounts, strict=True))))


def admit(
    accounts: Accounts, shares: Iterable[tuple[Key, Share]], now_seconds: float, limits: AccountingLimits
) -> tuple[Accounts, dict[Key, Share]]:
    """The accounts that have not expired, and the shares by account.

    Owners that differ only in a hidden label have one account. So have all those for whom there is no room.
    """
    labels = frozenset(limits.labels)
    grouped: dict[Key, list[Share]] = {}
    for (owner, instance), share in shares:
        grouped.setdefault((redact_owner(owner, labels), instance), []).append(share)
    accounts = {
        key: account
        for key, account in accounts.items()
        if key in grouped or account.share or now_seconds - account.billed_seconds <= limits.linger_seconds
    }
    overflow = redact_owner(OVERFLOW, labels)
    room = limits.max_owners - sum(owner != overflow for owner, _ in accounts)
    admitted: dict[Key, list[Share]] = {}
    for key, parts in grouped.items():
        if key not in accounts and key[0] != overflow:
            if room <= 0:
                key = overflow, key[1]
            room -= 1
        admitted.setdefault(key, []).extend(parts)
    return accounts, {key: combine(parts) for key, parts in admitted.items()}


def bill(
    accounts: Accounts, shares: Mapping[Key, Share], step: BillingStep, max_gap_seconds: float
) -> tuple[Accounts, list[Account]]:
    """The accounts after one more read, which showed these shares; and what that read has added to each."""
    after, charges = {}, []
    for key, account in accounts.items():
        last, share = account.share, shares.get(key)
        if last and step.now_seconds - account.billed_seconds <= max_gap_seconds:
            if not share and not step.is_complete:
                after[key] = account
                continue
            if share or account.billed_seconds == step.continues_seconds:
                charges.append(_charge(account, share if share and step.is_steady else last, step))
                account = _add(account, charges[-1], share.reclaimed_seconds if share else 0.0)
        after[key] = account._replace(share=None) if account.share and not share else account
    for key, share in shares.items():
        after[key] = (after.get(key) or Account())._replace(
            share=share,
            billed_seconds=step.now_seconds,
            billed_joules=step.meter_joules,
            utilization_known=share.busy_ratio is not None,
        )
    return after, charges


def balance(totals: GpuTotals, accounts: Sequence[Account], step: BillingStep, limits: AccountingLimits) -> GpuTotals:
    """The totals after one more read. What no owner was billed is unallocated, once none can still be billed for it."""
    seconds = step.now_seconds - (step.now_seconds if totals.read_seconds is None else totals.read_seconds)
    seconds = seconds if seconds <= limits.max_gap_seconds else 0.0
    watched = Amount(
        totals.watched.seconds + seconds, totals.watched.failed_seconds + seconds * step.has_failed, step.meter_joules
    )
    unallocated = totals.unallocated
    if not any(each.share and each.billed_seconds < step.now_seconds for each in accounts):
        parts = zip(unallocated, watched, totals.billed, strict=True)
        unallocated = Amount(*(max(before, round(whole - billed, 6)) for before, whole, billed in parts))
    return GpuTotals(step.now_seconds, watched, totals.billed, unallocated)


def has_same_owners(accounts: Accounts, shares: Mapping[Key, Share]) -> bool:
    return shares.keys() == {key for key, account in accounts.items() if account.share}


def close_overlapped(accounts: Accounts, present: Collection[Key]) -> Accounts:
    """Stop waiting for a missed owner where another is present, since that one is billed for the time."""
    in_use = {instance for _, instance in present}

    def is_overlapped(instance: int | None) -> bool:
        return instance in in_use or None in in_use or (instance is None and bool(in_use))

    return {
        key: account._replace(share=None) if key not in present and is_overlapped(key[1]) else account
        for key, account in accounts.items()
    }


def _charge(account: Account, share: Share, step: BillingStep) -> Account:
    """The totals of only the time since the account was last billed."""
    seconds = step.now_seconds - account.billed_seconds
    busy_ratio = share.busy_ratio or 0.0
    idle_ratio = 0.0 if share.busy_ratio is None else max(share.held_ratio - busy_ratio, 0.0)
    return Account(
        billed_seconds=step.now_seconds,
        held_seconds=seconds * share.held_ratio,
        busy_seconds=seconds * busy_ratio,
        idle_seconds=seconds * idle_ratio,
        energy_joules=(step.meter_joules - account.billed_joules) * share.energy_ratio,
        spinning_seconds=seconds * min(share.spinning_ratio, idle_ratio),
        held_failed_seconds=seconds * share.held_ratio * step.has_failed,
        idle_failed_seconds=seconds * idle_ratio * step.has_failed,
    )


def _add(account: Account, charge: Account, reclaimed_seconds: float) -> Account:
    idle_seconds = account.idle_seconds + charge.idle_seconds
    return account._replace(
        billed_seconds=charge.billed_seconds,
        held_seconds=account.held_seconds + charge.held_seconds,
        busy_seconds=account.busy_seconds + charge.busy_seconds,
        idle_seconds=idle_seconds,
        energy_joules=account.energy_joules + charge.energy_joules,
        reclaimable_seconds=min(account.reclaimable_seconds + reclaimed_seconds, idle_seconds),
        spinning_seconds=account.spinning_seconds + charge.spinning_seconds,
        held_failed_seconds=account.held_failed_seconds + charge.held_failed_seconds,
        idle_failed_seconds=account.idle_failed_seconds + charge.idle_failed_seconds,
    )
