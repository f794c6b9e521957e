"""Basic auth against bcrypt hashes, which are slow on purpose."""

from __future__ import annotations

import asyncio
import base64
import hashlib
import os
from collections import deque
from collections.abc import Mapping
from weakref import WeakValueDictionary

import bcrypt

from ...runtime.threads import start_or_run

_BCRYPT_BYTES = 72
"""bcrypt ignores the rest of a password, and the library refuses to."""
_MAX_WRONG_CACHED = 256


class PasswordChecker:
    """Checks logins and caches the results. New ones are hashed one at a time, and client addresses take turns."""

    def __init__(self) -> None:
        self._secret = os.urandom(32)
        self._right: dict[str, bytes] = {}
        """By user, so that no flood of wrong logins can push a right one out."""
        self._wrong: deque[bytes] = deque(maxlen=_MAX_WRONG_CACHED)
        self._hashing = asyncio.Lock()
        self._queues: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def accept(self, authorization: str, users: Mapping[str, str], peer: str) -> bool:
        if not (login := _login(authorization)):
            return False
        user, password = login
        known_hash = users.get(user)
        digest = hashlib.blake2b(repr((user, known_hash, password)).encode(), key=self._secret).digest()

        def is_new() -> bool:
            return self._right.get(user) != digest and digest not in self._wrong

        def check() -> None:
            # An unknown user costs a hash too, or the time taken would tell which names exist.
            if bcrypt.checkpw(password, (known_hash or next(iter(users.values()))).encode()) and known_hash:
                self._right[user] = digest
            else:
                self._wrong.append(digest)

        if is_new():
            async with self._queues.setdefault(peer, asyncio.Lock()):
                if is_new():
                    # The lock is held until the hashing ends, even if the client has gone by then.
                    await self._hashing.acquire()
                    hashing = asyncio.wrap_future(start_or_run(check, "bcrypt"))
                    hashing.add_done_callback(lambda _: self._hashing.release())
                    await asyncio.shield(hashing)
        return self._right.get(user) == digest


def _login(authorization: str) -> tuple[str, bytes] | None:
    scheme, _, encoded = authorization.partition(" ")
    try:
        user, colon, password = base64.b64decode(encoded.strip(), validate=True).partition(b":")
        return (user.decode(), password[:_BCRYPT_BYTES]) if colon and scheme.lower() == "basic" else None
    except ValueError:
        return None
