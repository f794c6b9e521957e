"""From /proc/<pid>/cgroup to the container, pod or job that a process is in.

A path is walked from its root, since only its first levels are named by the system. Below a user's slice, a service, a
container or a job, names may be chosen by whoever runs there. No shape is anchored at `/`: from inside a cgroup
namespace, the ancestors that a process shares with the reader show as `..`.
"""

from __future__ import annotations

import re
from typing import NamedTuple

_ID = r"(?P<container_id>[0-9a-f]{64})"
_POD = re.compile(r"(?:[\w-]+-)?pod(?P<uid>[0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})(?:\.slice)?")
_CONTAINER = re.compile(
    rf"(?:(?:docker|cri-containerd|crio|libpod|libpod-payload|nerdctl)-)?{_ID}(?:\.scope)?",
)
_USERS_CONTAINER = re.compile(rf"(?:(?:docker|libpod|libpod-payload|nerdctl)-)?{_ID}(?:\.scope)?")
_SLURM_ROOT = re.compile(r"slurm(?:_.+)?(?<!\.service)(?<!\.scope)|(?:.+_)?slurmstepd\.scope")
SLUID = re.compile(r"s[0-9A-HJKMNP-TV-Z]{13}")
_SLURM_JOB = re.compile(rf"job_(?P<number>[0-9]{{1,20}})|(?P<sluid>{SLUID.pattern})")
_USER_SLICE = re.compile(r"user[-@](?P<uid>[0-9]{1,10})\.(?:slice|service)")
_RUNTIME_SERVICE = re.compile(
    r"(?:containerd|crio|docker|kubelet|k0s\w*|k3s[\w-]*|rke2-\w+|snap\.(?:microk8s|k8s)\..+)\.service"
)
_CONTAINERD_TASK = re.compile(r"(?:/\.\.)*/default/(?P<name>[A-Za-z0-9][\w.-]{0,75})(?:/.*)?", re.ASCII)
# Each of these begins at the level that is being looked at, and names a job or a container.
_NAMED = tuple(
    re.compile(pattern + "(?=/|$)", re.ASCII)
    for pattern in (
        # OpenPBS and PBS Professional, with and without systemd's slices. Then Torque.
        r"(?:pbs_jobs|pbspro)(?:\.service)?/(?:jobid|jobs)/(?P<slurm_job>[0-9]{1,20}(?:\[[0-9]*\])?(?:\.[\w.-]{1,255})?)",
        r"pbspro\.slice/pbspro-(?P<slurm_job>[0-9]{1,20}(?:\[[0-9]*\])?(?:\.[\w.-]{1,255})?)\.slice",
        r"(?:pbspro|torque)/(?P<slurm_job>[0-9]{1,20}(?:\[[0-9]*\])?\.[\w.-]{1,255})",
        # LSF: `job.<id>.<pid>.<time>`, where an array task's id has its index.
        r"lsf/[^/]{1,255}/job\.(?P<slurm_job>[0-9]{1,20}(?:\[[0-9]{1,10}\])?)(?:\.[0-9]{1,20}){0,3}",
        # Grid Engine: `<job>.<task>`.
        r"(?:UGE|AGE|sge)/(?P<slurm_job>[0-9]{1,20}\.[0-9]{1,10})",
        # systemd-nspawn, started as a service or by hand. A virtual machine's scope is no container.
        r"systemd-nspawn@(?P<container_name>[^/]{1,255})\.service",
        r"machine\.slice/machine-(?!qemu-)(?P<container_name>[^/]{1,255})\.scope",
        r"machine\.slice/(?!machine-|[^/]*[0-9a-f]{64})(?P<container_name>[^/]{1,255})\.scope/payload",
        # Nomad's exec and raw_exec drivers: `<allocation id>.<task>`, under cgroup v2 and v1.
        r"nomad\.slice/(?:(?:share|reserve)\.slice/)?[0-9a-f-]{36}\.(?P<container_name>[^/]{1,255})\.scope",
        r"nomad/(?:(?:share|reserve)/)?[0-9a-f-]{36}\.(?P<container_name>[^/]{1,255})",
        # LXC, LXD and Incus.
        r"(?:lxc\.payload[./]|lxc/)(?P<container_name>[\w.-]{1,255})",
    )
)
_SYSTEMD_ESCAPE = re.compile(r"\\x(2d|5b|5d)")
# Besides systemd's units: LXC, LXD and Incus; the tree that pam_cgfs gives each user; HTCondor's jobs.
_DELEGATED = re.compile(r".+\.(?:service|scope)|lxc(?:\.payload(?:\..+)?)?|user|htcondor")


class Placement(NamedTuple):
    """Where a cgroup path puts a process."""

    slurm_job: str = ""
    """Also a job of PBS, LSF or Grid Engine."""
    pod_uid: str = ""
    container_id: str = ""
    """64 hex digits, or the name of a plain containerd task."""
    inner_id: str = ""
    """A pod's container within that container, as under kind. It counts only if the kubelet's files know it."""
    user_made: bool = False
    """Whether a user could have named the container's cgroup. It is then never taken for a pod's."""
    slice_uid: int | None = None
    """The user in whose slice a rootless container runs. Its processes may have any of that user's subuids."""
    container_name: str = ""
    """Where the path holds the name itself: a Nomad task, or a container of LXC or systemd-nspawn."""


def parse(text: str) -> Placement:
    """Under cgroup v1 each hierarchy has a line, and most name no owner. The most specific line is used."""
    paths = dict.fromkeys(fields[2] for line in text.split("\n") if len(fields := line.split(":", 2)) == 3)
    return max(map(_place, paths), key=_weight, default=Placement())


def _weight(placement: Placement) -> tuple[bool, ...]:
    container = bool(placement.container_id or placement.container_name)
    return bool(placement.slurm_job), bool(placement.pod_uid), container and not placement.user_made, container


def _place(path: str) -> Placement:
    path = path.removesuffix(" (deleted)")
    if task := _CONTAINERD_TASK.fullmatch(path):
        return Placement(container_id=task["name"])
    # containerd may write `<slice>:<runtime>:<id>` for the last two levels.
    levels = re.split("[/:]", path)
    pod_uid = ""
    in_slurm = False
    for depth, level in enumerate(levels):
        if container := _CONTAINER.fullmatch(level):
            inner_id = "" if pod_uid else _pods_container(levels[depth + 1 :])
            return Placement(pod_uid=pod_uid, container_id=container["container_id"], inner_id=inner_id)
        if pod_uid:
            continue
        if named := _named(levels[depth:]):
            return named
        if in_slurm and (job := _SLURM_JOB.fullmatch(level)):
            return _user_made(levels[depth + 1 :])._replace(slurm_job=job["number"] or job["sluid"])
        if user := _USER_SLICE.fullmatch(level):
            return _user_made(levels[depth + 1 :], int(user["uid"]))
        if _SLURM_ROOT.fullmatch(level):
            in_slurm = True
        elif _DELEGATED.fullmatch(level) and not _RUNTIME_SERVICE.fullmatch(level):
            return _user_made(levels[depth + 1 :])
        elif pod := _POD.fullmatch(level):
            pod_uid = pod["uid"].replace("_", "-")
    return Placement(pod_uid=pod_uid)


def _named(levels: list[str]) -> Placement | None:
    path = _SYSTEMD_ESCAPE.sub(lambda code: chr(int(code[1], 16)), "/".join(levels))
    match = next(filter(None, (pattern.match(path) for pattern in _NAMED)), None)
    if not match:
        return None
    if match.lastgroup == "slurm_job":
        return _user_made(path[match.end() :].split("/"))._replace(slurm_job=match["slurm_job"])
    return Placement(container_name=match["container_name"])


def _pods_container(levels: list[str]) -> str:
    container = _CONTAINER.fullmatch(levels[-1]) if any(map(_POD.fullmatch, levels)) else None
    return container["container_id"] if container else ""


def _user_made(levels: list[str], slice_uid: int | None = None) -> Placement:
    """Rootless Docker and Podman, Podman as a service, and a container in a job. Under v1 the id can stand bare."""
    for level in levels:
        if _POD.fullmatch(level):
            break
        if container := _USERS_CONTAINER.fullmatch(level):
            return Placement(container_id=container["container_id"], user_made=True, slice_uid=slice_uid)
    return Placement()
