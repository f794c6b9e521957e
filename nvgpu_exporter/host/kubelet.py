"""Which containers the kubelet has given each GPU."""

from __future__ import annotations

import logging
import math
import os
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..model import Allocation
from ..model.raw import RawGpu
from ..runtime.errors import UserError, import_extra
from . import timeouts
from .devices import KnownGpus, devices_by_kubelet_id, find_device, is_replica, plain_id

log = logging.getLogger(__name__)

USUAL_SOCKET = "var/lib/kubelet/pod-resources/kubelet.sock"
FRESH_SECONDS = 1.0
"""How long an answer is reused. The kubelet's rate limit is shared with every other client on the node."""


class _KubeletAnswer(NamedTuple):
    at_seconds: float
    held: Sequence[tuple[str, Allocation]] | None
    """None if it failed."""


class Kubelet:
    """A client of the kubelet's pod-resources socket that never blocks a read past its deadline."""

    def __init__(self, socket: Path, expected: bool) -> None:
        """A socket that is not `expected` is no source until it has been seen."""
        self.in_use = expected
        self._socket = socket
        self._background = timeouts.background_call("the kubelet")
        self._answer = _KubeletAnswer(-math.inf, None)
        self._gpus = KnownGpus()
        self._replicas: Mapping[str, int] = {}
        """How many each shared device has. A device that is no longer offered, as when it is sick, keeps its count."""

    def ask(self) -> None:
        """Starts the call, so that it runs beside the reading of /proc."""
        if time.monotonic() - self._answer.at_seconds > FRESH_SECONDS:
            self._background.start(self._call)

    def allocations(self, gpus: Sequence[RawGpu], deadline_seconds: float) -> dict[str, tuple[Allocation, ...]] | None:
        """None if the kubelet has not answered."""
        if not self._background.wait(deadline_seconds):
            if self.in_use:
                log.warning("the kubelet at %s did not answer in time; allocations are left out", self._socket)
            return None
        by_id = devices_by_kubelet_id(self._gpus.update(gpus))
        if self._answer.held is None:
            return None
        by_gpu: dict[str, dict[Allocation, None]] = {gpu.uuid: {} for gpu in gpus if gpu.uuid}
        for device_id, allocation in self._answer.held:
            if device := find_device(by_id, device_id):
                by_gpu.setdefault(device.uuid, {})[replace(allocation, gpu_instance=device.gpu_instance)] = None
        return {uuid: tuple(allocations) for uuid, allocations in by_gpu.items()}

    def close(self) -> None:
        self._background.close()

    def _call(self) -> None:
        held = None
        try:
            held = self._list()
        except (OSError, UserError) as error:
            cause = getattr(error, "strerror", None) or error
            cure = "; only root may open it" if isinstance(error, PermissionError) else ""
            message = "cannot ask the kubelet at %s which pods hold GPUs: %s%s"
            log.warning(message, self._socket, cause, cure, extra={"once": (message, type(error))})
        finally:
            self._answer = _KubeletAnswer(time.monotonic(), held)

    def _list(self) -> list[tuple[str, Allocation]] | None:
        try:
            self._socket.stat()
        except (FileNotFoundError, NotADirectoryError):
            if not self.in_use:
                return None
            raise
        except PermissionError:
            self.in_use = True
            raise
        self.in_use = True
        # We only ever fork to exec the worker. gRPC's fork handlers would stall that, and write to the log.
        os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
        client = import_extra(f"{__package__}.pod_resources", "kubernetes")
        held = dict.fromkeys(client.list_devices(self._socket))
        if any(is_replica(name) for name, _ in held):
            with suppress(ConnectionError):  # a kubelet before 1.23 may lack the method
                offered = set(filter(is_replica, client.list_offered_devices(self._socket)))
                self._replicas = {**self._replicas, **Counter(map(plain_id, offered))}
        taken = Counter((plain_id(name), allocation, is_replica(name)) for name, allocation in held)
        return [
            (name, replace(allocation, share_ratio=self._share(name, count)) if are_replicas else allocation)
            for (name, allocation, are_replicas), count in taken.items()
        ]

    def _share(self, device_id: str, replicas: int) -> float | None:
        return min(replicas / self._replicas[device_id], 1.0) if device_id in self._replicas else None
