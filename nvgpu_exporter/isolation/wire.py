"""How messages cross the pipe to a worker, and how a worker ends."""

from __future__ import annotations

import pickle
import socket
from typing import Any

SHUTDOWN_SECONDS = 4.0
"""How long a worker waits for NVML to shut down."""
EXIT_STOPPED, EXIT_SHUTDOWN_UNFINISHED, EXIT_BUG = 80, 81, 82
"""The worker's own exit statuses. Any other means that the library ended the process."""
_HEADER_BYTES = 4


def encode(message: object) -> bytes:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return len(body).to_bytes(_HEADER_BYTES, "big") + body


class Inbox:
    """Cuts a socket's bytes into messages."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._buffer = bytearray()

    def receive(self) -> list[Any] | None:
        """The messages that one read completes, or None once the other end has gone."""
        try:
            data = self._connection.recv(1 << 16)
        except OSError:
            return None
        buffer, messages = self._buffer, []
        buffer += data
        while len(buffer) >= (end := _HEADER_BYTES + int.from_bytes(buffer[:_HEADER_BYTES], "big")):
            messages.append(pickle.loads(buffer[_HEADER_BYTES:end]))
            del buffer[:end]
        return messages if data else None
