"""Whether a worker reads its GPUs one after another, or all at once."""

_QUICK_READ_SECONDS = 0.004
_LONGEST_PAUSE_READS = 256


class Pace:
    """Threads that pass Python's lock between cores cost CPU, and save time only if the driver makes them wait.

    So GPUs take turns for as long as each is quick. After a slow one, turns are tried again ever more rarely.
    """

    def __init__(self) -> None:
        self._pause_reads = self._reads_left = 0

    def begin_read(self) -> None:
        if self._reads_left:
            self._reads_left -= 1
        else:
            self._pause_reads //= 2

    @property
    def turn_seconds(self) -> float:
        """How long to wait for a GPU before starting on the next."""
        return 0.0 if self._reads_left else _QUICK_READ_SECONDS

    def note_slow_turn(self) -> None:
        self._pause_reads = self._reads_left = min(self._pause_reads * 2 + 2, _LONGEST_PAUSE_READS)
