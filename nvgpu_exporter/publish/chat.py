"""Delivers notices to one chat, and remembers over restarts what it has been told. The chat's URL is a secret."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.util
import json
import logging
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import TimeoutError as Late
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ..clients.http import basic_authorization, explain, tls_context
from ..model.json import decode, encode
from ..runtime.errors import UserError
from ..runtime.files import read_text
from ..runtime.threads import BackgroundCall, start_or_run
from ..state.folder import replace_file
from .notices import Conversation, with_news
from .rounds import PublishError, Read

log = logging.getLogger(__name__)

FORMAT = 1
MAX_CHARACTERS = 1900  # Discord takes 2,000
_MAX_WAITING = 100
_TIMEOUT_SECONDS = 20.0
_DISK_SECONDS = 3.0
_BURST, _PAUSE_SECONDS = 3, 30.0
"""After this many messages, one is sent in each such time, with all that has come up meanwhile."""
_LONGEST_RETRY_SECONDS = 30.0
_APPRISE = """import json, sys, apprise
url, text = json.load(sys.stdin)
services = apprise.Apprise()
sys.exit(3 if not services.add(url) else 0 if services.notify(text, body_format="text") else 4)"""
"""It runs in a process of its own, since Apprise would add about 35 MiB to ours."""


class Chat:
    """One URL. Raises UserError if nothing could ever be sent there. No message of ours shows any part of it."""

    def __init__(self, url: str) -> None:
        self._url = url
        self.scheme = url.partition("://")[0].lower()
        self.key = hashlib.sha256(url.encode()).hexdigest()[:12]
        self._is_plain = self.scheme in ("http", "https")
        try:
            is_valid = "://" in url and self.scheme.isalnum() and url.isprintable()
            is_valid &= not self._is_plain or (bool(urlsplit(url).hostname) and urlsplit(url).port != 0)
        except ValueError:
            is_valid = False
        if not is_valid:
            raise UserError("--notify.url is not a URL; write it like https://chat.example/hooks/TOKEN")
        if not self._is_plain and not importlib.util.find_spec("apprise"):
            raise UserError("--notify.url needs Apprise for this scheme; install it with: pip install apprise")

    def send(self, text: str, more_keys: Mapping[str, object] | None = None) -> None:
        """A plain URL also gets `more_keys` in its JSON. Raises PublishError."""
        if self._is_plain:
            self._post(text, more_keys or {})
        else:
            self._through_apprise(text)

    def _post(self, text: str, more_keys: Mapping[str, object]) -> None:
        from urllib.request import getproxies, proxy_bypass

        from urllib3 import ProxyManager

        from ..clients.connection import HttpConnection

        parts, headers = urlsplit(self._url), {"Content-Type": "application/json"}
        if parts.username:
            headers["Authorization"] = basic_authorization(unquote(f"{parts.username}:{parts.password or ''}"))
        # Slack and Mattermost read `text`, and Discord the other two. Each ignores what it does not know.
        body = json.dumps({**more_keys, "text": text, "content": text, "allowed_mentions": {"parse": []}}).encode()
        host = parts.netloc.rpartition("@")[2]
        tls = tls_context(None, None, None) if self.scheme == "https" else None
        proxy = tls and not proxy_bypass(host) and getproxies().get("https")
        try:
            route = ProxyManager(proxy, ssl_context=tls) if proxy else tls
            with contextlib.closing(HttpConnection(f"{self.scheme}://{host}", route, _TIMEOUT_SECONDS, 2**20)) as chat:
                status, _ = chat.exchange("POST", parts.path + f"?{parts.query}" * bool(parts.query), headers, body)
        except TimeoutError:
            raise PublishError(f"the chat did not answer within {_TIMEOUT_SECONDS:g} s") from None
        except OSError as error:
            raise PublishError(f"cannot reach the chat: {explain(error, 'SSL_CERT_FILE')}") from None
        except ValueError:  # its words could repeat our request
            raise PublishError("the chat, or the proxy in HTTPS_PROXY, does not speak HTTP") from None
        if not 200 <= status < 300:
            hint = "" if status == 429 or status >= 500 else "; check --notify.url"
            raise PublishError(f"the chat answered with HTTP {status}{hint}")

    def _through_apprise(self, text: str) -> None:
        try:
            status = subprocess.run(
                [sys.executable, "-c", _APPRISE],
                input=json.dumps([self._url, text]).encode(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,  # it logs URLs
                cwd="/",
                timeout=3 * _TIMEOUT_SECONDS,
            ).returncode
        except (OSError, subprocess.TimeoutExpired):
            raise PublishError("Apprise could not be started, or did not end in time") from None
        if status:
            raise PublishError("Apprise does not know this URL" if status == 3 else "Apprise could not deliver it")


class NoticeSender:
    """One round: takes up the news of the latest snapshot, and sends what waits. For one thread.

    `find_folder` gives the state folder, if there is one. A disk that fails or hangs does not stop a notice.
    """

    def __init__(self, chat: Chat, idle_seconds: float | None, find_folder: Callable[[], Path | None]) -> None:
        self._chat, self._idle_seconds, self._find_folder = chat, idle_seconds, find_folder
        self._file: Path | None = None
        self._conversation: Conversation | None = None
        self._saved: Conversation | None = None
        self._saving = BackgroundCall("the file of notices")
        self._limit_at = self._retry_at = self._retry_seconds = 0.0
        self._error: PublishError | None = None

    def __call__(self, read: Read) -> None:
        if self._conversation is None:
            self._conversation = self._saved = self._load()
        conversation = with_news(self._conversation, read(), self._idle_seconds, time.time())
        if (extra := len(conversation.waiting) - _MAX_WAITING) > 0:
            lost = "Older notices were dropped while this chat was down. `nvgpu-exporter events` has them."
            conversation = replace(conversation, waiting=(lost, *conversation.waiting[extra + 1 :]))
        self._keep(conversation)
        now = time.monotonic()
        if conversation.waiting and now >= self._retry_at and self._limit_at - now <= (_BURST - 1) * _PAUSE_SECONDS:
            self._send(conversation, now)
        if self._error:
            raise PublishError(str(self._error))

    def _send(self, conversation: Conversation, now: float) -> None:
        count = len(conversation.waiting)
        while count > 1 and len("\n\n".join(conversation.waiting[:count])) > MAX_CHARACTERS:
            count -= 1
        try:
            self._chat.send("\n\n".join(conversation.waiting[:count])[:MAX_CHARACTERS])
        except PublishError as error:
            self._retry_seconds = min(2 * self._retry_seconds or 1.0, _LONGEST_RETRY_SECONDS)
            self._error, self._retry_at = error, time.monotonic() + self._retry_seconds
            return
        self._error, self._retry_seconds, self._limit_at = None, 0.0, max(self._limit_at, now) + _PAUSE_SECONDS
        self._keep(replace(conversation, waiting=conversation.waiting[count:]))

    def _load(self) -> Conversation:
        def load() -> Conversation:
            if not (folder := self._find_folder()):
                return Conversation()
            self._file = folder / f"notices-{self._chat.key}.state"
            data = json.loads(read_text(self._file, 2**20)) if self._file.exists() else {"format": FORMAT}
            if decode(int, data.get("format") if isinstance(data, dict) else None, "format") > FORMAT:
                self._file = None
                raise ValueError("it is from a newer version, and is left alone")
            return decode(Conversation, data, "notices")

        try:
            return start_or_run(load, "notices").result(_DISK_SECONDS)
        except (Late, OSError, ValueError, UserError) as error:
            log.warning("cannot read which notices were sent, so some may be repeated: %s", error or "the disk hangs")
            return Conversation()

    def _keep(self, conversation: Conversation) -> None:
        self._conversation = conversation
        if self._file and conversation != self._saved:
            self._saving.start(partial(self._save, self._file, conversation))
            self._saving.wait(time.monotonic() + _DISK_SECONDS)

    def _save(self, file: Path, conversation: Conversation) -> None:
        try:
            replace_file(file, json.dumps({"format": FORMAT, **encode(conversation)}), 0o640)
            self._saved = conversation
        except OSError as error:
            log.warning("cannot save which notices were sent: %s", error.strerror, extra={"once": "notices"})
