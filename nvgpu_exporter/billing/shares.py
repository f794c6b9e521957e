"""How one GPU is divided at one moment: among its GPU instances, their tenants, and each tenant's programs."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..model import Allocation, Gpu, MigInstance, Owner, Process, sum_if_known
from .tenants import Tenant, find_tenants, is_system, tenant_of

Key = tuple[Owner, int | None]
"""An owner, and the GPU instance that it is on."""


class Share(NamedTuple):
    """One owner's part of a GPU. The first three ratios are of the whole GPU."""

    held_ratio: float
    busy_ratio: float | None
    energy_ratio: float
    processes: int = 0
    memory_used_bytes: float | None = None
    utilization_ratio: float | None = None
    """Of the GPU, or of the GPU instance that the owner is on."""
    is_system: bool = False


@dataclass(slots=True)
class Division:
    """All the shares of a GPU. The workloads' and the unused allocations' add up to at most 1."""

    workloads: list[tuple[Key, Share]] = field(default_factory=list)
    allocations: list[tuple[Key, Share]] = field(default_factory=list)
    """Here an allocation is busy while its tenant has a process, and has energy only while it has none."""
    main_owners: dict[Key, Owner] = field(default_factory=dict)
    """By tenant, the owner with the largest share. It is billed while the tenant's processes cannot be seen."""


def divide(gpu: Gpu, allocations: Collection[Allocation], main_owners: Mapping[Key, Owner]) -> Division:
    """`main_owners` are those of the last division."""
    processes: dict[int | None, list[Process]] = {}
    for process in gpu.processes or ():
        processes.setdefault(process.gpu_instance, []).append(process)
    allocated: dict[int | None, list[Allocation]] = {}
    for allocation in _placed(gpu, allocations):
        allocated.setdefault(allocation.gpu_instance, []).append(allocation)

    division = Division()
    for instance, size in _sizes(gpu, processes | allocated).items():
        system: dict[Owner, list[Process]] = {}
        others: list[Process] = []
        for process in processes.get(instance, ()):
            (system.setdefault(process.owner, []) if is_system(process) else others).append(process)
        tenants = find_tenants(others, allocated.get(instance, ()), gpu.owners_known)
        for name, share in _tenant_shares(tenants, size, measured_utilization(gpu, instance)).items():
            _add_tenant(division, (name, instance), tenants[name], share, main_owners)
        for owner, own in system.items():
            division.workloads.append(((owner, instance), _use(own)._replace(is_system=True)))
    return division


def combine(shares: Sequence[Share]) -> Share:
    """The one share of several owners on the same GPU or GPU instance."""
    if len(shares) == 1:
        return shares[0]
    held, busy, energy, processes, memory, utilization, system = zip(*shares, strict=True)
    return Share(
        sum(held),
        sum_if_known(busy),
        sum(energy),
        sum(processes),
        sum_if_known(memory),
        _total_utilization(utilization),
        all(system),
    )


def measured_utilization(gpu: Gpu, gpu_instance: int | None) -> float | None:
    """That of the whole GPU or GPU instance."""
    if gpu_instance is None:
        return gpu.readings.get("utilization_ratio")
    instance = _instance(gpu, gpu_instance)
    return instance.rates.get("graphics_active_seconds_total") if instance else None


def _placed(gpu: Gpu, allocations: Collection[Allocation]) -> Iterator[Allocation]:
    """Where an allocation on a GPU with MIG names no instance, its tenant's processes show which it is."""
    for allocation in allocations:
        instances = set()
        if gpu.mig_instances and allocation.gpu_instance is None:
            tenant = tenant_of(allocation.owner)
            instances = {each.gpu_instance for each in gpu.processes or () if tenant_of(each.owner) == tenant}
        yield from [replace(allocation, gpu_instance=instance) for instance in instances] or [allocation]


def _tenant_shares(tenants: Mapping[Owner, Tenant], size: float, measured: float | None) -> dict[Owner, Share]:
    """Time goes evenly to those that a scheduler gave the GPU; with no scheduler, to all. Energy follows the work."""
    holders = {name for name, tenant in tenants.items() if tenant.allocations} or set(tenants)
    utilizations = {name: _tenant_utilization(tenant) for name, tenant in tenants.items()}
    running = [name for name, tenant in tenants.items() if tenant.programs or tenant.may_be_unseen]
    if len(running) == 1 or measured == 0:
        utilizations.update((name, measured) for name in running if utilizations[name] is None)
    total = sum_if_known(list(utilizations.values()))

    shares = {}
    for name, utilization in utilizations.items():
        held = energy = size / len(holders) if name in holders else 0.0
        # Two tenants at 50% each fill the GPU, and neither wastes its half.
        busy = None if utilization is None else min(held, size * utilization)
        if total is not None and utilization is not None:
            energy = size * utilization / max(total, 1.0) + held * max(1.0 - total, 0.0)
        shares[name] = Share(held, busy, energy)
    return shares


def _tenant_utilization(tenant: Tenant) -> float | None:
    if not tenant.programs:
        return None if tenant.may_be_unseen else 0.0
    return _total_utilization([process.utilization_ratio for own in tenant.programs.values() for process in own])


def _add_tenant(division: Division, key: Key, tenant: Tenant, share: Share, main_owners: Mapping[Key, Owner]) -> None:
    instance = key[1]
    is_unused = not (tenant.programs or tenant.may_be_unseen)
    allocated = share if is_unused else Share(share.held_ratio, share.held_ratio, 0.0)
    for owner in tenant.allocations:
        division.allocations.append(((owner, instance), _part(allocated, 1 / len(tenant.allocations))))
    if tenant.programs:
        uses = {owner: _use(own) for owner, own in tenant.programs.items()}
        weights = dict(zip(uses, _weights(list(uses.values())), strict=True))
        division.workloads += [((owner, instance), _part(share, weights[owner], use)) for owner, use in uses.items()]
        division.main_owners[key] = max(weights, key=weights.__getitem__)
    elif tenant.may_be_unseen:
        owner = division.main_owners[key] = main_owners.get(key, tenant.allocations[0])
        division.workloads.append(((owner, instance), share))


def _use(processes: Sequence[Process]) -> Share:
    """What these processes use, with no share of the GPU yet."""
    memory = sum_if_known([process.memory_used_bytes for process in processes])
    utilization = _total_utilization([process.utilization_ratio for process in processes])
    return Share(0.0, 0.0, 0.0, len(processes), memory, utilization)


def _weights(programs: Sequence[Share]) -> list[float]:
    """By utilization, so that an idle launcher holds nothing. Else by memory, else evenly."""
    for values in ([each.utilization_ratio for each in programs], [each.memory_used_bytes for each in programs]):
        if total := sum_if_known(values):
            return [(value or 0.0) / total for value in values]
    return [1 / len(programs)] * len(programs)


def _part(share: Share, weight: float, use: Share | None = None) -> Share:
    """This part of a tenant's share, with the processes, memory and utilization of `use`."""
    busy = None if share.busy_ratio is None else share.busy_ratio * weight
    gauges = (use.processes, use.memory_used_bytes, use.utilization_ratio) if use else ()
    return Share(share.held_ratio * weight, busy, share.energy_ratio * weight, *gauges)


def _total_utilization(ratios: Sequence[float | None]) -> float | None:
    total = sum_if_known(ratios)
    return None if total is None else min(total, 1.0)


def _instance(gpu: Gpu, gpu_instance: int | None) -> MigInstance | None:
    return next((instance for instance in gpu.mig_instances if instance.gpu_instance == gpu_instance), None)


def _sizes(gpu: Gpu, in_use: Collection[int | None]) -> dict[int | None, float]:
    sizes = {gpu_instance: _size(gpu, _instance(gpu, gpu_instance)) for gpu_instance in in_use}
    whole = max(sum(sizes.values()), 1.0)
    return {gpu_instance: size / whole for gpu_instance, size in sizes.items()}


def _size(gpu: Gpu, instance: MigInstance | None) -> float:
    """By slices, else by memory, else evenly. Without MIG, that is the whole GPU."""
    if instance:
        for part, whole in (
            (instance.slices, gpu.readings.get("mig_slots")),
            (instance.readings.get("memory_total_bytes"), gpu.readings.get("memory_total_bytes")),
        ):
            if part and whole:
                return part / whole
    return 1 / max(len(gpu.mig_instances), 1)
