"""What the supervisor and its worker say to each other."""

from __future__ import annotations

import pickle
import socket
from typing import Any, NamedTuple

from ..model.raw import Driver, RawGpu, processes_of

GPU_FRAME = "reading_gpu_"
"""Each GPU's threads run under a function of this name plus its index, so a crash's traceback names the GPU."""
XID_FRAME = "listening_for_xids"
_HEADER_BYTES = 4


class Setup(NamedTuple):
    groups: frozenset[str]
    budget_seconds: float
    """How long the supervisor waits for a GPU."""
    scenario: Any = None
    """A `sim.world.Scenario`, or None for the real driver."""


class Request(NamedTuple):
    number: int
    skip: frozenset[int]
    spared: frozenset[tuple[int, str]]
    """GPUs, and groups not to ask of them."""
    identity_only: bool
    """Only open the GPUs and listen for their Xids."""
    one_by_one: bool
    """So that a death which leaves no traceback still points at a GPU."""


class DriverAnswer(NamedTuple):
    number: int
    driver: Driver
    thread_ids: tuple[int | None, ...]
    """The kernel's id of each GPU's thread."""


class GpuAnswer(NamedTuple):
    number: int
    gpu: RawGpu
    side_call_seconds: float
    """How long the oldest call that no read waits for has been in flight."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Plain tuples are pickled several times quicker than named ones, and there may be hundreds of processes."""
        rows = self.gpu.processes and list(map(tuple, self.gpu.processes))
        return _gpu_answer, (self.number, self.gpu._replace(processes=rows), self.side_call_seconds)  # type: ignore[arg-type]


def _gpu_answer(number: int, gpu: RawGpu, side_call_seconds: float) -> GpuAnswer:
    if gpu.processes:
        gpu = gpu._replace(processes=processes_of(gpu.processes))
    return GpuAnswer(number, gpu, side_call_seconds)


def encode(message: object) -> bytes:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return len(body).to_bytes(_HEADER_BYTES, "big") + body


class Inbox:
    """Cuts a socket's bytes into messages."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._buffer = bytearray()

    def receive(self) -> list[object] | None:
        """The messages that one read completes, or None once the other end has gone."""
        try:
            data = self._connection.recv(1 << 16)
        except OSError:
            return None
        if not data:
            return None
        buffer, messages = self._buffer, []
        buffer += data
        while len(buffer) >= (end := _HEADER_BYTES + int.from_bytes(buffer[:_HEADER_BYTES], "big")):
            messages.append(pickle.loads(buffer[_HEADER_BYTES:end]))
            del buffer[:end]
        return messages
