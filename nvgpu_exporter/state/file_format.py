"""The format of `history.json`. The keys in `_LAYOUTS` are the format, so classes and fields can be renamed freely.

A key is only ever added, for a field with a default. `tests/fixtures/history-format-*` must always load.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping
from enum import Enum
from types import NoneType
from typing import Any, cast, get_args, get_origin, get_type_hints

from ..health.problems import EARLIER_BOOT, Now, OpenProblem
from ..health.reports import Burst
from ..health.rules.rule import Baseline
from ..host.kernel_cursor import KernelLogCursor
from ..model import Event, Gpu, Owner, Problem
from ..model.json import decode
from .cures import CureRequest
from .records import Failure, GpuRecord, History, NodeRecord, Note

FORMAT = 2
"""Goes up only if older exporters would misread the file. They ignore a key that they do not know."""


def _keys(same_name: str, **fields: str) -> dict[str, str]:
    return {key: key for key in same_name.split()} | fields


# By class: each key in the file, and its field. Keys that end in `_at`, and `cures`, hold monotonic times.
_LAYOUTS: Mapping[type, Mapping[str, str]] = {
    History: _keys("node gpus events"),
    NodeRecord: _keys(
        "name host boot_id driver_version kernel_log driver_seen_at problems unplaced cures notes",
        driver_down="is_driver_down",
    ),
    GpuRecord: _keys(
        "identity status absence boot_id driver_version last_seen_seconds error_counts baseline problems failures "
        "faults_total slot arrived_at listed_at uptime_seconds uptime_read_at reports cures",
        removable="is_removable",
    ),
    Gpu: _keys("uuid index minor_number name info"),
    Baseline: _keys("pcie_width nvlinks_up fabric_was_ready nvlink_was_up pcie_generation"),
    OpenProblem: _keys("problem began_at seen_at"),
    Problem: _keys("reason action health detail victims since_seconds since_is_exact as_of_seconds"),
    Owner: _keys("user command container namespace pod slurm_job"),
    Failure: _keys("timestamp_seconds reason boot_id excuse readings began_at ended_at"),
    Burst: _keys("first_at last_at last_timestamp_seconds by_source severity"),
    Note: _keys("kind slot logged_at"),
    KernelLogCursor: _keys("boot_id sequence offset checksum read_at_seconds recent_lines"),
    Event: _keys(
        "id timestamp_seconds kind detail uuid index reason action health victims kernel_line boot_id times pci_address"
    ),
    CureRequest: _keys("kind uuid timestamp_seconds made_at note", forgive="forgets_failures"),
}

_dumps = functools.partial(json.dumps, separators=(",", ":"))


class NewerFormatError(ValueError):
    """The file is in the format of a later version."""


class HistoryWriter:
    """Turns histories into text. Most of a file is events that have not changed, so it keeps their text."""

    def __init__(self) -> None:
        self._event_texts: dict[int, tuple[Event, str]] = {}

    def text(self, history: History, now: Now) -> str:
        known = self._event_texts
        self._event_texts = {
            id(event): known.get(id(event)) or (event, _dumps(_write(event))) for event in history.events
        }
        fields = {"format": FORMAT, "saved_at": now.at, "node": _write(history.node), "gpus": _write(history.gpus)}
        events = ",\n".join(text for _, text in self._event_texts.values())
        return f'{_dumps(fields).removesuffix("}")},"events":[\n{events}\n]}}\n'


def history_from(data: object, boot_id: str, now: Now) -> History:
    """Raises ValueError."""
    if _version(data) == 1:
        from .format_1 import from_format_1

        return cast(History, _read(History, from_format_1(data, now), "history", 0.0))
    fields = cast(dict[str, Any], data)
    saved_at = decode(float, fields.get("saved_at"), "history.saved_at")
    saved_boot_id = _read(NodeRecord, fields.get("node"), "history.node", 0.0).boot_id
    # The clock runs on within a boot. Only where boots cannot be told apart can the file seem to be from the future.
    ahead_seconds = max(0.0, saved_at - now.at) if boot_id in ("", saved_boot_id) else 0.0
    return cast(History, _read(History, data, "history", ahead_seconds))


def request_text(request: CureRequest, boot_id: str) -> str:
    return _dumps({"format": FORMAT, "boot_id": boot_id, **_write(request)})


def request_from(data: object, boot_id: str, now: Now) -> CureRequest:
    """Raises ValueError."""
    if isinstance(data, dict) and "format" not in data:  # format 1 had only `clear`, and only Unix time
        made_at = now.at_of(decode(float, data.get("timestamp_seconds"), "request.timestamp_seconds"))
        data = {**data, "format": 1, "kind": "clear", "boot_id": boot_id, "made_at": made_at}
    _version(data)
    request: CureRequest = _read(CureRequest, data, "request", 0.0)
    if request.kind not in ("clear", "reset"):
        raise ValueError("request.kind should be clear or reset")
    is_this_boot = cast(dict[str, Any], data).get("boot_id") == boot_id
    return request if is_this_boot else request._replace(made_at=EARLIER_BOOT)


def _version(data: object) -> int:
    version = data.get("format") if isinstance(data, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError("it has no format number")
    if version > FORMAT:
        raise NewerFormatError(f"format {version}")
    return version


def _write(value: Any) -> Any:
    if layout := _LAYOUTS.get(type(value)):
        return {key: _write(getattr(value, field)) for key, field in layout.items()}
    if isinstance(value, Enum):
        return value.name.lower()
    if isinstance(value, Mapping):
        return {key: _write(item) for key, item in value.items()}
    return [_write(item) for item in value] if isinstance(value, tuple) else value


def _read(kind: Any, value: Any, path: str, ahead_seconds: float) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if NoneType in arguments:
        return None if value is None else _read(arguments[0], value, path, ahead_seconds)
    if origin is tuple and isinstance(value, list):
        return tuple(_read(arguments[0], item, f"{path}[{at}]", ahead_seconds) for at, item in enumerate(value))
    if origin is Mapping and isinstance(value, dict):
        return {key: _read(arguments[1], item, f"{path}.{key:.80}", ahead_seconds) for key, item in value.items()}
    if kind in _LAYOUTS and isinstance(value, dict):
        present = {key: field for key, field in _LAYOUTS[kind].items() if key in value}
        fields = {
            field: _read(_hints(kind)[field], value[key], f"{path}.{key}", ahead_seconds)
            for key, field in present.items()
        }
        try:
            return kind(**fields)
        except TypeError:
            raise ValueError(f"{path} lacks a key") from None
    if origin or kind in _LAYOUTS:
        raise ValueError(f"{path} should be {'a list' if origin is tuple else 'an object'}")
    plain = decode(kind, value, path)
    return plain - ahead_seconds if ahead_seconds and (path.endswith("_at") or ".cures." in path) else plain


_hints = functools.cache(get_type_hints)
