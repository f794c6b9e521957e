"""How a settings class becomes flags, variables and one-line errors."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_settings import BaseSettings, SettingsConfigDict

from ..runtime.errors import SettingsError

_PLACES = ("FILE", "FOLDER", "URL", "ADDRESSES")


@dataclass(frozen=True)
class Flag:
    """Annotates a field. The field's name is the flag's, with underscores, and so gives the variable."""

    name: str
    help: str
    metavar: str = "VALUE"
    aliases: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    """Other programs' variables, which count when neither the flag nor our own variable is set."""
    repeatable: bool = False
    bare: str | None = None
    """The value of the flag when it is given without one."""


class Settings(BaseSettings):
    """A topic's settings derive from this, and a command's from the topics that it needs."""

    model_config = SettingsConfigDict(
        env_prefix="NVGPU_",
        env_ignore_empty=True,
        enable_decoding=False,
        extra="ignore",
        frozen=True,
        validate_default=True,
        defer_build=True,
    )


S = TypeVar("S", bound=Settings)


def flags(settings: type[Settings]) -> Iterator[tuple[str, FieldInfo, Flag]]:
    for name, field in settings.model_fields.items():
        yield name, field, next(item for item in field.metadata if isinstance(item, Flag))


def variable(name: str) -> str:
    return f"NVGPU_{name.upper()}"


def shown_default(field: FieldInfo) -> str:
    default = field.default
    if isinstance(default, bool):
        return "on" if default else "off"
    if isinstance(default, tuple):
        return ",".join(map(str, default))
    return "" if default is None else str(default)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SettingsError(f"{message}; see '{self.prog} --help'")


def _not_empty(text: str) -> str:
    """An unset shell variable must not pass for the default place, such as this machine for a remote one."""
    if not text.strip():
        raise argparse.ArgumentTypeError("is empty")
    return text


def _parser(settings: type[Settings], program: str, description: str) -> _Parser:
    parser = _Parser(prog=program, usage="%(prog)s [flags]", description=description, allow_abbrev=False)
    parser.formatter_class = _Help
    for name, field, flag in flags(settings):
        default = shown_default(field)
        text = f"{flag.help} [{variable(name)}{f', default {default}' if default else ''}]".replace("%", "%%")
        options: dict[str, Any] = {"metavar": flag.metavar, "action": "append" if flag.repeatable else "store"}
        if flag.metavar in _PLACES:
            options["type"] = _not_empty
        if flag.bare:
            options |= {"nargs": "?", "const": flag.bare}
        if field.annotation is bool:
            options = {"action": argparse.BooleanOptionalAction if field.default else "store_true"}
        parser.add_argument(flag.name, *flag.aliases, dest=name, default=argparse.SUPPRESS, help=text, **options)
    return parser


class _Help(argparse.RawDescriptionHelpFormatter):
    def _format_action_invocation(self, action: argparse.Action) -> str:
        return ", ".join(action.option_strings) + (f" {action.metavar}" if action.metavar else "")


def load(settings: type[S], arguments: Sequence[str], program: str = "nvgpu-exporter", description: str = "") -> S:
    """A flag wins over its variable, which wins over the default."""
    given = vars(_parser(settings, program, description).parse_args(arguments))
    return _validate(settings, given, {name: flag.name for name, _, flag in flags(settings)})


def load_keywords(settings: type[S], keywords: Mapping[str, object]) -> S:
    """Like `load`, for Python callers. Errors name keywords where they would name flags."""
    names = {flag.name: name for name, _, flag in flags(settings)}
    for keyword in keywords:
        if keyword not in settings.model_fields:
            import difflib

            hint = "".join(f"; did you mean {name}?" for name in difflib.get_close_matches(keyword, names.values(), 1))
            raise SettingsError(f"{keyword}: there is no such setting{hint}")
    try:
        return _validate(settings, dict(keywords), {name: name for name in names.values()})
    except SettingsError as error:
        raise SettingsError(re.sub(r"--[\w.-]*\w", lambda flag: names.get(flag[0], flag[0]), str(error))) from None


def _validate(settings: type[S], given: dict[str, Any], origins: dict[str, str]) -> S:
    for name, _, flag in flags(settings):
        if name in given:
            continue
        if os.environ.get(variable(name)):
            origins[name] = variable(name)
        elif other := next((other for other in flag.variables if os.environ.get(other)), None):
            origins[name], given[name] = other, os.environ[other]
    try:
        return settings(**given)
    except ValidationError as error:
        # Pydantic's own text repeats the input, which may be a password.
        first = error.errors(include_input=False)[0]
        reason = first["msg"].removeprefix("Value error, ")
        raise SettingsError(f"{origins[str(first['loc'][0])]}: {reason}" if first["loc"] else reason) from None
