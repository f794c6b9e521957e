"""Bills each GPU's time and energy. The state is plain data, and only `account` makes the next one."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ..model import Allocation, AllocationTotal, Gpu, Owner, Workload
from ..model.owner_facts import OwnerFacts
from .accounts import Account, AccountingLimits, Accounts, BillingStep, admit, bill, close_overlapped, has_same_owners
from .energy import EnergyMeter, measure
from .shares import Key, Share, divide, measured_utilization

log = logging.getLogger(__name__)

_UNKNOWN = Owner()
_LONG_GAP = "the GPUs went unread for longer than --workloads.max-gap; no owner is billed for that time"


@dataclass(frozen=True, slots=True)
class GpuAccounts:
    """All that the accounting remembers of one GPU."""

    workloads: Accounts = field(default_factory=dict)
    allocations: Accounts = field(default_factory=dict)
    meter: EnergyMeter = field(default_factory=EnergyMeter)
    main_owners: Mapping[Key, Owner] = field(default_factory=dict)
    """By tenant, the owner that had the largest share at the last read."""
    allocated: Mapping[Allocation, float] = field(default_factory=dict)
    """When each allocation was last seen."""
    mig_slots: float | None = None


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

    `released` says that the driver was released since the last call.
    """
    accounts = dict(state.gpus)
    billed = []
    for gpu in gpus:
        before = accounts.get(gpu.uuid) or GpuAccounts()
        meter = measure(before.meter, gpu.readings.get("energy_joules_total"), now_seconds, limits.max_gap_seconds)
        step = BillingStep(now_seconds, meter.total_joules, None if released else state.read_seconds, _can_divide(gpu))
        accounts[gpu.uuid], gpu = _account_gpu(
            replace(before, meter=meter), _with_owners(gpu, facts), facts, step, limits
        )
        billed.append(gpu)
    gap_seconds = now_seconds - (now_seconds if state.read_seconds is None else state.read_seconds)
    is_lost = gap_seconds > limits.max_gap_seconds and any(
        each.share for gpu in state.gpus.values() for each in (*gpu.workloads.values(), *gpu.allocations.values())
    )
    return AccountingState(accounts, now_seconds, (_LONG_GAP,) if is_lost else ()), tuple(billed)


class Ledger:
    """The accounts of a node's GPUs as one mutable object. It is a released name; the tracker calls `account`."""

    def __init__(self, labels: Collection[str], max_owners: int, max_gap_seconds: float, linger_seconds: float) -> None:
        self.limits = AccountingLimits(labels, max_owners, max_gap_seconds, linger_seconds)
        self._state = AccountingState()

    def settle(
        self, gpus: Sequence[Gpu], facts: OwnerFacts, now_seconds: float, released: bool = False
    ) -> tuple[Gpu, ...]:
        """Call it once per read, with every known GPU and a monotonic time."""
        self._state, billed = account(self._state, gpus, facts, now_seconds, self.limits, released)
        for warning in self._state.warnings:
            log.warning(warning)
        return billed


def _can_divide(gpu: Gpu) -> bool:
    """Without the list of MIG devices, a slice would be billed as the whole GPU."""
    return gpu.up and "mig_devices" not in (*gpu.failed_readings, *gpu.skipped_readings)


def _with_owners(gpu: Gpu, facts: OwnerFacts) -> Gpu:
    owners = facts.owners
    return replace(
        gpu,
        processes=gpu.processes
        and tuple(each._replace(owner=owners.get(each.pid, _UNKNOWN)) for each in gpu.processes),
        allocations=facts.allocations.get(gpu.uuid, ()),
        owners_known=gpu.processes is not None and facts.sees_host_pids and _can_divide(gpu),
    )


def _account_gpu(
    before: GpuAccounts, gpu: Gpu, facts: OwnerFacts, step: BillingStep, limits: AccountingLimits
) -> tuple[GpuAccounts, Gpu]:
    if not step.is_complete:
        return before, gpu  # the totals wait for the GPU to come back

    allocated = {
        allocation: seen_seconds
        for allocation, seen_seconds in before.allocated.items()
        if _source_is_down(allocation, facts) and step.now_seconds - seen_seconds <= limits.max_gap_seconds
    } | dict.fromkeys(gpu.allocations, step.now_seconds)
    mig_slots = gpu.readings.get("mig_slots", before.mig_slots)
    sized = replace(gpu, readings={**gpu.readings, "mig_slots": mig_slots}) if gpu.mig_instances and mig_slots else gpu
    division = divide(sized, allocated, before.main_owners)

    allocations, given = admit(before.allocations, division.allocations, step.now_seconds, limits)
    workloads, held = admit(before.workloads, division.workloads, step.now_seconds, limits)
    _fill_in_sole_owners(held, gpu)
    # Both are billed by the same read, or a second could count as unused and as held.
    step = step._replace(is_steady=has_same_owners(allocations, given) and has_same_owners(workloads, held))
    allocations = bill(allocations, given, step, limits.max_gap_seconds)
    is_listed = gpu.processes is not None
    if not is_listed:
        workloads = close_overlapped(workloads, held)
    workloads = bill(workloads, held, step._replace(is_complete=is_listed), limits.max_gap_seconds)

    has_energy = "energy_joules_total" in gpu.readings
    return GpuAccounts(workloads, allocations, before.meter, division.main_owners, allocated, mig_slots), replace(
        gpu,
        workloads=tuple(_workload(key, workloads[key], has_energy) for key in (workloads if is_listed else held)),
        allocation_totals=tuple(
            AllocationTotal(*key, each.held_seconds, each.idle_seconds, each.energy_joules if has_energy else None)
            for key, each in allocations.items()
        ),
    )


def _source_is_down(allocation: Allocation, facts: OwnerFacts) -> bool:
    return not facts.sources.get("slurm" if allocation.slurm_job else "kubelet", True)


def _fill_in_sole_owners(shares: dict[Key, Share], gpu: Gpu) -> None:
    """Where the driver gives no utilization per process, the only owner that is shown has the GPU's."""
    running: dict[int | None, list[Key]] = {}
    for key, share in shares.items():
        if not share.is_system:
            running.setdefault(key[1], []).append(key)
    for instance, (key, *others) in running.items():
        share, measured = shares[key], measured_utilization(gpu, instance)
        if not others and share.processes and share.utilization_ratio is None and measured is not None:
            busy_ratio = share.held_ratio * measured if share.busy_ratio is None else share.busy_ratio
            shares[key] = share._replace(utilization_ratio=measured, busy_ratio=busy_ratio)


def _workload(key: Key, account: Account, has_energy: bool) -> Workload:
    share = account.share or Share(0.0, None, 0.0)
    return Workload(
        *key,
        processes=share.processes,
        memory_used_bytes=share.memory_used_bytes,
        utilization_ratio=share.utilization_ratio,
        held_seconds=account.held_seconds,
        busy_seconds=account.busy_seconds if account.utilization_known else None,
        idle_seconds=account.idle_seconds if account.utilization_known else None,
        energy_joules=account.energy_joules if has_energy else None,
        is_system=share.is_system,
    )
