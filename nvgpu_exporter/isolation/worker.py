"""The child process. Its main thread only watches the pipe, so that it can end whatever the driver does."""

from __future__ import annotations

import faulthandler
import os
import pickle
import resource
import signal
import socket
import sys
import threading
from contextlib import suppress
from queue import SimpleQueue

from ..model.messages import ReadRequest, Setup
from ..nvml.node import NodeReader
from .wire import EXIT_BUG, EXIT_SHUTDOWN_UNFINISHED, EXIT_STOPPED, SHUTDOWN_SECONDS, Inbox, encode

_LAST_CALL_SECONDS = 0.5


def _serve(connection: socket.socket, setup: Setup) -> int:
    """Until the pipe closes, which it also does when the parent is killed. Returns the exit status."""
    requests: SimpleQueue[ReadRequest | None] = SimpleQueue()
    send_lock, closing = threading.Lock(), threading.Event()

    def send(message: object) -> None:
        data = encode(message)
        with send_lock, suppress(OSError):
            connection.sendall(data)

    def answer_requests() -> None:
        while request := requests.get():
            send(reader.answer(request))
        closing.set()
        reader.close()

    reader, inbox = NodeReader(setup, send), Inbox(connection)
    thread = threading.Thread(target=answer_requests, name="reader", daemon=True)
    thread.start()
    while (messages := inbox.receive()) is not None:
        for message in messages:
            requests.put(message)
    reader.cancel()
    requests.put(None)
    if closing.wait(_LAST_CALL_SECONDS):
        thread.join(SHUTDOWN_SECONDS)
    return EXIT_SHUTDOWN_UNFINISHED if thread.is_alive() and reader.has_opened else EXIT_STOPPED


def _exit_on_bug(failure: threading.ExceptHookArgs) -> None:
    """A thread that has died would look like a stuck call."""
    sys.__excepthook__(failure.exc_type, failure.exc_value or failure.exc_type(), failure.exc_traceback)
    os._exit(EXIT_BUG)


def main() -> None:
    connection = socket.socket(fileno=int(sys.argv[1]))
    faulthandler.enable(all_threads=False)  # only the thread that crashed, so that its GPU stands out
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.excepthook = _exit_on_bug
    for meant_for_the_parent in (signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(meant_for_the_parent, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: connection.shutdown(socket.SHUT_RD))
    setup: Setup = pickle.load(sys.stdin.buffer)
    if setup.scenario is not None:
        setup.scenario.install()
    os._exit(_serve(connection, setup))  # a normal exit could wait for the library's own exit handlers
