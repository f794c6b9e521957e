"""Reaches one node's books: in this machine's state folder, or through a running exporter."""

from __future__ import annotations

import os
import shutil
import sqlite3
from collections.abc import Callable, Mapping
from concurrent.futures import TimeoutError as Late
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol, TypeVar

from ....books.answers import TOO_LARGE, NoAnswerError
from ....books.database import BOOKS_FILE, connect, is_damage, is_empty
from ....books.questions import answer
from ....clients.http import Address, Client, RemoteError
from ....model import Owner
from ....runtime.errors import UserError
from ....runtime.threads import start_or_run
from ....state.folder import StateFolder, folder_to_read
from ....wiring.local_exporter import USUAL_ADDRESS, local_exporter

T = TypeVar("T")

_OTHER_SOURCES = "start the exporter, or give --state.dir, --exporter or --prometheus"
_QUICK_SECONDS = 2.0


class NodeBooks(Protocol):
    """One node's books. `str` gives their place."""

    def ask(self, topic: str, given: Mapping[str, str]) -> object:
        """The JSON of `books.questions`. Raises UserError."""


class ExporterBooks:
    """Those of a running exporter."""

    def __init__(self, client: Client, address: Address) -> None:
        self._client, self._address = client, replace(address, path=address.path.removesuffix("/metrics"))
        self._is_up_to_date = False

    def __str__(self) -> str:
        return str(self._address).partition("://")[2]

    def ask(self, topic: str, given: Mapping[str, str]) -> object:
        if not self._is_up_to_date:  # its last read can be half a minute old, and this route makes it read
            self._is_up_to_date = True
            with suppress(RemoteError):
                replace(self._client, timeout_seconds=_QUICK_SECONDS).get_json(self._address, "/healthz", {})
        try:
            return self._client.get_json(self._address, f"/api/v1/{topic}", given)
        except RemoteError as error:
            if error.status == TOO_LARGE:
                raise NoAnswerError(TOO_LARGE, str(error)) from None
            if error.status == 404:
                raise RemoteError(f"{self._address} has no books; check the URL, or upgrade that exporter") from None
            raise


class FileBooks:
    """Those in a file, whether or not an exporter is writing them."""

    def __init__(self, path: Path, timeout_seconds: float) -> None:
        self._path, self._timeout_seconds = path, timeout_seconds

    def __str__(self) -> str:
        return str(self._path)

    def ask(self, topic: str, given: Mapping[str, str]) -> object:
        try:
            return _in_time(partial(self._ask, topic, given), self._timeout_seconds)
        except (sqlite3.Error, OSError) as error:
            if is_damage(error):
                raise UserError(f"{self} is damaged: {error}. The exporter sets it aside when it starts") from None
            raise UserError(f"cannot read {self}: {getattr(error, 'strerror', None) or error}") from None

    def _ask(self, topic: str, given: Mapping[str, str]) -> object:
        def ask(path: Path) -> object:
            with closing(connect(path)) as connection:
                if is_empty(connection):
                    raise UserError(f"{self} is empty; {_OTHER_SOURCES}")
                return answer(connection, topic, given, Owner._fields)

        try:
            return ask(self._path)
        except sqlite3.OperationalError as error:
            if "locked" in str(error) or not os.access(f"{self._path}-journal", os.R_OK):
                raise
        # The exporter was killed in a write. Undoing that is a write too, so we do it on a copy.
        with TemporaryDirectory() as folder:
            for suffix in ("-journal", ""):
                shutil.copyfile(f"{self._path}{suffix}", f"{folder}/{BOOKS_FILE}{suffix}")
            return ask(Path(folder, BOOKS_FILE))


def local_books(state_dir: Path | None, client: Client) -> NodeBooks:
    """A user who may not read the file asks this machine's exporter. Raises UserError."""
    return _in_time(partial(_find, state_dir, client), client.timeout_seconds)


def _find(state_dir: Path | None, client: Client) -> NodeBooks:
    folder = StateFolder(state_dir or folder_to_read())
    path = folder.path / BOOKS_FILE
    if address := local_exporter(state_dir):
        return _OnlyByExporter(client, Address.parse(address), path)
    with suppress(OSError, UserError):  # a running exporter writes its latest reads when it is asked anything
        if folder.is_in_use() and (address := folder.address()):
            quick = replace(client, timeout_seconds=_QUICK_SECONDS)
            ExporterBooks(quick, Address.parse(address)).ask("usage", {"last": "1"})
    try:
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
    except PermissionError:
        return _OnlyByExporter(client, Address.parse(folder.address() or USUAL_ADDRESS), path)
    except OSError:
        raise UserError(f"there are no books in {folder.path}; {_OTHER_SOURCES}") from None
    return FileBooks(path, client.timeout_seconds)


class _OnlyByExporter(ExporterBooks):
    def __init__(self, client: Client, address: Address, path: Path) -> None:
        super().__init__(client, address)
        self._path = path

    def ask(self, topic: str, given: Mapping[str, str]) -> object:
        try:
            return super().ask(topic, given)
        except RemoteError as error:
            raise UserError(f"this user may not read {self._path}, so it asked the exporter, but {error}") from None


def _in_time(call: Callable[[], T], seconds: float) -> T:
    try:
        return start_or_run(call, "books").result(seconds)
    except Late:
        raise UserError(f"the disk with the books did not answer within {seconds:g} s") from None
