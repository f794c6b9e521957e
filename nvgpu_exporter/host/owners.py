"""The owners of this machine's GPUs, from /proc, the user directory, the runtimes' files and the kubelet."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ..model.owner_facts import OwnerFacts
from ..model.raw import Owner, RawGpu
from .cache import RefreshingCache
from .cgroups import SLUID
from .containers import NameRequest, find_names, ids_as_names
from .kubelet import USUAL_SOCKET, Kubelet
from .processes import ProcessTable
from .procfs import Identity
from .slurm_files import find_job_numbers
from .users import find_users

log = logging.getLogger(__name__)


class HostOwners:
    """An `OwnerSource`. Each of its sources is read on a thread of its own, and fails alone."""

    def __init__(self, procfs: Path, rootfs: Path, kubelet_socket: Path | None = None) -> None:
        self._processes = ProcessTable(procfs)
        self._users = RefreshingCache("the user directory", partial(find_users, rootfs))
        self._names = RefreshingCache("the names of containers", partial(find_names, rootfs))
        self._jobs = RefreshingCache("Slurm's step daemons", partial(find_job_numbers, procfs))
        self._kubelet = Kubelet(kubelet_socket or rootfs / USUAL_SOCKET, expected=kubelet_socket is not None)
        self._identities: dict[int, Identity] = {}
        self._owners: dict[int, Owner] = {}
        self._kubelet.ask()  # loads gRPC, if it is needed, while the driver starts

    def lookup(
        self, gpus: Sequence[RawGpu], read_began_seconds: float, deadline_seconds: float, driver_version: str = ""
    ) -> OwnerFacts:
        self._kubelet.ask()
        pids = {process.pid for gpu in gpus for process in gpu.processes or ()}
        identities, visible, sees_host_pids = self._processes.identify(
            pids, driver_version, read_began_seconds, deadline_seconds
        )
        named = True
        if identities != self._identities or self._users.due or self._names.due or self._jobs.due:
            owners, named = self._name(set(identities.values()), deadline_seconds)
            self._identities, self._owners = identities, {pid: owners[each] for pid, each in identities.items()}
        allocations = self._kubelet.allocations(gpus, deadline_seconds)
        sources = {"processes": visible and named}
        if self._kubelet.in_use:
            sources["kubelet"] = allocations is not None
        return OwnerFacts(self._owners, allocations or {}, sources, sees_host_pids)

    def close(self) -> None:
        """Wait for the threads to end. One that is stuck in the kernel is abandoned."""
        for source in (self._processes, self._users, self._names, self._jobs, self._kubelet):
            source.close()

    def _name(self, identities: set[Identity], deadline_seconds: float) -> tuple[dict[Identity, Owner], bool]:
        """Ids stand in for the names that are not found in time."""
        uids = {identity: identity.placement.slice_uid or identity.uid for identity in identities}
        users, users_answered = self._users.get(set(uids.values()), deadline_seconds)
        wanted = {}
        for identity, uid in uids.items():
            placement = identity.placement
            if placement.container_id or placement.pod_uid:
                rootless = placement.user_made and uid != 0
                wanted[identity] = NameRequest(
                    placement, (users[uid].home if uid in users else "/") if rootless else ""
                )
        names, names_answered = self._names.get(set(wanted.values()), deadline_seconds)
        jobs = {identity.placement.slurm_job for identity in identities}
        numbers, _ = self._jobs.get({job for job in jobs if SLUID.fullmatch(job)}, deadline_seconds)
        if not (users_answered and names_answered):
            slow = "the runtimes' files" if users_answered else "the user directory"
            log.warning("%s did not answer in time; new owners are shown by their ids until then", slow)

        owners = {}
        for identity, uid in uids.items():
            named = names.get(wanted[identity]) if identity in wanted else None
            owners[identity] = Owner(
                user=users[uid].name if uid in users else str(uid),
                command=identity.command,
                slurm_job=numbers.get(identity.placement.slurm_job, identity.placement.slurm_job),
                **(named or ids_as_names(identity.placement))._asdict(),
            )
        return owners, users_answered and names_answered
