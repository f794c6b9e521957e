"""Names of pods and containers, from the files that the kubelet and the runtimes keep. Any call here can block.

No runtime's socket is used: whoever may ask it for a name may also start a privileged container.
"""

from __future__ import annotations

import json
import logging
import os
import re
import stat
from collections.abc import Collection, Iterator
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from .cgroups import Placement

log = logging.getLogger(__name__)

_MAX_FILE_BYTES = 4 * 2**20
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,252}")
# The kubelet cuts a file name at 255 bytes, which shortens the id.
_CONTAINER_LOG = re.compile(r"([a-z0-9.-]+)_([a-z0-9-]+)_([a-z0-9-]+)-([0-9a-f]{12,64})\.log")
_POD_LOGS = re.compile(r"([a-z0-9-]+)_([a-z0-9.-]+)_([0-9a-f-]{32,36})")
_SHORT_ID = 12
_DOCKER_SNAP = "var/snap/docker/common/var-lib-docker"
_REMAPPED = re.compile(r"[0-9]+\.[0-9]+")  # where Docker keeps its data under userns-remap
_PODMAN_DRIVERS = ("overlay", "btrfs", "zfs", "vfs")


class ContainerNames(NamedTuple):
    """The labels of an `Owner` that come from the kubelet's and the runtimes' files."""

    container: str
    namespace: str = ""
    pod: str = ""


class NameRequest(NamedTuple):
    """A container or pod whose names are needed."""

    placement: Placement
    home: str
    """Where the container's files are if it is rootless; empty if they are the system's."""


def ids_as_names(placement: Placement) -> ContainerNames:
    """What stands in for names that cannot be found."""
    container = placement.container_id
    return ContainerNames(
        placement.container_name or (container[:_SHORT_ID] if len(container) == 64 else container),
        pod=placement.pod_uid,
    )


def find_names(rootfs: Path, wanted: Collection[NameRequest]) -> Iterator[tuple[NameRequest, ContainerNames]]:
    files = _RuntimeFiles(rootfs)
    for one in wanted:
        # If this host's runtime knows the outer container, we are not inside it, and its inner cgroups prove nothing.
        outer = files.runtime_names(one) if one.placement.inner_id else None
        if names := outer or files.kubelet_names(one.placement) or files.runtime_names(one):
            yield one, names
        elif one.placement.pod_uid:
            log.warning(
                "a pod is shown by its uid: no name for it is in %s; in a container, mount the host's "
                "/var/log/containers and /var/log/pods under --path.rootfs",
                rootfs / "var/log",
            )


class _RuntimeFiles:
    """Reads each folder and index at most once."""

    def __init__(self, rootfs: Path) -> None:
        self._rootfs = rootfs
        self._documents: dict[Path, Any] = {}
        self._containers = {
            link[4][:_SHORT_ID]: (link[4], ContainerNames(container=link[3], namespace=link[2], pod=link[1]))
            for name in _list(rootfs / "var/log/containers")
            if (link := _CONTAINER_LOG.fullmatch(name))
        }
        self._pods = {pod[3]: pod for name in _list(rootfs / "var/log/pods") if (pod := _POD_LOGS.fullmatch(name))}

    def kubelet_names(self, placement: Placement) -> ContainerNames | None:
        if placement.user_made:
            return None
        for container_id in (placement.container_id, placement.inner_id):
            known_id, names = self._containers.get(container_id[:_SHORT_ID], ("", None))
            if names and container_id.startswith(known_id):
                return names
        if pod := self._pods.get(placement.pod_uid):
            # These folders hold no ids, so they name the container only if the pod has just one.
            containers = [name for name in _list(self._rootfs / "var/log/pods" / pod[0]) if _NAME.fullmatch(name)]
            container = containers[0] if len(containers) == 1 else ids_as_names(placement).container
            return ContainerNames(container, namespace=pod[1], pod=pod[2])
        return None

    def runtime_names(self, wanted: NameRequest) -> ContainerNames | None:
        if wanted.placement.pod_uid:
            return None
        # Outside a user's slice, the uid may be just the one that a container of the system's runs as.
        homes = [wanted.home] if wanted.placement.slice_uid else dict.fromkeys(("", wanted.home))
        names = (name for home in homes for name in self._candidates(home, wanted.placement.container_id))
        return next((ContainerNames(name) for name in names if isinstance(name, str) and _NAME.fullmatch(name)), None)

    def _candidates(self, home: str, container_id: str) -> Iterator[object]:
        if home:
            folder = self._rootfs / home.lstrip("/")
            data, config = folder / ".local/share", folder / ".config"
        else:
            data, config = self._rootfs / "var/lib", self._rootfs / "etc"
        moved = _get(self._json(config / "docker/daemon.json"), "data-root")
        docker = self._rootfs / moved.lstrip("/") if moved and isinstance(moved, str) else data / "docker"
        yield self._docker(docker, container_id)
        yield self._podman(data, container_id)
        yield self._nerdctl(data, container_id)
        if not home:
            yield self._docker(self._rootfs / _DOCKER_SNAP, container_id)
            yield from (
                self._docker(docker / name, container_id) for name in _list(docker) if _REMAPPED.fullmatch(name)
            )

    def _docker(self, root: Path, container_id: str) -> object:
        name = _get(_parse(root / "containers" / container_id / "config.v2.json"), "Name")
        return name.removeprefix("/") if isinstance(name, str) else None

    def _podman(self, data: Path, container_id: str) -> object:
        for driver, index in product(_PODMAN_DRIVERS, ("containers.json", "volatile-containers.json")):
            entries = self._json(data / f"containers/storage/{driver}-containers" / index)
            for entry in entries if isinstance(entries, list) else ():
                if _get(entry, "id") == container_id and isinstance(names := _get(entry, "names"), list) and names:
                    return names[0]
        return None

    def _nerdctl(self, data: Path, container_id: str) -> object:
        try:
            files = list(data.glob("nerdctl/*/names/*/*"))
        except (OSError, ValueError):
            return None
        return next((file.name for file in files if _read(file).strip() == container_id.encode()), None)

    def _json(self, path: Path) -> Any:
        if path not in self._documents:
            self._documents[path] = _parse(path)
        return self._documents[path]


def _get(document: object, key: str) -> object:
    return document.get(key) if isinstance(document, dict) else None


def _list(folder: Path) -> list[str]:
    try:
        return [entry.name for entry in folder.iterdir()]
    except (OSError, ValueError):
        return []


def _parse(path: Path) -> Any:
    try:
        return json.loads(_read(path))
    except (ValueError, RecursionError):
        return None


def _read(path: Path) -> bytes:
    """Empty for what is no plain file: in a user's home it could be a pipe, or a link to a device."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            return b""
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
            return file.read(_MAX_FILE_BYTES) or b""
    except (OSError, ValueError):
        return b""
