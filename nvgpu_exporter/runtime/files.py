"""Reading a text file as people really save it: any usual encoding, any line ending."""

import codecs
from pathlib import Path

from .errors import UserError

_MAX_SECRET_BYTES = 2**20
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def read_text(path: Path, max_bytes: int, legacy_encoding: str = "utf-8") -> str:
    """The file's text, with `\\n` line endings. Raises UserError if it cannot be read or is too large.

    `legacy_encoding` is for a file that is not Unicode.
    """
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > max_bytes:
        raise UserError(f"{path} is larger than the limit of {max_bytes / 2**20:g} MiB")
    try:
        text = data.decode(encoding := _encoding(data))
    except UnicodeDecodeError:
        text = data.decode(legacy_encoding if encoding == "utf-8" else encoding, errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_secret(path: Path) -> str:
    """The one line of a password or token file. Raises UserError."""
    secret = read_text(path, _MAX_SECRET_BYTES).strip("\n")
    if not secret or not secret.isprintable():
        raise UserError(f"{path} should hold one line of text")
    return secret


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows as a zero byte beside each ASCII character.
    head = data[:256]
    for start, encoding in ((1, "utf-16-le"), (0, "utf-16-be")):
        if head[start::2].count(0) > len(head) / 4:
            return encoding
    return "utf-8"
