"""One worker process, as its parent sees it: what it was asked, what it answered, and how it ended."""

from __future__ import annotations

import logging
import os
import pickle
import re
import select
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..model.raw import Driver, DriverState, RawGpu, XidEvent
from .wire import GPU_FRAME, XID_FRAME, DriverAnswer, GpuAnswer, Inbox, Request, Setup, encode

log = logging.getLogger(__name__)

EXIT_SECONDS = 1.5
"""How long a worker may take to shut NVML down before it is killed."""
_STDERR_BYTES = 1 << 14
# `-c` puts the working folder first on the path, where anybody's `pynvml.py` could lie; ours replaces it.
_START = (
    "import sys; sys.path = [p for p in sys.path if p] + [sys.argv[2]]; "
    "from nvgpu_exporter.isolation.worker import main; main()"
)


class _Asked(NamedTuple):
    request: Request
    deadline: float


class Child:
    """All of its state is guarded by `changed`, which is notified when there is something to act on."""

    def __init__(self, setup: Setup, changed: threading.Condition, on_xid: Callable[[XidEvent], None]) -> None:
        self._changed, self._on_xid = changed, on_xid
        self.driver: Driver | None = None
        """Its latest word on the driver."""
        self.answers: dict[int, RawGpu] = {}
        """To the latest request only: a late answer is stale."""
        self.ended = self.reaped = self.survived_kill = self.died_listening = False
        self.culprit: int | None = None
        """The GPU on whose thread it crashed."""
        self.skipped: frozenset[int] = frozenset()
        """What the latest request left out."""
        self._thread_ids: tuple[int | None, ...] = ()
        self._side_call_seconds: dict[int, float] = {}
        self._number = 0
        self._driver_calls: list[_Asked] = []
        self._gpu_calls: dict[int, _Asked] = {}
        self._connection, theirs = socket.socketpair()
        with theirs:
            try:
                self._process = subprocess.Popen(
                    [sys.executable, "-c", _START, str(theirs.fileno()), str(Path(__file__).parents[2])],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                    # The newest library would otherwise list MPS domains in place of GPUs.
                    env={name: value for name, value in os.environ.items() if name != "NVML_MPS_DEVICE_ENUMERATION"},
                )
            except OSError:
                self._connection.close()
                raise
        try:
            threading.Thread(target=self._watch, args=(setup,), name="worker-pipe", daemon=True).start()
        except RuntimeError as error:  # at the limit on threads; the worker has not touched the driver yet
            with self._connection, self._process:
                self._process.kill()
            raise OSError(error) from error

    def ask(
        self,
        skip: frozenset[int],
        deadline: float,
        *,
        spared: frozenset[tuple[int, str]] = frozenset(),
        identity_only: bool = False,
        one_by_one: bool = False,
    ) -> None:
        self._number += 1
        self.answers, self.skipped = {}, skip
        request = Request(self._number, skip, spared, identity_only, one_by_one)
        self._driver_calls.append(_Asked(request, deadline))
        with suppress(OSError):  # it has ended, which its watcher will say
            self._connection.send(encode(request), socket.MSG_DONTWAIT)

    @property
    def driver_answered(self) -> bool:
        return not self._driver_calls

    @property
    def answered(self) -> bool:
        """Whether all that the latest request asked for is here."""
        return self.driver_answered and all(asked.request.number < self._number for asked in self._gpu_calls.values())

    @property
    def driver_deadline(self) -> float | None:
        """When the call that names no GPU was due, if one is in flight."""
        return self._driver_calls[-1].deadline if self._driver_calls else None

    @property
    def gpu_deadlines(self) -> dict[int, float]:
        return {position: asked.deadline for position, asked in self._gpu_calls.items()}

    @property
    def side_call_seconds(self) -> float:
        return max(self._side_call_seconds.values(), default=0.0)

    def surviving_gpu_calls(self) -> list[int]:
        """After SIGKILL, only the threads that are stuck in the kernel are left."""
        threads = Path(f"/proc/{self._process.pid}/task")
        return [position for position in self._gpu_calls if (threads / str(self._thread_ids[position])).exists()]

    def stop(self) -> None:
        """Returns at once. The worker sees its pipe close, and is killed if it does not then exit."""
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)

    def _watch(self, setup: Setup) -> None:
        process = self._process
        assert process.stdin and process.stderr
        with suppress(OSError), process.stdin:
            process.stdin.write(pickle.dumps(setup))
        try:
            last_words = self._listen(process.stderr.fileno())
        except Exception:  # a worker that nobody listens to would never be replaced
            log.exception("the worker sent what cannot be understood")
            last_words = ""
        with self._changed:
            if blamed := re.search(rf"in {GPU_FRAME}(\d+)", last_words):
                self.culprit = int(blamed[1])
            self.ended, self.died_listening = True, f"in {XID_FRAME}" in last_words
            self._connection.close()
            self._changed.notify_all()
        if last_words:
            log.debug("a worker's last words: %s", last_words)
        if not self._exits():
            process.kill()
        if not self._exits():
            with self._changed:
                self.survived_kill = True
                self._changed.notify_all()
            process.wait()  # for as long as it is stuck in the kernel; it counts against the limit on children
        process.stderr.close()
        with self._changed:
            self.reaped = True
            self._changed.notify_all()

    def _exits(self) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_SECONDS)
        return self._process.returncode is not None

    def _listen(self, stderr: int) -> str:
        """Take messages until the pipe closes, and return the end of the worker's stderr."""
        inbox, tail = Inbox(self._connection), b""
        poller = select.poll()
        poller.register(self._connection, select.POLLIN)
        poller.register(stderr, select.POLLIN)
        while True:
            ready = dict(poller.poll())
            if stderr in ready:
                if data := os.read(stderr, 1 << 16):
                    tail = (tail + data)[-_STDERR_BYTES:]
                else:
                    poller.unregister(stderr)
            if self._connection.fileno() in ready:
                if (messages := inbox.receive()) is None:
                    return tail.decode(errors="replace")
                for message in messages:
                    self._take(message)

    def _take(self, message: object) -> None:
        if isinstance(message, XidEvent):
            self._on_xid(message)
            return
        with self._changed:
            if isinstance(message, DriverAnswer):
                self.driver, self._thread_ids = message.driver, message.thread_ids
                asked = self._driver_calls.pop(0)
                for position in range(message.driver.device_count or 0):
                    if position not in asked.request.skip:
                        self._gpu_calls[position] = asked
                if asked.request.skip:  # with another count, the wrong GPUs may have been left out
                    self._changed.notify_all()
            elif isinstance(message, GpuAnswer):
                position = message.gpu.index
                self._side_call_seconds[position] = message.side_call_seconds
                if self._gpu_calls[position].request.number == message.number:
                    del self._gpu_calls[position]
                if message.number == self._number:
                    self.answers[position] = message.gpu
            if self.answered or (self.driver and self.driver.state is DriverState.DOWN):
                self._changed.notify_all()
