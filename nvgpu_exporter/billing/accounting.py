"""Bills each GPU's time and energy. The state is plain data, and only `account` makes the next one."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from types import MappingProxyType
from typing import NamedTuple

from ..model import Allocation, AllocationTotal, Capacity, Gpu, Health, Owner, SlurmJob, Workload
from ..model.owner_facts import OwnerFacts
from .energy import EnergyMeter, mean_watts, measure
from .shares import Division, Key, Share, TenantUse, divide, kernel_ratio_of
from .tenants import find_observers, is_placeholder, tenant_of
from .totals import (
    Account,
    AccountingLimits,
    Accounts,
    BillingStep,
    GpuTotals,
    admit,
    balance,
    bill,
    close_overlapped,
    has_same_owners,
)
from .work import IdleClock, load_of, tick

_UNKNOWN = Owner()
_LONG_GAP = "the GPUs went unread for longer than --workloads.max-gap; no owner is billed for that time"


class GpuAccounts(NamedTuple):
    """All that the accounting remembers of one GPU."""

    workloads: Accounts = MappingProxyType({})
    allocations: Accounts = MappingProxyType({})
    totals: GpuTotals = GpuTotals()
    meter: EnergyMeter = EnergyMeter()
    clocks: Mapping[Key, IdleClock] = {}
    """By tenant, as are the next two."""
    numbers: Mapping[Key, int] = {}
    main_owners: Mapping[Key, Owner] = {}
    """The owner that had the largest share at the last read."""
    allocated: Mapping[Allocation, float] = {}
    """When each allocation was last seen."""
    slurm_jobs: Mapping[str, SlurmJob] = {}
    has_kubelet: bool = False
    mig_slots: float | None = None
    memory_used_bytes: float | None = None


@dataclass(frozen=True, slots=True)
class AccountingState:
    """The accounts of every GPU that was ever seen, by UUID. Its times are monotonic, so it is not for a disk."""

    gpus: Mapping[str, GpuAccounts] = field(default_factory=dict)
    read_seconds: float | None = None
    warnings: tuple[str, ...] = ()
    """Lines for the log, about the read that made this state."""


def account(
    state: AccountingState,
    gpus: Sequence[Gpu],
    facts: OwnerFacts,
    now_seconds: float,
    limits: AccountingLimits,
    released: bool = False,
) -> tuple[AccountingState, tuple[Gpu, ...]]:
    """Bill the time since the last read. Returns the next state, and the GPUs with their owners and totals.

    Each GPU has the verdict that stood in that time. `released` says that the driver was released since the last call.
    """
    accounts = dict(state.gpus)
    observers = find_observers(gpus, facts)
    billed = []
    for read in gpus:
        gpu, before = _with_owners(read, facts, observers), accounts.get(read.uuid) or GpuAccounts()
        meter = measure(before.meter, gpu.readings.get("energy_joules_total"), now_seconds, limits.max_gap_seconds)
        continues_seconds = None if released else state.read_seconds
        step = BillingStep(now_seconds, meter.total_joules, continues_seconds, _can_divide(gpu), _has_failed(gpu))
        if step.is_complete:
            after, gpu = _bill_gpu(before, gpu, facts, mean_watts(before.meter, meter), step, limits)
        else:
            after, gpu = _wait_for_gpu(before, gpu, step, limits)
        totals = balance(after.totals, [*after.workloads.values(), *after.allocations.values()], step, limits)
        jobs = _slurm_jobs(after, gpu, facts) if "slurm_job" in limits.labels else {}
        accounts[gpu.uuid] = after = after._replace(totals=totals, meter=meter, slurm_jobs=jobs)
        billed.append(_with_totals(gpu, after))
    gap_seconds = now_seconds - (now_seconds if state.read_seconds is None else state.read_seconds)
    is_lost = gap_seconds > limits.max_gap_seconds and any(
        each.share for gpu in state.gpus.values() for each in (*gpu.workloads.values(), *gpu.allocations.values())
    )
    return AccountingState(accounts, now_seconds, (_LONG_GAP,) if is_lost else ()), tuple(billed)


def _can_divide(gpu: Gpu) -> bool:
    """Without the list of MIG devices, a slice would be billed as the whole GPU."""
    return gpu.up and "mig_devices" not in (*gpu.failed_readings, *gpu.skipped_readings)


def _has_failed(gpu: Gpu) -> bool:
    return gpu.verdict is not None and gpu.verdict.health is Health.FAILED


def _with_owners(gpu: Gpu, facts: OwnerFacts, observers: Collection[Owner]) -> Gpu:
    owners = facts.owners
    given = [each for each in facts.allocations.get(gpu.uuid, ()) if tenant_of(each.owner) not in observers]
    return replace(
        gpu,
        processes=gpu.processes
        and tuple(each._replace(owner=owners.get(each.pid, _UNKNOWN)) for each in gpu.processes),
        allocations=tuple(each for each in given if not is_placeholder(each.owner)),
        is_reserved=any(is_placeholder(each.owner) for each in given),
        owners_known=gpu.processes is not None and facts.sees_host_pids and _can_divide(gpu),
    )


def _wait_for_gpu(
    before: GpuAccounts, gpu: Gpu, step: BillingStep, limits: AccountingLimits
) -> tuple[GpuAccounts, Gpu]:
    """Its owners are billed for this time if it comes back soon, but not if it has failed."""

    def waiting(accounts: Accounts) -> Accounts:
        if _has_failed(gpu) and not gpu.up:
            accounts = {key: each._replace(share=None) for key, each in accounts.items()}
        return bill(admit(accounts, (), step.now_seconds, limits)[0], {}, step, limits.max_gap_seconds)[0]

    after = before._replace(workloads=waiting(before.workloads), allocations=waiting(before.allocations))
    keys = [(tenant_of(each.owner), each.gpu_instance) for each in gpu.allocations]
    numbers = _numbered(keys, before.numbers)
    return after, replace(
        gpu,
        workloads=tuple(_workload(key, each, after, gpu) for key, each in after.workloads.items()),
        allocations=tuple(replace(each, tenant=numbers[key]) for each, key in zip(gpu.allocations, keys, strict=True)),
    )


def _bill_gpu(
    before: GpuAccounts, gpu: Gpu, facts: OwnerFacts, watts: float | None, step: BillingStep, limits: AccountingLimits
) -> tuple[GpuAccounts, Gpu]:
    allocated = {
        allocation: seen_seconds
        for allocation, seen_seconds in before.allocated.items()
        if _source_is_down(allocation, facts) and step.now_seconds - seen_seconds <= limits.max_gap_seconds
    } | dict.fromkeys(gpu.allocations, step.now_seconds)
    has_kubelet = gpu.uuid in facts.allocations or (before.has_kubelet and not facts.sources.get("kubelet", True))
    mig_slots = gpu.readings.get("mig_slots", before.mig_slots)
    sized = replace(gpu, readings={**gpu.readings, "mig_slots": mig_slots}) if gpu.mig_instances and mig_slots else gpu
    division = divide(sized, load_of(gpu, watts, before.memory_used_bytes), allocated, has_kubelet, before.main_owners)
    is_listed = gpu.processes is not None
    clocks, shares = _tick_clocks(before.clocks, division, is_listed, step.now_seconds, limits)

    allocations, given = admit(before.allocations, division.allocations, step.now_seconds, limits)
    workloads, held = admit(before.workloads, shares, step.now_seconds, limits)
    _fill_in_sole_owners(held, gpu)
    # Both are billed by the same read, or a second could count as unused and as held.
    step = step._replace(is_steady=has_same_owners(allocations, given) and has_same_owners(workloads, held))
    allocations, to_allocations = bill(allocations, given, step, limits.max_gap_seconds)
    if not is_listed:
        workloads = close_overlapped(workloads, held)
    workloads, to_workloads = bill(workloads, held, step._replace(is_complete=is_listed), limits.max_gap_seconds)

    after = before._replace(
        workloads=workloads,
        allocations=allocations,
        totals=before.totals.with_billed(to_workloads, to_allocations),
        clocks=clocks,
        numbers=_numbered(division.tenants, before.numbers),
        main_owners=division.main_owners,
        allocated=allocated,
        has_kubelet=has_kubelet,
        mig_slots=mig_slots,
        memory_used_bytes=gpu.readings.get("memory_used_bytes"),
    )
    return after, replace(
        gpu,
        workloads=tuple(
            _with_use(_workload(key, each, after, gpu), held.get(key), after, division.tenants)
            for key, each in workloads.items()
        ),
        allocations=tuple(_with_tenants(gpu.allocations, after, division)),
    )


def _source_is_down(allocation: Allocation, facts: OwnerFacts) -> bool:
    return not facts.sources.get("slurm" if allocation.slurm_job else "kubelet", True)


def _tick_clocks(
    before: Mapping[Key, IdleClock], division: Division, is_listed: bool, now_seconds: float, limits: AccountingLimits
) -> tuple[dict[Key, IdleClock], list[tuple[Key, Share]]]:
    """The tenants' clocks, and the workloads' shares with their part of the time that has become reclaimable."""
    recent = {key: clock for key, clock in before.items() if now_seconds - clock.read_seconds <= limits.max_gap_seconds}
    clocks, per_held_ratio = {} if is_listed else dict(recent), {}
    for key, use in division.tenants.items():
        held_ratio = 0.0 if use.is_unused else use.share.held_ratio  # unused time has a total of its own
        clocks[key], seconds = tick(recent.get(key) or IdleClock(now_seconds), use.working, held_ratio, now_seconds)
        if seconds and held_ratio:
            per_held_ratio[key] = seconds / held_ratio
    return clocks, [
        (key, share._replace(reclaimed_seconds=share.held_ratio * per_held_ratio[share.tenants[0]]))
        if share.tenants and share.tenants[0] in per_held_ratio
        else (key, share)
        for key, share in division.workloads
    ]


def _numbered(tenants: Collection[Key], before: Mapping[Key, int]) -> dict[Key, int]:
    """A tenant keeps its number, and a new one gets the lowest that is free. So the numbers make few series."""
    kept = {key: before[key] for key in tenants if key in before}
    taken = set(kept.values())
    free = (number for number in count(1) if number not in taken)
    return kept | {key: next(free) for key in dict.fromkeys(tenants) if key not in kept}


def _fill_in_sole_owners(shares: dict[Key, Share], gpu: Gpu) -> None:
    """Where the driver gives no utilization per process, the only owner that is shown has the GPU's."""
    running: dict[int | None, list[Key]] = {}
    for key, share in shares.items():
        if share.tenants:
            running.setdefault(key[1], []).append(key)
    for instance, (key, *others) in running.items():
        share, measured = shares[key], kernel_ratio_of(gpu, instance)
        if not others and share.processes and share.utilization_ratio is None and measured is not None:
            busy_ratio = share.held_ratio * measured if share.busy_ratio is None else share.busy_ratio
            shares[key] = share._replace(utilization_ratio=measured, busy_ratio=busy_ratio)


def _slurm_jobs(accounts: GpuAccounts, gpu: Gpu, facts: OwnerFacts) -> dict[str, SlurmJob]:
    """The epilog removes a job's file before its last totals are scraped, so what it said is kept with them."""
    if not (accounts.slurm_jobs or facts.slurm_jobs):
        return {}
    names = [owner.slurm_job for owner, _ in (*accounts.workloads, *accounts.allocations)]
    names += [each.slurm_job for each in gpu.allocations]
    return {name: job for name in names if (job := facts.slurm_jobs.get(name) or accounts.slurm_jobs.get(name))}


def _has_energy(gpu: Gpu, accounts: GpuAccounts) -> bool:
    return "energy_joules_total" in gpu.readings if gpu.up else accounts.meter.trusted is not None


def _workload(key: Key, account: Account, accounts: GpuAccounts, gpu: Gpu) -> Workload:
    is_known = account.utilization_known
    return Workload(
        *key,
        held_seconds=account.held_seconds,
        busy_seconds=account.busy_seconds if is_known else None,
        idle_seconds=account.idle_seconds if is_known else None,
        reclaimable_seconds=account.reclaimable_seconds if is_known else None,
        spinning_seconds=account.spinning_seconds if is_known else None,
        failed_seconds=account.held_failed_seconds,
        energy_joules=account.energy_joules if _has_energy(gpu, accounts) else None,
    )


def _with_use(
    workload: Workload, share: Share | None, accounts: GpuAccounts, uses: Mapping[Key, TenantUse]
) -> Workload:
    if share is None:
        return workload
    working, idle_duration_seconds = _activity(share.tenants, accounts, uses)
    return replace(
        workload,
        processes=share.processes,
        memory_used_bytes=share.memory_used_bytes,
        utilization_ratio=share.utilization_ratio,
        is_system=not share.tenants,
        tenant=min((accounts.numbers[key] for key in share.tenants), default=None),
        working=working,
        spinning=working is False and any(uses[key].is_spinning for key in share.tenants),
        idle_duration_seconds=idle_duration_seconds,
    )


def _with_tenants(allocations: Iterable[Allocation], accounts: GpuAccounts, division: Division) -> Iterator[Allocation]:
    by_owner: dict[Owner, list[Key]] = {}
    for (owner, _), share in division.allocations:
        by_owner.setdefault(owner, []).extend(share.tenants)
    for allocation in allocations:
        tenants = [key for key in by_owner[allocation.owner] if allocation.gpu_instance in (key[1], None)]
        working, idle_duration_seconds = _activity(tenants, accounts, division.tenants)
        yield replace(
            allocation,
            tenant=min(accounts.numbers[key] for key in tenants),
            working=working,
            is_unused=all(division.tenants[key].is_unused for key in tenants),
            idle_duration_seconds=idle_duration_seconds,
        )


def _activity(
    tenants: Iterable[Key], accounts: GpuAccounts, uses: Mapping[Key, TenantUse]
) -> tuple[bool | None, float | None]:
    """Whether any of these tenants works, and for how long none has."""
    states = {key: uses[key].working for key in tenants}
    if any(states.values()):
        return True, 0.0
    if not states or None in states.values():
        return None, None
    clocks = [accounts.clocks[key] for key in states]
    return False, min(clock.read_seconds - (clock.idle_since_seconds or 0.0) for clock in clocks)


def _with_totals(gpu: Gpu, accounts: GpuAccounts) -> Gpu:
    has_energy, billed, unallocated = _has_energy(gpu, accounts), accounts.totals.billed, accounts.totals.unallocated
    return replace(
        gpu,
        allocation_totals=tuple(
            AllocationTotal(
                *key,
                allocated_seconds=each.held_seconds,
                unused_seconds=each.idle_seconds,
                unused_energy_joules=each.energy_joules if has_energy else None,
                unused_failed_seconds=each.idle_failed_seconds,
            )
            for key, each in accounts.allocations.items()
        ),
        capacity=Capacity(
            seconds=billed.seconds + unallocated.seconds,
            unallocated_seconds=unallocated.seconds,
            unallocated_failed_seconds=unallocated.failed_seconds,
            energy_joules=billed.joules + unallocated.joules if has_energy else None,
            unallocated_energy_joules=unallocated.joules if has_energy else None,
        ),
        slurm_jobs=tuple(accounts.slurm_jobs.values()),
    )
