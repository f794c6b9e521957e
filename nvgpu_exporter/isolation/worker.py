"""The child process. Its main thread only watches the pipe; a driver thread and a thread per GPU call NVML."""

from __future__ import annotations

import faulthandler
import os
import pickle
import resource
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from types import FunctionType

from ..catalogue import READINGS
from ..nvml.driver import DriverSession
from ..nvml.gpm import GpmTurn
from ..nvml.gpu import GpuReader, Shared
from ..nvml.table import Table
from ..nvml.xids import XidListener
from .pace import Pace
from .wire import GPU_FRAME, XID_FRAME, DriverAnswer, GpuAnswer, Inbox, Request, Setup, encode

_FINISH_SECONDS = 0.5  # for calls in flight, before NVML is shut down under them
_SHUTDOWN_SECONDS = 1.2


def _call(target: Callable[[], None]) -> None:
    target()


def _start_thread(frame_name: str, target: Callable[[], None]) -> threading.Thread:
    named = FunctionType(_call.__code__.replace(co_name=frame_name), {})
    thread = threading.Thread(target=named, args=(target,), name=frame_name, daemon=True)
    thread.start()
    return thread


class _GpuThread:
    def __init__(self, position: int, shared: Shared, send: Callable[[object], None]) -> None:
        start_thread = partial(_start_thread, f"{GPU_FRAME}{position}")
        self._position, self._send = position, send
        self._requests: SimpleQueue[tuple[Request, threading.Event | None] | None] = SimpleQueue()
        self._reader = GpuReader(position, shared, start_thread)
        self.thread = start_thread(self._serve)

    def read(self, request: Request, wait_seconds: float) -> bool:
        """False if it was waited for in vain."""
        done = threading.Event() if wait_seconds else None
        self._requests.put((request, done))
        return done is None or done.wait(wait_seconds)

    def ask_to_stop(self) -> None:
        self._requests.put(None)

    def _serve(self) -> None:
        while work := self._requests.get():
            request, done = work
            spared = {group for position, group in request.spared if position == self._position}
            gpu = self._reader.read(spared, identity_only=request.identity_only)
            self._send(GpuAnswer(request.number, gpu, self._reader.side_call_seconds))
            if done:
                done.set()
        with suppress(Exception):
            self._reader.close()


class Worker:
    def __init__(self, connection: socket.socket, setup: Setup) -> None:
        self._connection, self._setup = connection, setup
        self._send_lock = threading.Lock()
        self._requests: SimpleQueue[Request | None] = SimpleQueue()
        self._session = DriverSession()
        self._shared: Shared | None = None
        self._gpus: list[_GpuThread] = []
        self._pace = Pace()

    def run(self) -> None:
        """Until the pipe closes, which it also does when the parent is killed."""
        driver_thread = threading.Thread(target=self._serve_driver, name="driver", daemon=True)
        driver_thread.start()
        inbox = Inbox(self._connection)
        while (messages := inbox.receive()) is not None:
            for message in messages:
                if isinstance(message, Request):
                    self._requests.put(message)
        self._requests.put(None)
        driver_thread.join(_SHUTDOWN_SECONDS)

    def _send(self, message: object) -> None:
        data = encode(message)
        with self._send_lock, suppress(OSError):
            self._connection.sendall(data)

    def _serve_driver(self) -> None:
        while request := self._requests.get():
            driver = self._session.state()
            if driver.device_count is not None:
                shared = self._shared = self._shared or self._share()
                while len(self._gpus) < driver.device_count:
                    self._gpus.append(_GpuThread(len(self._gpus), shared, self._send))
            self._send(DriverAnswer(request.number, driver, tuple(gpu.thread.native_id for gpu in self._gpus)))
            self._start_reads(request, driver.device_count or 0)
        self._shut_down()

    def _start_reads(self, request: Request, count: int) -> None:
        self._pace.begin_read()
        for position, gpu in enumerate(self._gpus[:count]):
            if position in request.skip:
                continue
            if request.one_by_one:
                gpu.read(request, self._setup.budget_seconds / 10)
            elif not gpu.read(request, self._pace.turn_seconds):
                self._pace.note_slow_turn()

    def _share(self) -> Shared:
        groups, budget_seconds, _ = self._setup
        table = Table((row for row in READINGS if row.group in groups), self._session.version)
        xids = XidListener(self._send, partial(_start_thread, XID_FRAME)) if "xids" in groups else None
        return Shared(groups, budget_seconds, table, GpmTurn(budget_seconds / 10), xids)

    def _shut_down(self) -> None:
        """Ending without this has frozen GPUs in MIG mode."""
        deadline = time.monotonic() + _FINISH_SECONDS
        xids = self._shared.xids if self._shared else None
        if xids:
            xids.ask_to_stop()
        for gpu in self._gpus:
            gpu.ask_to_stop()
        for gpu in self._gpus:
            gpu.thread.join(max(0, deadline - time.monotonic()))
        if xids:
            xids.wait_until_stopped(deadline + _FINISH_SECONDS / 2 - time.monotonic())
        with suppress(Exception):
            self._session.close()


def _die(failure: threading.ExceptHookArgs) -> None:
    """A thread that has died would look stuck for ever. The traceback names its GPU, as a crash's does."""
    sys.__excepthook__(failure.exc_type, failure.exc_value or failure.exc_type(), failure.exc_traceback)
    os._exit(1)


def main() -> None:
    connection = socket.socket(fileno=int(sys.argv[1]))
    # With all threads shown, every GPU has a call in flight and none stands out.
    faulthandler.enable(all_threads=False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.excepthook = _die
    for meant_for_the_parent in (signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(meant_for_the_parent, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: connection.shutdown(socket.SHUT_RD))
    setup: Setup = pickle.load(sys.stdin.buffer)
    if setup.scenario is not None:
        from ..sim.library import install

        install(setup.scenario)
    Worker(connection, setup).run()
    os._exit(0)  # a normal exit could wait on the library's own exit handlers
