"""Gets numbers into and out of pynvml's structs quickly."""

from __future__ import annotations

import ctypes

import pynvml as nvml

VALUE_FORMATS = ("d", "I4x", "Q", "Q", "q", "i4x", "H6x")
"""An nvmlValue_t for the `struct` module, by nvmlValueType_t."""


def drop_text_hooks() -> None:
    """pynvml runs Python code for each member of a struct, in case it is text. A GPM metric has none."""
    nvml.c_nvmlGpmMetric_t.__getattribute__ = ctypes.Structure.__getattribute__
