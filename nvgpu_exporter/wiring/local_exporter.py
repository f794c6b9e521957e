"""Finds this machine's running exporter, for a command that was given no address."""

from __future__ import annotations

import os
import socket
from concurrent.futures import TimeoutError as Late
from contextlib import suppress
from pathlib import Path

from ..clients.http import EXPORTER_PORT, Address, Client, RemoteError
from ..runtime.threads import start_or_run
from ..state.folder import StateFolder, folder_to_read

USUAL_ADDRESS = f"localhost:{EXPORTER_PORT}"
_DISK_SECONDS = 1.0


def local_exporter(state_dir: Path | None, *, even_if_saved: bool = False) -> str | None:
    """Its address, if it knows more than its state folder can tell this user.

    With `even_if_saved`, also if the folder has all that the exporter keeps.
    """

    def look() -> tuple[str | None, bool]:
        folder = StateFolder(state_dir or folder_to_read())
        try:
            if folder.is_behind() or (even_if_saved and folder.is_in_use() and folder.address()):
                return folder.address() or None, True
            return None, folder.is_in_use()
        except PermissionError:
            return (None if folder.may_read_history() else folder.address() or USUAL_ADDRESS), True

    with suppress(Late, OSError):
        address, is_settled = start_or_run(look, "history").result(_DISK_SECONDS)
        # Root does not ask a stranger, since any user can listen on that port, and root's verdict can drain the node.
        if not (is_settled or state_dir) and os.geteuid() and is_on_the_usual_port():
            return USUAL_ADDRESS
        return address
    return None


def is_on_the_usual_port() -> bool:
    """An exporter that was started by hand has its folder in its user's home, where nobody else looks."""
    with suppress(RemoteError):
        snapshot = Client().snapshot(Address.parse(USUAL_ADDRESS))
        return (snapshot.source, snapshot.node) == ("nvml", socket.gethostname())  # not a demo, nor a tunnel
    return False
