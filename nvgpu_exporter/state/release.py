"""How `reset` gets the running exporter to let go of the driver. They share nothing but the state folder.

`reset` writes `release.json`, which names the GPU, and holds a lock on it. The exporter writes `release.answer`: empty
once it has let go, or else why it refuses. It takes the driver back when the lock ends, even if `reset` was killed.
"""

from __future__ import annotations

import fcntl
import json
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..model.json import decode
from ..runtime.errors import UserError
from .folder import StateFolder, is_locked, replace_file

log = logging.getLogger(__name__)

ANSWER_SECONDS = 90.0
RESET_SECONDS = 600.0
"""The longest that nvidia-smi may take."""
_POLL_SECONDS = 0.05


class RefusedError(UserError):
    """The GPU cannot be reset now."""


def _files(folder: StateFolder) -> tuple[Path, Path]:
    return folder.path / "release.json", folder.path / "release.answer"


def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return condition()


@contextmanager
def driver_released(folder: StateFolder, uuid: str) -> Iterator[None]:
    """For `reset`. Raises RefusedError and OSError."""
    request, answer = _files(folder)
    # We are root, and the folder is another user's, so a link there must not lead us to any other file.
    with os.fdopen(os.open(request, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644), "w", encoding="utf-8") as lease:
        try:
            fcntl.flock(lease, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RefusedError("another reset is running on this node; wait for it to end") from None
        try:
            answer.unlink(missing_ok=True)
            with suppress(PermissionError):  # the exporter's user is seldom ours
                os.fchmod(lease.fileno(), 0o644)
            lease.truncate(0)
            print(json.dumps(uuid), file=lease, flush=True)
            _wait_until(lambda: answer.exists() or not folder.is_in_use(), ANSWER_SECONDS)
            if not answer.exists():
                raise RefusedError("the exporter did not let go of the driver; see its log")
            if refusal := answer.read_text(encoding="utf-8"):
                raise RefusedError(refusal)
            yield
        finally:
            request.unlink(missing_ok=True)
            _wait_until(lambda: not (answer.exists() and folder.is_in_use()), 5.0)


def is_release_wanted(folder: StateFolder) -> bool:
    return is_locked(_files(folder)[0])


def serve_release(folder: StateFolder, release: Callable[[str], str], take_back: Callable[[], None]) -> None:
    """For the exporter. `release` gets the GPU's UUID, and returns why it refuses. This returns when `reset` ends."""
    request, answer = _files(folder)
    try:
        with request.open(encoding="utf-8") as file:
            uuid = decode(str, json.loads(file.read(1000)), "uuid")
    except (OSError, ValueError):  # it is still being written
        return
    refusal = release(uuid)
    try:
        replace_file(answer, refusal, 0o640)
        while is_release_wanted(folder) and answer.exists():
            time.sleep(_POLL_SECONDS)
    finally:
        if not refusal:
            take_back()
        answer.unlink(missing_ok=True)
