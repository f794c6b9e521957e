"""Signals as messages, for a main thread that only waits."""

from __future__ import annotations

import os
import select
import signal

SERVICE_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
"""Those that a long-running command handles. By default each of them ends a process, or is lost if that is pid 1."""


def hold_service_signals() -> None:
    """Make the kernel keep these signals until a `SignalQueue` takes them. Call it before any slow import."""
    signal.pthread_sigmask(signal.SIG_BLOCK, SERVICE_SIGNALS)


class SignalQueue:
    """The signals that have arrived, in order. It installs their handlers, so only the main thread may create it.

    The kernel may give a signal to any thread, and Python runs its handler only when the main thread wakes. So this
    uses the wakeup pipe, which any thread writes to, and handlers that do nothing.
    """

    def __init__(self) -> None:
        self._read_end, self._write_end = os.pipe()
        os.set_blocking(self._write_end, False)
        signal.set_wakeup_fd(self._write_end, warn_on_full_buffer=False)
        for number in SERVICE_SIGNALS:
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SERVICE_SIGNALS)

    def put(self, number: int) -> None:
        """Add a number from 0 to 255, from any thread."""
        os.write(self._write_end, bytes([number]))

    def get(self, timeout_seconds: float | None = None) -> int | None:
        ready, _, _ = select.select([self._read_end], [], [], timeout_seconds)
        return os.read(self._read_end, 1)[0] if ready else None
