"""A listen address, written as Go programs write it, and its sockets."""

from __future__ import annotations

import errno
import re
import socket
from typing import NamedTuple

from ..runtime.errors import UserError

_FORM = re.compile(r"(?:\[(?P<ipv6>[0-9A-Fa-f:.]+(?:%[\w.-]+)?)\]|(?P<name>[\w.-]*)):(?P<port>[0-9]{1,5})", re.ASCII)
_BACKLOG = 1024
_NO_IPV6 = (errno.EAFNOSUPPORT, errno.EPROTONOSUPPORT, errno.EADDRNOTAVAIL)
_HINTS = {
    errno.EADDRINUSE: "stop the program that has the port, or choose another with --web.listen-address",
    errno.EACCES: "choose a port above 1023 with --web.listen-address",
}


class ListenAddress(NamedTuple):
    """A host and port to listen on."""

    host: str
    """Empty for every address."""
    port: int

    @classmethod
    def parse(cls, text: str) -> ListenAddress:
        match = _FORM.fullmatch(text.strip())
        if not match or int(match["port"]) > 65535:
            raise ValueError(f"{text!r} is not an address; write it as :9445, 127.0.0.1:9445 or [::1]:9445")
        return cls(match["ipv6"] or match["name"], int(match["port"]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def listen(self) -> list[socket.socket]:
        """One socket for each address that the host stands for, all on one port."""
        listeners: list[socket.socket] = []
        try:
            # As in Go, [::] takes IPv4 too.
            host = None if self.host in ("", "::") else self.host
            found = socket.getaddrinfo(host, self.port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
            for family, *_, address in sorted(set(found)):
                port = listeners[0].getsockname()[1] if listeners else self.port
                try:
                    listeners.append(
                        socket.create_server((address[0], port, *address[2:]), family=family, backlog=_BACKLOG)
                    )
                except OSError as error:
                    if not (listeners and family == socket.AF_INET6 and error.errno in _NO_IPV6):
                        raise
        except (OSError, UnicodeError) as error:
            for listener in listeners:
                listener.close()
            reason = (getattr(error, "strerror", "") or "not a host name").partition(" (while")[0].lower()
            hint = _HINTS.get(getattr(error, "errno", 0), "give --web.listen-address an address of this machine")
            raise UserError(f"cannot listen on {self}: {reason}; {hint}") from None
        return listeners
