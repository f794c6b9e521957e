"""Which team a namespace or a user belongs to."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from ...runtime.errors import UserError
from .sheets import read_sheet

TEAM_KEYS = ("namespace", "user")
_MAX_PATTERNS = 1000


@dataclass(frozen=True)
class Teams:
    """Teams by namespace and user. An empty key stands for any."""

    exact: Mapping[tuple[str, str], str]
    patterns: Mapping[tuple[str, str], str]
    """Those with a `*` or a `?`, in the order of the file."""

    def team(self, namespace: str, user: str) -> str:
        """Empty if there is none. The namespace comes before the user, who is often root inside a pod."""
        for keys in ((namespace, user), (namespace, ""), ("", user)):
            if keys in self.exact:
                return self.exact[keys]
            for patterns, team in self.patterns.items():
                if all(map(_matches, keys, patterns)):
                    return team
        return ""


def _matches(key: str, pattern: str) -> bool:
    return bool(key) == bool(pattern) and fnmatchcase(key, pattern)


def read_teams(path: Path) -> Teams:
    """Raises UserError."""
    exact: dict[tuple[str, str], str] = {}
    patterns: dict[tuple[str, str], str] = {}
    for place, cells, *_ in read_sheet(path, {key: key for key in TEAM_KEYS}, "team"):
        keys = cells.get("namespace", ""), cells.get("user", "")
        if "team" not in cells or not any(keys):
            raise UserError(f"{place}: a row needs a team, and a namespace or a user")
        teams = patterns if set("*?") & set("".join(keys)) else exact
        if teams.setdefault(keys, cells["team"]) != cells["team"]:
            raise UserError(f"{place}: {' '.join(keys).strip()!r:.60} is in team {teams[keys]!r:.60} above")
    if not (exact or patterns):
        raise UserError(f"{path} has no teams")
    if len(patterns) > _MAX_PATTERNS:
        raise UserError(f"{path} has more than the limit of {_MAX_PATTERNS} rows with * or ?")
    return Teams(exact, patterns)
