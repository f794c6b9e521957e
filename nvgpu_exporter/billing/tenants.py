"""Which tenant a process belongs to. A tenant is a job, else a pod, else a container, else a user."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from ..model import Allocation, Owner, Process

_UNKNOWN = Owner()
_MPS_SERVER = re.compile(r"nvidia-cuda-mps(?:-server)?")
_DESKTOP_PROGRAMS = re.compile(
    r"X|Xorg(?:\.bin)?|Xwayland|gnome-(?:shell|remote-de.*|initial-s.*|session.*)|mutter.*|gsd-.+|xdg-desktop-por.*"
    r"|kwin.*|plasmashell|ksmserver|kded[56]|kscreenlocker.*|xfwm4|cinnamon|marco|compiz|picom|sway|Hyprland|weston"
    r"|cosmic-(?:comp|panel)|sddm-greeter.*|(?:dwm|explorer|csrss|LogonUI)\.exe"
)
_LOGIN_SCREEN_USERS = frozenset({"gdm", "gdm-greeter", "Debian-gdm", "sddm", "lightdm"})
_MAX_DESKTOP_COMPUTE_BYTES = 512 * 2**20
"""A remote desktop encodes video with CUDA. A program that computes with more than this only has a desktop's name."""


@dataclass(slots=True)
class Tenant:
    """What one tenant was given and runs, on one GPU or GPU instance."""

    allocations: list[Owner] = field(default_factory=list)
    programs: dict[Owner, list[Process]] = field(default_factory=dict)
    may_be_unseen: bool = False
    """It may have processes that we cannot see, or cannot tell from another tenant's."""


@lru_cache(maxsize=1024)
def tenant_of(owner: Owner) -> Owner:
    """The owner with only the labels that name its tenant."""
    if owner.slurm_job:
        return Owner(slurm_job=owner.slurm_job)
    if owner.pod:
        return Owner(namespace=owner.namespace, pod=owner.pod)
    return Owner(container=owner.container) if owner.container else Owner(user=owner.user)


def is_system(process: Process) -> bool:
    """Whether it is the desktop's or the driver's own. A desktop that runs in a job or a container is that tenant's."""
    owner = process.owner
    if owner.slurm_job:
        return False
    if _MPS_SERVER.fullmatch(owner.command):
        return True
    if "graphics" not in process.kinds or owner.pod or owner.container:
        return False
    computes = "compute" in process.kinds and (process.memory_used_bytes or 0) > _MAX_DESKTOP_COMPUTE_BYTES
    return not computes and (owner.user in _LOGIN_SCREEN_USERS or bool(_DESKTOP_PROGRAMS.fullmatch(owner.command)))


def find_tenants(
    processes: Sequence[Process], allocations: Collection[Allocation], owners_known: bool
) -> dict[Owner, Tenant]:
    """The tenants of one GPU or GPU instance, by `tenant_of`. Leave the system's processes out."""
    tenants: dict[Owner, Tenant] = {}
    for owner in dict.fromkeys(allocation.owner for allocation in allocations):
        tenants.setdefault(tenant_of(owner), Tenant(may_be_unseen=not owners_known)).allocations.append(owner)
    programs: dict[Owner, list[Process]] = {}
    for process in processes:
        programs.setdefault(process.owner, []).append(process)

    running = set(map(tenant_of, programs))
    allocated = dict(tenants)
    for owner, own in programs.items():
        name = tenant_of(owner)
        candidates = [] if name in allocated else _candidates(owner, allocated, running)
        if len(candidates) == 1:
            name = candidates[0]
            owner = _with_labels_of(owner, name, allocated[name].allocations)
        for candidate in candidates:
            allocated[candidate].may_be_unseen = True
        tenants.setdefault(name, Tenant()).programs.setdefault(owner, []).extend(own)
    return tenants


def _candidates(owner: Owner, allocated: Mapping[Owner, Tenant], running: Collection[Owner]) -> list[Owner]:
    """The allocated tenants that a process with incomplete labels may belong to."""
    if owner == _UNKNOWN:
        return list(allocated)
    # If some of a tenant's processes have its name, then names work, and a process without it is someone else's.
    return [name for name, each in allocated.items() if name not in running and _fits(owner, each.allocations[0])]


def _fits(owner: Owner, allocated: Owner) -> bool:
    if not allocated.slurm_job:
        return bool(owner.pod) and not owner.namespace  # a pod that is known only by its uid
    # Slurm may run without cgroups, or put a SLUID in their paths and not the job's number.
    names_another = owner.pod or owner.slurm_job.isdecimal()
    return not names_another and allocated.user in ("", owner.user)


def _with_labels_of(owner: Owner, tenant: Owner, allocations: Sequence[Owner]) -> Owner:
    fallback = allocations[0] if len(allocations) == 1 else _UNKNOWN
    return Owner(*[first or second or third for first, second, third in zip(tenant, owner, fallback, strict=True)])
