"""The tables of docs/reference/json.md. A field's meaning is the docstring below it in the model's source."""

import ast
import inspect
import re
from collections.abc import Mapping, Sequence
from enum import Enum
from itertools import pairwise
from types import NoneType
from typing import get_args, get_origin, get_type_hints

from nvgpu_exporter.measuring.result import Measurement
from nvgpu_exporter.model import Gpu, NodeHistory, Snapshot

_PLAIN = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}
_WRITTEN_PROPERTIES = {Gpu: ("up",), Measurement: ("energy_joules",)}
"""The properties that the JSON has beside the fields."""


def _prose(docstring):
    return re.sub(r"\bNone\b", "`null`", " ".join((docstring or "").split()))


def _fields(record):
    """(name, type, meaning) of each field."""
    body = ast.parse(inspect.getsource(record)).body[0].body
    meanings = {
        field.target.id: below.value.value
        for field, below in pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr)
    }
    for name, hint in get_type_hints(record).items():
        yield name, hint, _prose(meanings.get(name))
    for name in _WRITTEN_PROPERTIES.get(record, ()):
        getter = getattr(record, name).fget
        yield name, get_type_hints(getter)["return"], _prose(getter.__doc__)


def _type_text(hint):
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is None:
        return _PLAIN.get(hint) or f"[{hint.__name__}](#{hint.__name__.lower()})"
    if issubclass(origin, Mapping):
        return f"map of {_type_text(arguments[1])}"
    if issubclass(origin, Sequence):
        return f"list of {_type_text(arguments[0])}"
    return " or ".join(map(_type_text, arguments))


def _classes(hint):
    """Every record and enum that `hint` contains, in the order in which a reader meets them."""
    if get_origin(hint):
        return list(dict.fromkeys(each for part in get_args(hint) if part is not ... for each in _classes(part)))
    if hint in _PLAIN:
        return []
    parts = [] if issubclass(hint, Enum) else [each for _, part, _ in _fields(hint) for each in _classes(part)]
    return list(dict.fromkeys([hint, *parts]))


def _section(table, kind):
    if issubclass(kind, Enum):
        comments = dict(re.findall(r"^ +(\w+) = .*# (.*)", inspect.getsource(kind), re.MULTILINE))
        text = table(("value", "meaning"), ((f"`{each.name.lower()}`", comments.get(each.name, "")) for each in kind))
    else:
        rows = ((f"`{name}`", _type_text(hint), meaning) for name, hint, meaning in _fields(kind))
        text = table(("field", "type", "meaning"), rows)
    return f"### {kind.__name__}\n\n{_prose(kind.__doc__)}\n\n{text}"


def snapshot(table):
    return "\n".join(_section(table, kind) for kind in _classes(Snapshot))


def history(table):
    return "\n".join(_section(table, kind) for kind in _classes(NodeHistory) if kind not in _classes(Snapshot))


def measurement(table):
    return "\n".join(_section(table, kind) for kind in _classes(Measurement))
