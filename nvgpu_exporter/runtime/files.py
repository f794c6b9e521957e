"""Reads text files: secrets and settings strictly, and reports and sheets however they were saved."""

import codecs
from pathlib import Path

from .errors import UserError

_MAX_SECRET_BYTES = 2**20
_SAVED_AS = {"utf_32": 0, "utf_16": 1, "utf_8": 2, "cp1252": 3, "latin_1": 4, "utf_16_le": 5, "utf_16_be": 5}
"""The encodings of reports and sheets, the likeliest first. The first two count only with their byte order mark."""


def read_text(path: Path, max_bytes: int, errors: str = "strict") -> str:
    """A file in UTF-8, or in UTF-16 with its mark, as PowerShell writes it. Lines end in `\\n`. Raises UserError."""
    data = read_bytes(path, max_bytes)
    try:
        text = data.decode("utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig", errors)
    except UnicodeDecodeError as error:  # its own text shows a byte, which may be a password's
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: this is not UTF-8; save the file as UTF-8") from None
    return _with_unix_lines(text)


def read_secret(path: Path) -> str:
    """The one line of a password or token file. Raises UserError."""
    secret = read_text(path, _MAX_SECRET_BYTES).strip("\n")
    if not secret or not secret.isprintable():
        raise UserError(f"{path} should hold one line of text, in UTF-8")
    return secret


def read_saved_text(path: Path, max_bytes: int) -> str:
    """A report, sheet or list, as any editor, shell or spreadsheet saved it. Raises UserError."""
    return decode_saved_text(read_bytes(path, max_bytes))


def decode_saved_text(data: bytes) -> str:
    """The text of a saved file. Lines end in `\\n`."""
    from charset_normalizer import from_bytes  # 3 MiB, which a serving exporter does not need

    # The library's own ranking needs prose: it takes a short sheet with `3,50 €` in UTF-8 for cp1252.
    # So we rank. UTF-16 that is read as anything else is full of NULs.
    matches = from_bytes(data, cp_isolation=list(_SAVED_AS), threshold=100, preemptive_behaviour=False)
    best = min(matches, key=lambda match: (str(match).count("\0") > len(data) / 8, _SAVED_AS[match.encoding]))
    return _with_unix_lines(str(best))


def read_bytes(path: Path, max_bytes: int) -> bytes:
    """Raises UserError if the file cannot be read or is too large."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > max_bytes:
        raise UserError(f"{path} is larger than the limit of {max_bytes / 2**20:g} MiB")
    return data


def _with_unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
