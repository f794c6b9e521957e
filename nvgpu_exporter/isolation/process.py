"""One worker process, as its parent sees it. It turns what the process does into events."""

from __future__ import annotations

import logging
import os
import pickle
import re
import select
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ..model.messages import GPU_FRAME, XID_FRAME, Answer, ReadRequest, Setup
from ..model.raw import XidEvent
from ..runtime.threads import ThreadLimitError, close_in_forks, start_thread
from . import wire
from .states import Answered, Died, Event, Exited, SurvivedKill

log = logging.getLogger(__name__)

KILL_SECONDS = 1.0
"""How long a killed process may take to go. One that stays is stuck in the kernel."""
_STDERR_BYTES = 1 << 14
# The worker loads the parent's copy of this package, whatever else is installed. It searches the parent's folders
# too, but never the working folder, where anybody's `pynvml.py` could lie.
_START = """import sys; sys.path = [folder for folder in sys.path if folder] + sys.argv[3:]
from importlib.util import module_from_spec, spec_from_file_location
spec = spec_from_file_location("nvgpu_exporter", sys.argv[2])
spec.loader.exec_module(sys.modules.setdefault(spec.name, module_from_spec(spec)))
from nvgpu_exporter.isolation.worker import main; main()""".replace("\n", "; ")


class WorkerProcess:
    """Starts a worker, and watches it on a thread. Raises OSError at a limit on processes, threads or files."""

    def __init__(
        self, number: int, setup: Setup, report: Callable[[Event], None], on_xid: Callable[[XidEvent], None]
    ) -> None:
        self._number, self._report, self._on_xid = number, report, on_xid
        self._traced_index: int | None = None
        self._connection, theirs = socket.socketpair()
        close_in_forks(self._connection)
        folders = [folder for folder in sys.path if isinstance(folder, str) and not _is_working_folder(folder)]
        package = str(Path(__file__).parents[1] / "__init__.py")
        with theirs:
            try:
                self._process = subprocess.Popen(
                    [sys.executable, "-c", _START, str(theirs.fileno()), package, *folders],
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
            self.thread = start_thread(lambda: self._watch(setup), "worker-pipe")
        except ThreadLimitError as error:  # the worker has not touched the driver yet
            with self._connection, self._process:
                self._process.kill()
            raise OSError(error) from error

    def send(self, request: ReadRequest) -> None:
        with suppress(OSError):  # it has ended, and its thread will report that
            self._connection.send(wire.encode(request), socket.MSG_DONTWAIT)

    def stop(self) -> None:
        """Returns at once. The worker sees its pipe close, and is killed if it does not then exit."""
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)

    def _watch(self, setup: Setup) -> None:
        process = self._process
        assert process.stdin and process.stderr
        with suppress(OSError), process.stdin:
            process.stdin.write(pickle.dumps(setup))
        stderr_tail = bytearray()
        try:
            self._receive(process.stderr.fileno(), stderr_tail)
        except Exception:  # a worker that nobody listens to would never be replaced
            log.exception("the worker sent what cannot be understood")
        self.stop()
        if not self._exits(wire.SHUTDOWN_SECONDS + KILL_SECONDS):
            process.kill()
        self._report(self._cause_of_death(stderr_tail.decode(errors="replace").strip()))
        if process.returncode in (None, wire.EXIT_SHUTDOWN_UNFINISHED):
            log.warning("NVML did not shut down in time (at most %g s), so its worker was ended", wire.SHUTDOWN_SECONDS)
        if not self._exits(KILL_SECONDS):
            self._report(SurvivedKill(self._number))
            process.wait()
        process.stderr.close()
        self._report(Exited(self._number))
        self._connection.close()

    def _exits(self, seconds: float) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return self._process.returncode is not None

    def _cause_of_death(self, stderr_tail: str) -> Died:
        """Only a fatal signal inside a call, or an exit by the library itself, is a GPU's doing."""
        crash, status = stderr_tail.partition("Fatal Python error")[2], self._process.returncode
        if frame := re.search(rf"in {GPU_FRAME}(\d+)", crash):
            return Died(self._number, stderr_tail, culprit=int(frame[1]))
        is_ours = status in (wire.EXIT_STOPPED, wire.EXIT_SHUTDOWN_UNFINISHED, wire.EXIT_BUG)
        by_library = status is not None and status >= 0 and not is_ours and "Traceback" not in stderr_tail
        detail = stderr_tail or (f"signal {-status}" if status and status < 0 else f"exit status {status}")
        return Died(self._number, detail, self._traced_index if by_library else None, XID_FRAME in crash)

    def _receive(self, stderr: int, stderr_tail: bytearray) -> None:
        inbox, poller = wire.Inbox(self._connection), select.poll()
        poller.register(self._connection, select.POLLIN)
        poller.register(stderr, select.POLLIN)
        while True:
            ready = dict(poller.poll())
            if stderr in ready:
                if data := os.read(stderr, 1 << 16):
                    stderr_tail[:] = (stderr_tail + data)[-_STDERR_BYTES:]
                else:
                    poller.unregister(stderr)
            if self._connection.fileno() in ready:
                if (messages := inbox.receive()) is None:
                    return
                for message in messages:
                    if isinstance(message, XidEvent):
                        self._on_xid(message)
                    else:
                        self._traced_index = message if isinstance(message, int) else None
                        if isinstance(message, Answer):
                            self._report(Answered(self._number, message))


def _is_working_folder(folder: str) -> bool:
    try:
        return Path(folder).samefile(".")
    except OSError:
        return True
