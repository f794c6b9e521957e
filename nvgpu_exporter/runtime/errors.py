"""Errors that are the user's to fix."""

import importlib
from types import ModuleType


class UserError(Exception):
    """Shown as one line, without a traceback. The message says what happened and what to try."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that comes with an optional extra, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"{error.name or module} is not installed; from the project's folder, run: pip install '.[{extra}]'"
        ) from error
