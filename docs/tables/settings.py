"""The tables of docs/reference/settings.md."""

import importlib

from nvgpu_exporter.settings.base import flags, shown_default, variable
from nvgpu_exporter.settings.logs import LogSettings
from nvgpu_exporter.settings.monitor import SamplerSettings

_HEADER = ("flag", "variable", "default", "meaning")


class _Shared(LogSettings, SamplerSettings):
    """The settings of every command that reads this machine."""


def _rows(settings, leave_out=()):
    for name, field, flag in flags(settings):
        if name not in leave_out:
            spellings = ", ".join(f"`{spelling}`" for spelling in (flag.name, *flag.aliases))
            variables = ", ".join(f"`{spelling}`" for spelling in (variable(name), *flag.variables))
            default = shown_default(field)
            yield spellings, variables, f"`{default}`" if default else "", flag.help


def shared(table):
    return table(_HEADER, _rows(_Shared))


def _own(command):
    def markdown(table):
        settings = getattr(importlib.import_module(f"nvgpu_exporter.commands.{command}"), f"{command.title()}Settings")
        return table(_HEADER, _rows(settings, leave_out=_Shared.model_fields))

    return markdown


_COMMANDS = ("serve", "snapshot", "check", "top", "report", "events", "clear", "reset", "notify", "measure", "record")
serve, snapshot, check, top, report, events, clear, reset, notify, measure, record = map(_own, _COMMANDS)
