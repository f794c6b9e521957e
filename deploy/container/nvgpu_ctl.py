#!/usr/bin/env python3
"""`nvgpu-ctl` in the image: checks or signals this container's exporter.

It finds the exporter and its port in /proc, because the address can come from a flag or a variable, and because with
the host's pids, pid 1 is the host's init.
"""

from __future__ import annotations

import argparse
import http.client
import ipaddress
import os
import signal
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

PROC = Path("/proc")
SIGNALS = {"release": signal.SIGUSR1, "resume": signal.SIGUSR2}
LISTENING = "0A"
TIMEOUT_SECONDS = 5


def listeners() -> Iterator[tuple[str, str, int]]:
    """What each listening socket is called in /proc/PID/fd, and a host and port that reach it."""
    for table, loopback in (("tcp", "127.0.0.1"), ("tcp6", "::1")):
        with suppress(FileNotFoundError):  # a kernel without IPv6
            for row in map(str.split, (PROC / "net" / table).read_text().splitlines()):
                if row[3] == LISTENING:
                    digits, port = row[1].split(":")
                    words = (struct.pack("=I", word) for (word,) in struct.iter_unpack(">I", bytes.fromhex(digits)))
                    host = ipaddress.ip_address(b"".join(words))
                    yield f"socket:[{row[9]}]", loopback if host.is_unspecified else str(host), int(port, 16)


def exporters() -> Iterator[tuple[int, str, int]]:
    """The pid, host and port of the serving exporters in our mount namespace."""
    ours = (PROC / "self/ns/mnt").readlink()
    for process in PROC.glob("[0-9]*"):
        with suppress(OSError):  # it has exited, or is not ours to look at
            if (process / "comm").read_bytes() == b"nvgpu-exporter\n" and (process / "ns/mnt").readlink() == ours:
                files = set(open_files(process))
                yield from ((int(process.name), host, port) for file, host, port in listeners() if file in files)


def open_files(process: Path) -> Iterator[str]:
    for descriptor in (process / "fd").iterdir():
        with suppress(FileNotFoundError):
            yield str(descriptor.readlink())


def main() -> str | None:
    parser = argparse.ArgumentParser(description="Checks or signals the exporter in this container.")
    parser.add_argument(
        "action",
        choices=["alive", *SIGNALS],
        help="alive: exit 0 if /livez answers; release: let go of the driver; resume: take it back",
    )
    action = parser.parse_args().action
    found = next(exporters(), None)
    if not found:
        return "nvgpu-ctl: no exporter of this user is listening in this container"
    pid, host, port = found
    if action in SIGNALS:
        os.kill(pid, SIGNALS[action])
        return None
    try:
        connection = http.client.HTTPConnection(host, port, timeout=TIMEOUT_SECONDS)
        connection.request("GET", "/livez")
        status = connection.getresponse().status
    except (OSError, http.client.HTTPException) as error:
        return f"nvgpu-ctl: /livez on port {port} did not answer: {error}"
    return None if status == 200 else f"nvgpu-ctl: /livez on port {port} answered with HTTP {status}"


if __name__ == "__main__":
    sys.exit(main())
