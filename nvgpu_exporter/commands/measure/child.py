"""Runs the command as a shell would, and gives it each signal once."""

from __future__ import annotations

import ctypes
import errno
import os
import re
import shutil
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from ...runtime.errors import UserError
from ...runtime.logs import printable

_NOT_EXECUTABLE, _NOT_FOUND = 126, 127
_PR_SET_CHILD_SUBREAPER = 36
_SI_KERNEL = 0x80
_JOB_CONTROL = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGCONT}
_HELD = signal.valid_signals() - _JOB_CONTROL - {signal.SIGKILL, signal.SIGSTOP}
"""Those of job control stop and continue us together with the command, as the shell expects."""
_FROM_KEYS = (signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH)
_SWEEP_SECONDS = 0.1
"""Slurm and systemd signal a job's processes one after another."""


class Child:
    """The command. It has our process group, and so our terminal. This process must have only one thread."""

    def __init__(self, command: Sequence[str]) -> None:
        # An orphan becomes our child, so that it can still be told from other people's processes.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # ignoring it would lose the exit status
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _HELD)
        try:
            self.pid = os.fork()
        except OSError as error:
            raise UserError(f"cannot start {command[0]}: {error.strerror}") from None
        if self.pid == 0:
            try:
                signal.signal(signal.SIGCHLD, on_child)
                _execute(command, mask)
            finally:
                os._exit(_NOT_EXECUTABLE)
        self._witness = _Witness()
        self._was_interrupted = self._died_of_interrupt = False

    def wait(self) -> int:
        """The exit status, as a shell gives it."""
        while True:
            info = signal.sigwaitinfo(_HELD)
            if info.si_signo != signal.SIGCHLD:
                self._pass_on(info)
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.pid:
                    code = os.waitstatus_to_exitcode(ended[1])
                    self._died_of_interrupt = code == -signal.SIGINT
                    self._witness.close()
                    return code if code >= 0 else 128 - code

    def repeat_interrupt(self) -> None:
        """A shell ends its script or loop at Ctrl-C only if its child has died of that signal."""
        if self._was_interrupted and self._died_of_interrupt:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
            signal.raise_signal(signal.SIGINT)

    def _pass_on(self, info: signal.struct_siginfo) -> None:
        """Unless the command has got it too: a second Ctrl-C or SIGTERM often cuts a checkpoint short."""
        number = info.si_signo
        if info.si_code == _SI_KERNEL and number in _FROM_KEYS:
            self._was_interrupted |= number == signal.SIGINT
            went_to_all = True
        else:
            time.sleep(_SWEEP_SECONDS)
            went_to_all = self._witness.has(number)
        if went_to_all:
            signal.sigtimedwait([number], 0)  # `timeout` signals us, and then our group
            self._witness.close()
            self._witness = _Witness()
        with suppress(OSError):
            if not went_to_all or os.getpgid(self.pid) != os.getpgrp():
                os.kill(self.pid, number)


class _Witness:
    """An idle process in our group that blocks every signal. One that is pending there was not sent to us alone.

    It is `cat`, so that `pkill nvgpu-exporter` does not reach it. Without it, every signal is passed on.
    """

    def __init__(self) -> None:
        self._pid = self._pipe = 0
        with suppress(OSError):
            reading, self._pipe = os.pipe()
            silenced = [(os.POSIX_SPAWN_OPEN, each, os.devnull, os.O_WRONLY, 0) for each in (1, 2)]
            with os.fdopen(reading, "rb"):
                actions = [(os.POSIX_SPAWN_DUP2, reading, 0), *silenced]
                self._pid = os.posix_spawnp("cat", ["cat"], {}, file_actions=actions)

    def has(self, number: int) -> bool:
        with suppress(OSError):
            pending = re.search(r"^ShdPnd:\s*(\w+)", Path(f"/proc/{self._pid}/status").read_text(), re.MULTILINE)
            return bool(pending and int(pending[1], 16) >> (number - 1) & 1)
        return False

    def close(self) -> None:
        if self._pipe:
            os.close(self._pipe)


def _execute(command: Sequence[str], mask: set[int | signal.Signals]) -> NoReturn:
    """Undoes what Python has done to this process: its signals, and the LC_CTYPE that it sets in the C locale."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    with suppress(OSError):
        if b"\0LC_CTYPE=" not in b"\0" + Path("/proc/self/environ").read_bytes():
            os.environ.pop("LC_CTYPE", None)
    try:
        try:
            if not command[0]:
                raise FileNotFoundError(errno.ENOENT, "")
            os.execvp(command[0], list(command))
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            os.execv("/bin/sh", ["sh", shutil.which(command[0]) or command[0], *command[1:]])  # a script with no #!
    except OSError as error:
        is_missing = error.errno in (errno.ENOENT, errno.ENOTDIR)
        cause = "command not found" if is_missing and "/" not in command[0] else error.strerror
        with suppress(OSError):
            os.write(2, f"nvgpu-exporter: {printable(command[0])}: {cause}\n".encode())
        os._exit(_NOT_FOUND if is_missing else _NOT_EXECUTABLE)
