"""Reads the file of `--sim.script`, strictly, so that a misspelt key is an error and is not ignored."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, cast, get_origin, get_type_hints, is_typeddict

from ..runtime.errors import UserError
from ..runtime.files import read_saved_text
from .machine import Change, Script, SimGpu

MAX_BYTES = 16 * 2**20


def read_script(path: Path) -> Script:
    try:
        script = json.loads(read_saved_text(path, MAX_BYTES))
        _check(script, Script, "the script")
        for change in script.get("changes", []):
            _check(change, Change, "a change")
            _check(change.get("set", {}), SimGpu, "a change's 'set'", check_types=False)
            if "xid" in change and "at" not in change:
                raise ValueError("an Xid needs 'at', its Unix time")
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not a simulator script: {error}") from None
    return cast(Script, script)


def _check(value: Any, shape: type, what: str, *, check_types: bool = True) -> None:
    if not isinstance(value, dict):
        raise ValueError(f"{what} must be a JSON object")
    hints = get_type_hints(shape)
    for key, item in value.items():
        if key not in hints:
            raise ValueError(f"{what} has the unknown key {key!r}")
        wanted = dict if is_typeddict(hints[key]) else get_origin(hints[key]) or hints[key]
        if check_types and not isinstance(item, (int, float) if wanted is float else wanted):
            raise ValueError(f"{key!r} in {what} must be a {wanted.__name__}")
