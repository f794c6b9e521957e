"""Makes single values of a GPU fail with an error, where a missing key would be NOT_SUPPORTED."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NoReturn, cast

from .abi import CallFailed, SimDevice, SimFunction
from .machine import SimGpu


class _FailingValues(dict[str, Any]):
    """A GPU's values, or a group of them. Looking up one that is listed in `codes` ends the call with its code."""

    def __init__(self, values: Mapping[str, Any], codes: Mapping[str, int]) -> None:
        super().__init__({key: value for key, value in values.items() if key not in codes})
        self._codes = codes
        for group in {key.partition("/")[0] for key in codes if "/" in key}:
            within = {key.partition("/")[2]: code for key, code in codes.items() if key.startswith(f"{group}/")}
            self[group] = _FailingValues(values.get(group, {}), within)

    def __missing__(self, key: str) -> NoReturn:
        raise CallFailed(self._codes[key])  # a KeyError for a value that is only unsupported

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or key in self._codes

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401


def with_failing_values(function: SimFunction) -> SimFunction:
    """For a function whose first argument is a device."""

    def body(device: SimDevice, *arguments: Any) -> None:
        if codes := device.gpu.get("failing"):
            device = device._replace(gpu=cast(SimGpu, _FailingValues(device.gpu, codes)))
        function.body(device, *arguments)

    return function._replace(body=body)
