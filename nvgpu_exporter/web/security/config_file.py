"""The web config and the files that it names, as they are on disk now."""

from __future__ import annotations

import asyncio
import logging
import ssl
import time
from pathlib import Path
from typing import NamedTuple

from ...runtime.errors import UserError
from ...runtime.files import read_text
from ...runtime.logs import printable
from ...runtime.threads import ThreadLimitError, start
from .config import WebConfig, parse
from .tls import server_context

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 2**20
_RECHECK_SECONDS = 0.1
_DISK_WAIT_SECONDS = 0.25


class LoadedConfig(NamedTuple):
    """A web config with the TLS context that it describes."""

    config: WebConfig
    tls: ssl.SSLContext | None


class ConfigFile:
    """The current web config. Clients trigger the check for changes. After a bad change, the old config stays."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._texts: dict[Path, str | None] = {}
        self._loaded = self._load()
        self._check: asyncio.Future[None] | None = None
        self._check_began_seconds = 0.0
        log.info("%s turns on: %s", path, ", ".join(self._loaded.config.protections) or "neither TLS nor auth")

    async def current(self) -> LoadedConfig:
        now = time.monotonic()
        if self._check is None or (self._check.done() and now - self._check_began_seconds > _RECHECK_SECONDS):
            try:
                self._check, self._check_began_seconds = asyncio.wrap_future(start(self._reload, "web-config")), now
            except ThreadLimitError as error:
                log.warning("the web config is not checked for changes: %s", error)
                return self._loaded
        if not self._check.done():
            # A hung disk must not hang a scrape.
            await asyncio.wait([self._check], timeout=max(0, self._check_began_seconds + _DISK_WAIT_SECONDS - now))
        return self._loaded

    async def tls_context(self) -> ssl.SSLContext | None:
        return (await self.current()).tls

    def _load(self) -> LoadedConfig:
        self._texts = {}
        try:
            config = parse(self._read(self._path))
            tls = config.tls_server_config
            return LoadedConfig(
                config, server_context(tls, lambda name: self._read(self._path.parent / name)) if tls else None
            )
        except (UserError, ValueError) as error:
            raise UserError(printable(f"web config {self._path}: {error}")) from None

    def _read(self, path: Path) -> str:
        self._texts[path] = None
        text = self._texts[path] = self._text(path)
        return text

    def _text(self, path: Path) -> str:
        """The other files are PEM, in which only the comments can be in another encoding."""
        return read_text(path, MAX_FILE_BYTES, "strict" if path == self._path else "replace")

    def _text_or_none(self, path: Path) -> str | None:
        try:
            return self._text(path)
        except (UserError, ValueError):
            return None

    def _reload(self) -> None:
        if all(self._text_or_none(path) == text for path, text in self._texts.items()):
            return
        try:
            loaded = self._load()
            # A half-written file is often valid, but lacks some protections.
            if lost := [name for name in self._loaded.config.protections if name not in loaded.config.protections]:
                raise UserError(f"web config {self._path}: turning off {' and '.join(lost)} needs a restart")
        except UserError as error:
            log.warning("%s; the last good config stays in use", error)
        else:
            self._loaded = loaded
            log.info("reloaded the web config")
