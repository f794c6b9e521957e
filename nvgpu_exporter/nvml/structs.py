"""Gets numbers into and out of pynvml's structs quickly."""

from __future__ import annotations

import ctypes
import math
import struct

import pynvml as nvml

VALUE_FORMATS = ("d", "I4x", "Q", "Q", "q", "i4x", "H6x")
"""An nvmlValue_t for the `struct` module, by nvmlValueType_t."""
DOUBLE: int = nvml.NVML_VALUE_TYPE_DOUBLE


def whole_number(double: float) -> float:
    """All that we ask for are whole numbers, and some drivers label one as a double. 1,200 then reads as 5.93e-321.

    What is neither an integer's bits nor a sensible double becomes NaN, which no unit accepts.
    """
    (bits,) = struct.unpack("=Q", struct.pack("=d", double))
    return bits if bits < 2**53 else double if abs(double) >= 1 else math.nan


def drop_text_hooks() -> None:
    """pynvml runs Python code for each member of a struct, in case it is text. A GPM metric has none."""
    nvml.c_nvmlGpmMetric_t.__getattribute__ = ctypes.Structure.__getattribute__
