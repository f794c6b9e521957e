"""Runs calls on other threads. All are daemon threads, so a call that hangs can be abandoned and cannot block the exit.

- `start`: one call, on a new thread.
- `WorkerThread`: calls in order, on one thread that stays.
- `BackgroundCall`: a call that is repeated and may hang, such as a read of /proc.
"""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakSet

from .errors import ClosedError, UserError

if TYPE_CHECKING:
    from io import FileIO
    from socket import socket

log = logging.getLogger(__name__)

T = TypeVar("T")
Closable = TypeVar("Closable", "FileIO", "socket")

_CLOSED_IN_FORKS: WeakSet[FileIO | socket] = WeakSet()

JOIN_SECONDS = 1.0
"""How long `close` waits for a thread before it abandons it."""


class ThreadLimitError(UserError):
    """The system allows this process no more threads."""


def start_thread(target: Callable[[], object], name: str) -> threading.Thread:
    """A running daemon thread. Raises ThreadLimitError."""
    thread = threading.Thread(target=target, name=name, daemon=True)
    try:
        thread.start()
    except RuntimeError:
        raise ThreadLimitError("cannot start a thread; raise the limit (ulimit -u, TasksMax or pids.max)") from None
    return thread


def join(thread: threading.Thread | None) -> None:
    """Wait for a thread that has been told to end, for at most JOIN_SECONDS."""
    if thread and thread is not threading.current_thread():
        thread.join(JOIN_SECONDS)


def close_in_forks(resource: Closable) -> Closable:
    """A forked child, such as a data loader, would otherwise keep our lock or our worker alive after we have gone."""
    _CLOSED_IN_FORKS.add(resource)
    return resource


def _close_after_fork() -> None:
    for resource in list(_CLOSED_IN_FORKS):
        resource.close()


os.register_at_fork(after_in_child=_close_after_fork)


def running_future() -> Future[Any]:
    """A future that cannot be cancelled, so one of its waiters cannot take the result away from the others."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


def _run(call: Callable[[], T], future: Future[T]) -> None:
    try:
        result = call()
    except Exception as error:
        future.set_exception(error)
    else:
        future.set_result(result)


def start(call: Callable[[], T], name: str = "call") -> Future[T]:
    """Run the call on a new thread. Raises ThreadLimitError."""
    future: Future[T] = running_future()
    start_thread(lambda: _run(call, future), name)
    return future


def start_or_run(call: Callable[[], T], name: str = "call") -> Future[T]:
    """Like `start`, but at the thread limit it runs the call before it returns. For a call with its own timeout."""
    try:
        return start(call, name)
    except ThreadLimitError:
        future: Future[T] = running_future()
        _run(call, future)
        return future


def all_or_nothing(call: Callable[[], object], undo: Callable[[], object]) -> None:
    """Runs the call on a thread, where Ctrl-C cannot cut it short. If our wait is interrupted, it is then undone."""
    future = running_future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    try:
        start_thread(run, "open")
        future.result()
    except BaseException:
        wait([future], JOIN_SECONDS)
        future.add_done_callback(lambda _: future.exception() or undo())
        raise


class WorkerThread:
    """One thread that runs calls in order. It starts at once, so a thread limit that is reached later is harmless."""

    def __init__(self, name: str) -> None:
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._closed = False
        self._thread = start_thread(self._serve, name)

    def submit(self, call: Callable[[], T]) -> Future[T]:
        """Raises ClosedError."""
        future: Future[T] = running_future()
        with self._lock:
            if self._closed:
                raise ClosedError(f"the {self._thread.name} thread has ended")
            self._calls.put((call, future))
        return future

    def close(self) -> None:
        """The calls that were already submitted still run."""
        with self._lock:
            self._closed = True
            self._calls.put(None)
        join(self._thread)

    def __enter__(self) -> WorkerThread:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _serve(self) -> None:
        while job := self._calls.get():
            _run(*job)
            del job  # or the last result would stay in memory until the next call


class BackgroundCall:
    """Runs one call at a time on a thread, for a source that may hang. The call stores its own result.

    After a call has taken longer than the timeout, `wait` does not wait again until a call has been quick. So a source
    that hangs costs one thread and delays one read.
    """

    def __init__(self, name: str, timeout_seconds: float = 1.0) -> None:
        self._name, self._timeout_seconds = name, timeout_seconds
        self._thread: threading.Thread | None = None
        self._timeout_at_seconds = 0.0
        self._was_slow = False
        self._could_not_start = False

    @property
    def busy(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def start(self, call: Callable[[], None]) -> None:
        """Does nothing while the last call still runs, or at the thread limit."""
        if self.busy:
            return
        self._timeout_at_seconds = time.monotonic() + self._timeout_seconds
        try:
            self._thread, self._could_not_start = start_thread(lambda: self._run(call), self._name), False
        except ThreadLimitError as error:
            self._thread, self._could_not_start = None, True
            log.warning("cannot read %s: %s", self._name, error)

    def wait(self, deadline_seconds: float) -> bool:
        """Whether the last call has run to its end. The deadline is monotonic."""
        if self._thread and not self._was_slow:
            self._thread.join(min(deadline_seconds, self._timeout_at_seconds) - time.monotonic())
        return not (self.busy or self._could_not_start)

    def close(self) -> None:
        """Wait for the last call, unless it is already overdue."""
        if self._thread:
            self._thread.join(self._timeout_at_seconds - time.monotonic())

    def _run(self, call: Callable[[], None]) -> None:
        try:
            call()
        except Exception:
            log.exception("reading %s failed", self._name)
        self._was_slow = time.monotonic() > self._timeout_at_seconds
