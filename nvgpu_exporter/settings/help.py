"""The texts of `--help` and `--help-all`."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

_WIDTH = 80
_FLAG_WIDTH = 28


@dataclass(frozen=True)
class Usage:
    """What a command's help says, besides the meaning of each flag."""

    program: str = "nvgpu-exporter"
    description: str = ""
    examples: Mapping[str, str] = field(default_factory=dict)
    """What each example does, by its arguments."""
    groups: Mapping[str, str] = field(default_factory=dict)
    """The flags that `--help` shows, with spaces between them, by heading. Without any, it shows all."""
    operand: str = ""
    """A flag whose value may also be given alone, as in `clear 3`."""


class FlagHelp(NamedTuple):
    """What the help says about one flag."""

    name: str
    spelling: str
    """With its aliases and its value: `--namespace, -n NAME`."""
    text: str
    variable: str
    default: str
    topic: str


def short_help(usage: Usage, flags: Sequence[FlagHelp]) -> str:
    by_name = {flag.name: flag for flag in flags}
    groups = {heading: [by_name[name] for name in names.split()] for heading, names in usage.groups.items()}
    sections = [
        _section(heading, ((flag.spelling, f"{flag.text}{_short_default(flag)}") for flag in members))
        for heading, members in (groups or {"Flags": list(flags)}).items()
    ]
    hidden = len(flags) - sum(map(len, groups.values())) if groups else 0
    more = f"{hidden} more flags, and " if hidden else ""
    return _page(usage, sections, f"--help-all shows {more}the NVGPU_* variable that can set each flag.")


def full_help(usage: Usage, flags: Sequence[FlagHelp]) -> str:
    topics: dict[str, list[tuple[str, str]]] = {}
    for flag in flags:
        default = f", default {flag.default}" if flag.default else ""
        topics.setdefault(flag.topic, []).append((flag.spelling, f"{flag.text} [{flag.variable}{default}]"))
    sections = [_section(topic, rows) for topic, rows in topics.items()]
    return _page(usage, sections, "A flag wins over its variable. A duration is written like 500ms, 3s, 1h30m or 7d.")


def _short_default(flag: FlagHelp) -> str:
    return f" [default {flag.default}]" if flag.default not in ("", "off") else ""


def _page(usage: Usage, sections: Sequence[str], last_line: str) -> str:
    examples = [
        f"  # {purpose}\n  {usage.program} {arguments}".rstrip() for arguments, purpose in usage.examples.items()
    ]
    description = "\n".join(textwrap.fill(line, _WIDTH) for line in usage.description.splitlines())
    parts = [f"Usage: {usage.program} [flags]", description, "\n".join(["Examples:", *examples]) if examples else ""]
    return "\n\n".join(filter(None, [*parts, *sections, textwrap.fill(last_line, _WIDTH)]))


def _section(heading: str, rows: Iterable[tuple[str, str]]) -> str:
    lines = [f"{heading}:"]
    for spelling, text in rows:
        first, *rest = textwrap.wrap(text, _WIDTH - _FLAG_WIDTH, break_on_hyphens=False, break_long_words=False)
        if len(left := f"  {spelling}  ") > _FLAG_WIDTH:
            lines.append(left.rstrip())
            left = ""
        lines += [left.ljust(_FLAG_WIDTH) + first, *(" " * _FLAG_WIDTH + line for line in rest)]
    return "\n".join(lines)
