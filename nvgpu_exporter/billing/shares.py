"""How one GPU is divided at one moment: among its GPU instances, their tenants, and each tenant's programs."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..model import Allocation, Gpu, MigInstance, Owner, Process, sum_if_known
from .tenants import Tenancy, find_tenants, is_system, tenant_of
from .work import WORKING_ABOVE_RATIO, Load, load_of_instance

Key = tuple[Owner, int | None]
"""An owner or a tenant, and the GPU instance that it is on."""
_WINDOWS_BYTES = 2**30
"""A browser or an editor holds less."""


class Share(NamedTuple):
    """One owner's part of a GPU. The first four ratios are of the whole GPU."""

    held_ratio: float
    busy_ratio: float | None
    energy_ratio: float
    spinning_ratio: float = 0.0
    processes: int = 0
    memory_used_bytes: float | None = None
    utilization_ratio: float | None = None
    """Of the GPU, or of the GPU instance that the owner is on."""
    tenants: tuple[Key, ...] = ()
    """None for the system's processes. Several where owners differ only in a hidden label."""
    reclaimed_seconds: float = 0.0
    """The idle GPU time that this read has shown to be reclaimable."""


class TenantUse(NamedTuple):
    """What one tenant holds and does."""

    share: Share
    working: bool | None
    is_spinning: bool
    is_unused: bool


class _Device(NamedTuple):
    """A whole GPU or a GPU instance."""

    gpu_instance: int | None
    size: float
    memory_total_bytes: float | None
    is_handed_out: bool
    """By a scheduler. If not, those who run on it hold all of it."""


@dataclass(slots=True)
class Division:
    """All the shares of a GPU. The workloads' and the unused allocations' add up to at most 1."""

    workloads: list[tuple[Key, Share]] = field(default_factory=list)
    allocations: list[tuple[Key, Share]] = field(default_factory=list)
    """Here an allocation is busy while its tenant has a process, and has energy only while it has none."""
    tenants: dict[Key, TenantUse] = field(default_factory=dict)
    main_owners: dict[Key, Owner] = field(default_factory=dict)
    """By tenant, the owner with the largest share. It is billed while the tenant's processes cannot be seen."""


def divide(
    gpu: Gpu, load: Load, allocations: Collection[Allocation], has_kubelet: bool, main_owners: Mapping[Key, Owner]
) -> Division:
    """`has_kubelet` says that every pod which was given this GPU is listed. `main_owners` are the last division's."""
    processes: dict[int | None, list[Process]] = {}
    for process in gpu.processes or ():
        processes.setdefault(process.gpu_instance, []).append(process)
    allocated: dict[int | None, list[Allocation]] = {}
    for allocation in _placed(gpu, allocations):
        allocated.setdefault(allocation.gpu_instance, []).append(allocation)

    division = Division()
    for number, size in _sizes(gpu, processes | allocated).items():
        system: dict[Owner, list[Process]] = {}
        others: list[Process] = []
        for process in processes.get(number, ()):
            (system.setdefault(process.owner, []) if is_system(process) else others).append(process)
        tenants = find_tenants(others, allocated.get(number, ()), gpu.owners_known)
        instance = _instance(gpu, number)
        # A pod that runs here with no allocation got its part from a scheduler that shares GPUs by memory.
        is_handed_out = number in allocated or (number is None and has_kubelet and any(name.pod for name in tenants))
        device = _Device(number, size, (instance or gpu).readings.get("memory_total_bytes"), is_handed_out)
        own_load = load if number is None else load_of_instance(instance)
        for name, use in _tenant_uses(tenants, processes.get(number, ()), own_load, device).items():
            division.tenants[name, number] = use
            _add_tenant(division, (name, number), tenants[name], use.share, main_owners)
        division.workloads += [((owner, number), _use(own)) for owner, own in system.items()]
    return division


def combine(shares: Sequence[Share]) -> Share:
    """The one share of several owners on the same GPU or GPU instance."""
    if len(shares) == 1:
        return shares[0]
    held, busy, energy, spinning, processes, memory, utilization, tenants, reclaimed = zip(*shares, strict=True)
    return Share(
        held_ratio=sum(held),
        busy_ratio=sum_if_known(busy),
        energy_ratio=sum(energy),
        spinning_ratio=sum(spinning),
        processes=sum(processes),
        memory_used_bytes=sum_if_known(memory),
        utilization_ratio=_total_utilization(utilization),
        tenants=tuple(dict.fromkeys(tenant for some in tenants for tenant in some)),
        reclaimed_seconds=sum(reclaimed),
    )


def kernel_ratio_of(gpu: Gpu, gpu_instance: int | None) -> float | None:
    """That of the whole GPU or GPU instance."""
    if gpu_instance is None:
        return gpu.readings.get("utilization_ratio")
    return load_of_instance(_instance(gpu, gpu_instance)).kernel_ratio


def _placed(gpu: Gpu, allocations: Collection[Allocation]) -> Iterator[Allocation]:
    """Where an allocation on a GPU with MIG names no instance, its tenant's processes show which it is."""
    for allocation in allocations:
        instances = set()
        if gpu.mig_instances and allocation.gpu_instance is None:
            tenant = tenant_of(allocation.owner)
            instances = {each.gpu_instance for each in gpu.processes or () if tenant_of(each.owner) == tenant}
        yield from [replace(allocation, gpu_instance=instance) for instance in instances] or [allocation]


def _tenant_uses(
    tenants: Mapping[Owner, Tenancy], processes: Sequence[Process], load: Load, device: _Device
) -> dict[Owner, TenantUse]:
    kernels, video = _kernel_ratios(tenants, load), _video_ratios(tenants, processes, load)
    used = {name: _busiest(kernels[name], video[name]) for name in tenants}
    held = (_held_ratios if device.is_handed_out else _even_ratios)(tenants, used, device.memory_total_bytes)
    # The GPU's own utilization is of one moment, and misses a service's short requests.
    had_burst = load.had_burst and not load.is_spinning and all(each.utilization_ratio is None for each in processes)

    uses, size = {}, device.size
    for name, energy_ratio in _energy_ratios(held, used).items():
        is_spinning = load.is_spinning and bool(kernels[name]) and not video[name]
        work = video[name] if load.is_spinning else used[name]
        is_alone = 0 < len(processes) == len(tenants[name].processes)
        share = Share(
            held_ratio=size * held[name],
            # Two tenants at 50% each fill the GPU, and neither wastes its half.
            busy_ratio=None if work is None else size * min(held[name], work),
            energy_ratio=size * energy_ratio,
            spinning_ratio=size * held[name] * is_spinning,
            tenants=((name, device.gpu_instance),),
        )
        working = None if work is None else work > WORKING_ABOVE_RATIO or (is_alone and (had_burst or load.is_copying))
        uses[name] = TenantUse(share, working, is_spinning, tenants[name].is_unused)
    return uses


def _kernel_ratios(tenants: Mapping[Owner, Tenancy], load: Load) -> dict[Owner, float | None]:
    """Where the driver has no figure for each process, a sole tenant has the GPU's."""
    is_sole = sum(not tenant.is_unused for tenant in tenants.values()) == 1
    fallback = load.kernel_ratio if is_sole or load.kernel_ratio == 0 else None
    ratios = {}
    for name, tenant in tenants.items():
        own = _total_utilization([process.utilization_ratio for process in tenant.processes])
        ratios[name] = fallback if own is None or (tenant.may_be_unseen and not tenant.programs) else own
    return ratios


def _video_ratios(
    tenants: Mapping[Owner, Tenancy], processes: Sequence[Process], load: Load
) -> dict[Owner, float | None]:
    """Where the driver names no user of the video engines, it is one of those that run kernels, or else anyone."""
    if not load.video_ratio or any(process.video_ratio for process in processes):
        return {name: sum(each.video_ratio or 0.0 for each in tenant.processes) for name, tenant in tenants.items()}
    running = [name for name, tenant in tenants.items() if not tenant.is_unused]
    active = [name for name in running if any(each.utilization_ratio for each in tenants[name].processes)]
    users = active or running
    ratio = load.video_ratio / len(users) if active or len(users) == 1 else None
    return {name: ratio if name in users else 0.0 for name in tenants}


def _busiest(kernel_ratio: float | None, video_ratio: float | None) -> float | None:
    if kernel_ratio is None or video_ratio is None:
        return None
    return min(max(kernel_ratio, video_ratio), 1.0)


def _even_ratios(
    tenants: Mapping[Owner, Tenancy], used: Mapping[Owner, float | None], total_bytes: float | None
) -> dict[Owner, float]:
    """On a GPU that nobody hands out. Beside others, a tenant that only draws windows holds only what it uses."""
    small = {}
    for name, tenant in tenants.items():
        used_bytes = sum_if_known([process.memory_used_bytes for process in tenant.processes])
        only_draws = all("graphics" in process.kinds for process in tenant.processes)
        if only_draws and total_bytes and used_bytes is not None and used_bytes < _WINDOWS_BYTES:
            small[name] = min(max(used_bytes / total_bytes, used[name] or 0.0), 1 / len(tenants))
    if not 0 < len(small) < len(tenants):
        return {name: 1 / len(tenants) for name in tenants}
    even_ratio = (1 - sum(small.values())) / (len(tenants) - len(small))
    return dict.fromkeys(tenants, even_ratio) | small


def _held_ratios(
    tenants: Mapping[Owner, Tenancy], used: Mapping[Owner, float | None], total_bytes: float | None
) -> dict[Owner, float]:
    """On a GPU that a scheduler hands out. Each round takes only from what the rounds before it have left."""
    held = dict.fromkeys(tenants, 0.0)

    def grant(claims: Mapping[Owner, float]) -> None:
        left, claimed = max(1.0 - sum(held.values()), 0.0), sum(claims.values())
        for name, claim in claims.items():
            held[name] += claim * left / claimed if claimed > left else claim

    def memory_ratio(tenant: Tenancy) -> float:
        used_bytes = sum_if_known([process.memory_used_bytes for process in tenant.processes])
        is_known = used_bytes is not None and (tenant.programs or tenant.is_unused)
        return (used_bytes or 0) / total_bytes if total_bytes and is_known else 1 / len(tenants)

    grant({name: tenant.given_ratio for name, tenant in tenants.items() if tenant.given_ratio is not None})
    grant({name: memory_ratio(tenant) for name, tenant in tenants.items() if tenant.given_ratio is None})
    grant({name: max((ratio or 0.0) - held[name], 0.0) for name, ratio in used.items()})
    return held


def _energy_ratios(held: Mapping[Owner, float], used: Mapping[Owner, float | None]) -> Mapping[Owner, float]:
    """The energy of the time in use follows the use, and the rest follows the held time."""
    total = sum_if_known(list(used.values()))
    if total is None:
        return held
    return {name: (used[name] or 0.0) / max(total, 1.0) + held[name] * max(1.0 - total, 0.0) for name in held}


def _add_tenant(division: Division, key: Key, tenant: Tenancy, share: Share, main_owners: Mapping[Key, Owner]) -> None:
    instance = key[1]
    allocated = share if tenant.is_unused else Share(share.held_ratio, share.held_ratio, 0.0, tenants=share.tenants)
    for owner in tenant.allocations:
        division.allocations.append(((owner, instance), _part(allocated, 1 / len(tenant.allocations))))
    if tenant.programs:
        uses = {owner: _use(own) for owner, own in tenant.programs.items()}
        weights = dict(zip(uses, _weights(list(tenant.programs.values())), strict=True))
        division.workloads += [((owner, instance), _part(share, weights[owner], use)) for owner, use in uses.items()]
        division.main_owners[key] = max(weights, key=weights.__getitem__)
    elif tenant.may_be_unseen:
        owner = division.main_owners[key] = main_owners.get(key, next(iter(tenant.allocations)))
        division.workloads.append(((owner, instance), share))


def _use(processes: Sequence[Process]) -> Share:
    """What these processes use, with no share of the GPU yet."""
    memory = sum_if_known([process.memory_used_bytes for process in processes])
    utilization = _total_utilization([process.utilization_ratio for process in processes])
    return Share(0.0, 0.0, 0.0, processes=len(processes), memory_used_bytes=memory, utilization_ratio=utilization)


def _weights(programs: Sequence[Sequence[Process]]) -> list[float]:
    """By use, so that an idle launcher holds nothing. Else by memory, else evenly."""
    used = [
        _total_utilization([_busiest(each.utilization_ratio, each.video_ratio or 0) for each in own])
        for own in programs
    ]
    memory = [sum_if_known([each.memory_used_bytes for each in own]) for own in programs]
    for values in (used, memory):
        if total := sum_if_known(values):
            return [(value or 0.0) / total for value in values]
    return [1 / len(programs)] * len(programs)


def _part(share: Share, weight: float, use: Share | None = None) -> Share:
    """This part of a tenant's share, with the processes, memory and utilization of `use`."""
    return (use or share)._replace(
        held_ratio=share.held_ratio * weight,
        busy_ratio=None if share.busy_ratio is None else share.busy_ratio * weight,
        energy_ratio=share.energy_ratio * weight,
        spinning_ratio=share.spinning_ratio * weight,
        tenants=share.tenants,
    )


def _total_utilization(ratios: Sequence[float | None]) -> float | None:
    total = sum_if_known(ratios)
    return None if total is None else min(total, 1.0)


def _instance(gpu: Gpu, gpu_instance: int | None) -> MigInstance | None:
    return next((instance for instance in gpu.mig_instances if instance.gpu_instance == gpu_instance), None)


def _sizes(gpu: Gpu, in_use: Collection[int | None]) -> dict[int | None, float]:
    """The instances of a GPU that has no room for another share all of it."""
    sizes = {gpu_instance: _size(gpu, _instance(gpu, gpu_instance)) for gpu_instance in in_use}
    made = sum(_size(gpu, instance) for instance in gpu.mig_instances) if _is_full(gpu) else 1.0
    whole = max(sum(sizes.values()), made)
    return {gpu_instance: size / whole for gpu_instance, size in sizes.items()}


def _is_full(gpu: Gpu) -> bool:
    """Its memory can run out before its slices do, as with four 1g.20gb of an H100's seven."""
    total_bytes, slots = gpu.readings.get("memory_total_bytes"), gpu.readings.get("mig_slots", 7)
    taken_bytes = sum_if_known([instance.readings.get("memory_total_bytes") for instance in gpu.mig_instances])
    # The smallest instance has a little less than one slot's part of the memory.
    return bool(total_bytes and taken_bytes and total_bytes - taken_bytes < 0.6 * total_bytes / slots)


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
