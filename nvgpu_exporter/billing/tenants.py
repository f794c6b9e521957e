"""Which tenant a process or an allocation belongs to, and which belong to none.

A tenant is who pays: a job, else a pod, else a container, else a user.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ..model import Allocation, Gpu, Owner, Process, sum_if_known
from ..model.owner_facts import OwnerFacts

_UNKNOWN = Owner()
_MPS_SERVER = re.compile(r"nvidia-cuda-mps(?:-server)?")
# The kernel cuts a command to 15 characters, so long names end in `.*`.
_DESKTOP_PROGRAMS = re.compile(
    r"X|Xorg(?:\.bin)?|Xwayland|xwayland.+|xdg-desktop-por.*|ibus-.+|fcitx.*|maliit-.+|polkit-.+|snapd-desktop-i.*"
    r"|gnome-(?:shell|remote-de.*|initial-s.*|session.*|software|control-c.*)|mutter.*|gsd-.+|gjs"
    r"|kwin.*|plasma.+|ksmserver|kded[56]|kscreenlocker.*|krunner|kaccess|kwalletd[56]?|ksecretd|ksplashqml"
    r"|kactivitymanage.*|kglobalaccel.*|kdeconnectd|org_kde_powerde.*|DiscoverNotifie.*|baloorunner|kalendarac"
    r"|xfwm4|xfce4-panel|cinnamon.*|csd-.+|marco|compiz|picom|budgie-.+|gala|cosmic-.+|sddm-greeter.*"
    r"|sway(?:bg|bar|lock)?|Hyprland|hypr(?:paper|lock)|waybar|weston.*|niri|labwc|wayfire"
    r"|(?:dwm|explorer|csrss|LogonUI|ShellExperienceHost|StartMenuExperienceHost|SearchHost|TextInputHost"
    r"|NVIDIA Overlay)\.exe"
)
_PLACEHOLDER_NAMESPACES = frozenset({"kai-resource-reservation", "runai-reservation"})
_PLACEHOLDER_PODS = re.compile(r"(?:runai-reservation-gpu|gpu-reservation)-.+")
_PLACEHOLDER_CONTAINERS = frozenset({"resource-reservation", "runai-reservation"})
_OBSERVER_NAMESPACES = frozenset({"gpu-operator", "nvidia-gpu-operator", "gpu-operator-resources", "nvsentinel"})
_OBSERVER_PODS = re.compile(
    r"(?:.+-)?(?:nvidia-dcgm|dcgm-exporter|nvgpu-exporter|nvidia-gpu-exporter|gpu-feature-discovery)(?:-.+)?"
)
_LOGIN_SCREEN_USERS = frozenset({"gdm", "gdm-greeter", "Debian-gdm", "sddm", "lightdm"})
_MAX_DESKTOP_COMPUTE_BYTES = 512 * 2**20
"""A remote desktop encodes video with CUDA. A program that computes with more than this only has a desktop's name."""


@dataclass(slots=True)
class Tenancy:
    """What one tenant was given and runs, on one GPU or GPU instance."""

    allocations: dict[Owner, float | None] = field(default_factory=dict)
    """The share of each."""
    programs: dict[Owner, list[Process]] = field(default_factory=dict)
    may_be_unseen: bool = False
    """It may have processes that we cannot see, or cannot tell from another tenant's."""

    @property
    def processes(self) -> list[Process]:
        return [process for own in self.programs.values() for process in own]

    @property
    def is_unused(self) -> bool:
        return not (self.programs or self.may_be_unseen)

    @property
    def given_ratio(self) -> float | None:
        """None if it was given nothing, or a part of no stated size."""
        total = sum_if_known(list(self.allocations.values())) if self.allocations else None
        return total and min(total, 1.0)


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
    if _MPS_SERVER.fullmatch(owner.command) or is_placeholder(owner):
        return True
    if "graphics" not in process.kinds or owner.pod or owner.container:
        return False
    computes = "compute" in process.kinds and (process.memory_used_bytes or 0) > _MAX_DESKTOP_COMPUTE_BYTES
    return not computes and (owner.user in _LOGIN_SCREEN_USERS or bool(_DESKTOP_PROGRAMS.fullmatch(owner.command)))


def is_placeholder(owner: Owner) -> bool:
    """A pod that is given a GPU so that its scheduler can share it among pods that ask the kubelet for none."""
    return owner.namespace in _PLACEHOLDER_NAMESPACES or (
        owner.container in _PLACEHOLDER_CONTAINERS and bool(_PLACEHOLDER_PODS.fullmatch(owner.pod))
    )


def find_observers(gpus: Sequence[Gpu], facts: OwnerFacts) -> set[Owner]:
    """The pods that claim GPUs only to watch them. The kubelet does not say which claims are of that kind.

    An observer runs nothing on any GPU. It is known by its name, or else by claiming every GPU beside other pods.
    """
    claims = [
        {tenant_of(each.owner) for each in facts.allocations.get(gpu.uuid, ()) if each.pod and each.share_ratio == 1}
        for gpu in gpus
        if gpu.up
    ]
    pods = {tenant_of(each.owner) for given in facts.allocations.values() for each in given if each.pod}
    observers = {pod for pod in pods if pod.namespace in _OBSERVER_NAMESPACES or _OBSERVER_PODS.fullmatch(pod.pod)}
    claims = [some - observers for some in claims]
    if len(claims) > 1 and not any(gpu.mig_instances for gpu in gpus):
        everywhere = set.intersection(*claims)
        observers |= everywhere if any(some - everywhere for some in claims) else set()
    if observers:
        observers -= {Owner(namespace=owner.namespace, pod=owner.pod) for owner in facts.owners.values()}
    return observers


def find_tenants(
    processes: Sequence[Process], allocations: Collection[Allocation], owners_known: bool
) -> dict[Owner, Tenancy]:
    """The tenants of one GPU or GPU instance, by `tenant_of`. Leave the system's processes out."""
    tenants: dict[Owner, Tenancy] = {}
    for allocation in allocations:
        owner = allocation.owner
        tenant = tenants.setdefault(tenant_of(owner), Tenancy(may_be_unseen=not owners_known))
        tenant.allocations[owner] = allocation.share_ratio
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
            owner = _with_labels_of(owner, name, list(allocated[name].allocations))
        for candidate in candidates:
            allocated[candidate].may_be_unseen = True
        tenants.setdefault(name, Tenancy()).programs.setdefault(owner, []).extend(own)
    _pass_on_to_jobs(tenants)
    return tenants


def _pass_on_to_jobs(tenants: dict[Owner, Tenancy]) -> None:
    """What a pod was given is split among the jobs that run in it, and the pod itself if it runs anything."""
    jobs_by_pod: dict[Owner, list[Tenancy]] = {}
    for name, tenant in tenants.items():
        for pod in {Owner(namespace=owner.namespace, pod=owner.pod) for owner in tenant.programs if name.slurm_job}:
            if pod.pod and pod in tenants:
                jobs_by_pod.setdefault(pod, []).append(tenant)
    for pod, jobs in jobs_by_pod.items():
        given = tenants[pod]
        heirs = [*jobs, given] if given.programs else jobs
        parts = {owner: ratio and ratio / len(heirs) for owner, ratio in given.allocations.items()}
        for heir in heirs:
            heir.allocations |= parts
        if not given.programs:
            del tenants[pod]


def _candidates(owner: Owner, allocated: Mapping[Owner, Tenancy], running: Collection[Owner]) -> list[Owner]:
    """The allocated tenants that a process with incomplete labels may belong to."""
    if owner == _UNKNOWN:
        return list(allocated)
    # If some of a tenant's processes have its name, then names work, and a process without it is someone else's.
    return [
        name for name, each in allocated.items() if name not in running and _fits(owner, next(iter(each.allocations)))
    ]


def _fits(owner: Owner, allocated: Owner) -> bool:
    if not allocated.slurm_job:
        return bool(owner.pod) and not owner.namespace  # a pod that is known only by its uid
    # Slurm may run without cgroups, or put a SLUID in their paths and not the job's number.
    names_another = owner.pod or owner.slurm_job.isdecimal()
    return not names_another and allocated.user in ("", owner.user)


def _with_labels_of(owner: Owner, tenant: Owner, allocations: Sequence[Owner]) -> Owner:
    fallback = allocations[0] if len(allocations) == 1 else _UNKNOWN
    return Owner(*[first or second or third for first, second, third in zip(tenant, owner, fallback, strict=True)])
