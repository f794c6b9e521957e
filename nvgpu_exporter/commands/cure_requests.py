"""What `clear` and `reset` share: finding a GPU and the state folder, and leaving a request there for the exporter."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager

from ..model import GpuHistory, NodeHistory
from ..runtime.errors import UserError
from ..settings.monitor import SamplerSettings
from ..state.cures import CureRequest
from ..state.folder import StateFolder, folder_to_write
from ..wiring.local_exporter import USUAL_ADDRESS, is_on_the_usual_port
from ..wiring.state import load_history

_WAIT_SECONDS = 15.0


def open_history(settings: SamplerSettings) -> tuple[StateFolder, NodeHistory]:
    """Where no exporter has run yet, the driver says which GPUs there are, as it does for `check`."""
    folder, history = load_history(settings.state_dir)
    with writing_to(folder):
        if not settings.state_dir and settings.has_state_folder and not folder.is_in_use() and is_on_the_usual_port():
            raise UserError(
                f"the exporter on {USUAL_ADDRESS} does not use {folder.path}; give the --state.dir that its log names"
            )
    if history and history.gpus:
        return folder, history
    from ..monitor import Monitor

    with Monitor.from_settings(settings.model_copy(update={"gpu_sleep": False})) as monitor:
        monitor.snapshot()
        history = monitor.history()
    if not history.gpus or not settings.has_state_folder:
        raise UserError(f"there is no history in {folder.path}; start the exporter, or give its --state.dir")
    return StateFolder(settings.state_dir or folder_to_write()), history


def find_gpu(history: NodeHistory, name: str) -> GpuHistory:
    try:
        return history.find_gpu(name)
    except ValueError as error:
        raise UserError(str(error)) from None


@contextmanager
def writing_to(folder: StateFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        hint = "; run this as root" if isinstance(error, PermissionError) else ""
        raise UserError(f"cannot write to {folder.path}: {error.strerror}{hint}") from None


def submit(folder: StateFolder, kind: str, uuid: str, note: str, *, forgets_failures: bool = False) -> str:
    """Waits for a running exporter to save it. Returns what went wrong, if anything did.

    With no exporter there is nothing to wait for: whoever reads the history next also reads the request.
    """
    request = CureRequest(kind, uuid, time.time(), time.monotonic(), note[:200], forgets_failures)
    with writing_to(folder):
        file = folder.add_request(request)
        while file.exists() and folder.is_in_use():
            if time.monotonic() > request.made_at + _WAIT_SECONDS:
                return f"the exporter has not saved the request after {_WAIT_SECONDS:g} s; it stays, so see its log"
            time.sleep(0.05)
    return ""
