"""What nvidia-smi prints, in NVML's units. Anything else, such as `N/A` or `Unknown Error`, gives None."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import TypeVar
from xml.etree.ElementTree import Element

from .tree import find_all, text_of

T = TypeVar("T")
Parser = Callable[[str], T | None]

_NUMBER = re.compile(r"([+-]?[0-9]{1,20}(?:\.[0-9]{1,9})?)\s*([A-Za-z%/]*)")
_NOTE = re.compile(r"\s\[[^][]*\]$")
_BUS_ID = re.compile(r"([0-9A-F]{1,8}):([0-9A-F]{1,2}):([0-9A-F]{1,2})(?:\.([0-7]))?")
_MAX_NAME_BYTES = 95  # NVML's longest text buffer
# Any field can hold NVML's words for the error that its call gave.
ERROR_CODES = {
    "uninitialized": 1, "insufficient_permissions": 4, "insufficient_external_power": 8, "timeout": 10,
    "interrupt_request_issue": 11, "corrupted_inforom": 14, "gpu_access_blocked_by_the_operating_system": 17,
    "in_use_by_another_client": 19, "insufficient_memory": 20, "insufficient_resources": 23,
    "system_is_not_in_ready_state": 27, "resource_not_in_correct_state_to_perform_requested_operation": 29,
    "unknown_error": 999, "err": 999,
}  # fmt: skip
"""Those that say that a call failed, with NVML's return codes."""
_NO_VALUE = frozenset({
    *ERROR_CODES, "", "n_a", "unknown", "invalid_argument", "not_supported", "not_found", "insufficient_size",
    "driver_not_loaded", "function_not_found", "gpu_is_lost", "gpu_requires_reset", "gpu_requires_restart",
    "driver_library_version_mismatch", "no_data", "argument_version_mismatch",
    "requested_functionality_has_been_deprecated", "no_supported_gpus_were_found",
})  # fmt: skip


def first(section: Element, path: str, parse: Parser[T]) -> T | None:
    """The first field on the path that has a value. A note such as `[Deprecated; ...]` is no part of it."""
    parsed = (parse(_NOTE.sub("", text_of(field)).rstrip()) for field in find_all(section, path))
    return next((value for value in parsed if value is not None), None)


def snake_case(text: str) -> str:
    return re.sub(r"[\W_]+", "_", text.lower()).strip("_")


def is_value(text: str) -> bool:
    return snake_case(text) not in _NO_VALUE


def error_code(text: str) -> int | None:
    return ERROR_CODES.get(snake_case(text))


def words(text: str) -> str | None:
    return text.encode()[:_MAX_NAME_BYTES].decode(errors="ignore") if is_value(text) else None


def quantity(units: Mapping[str, int], low: int = 0, high: int = 2**32 - 1) -> Parser[int]:
    """The bounds are those of NVML's C type, in which a larger number would wrap into a believable one."""

    def parse(text: str) -> int | None:
        match = _NUMBER.fullmatch(text)
        if not match or match[2] not in units:
            return None
        value = round(Decimal(match[1]) * units[match[2]])
        return value if low <= value <= high else None

    return parse


def one_of(**codes: int) -> Parser[int]:
    """A remark in round brackets, such as a licence's expiry, is ignored."""
    return lambda text: codes.get(snake_case(text.partition("(")[0]))


def pci_id(text: str) -> int | None:
    return int(text, 16) if re.fullmatch(r"(0x)?[0-9A-Fa-f]{1,8}", text) else None


def plain_uuid(text: str) -> str | None:
    return text if re.fullmatch(r"[0-9A-Fa-f]{8}(-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}", text) else None


def bus_id(text: str) -> str | None:
    """In today's form, with a domain of eight digits. Drivers before 384 print four."""
    match = _BUS_ID.fullmatch(text.upper())
    return f"{match[1]:0>8}:{match[2]:0>2}:{match[3]:0>2}.{match[4] or 0}" if match else None


def performance_state(text: str) -> int | None:
    return count(text[1:]) if text.startswith("P") else None


def driver_version(text: str) -> str | None:
    return text if re.fullmatch(r"[0-9]{1,5}(\.[0-9]{1,5}){1,3}", text) else None


def cuda_version(text: str) -> int | None:
    match = re.fullmatch(r"([0-9]{1,3})\.([0-9]{1,2})", text)
    return int(match[1]) * 1000 + int(match[2]) * 10 if match else None


count = quantity({"": 1})
long_count = quantity({"": 1}, high=2**64 - 1)
memory_bytes = quantity({"KiB": 2**10, "MiB": 2**20, "MB": 2**20, "GiB": 2**30}, high=2**64 - 1)  # MB meant MiB
percent = quantity({"%": 1})
milliwatts = quantity({"W": 1000})
celsius = quantity({"C": 1}, low=-(2**31), high=2**31 - 1)
megahertz = quantity({"MHz": 1})
nanoseconds = quantity({"us": 1000}, high=2**64 - 1)
lanes = quantity({"x": 1})
kilobytes_per_second = quantity({"KB/s": 1, "KiB/s": 1})
flag = one_of(enabled=1, disabled=0, yes=1, no=0, active=1, not_active=0)

DRIVER_VERSION = ("driver_version|kmd_version", driver_version)
PROCESS_LIST = "processes|compute_processes"
