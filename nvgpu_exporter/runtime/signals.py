"""Signals as messages, for a main thread that only waits."""

from __future__ import annotations

import os
import select
import signal


class Signals:
    """The kernel may hand a signal to any thread, as when two come at once. Python then runs no handler until the
    main thread wakes, so a handler that fills a queue is not enough. Any thread writes to the wakeup pipe.
    """

    def __init__(self, *numbers: int) -> None:
        self._read_end, self._write_end = os.pipe()
        os.set_blocking(self._write_end, False)
        signal.set_wakeup_fd(self._write_end, warn_on_full_buffer=False)
        for number in numbers:
            signal.signal(number, lambda *_: None)

    def put(self, number: int) -> None:
        """From any thread; 0 to 255."""
        os.write(self._write_end, bytes([number]))

    def get(self, timeout_seconds: float | None = None) -> int | None:
        ready, _, _ = select.select([self._read_end], [], [], timeout_seconds)
        return os.read(self._read_end, 1)[0] if ready else None
