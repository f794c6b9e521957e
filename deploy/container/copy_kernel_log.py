#!/usr/bin/env python3
"""`nvgpu-copy-kernel-log` in the image: keeps a copy of /dev/kmsg in a file, for the exporter's container.

Only a container with privileges can open the device. So this runs in one that does not listen, and the exporter needs
none. Each copy begins with all that the kernel still holds, and the exporter skips the records that it has seen. The
folder must be a tmpfs, so that a copy never outlives its boot.
"""

from __future__ import annotations

import os
import select
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

DEVICE = Path("/dev/kmsg")
COPY = Path("/run/kernel-log/kmsg")
GROWTH_BYTES = 8 * 2**20
"""A copy that has grown by this much is replaced by a new one."""
RECORD_BYTES = 8192  # the device refuses a buffer smaller than its record


def waiting_records(device: int) -> Iterator[bytes]:
    while True:
        try:
            record = os.read(device, RECORD_BYTES)
        except BlockingIOError:
            return
        except BrokenPipeError:  # the kernel overwrote records before we came to them
            continue
        if not record:
            raise OSError(f"{DEVICE} is not the kernel's log, since it has an end")
        yield record


def copy_until_full(device: int) -> None:
    draft = COPY.with_suffix(".new")
    with draft.open("wb", buffering=0) as copy:
        copy.writelines(waiting_records(device))
        draft.replace(COPY)
        limit_bytes = copy.tell() + GROWTH_BYTES
        while select.select([device], [], []):
            for record in waiting_records(device):
                copy.write(record)
                if copy.tell() > limit_bytes:
                    return


def main() -> str:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # pid 1 ignores a signal that has no handler
    os.umask(0o027)  # the log is for the exporter's group alone
    try:
        while True:
            device = os.open(DEVICE, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
            copy_until_full(device)
            os.close(device)
    except OSError as error:
        return f"cannot copy {DEVICE} to {COPY}: {error}. This needs root, the device, CAP_SYSLOG and that folder."


if __name__ == "__main__":
    sys.exit(main())
