"""The `config` block of the plugin's entry in Nomad's configuration. The options are those of HashiCorp's plugin."""

from __future__ import annotations

import json
import logging
from typing import Any, NamedTuple

import msgpack

from ...runtime.durations import parse_duration
from ...runtime.errors import UserError
from .messages import messages

log = logging.getLogger(__name__)


class _Option(NamedTuple):
    """An option's type in Nomad's configuration language, and its default."""

    hcl_type: str
    default: Any


_OPTIONS = {
    "enabled": _Option("bool", True),
    "ignored_gpu_ids": _Option("list(string)", []),
    "fingerprint_period": _Option("string", "1m"),
}


class PluginOptions(NamedTuple):
    """The checked values of the `config` block."""

    enabled: bool
    ignored_ids: frozenset[str]
    fingerprint_period_seconds: float


def schema() -> Any:
    """With this, Nomad itself checks the names and types, and fills in the defaults."""
    members = {
        name: {
            "default": {
                "primary": {"option": {"name": name, "type": option.hcl_type}},
                "fallback": {"literal": {"hcl": json.dumps(option.default)}},
            }
        }
        for name, option in _OPTIONS.items()
    }
    return messages.Schema(spec={"object": {"members": members}})


def read_options(packed: bytes) -> PluginOptions:
    """From a MessagePack map. No bytes means the defaults."""
    try:
        given = msgpack.unpackb(packed) if packed else {}
    except (ValueError, TypeError, msgpack.UnpackException):
        given = None
    if not isinstance(given, dict):
        raise UserError("the config is not a MessagePack map")
    values = {name: option.default if given.get(name) is None else given[name] for name, option in _OPTIONS.items()}
    for name, option in _OPTIONS.items():
        items = values[name] if isinstance(values[name], list) else []
        if not isinstance(values[name], type(option.default)) or not all(isinstance(item, str) for item in items):
            raise UserError(f"{name} must be a {option.hcl_type}")
    try:
        period_seconds = parse_duration(values["fingerprint_period"])
    except ValueError as error:
        raise UserError(f"fingerprint_period: {error}") from None
    if not period_seconds:
        raise UserError("fingerprint_period must be more than zero")
    ignored_ids = frozenset(each.strip() for each in values["ignored_gpu_ids"])
    # Not an error, since HashiCorp's plugin takes these. Nor is an unknown UUID: one list may serve many nodes.
    for each in sorted(ignored_ids):
        if not each.startswith(("GPU-", "MIG-")):
            log.warning("ignored_gpu_ids: %r is not a UUID; write it as `nvidia-smi -L` does, like GPU-8f75...", each)
    return PluginOptions(values["enabled"], ignored_ids, period_seconds)
