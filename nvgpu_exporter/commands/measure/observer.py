"""The process that measures. Whatever becomes of it, the command runs and gets a summary."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

from ...host.procfs import age_seconds, read_stat
from ...measuring.result import Ending, Measurement, patience_seconds, unmeasured
from ...runtime.errors import UserError
from ...settings.monitor import SamplerSettings

_START_SECONDS = 0.9
"""The command starts by this age of our process, even if the driver has not answered."""
_LEAST_WAIT_SECONDS = 0.3
_MOST_SLOWDOWN = 20.0
"""A process that is older than this many times its CPU time has its age from a shell that ended with `exec`."""
_CLOSE_SECONDS = 1.0
_READY = "ready"


class Observer:
    """Our side of it. It is a fork, so this process must have only one thread."""

    def __init__(self, settings: SamplerSettings) -> None:
        self._timeout_seconds = patience_seconds(settings.read_timeout)
        self._result: Measurement | None = None
        self._connection, theirs = Pipe()
        parent_pid = os.getpid()
        with theirs:
            try:
                if os.fork() == 0:
                    try:
                        _observe(theirs, settings, parent_pid)
                    finally:
                        os._exit(0)
            except OSError as error:
                self._result = unmeasured(f"no process could be started for it ({error.strerror})")

    def wait_until_ready(self) -> None:
        """Raises UserError for a bad setting, such as a file that is missing."""
        stat = read_stat(Path("/proc"), os.getpid())
        # On a machine so busy that our own start was slow, the observer gets longer too.
        slowdown = age_seconds(stat) / time.process_time() if stat else 1.0
        seconds = max(_START_SECONDS - time.process_time(), _LEAST_WAIT_SECONDS)
        seconds *= slowdown if 1 < slowdown < _MOST_SLOWDOWN else 1
        if isinstance(message := self._receive(seconds), UserError):
            raise message

    def tell_start(self, at: float, unix_seconds: float, pid: int) -> None:
        with suppress(OSError):
            self._connection.send((at, unix_seconds, pid))

    def result(self, ended_at: float, exit_status: int) -> Measurement:
        with suppress(OSError):
            self._connection.send(Ending(ended_at, exit_status, exit_status != 0))
        while not self._result:
            if (message := self._receive(ended_at + self._timeout_seconds - time.monotonic())) is None:
                return unmeasured("the reads did not end in time")
            if isinstance(message, UserError):
                return unmeasured(message)
        return self._result

    def close(self) -> None:
        """Gives it a moment to shut NVML down, since the end of a job or a container kills it."""
        self._receive(_CLOSE_SECONDS)

    def _receive(self, seconds: float) -> object:
        try:
            message = self._connection.recv() if self._connection.poll(max(seconds, 0)) else None
        except (OSError, EOFError):
            message = unmeasured("the process that measures was killed, or has crashed")
        if isinstance(message, Measurement):
            self._result = self._result or message
        return message


def _observe(connection: Connection, settings: SamplerSettings, parent_pid: int) -> None:
    """It leaves the terminal, and takes no signal that is meant for the job. It ends when its pipe closes."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT})
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    for descriptor in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    os.closerange(3, connection.fileno())
    os.closerange(connection.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
    try:
        from ...health.problems import Now
        from ...wiring.measuring import open_meter

        with open_meter(settings, parent_pid) as meter:
            meter.prepare()
            connection.send(_READY)
            at, unix_seconds, pid = connection.recv()
            run = meter.follow(Now(at, unix_seconds), pid, lambda seconds: _ending(connection, seconds))
            connection.send(run)
    except UserError as error:
        connection.send(error)
    except Exception as error:
        connection.send(unmeasured(error))


def _ending(connection: Connection, seconds: float) -> Ending | None:
    return connection.recv() if connection.poll(seconds) else None
