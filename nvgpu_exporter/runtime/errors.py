"""The errors that every part may raise."""

import importlib
from types import ModuleType


class UserError(Exception):
    """Shown as one line, without a traceback. The message says what happened and what to try."""


class SettingsError(UserError, ValueError):
    """A flag, variable or keyword is unknown or has a bad value. The message names it."""


class ClosedError(RuntimeError):
    """The monitor, or a part of it, was used after it had been closed."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that comes with an optional extra, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"{error.name or module} is not installed; from the project's folder, run: pip install '.[{extra}]'"
        ) from error
