"""How a settings class becomes flags, variables, keywords and one-line errors."""

from __future__ import annotations

import argparse
import inspect
import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict

from ..runtime.errors import SettingsError
from .help import FlagHelp, Usage, full_help, short_help

_NEVER_EMPTY = ("FILE", "FOLDER", "URL", "ADDRESSES")
_FLAG_IN_TEXT = re.compile(r"--[\w.-]*\w")


@dataclass(frozen=True)
class Flag:
    """The flag of a settings field. The field's name is the flag's, with underscores, and gives the variable's too."""

    name: str
    help: str
    metavar: str = "VALUE"
    aliases: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    """Other programs' variables, which count when neither the flag nor our own variable is set."""
    repeatable: bool = False
    bare: str | None = None
    """The value of the flag when it is given without one."""


class _VariableSource(EnvSettingsSource):
    """pydantic-settings' reader of variables, with `Flag.variables`, and without the settings to be ignored."""

    def __init__(self, settings: type[BaseSettings], ignored: Collection[str] = ()) -> None:
        super().__init__(settings)
        self._ignored = ignored

    def variable_in_use(self, field: FieldInfo, field_name: str) -> str | None:
        names = () if field_name in self._ignored else (variable(field_name), *_flag_of(field).variables)
        return next((name for name in names if name.lower() in self.env_vars), None)

    def get_field_value(self, field: FieldInfo, field_name: str) -> tuple[Any, str, bool]:
        name = self.variable_in_use(field, field_name)
        return name and self.env_vars[name.lower()], field_name, False


class Settings(BaseSettings):
    """The base of all settings. A topic derives from this, and a command's settings from the topics that it needs.

    The first line of a topic's docstring is its heading in `--help-all`.
    """

    model_config = SettingsConfigDict(
        env_prefix="NVGPU_",
        env_ignore_empty=True,
        enable_decoding=False,
        extra="ignore",
        frozen=True,
        validate_default=True,
        defer_build=True,
    )

    @classmethod
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], init_settings: Any, *_: Any, **__: Any
    ) -> Any:
        return init_settings, _VariableSource(settings_cls, init_settings.init_kwargs.get("ignored_variables", ()))


S = TypeVar("S", bound=Settings)


def flags(settings: type[Settings]) -> Iterator[tuple[str, FieldInfo, Flag]]:
    for name, field in settings.model_fields.items():
        yield name, field, _flag_of(field)


def _flag_of(field: FieldInfo) -> Flag:
    return next(item for item in field.metadata if isinstance(item, Flag))


def variable(name: str) -> str:
    return f"NVGPU_{name.upper()}"


def shown_default(field: FieldInfo) -> str:
    default = field.default
    if isinstance(default, bool):
        return "on" if default else "off"
    if isinstance(default, tuple):
        return ",".join(map(str, default))
    return "" if default is None else str(default)


def load(settings: type[S], arguments: Sequence[str], usage: Usage | None = None) -> S:
    """Settings from a command line and the variables. Raises SettingsError, or prints the help and exits."""
    usage = usage or Usage()
    if "--help-all" in arguments or "--help" in arguments or "-h" in arguments:
        print((full_help if "--help-all" in arguments else short_help)(usage, list(_flag_help(settings))), flush=True)
        raise SystemExit(0)
    parser = _parser(settings, usage.program)
    if usage.operand:
        name = next(name for name, _, flag in flags(settings) if flag.name == usage.operand)
        parser.add_argument(name, nargs="?", default=argparse.SUPPRESS)
    parse = parser.parse_intermixed_args if usage.operand else parser.parse_args
    return _validate(settings, vars(parse(arguments)))


def load_keywords(settings: type[S], keywords: Mapping[str, object]) -> S:
    """Like `load`, for Python callers. Errors name keywords in place of flags."""
    names = {flag.name: name for name, _, flag in flags(settings)}
    for keyword in keywords:
        if keyword not in settings.model_fields:
            import difflib

            hint = "".join(f"; did you mean {name}?" for name in difflib.get_close_matches(keyword, names.values(), 1))
            raise SettingsError(f"{keyword}: there is no such setting{hint}")
    try:
        return _validate(settings, keywords)
    except SettingsError as error:
        raise SettingsError(_FLAG_IN_TEXT.sub(lambda flag: names.get(flag[0], flag[0]), str(error))) from None


def _validate(settings: type[S], given: Mapping[str, Any], ignored: tuple[str, ...] = ()) -> S:
    """A variable is ignored if it conflicts with a flag."""
    try:
        return settings(**{"ignored_variables": ignored, **given})
    except ValidationError as error:
        # Pydantic's own text repeats the input, which may be a password.
        first = error.errors(include_input=False)[0]
    reason, source = first["msg"].removeprefix("Value error, "), _VariableSource(settings, (*ignored, *given))
    variables = {name: used for name, field, _ in flags(settings) if (used := source.variable_in_use(field, name))}
    if first["loc"]:
        name = str(first["loc"][0])
        raise SettingsError(f"{variables.get(name) or _flag_of(settings.model_fields[name]).name}: {reason}")
    involved = [name for name, _, flag in flags(settings) if flag.name in _FLAG_IN_TEXT.findall(reason)]
    from_variables = [name for name in involved if name in variables]
    if from_variables and any(name in given for name in involved):
        return _validate(settings, given, (*ignored, *from_variables))
    raise SettingsError(reason + "".join(f" ({variables[name]} is set)" for name in from_variables))


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SettingsError(f"{message}; see '{self.prog} --help'")


def _not_empty(text: str) -> str:
    """An unset shell variable must not select the default, such as this machine in place of a remote one."""
    if not text.strip():
        raise argparse.ArgumentTypeError("is empty")
    return text


def _parser(settings: type[Settings], program: str) -> _Parser:
    parser = _Parser(prog=program, allow_abbrev=False, add_help=False)
    for name, field, flag in flags(settings):
        options: dict[str, Any] = {"action": "append" if flag.repeatable else "store"}
        if flag.metavar in _NEVER_EMPTY:
            options["type"] = _not_empty
        if flag.bare:
            options |= {"nargs": "?", "const": flag.bare}
        if field.annotation is bool:
            options = {"action": argparse.BooleanOptionalAction if field.default else "store_true"}
        parser.add_argument(flag.name, *flag.aliases, dest=name, default=argparse.SUPPRESS, **options)
    return parser


def _flag_help(settings: type[Settings]) -> Iterator[FlagHelp]:
    for name, field, flag in flags(settings):
        spelling = ", ".join([flag.name, *flag.aliases])
        if field.annotation is not bool:
            spelling += f" [{flag.metavar}]" if flag.bare else f" {flag.metavar}"
        elif field.default:
            spelling += f", --no-{flag.name[2:]}"
        topic = next(base for base in settings.__mro__ if name in inspect.get_annotations(base))
        heading = (topic.__doc__ or sys.modules[topic.__module__].__doc__ or "Flags").splitlines()[0].rstrip(".")
        yield FlagHelp(flag.name, spelling, flag.help, variable(name), shown_default(field), heading)
