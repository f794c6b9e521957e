"""The host's user names. Any call here can block."""

from __future__ import annotations

import os
import pwd
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple


class User(NamedTuple):
    """An entry of the user directory."""

    name: str
    home: str


def find_users(rootfs: Path, uids: Collection[int]) -> Iterator[tuple[int, User]]:
    """On the host, ask its directory (files, LDAP, SSSD). In a container that would be the image's: read the file."""
    if rootfs != Path("/"):
        users = _read_passwd(rootfs / "etc/passwd")
        yield from ((uid, users[uid]) for uid in uids if uid in users)
        return
    for uid in uids:
        try:
            entry = pwd.getpwuid(uid)
        except KeyError:
            continue
        yield uid, User(os.fsencode(entry.pw_name).decode(errors="replace"), entry.pw_dir)


def _read_passwd(path: Path) -> dict[int, User]:
    try:
        lines = path.read_text(encoding="utf-8", errors="replace").split("\n")
    except OSError:
        return {}
    rows = (line.split(":") for line in reversed(lines))  # the first line for a uid wins
    return {int(row[2]): User(row[0], row[5]) for row in rows if len(row) == 7 and row[2].isdecimal()}
