"""The two parts of an nvidia-bug-report.log that we read: the output of `nvidia-smi --query`, and the kernel log.

The rest can be 20 MB of any program's output in any encoding, so it is searched as bytes.
"""

import re
import zlib
from collections import Counter

from .tree import BadReport

MAX_UNPACKED_BYTES = 128 * 2**20
_MAX_GZIP_MEMBERS = 50_000
_PIECE_BYTES = 16 * 1024
_GZIP = b"\x1f\x8b"

_RULE = b"\n" + b"_" * 44 + b"\n"
"""It separates the sections."""
_QUERY = re.compile(rb"\s{0,9}(?:/\S{0,200}/)?nvidia-smi (?:--query|-q) *\n")
_NEXT_COMMAND = re.compile(rb"\n(?:/\S{0,200}/)?nvidia-smi[ \n]")
_DMESG = re.compile(rb"\s{0,9}dmesg: *\n")
_LOG_SEARCH = re.compile(rb"\s{0,9}Scanning kernel log files")
_THIS_BOOT = re.compile(rb"\n *journalctl -b -?0: *\n((?:.+\n)*)")
_JOURNAL_MESSAGE = re.compile(rb"^[^:\n]{0,40}:\d\d:\d\d \S+ kernel: (.*)", re.MULTILINE)


def unpacked(data: bytes) -> bytes:
    """The script packs each section by itself. Of a file that was cut short, this is the part that is there."""
    if not data.startswith(_GZIP):
        return data
    text, members, member = bytearray(), 1, zlib.decompressobj(wbits=31)
    for start in range(0, len(data), _PIECE_BYTES):
        piece = data[start : start + _PIECE_BYTES]
        while piece:
            try:
                text += member.decompress(piece)
            except zlib.error:
                raise BadReport("is a damaged gzip file") from None
            if len(text) > MAX_UNPACKED_BYTES or members > _MAX_GZIP_MEMBERS:
                raise BadReport(
                    f"unpacks to more than the limit of {MAX_UNPACKED_BYTES // 2**20} MiB "
                    f"or {_MAX_GZIP_MEMBERS:,} parts"
                )
            piece = member.unused_data
            if member.eof:
                members, member = members + 1, zlib.decompressobj(wbits=31)
    return bytes(text)


def is_bug_report(data: bytes) -> bool:
    return _RULE in data and (
        b"Start of NVIDIA bug report" in data or any(_section(data, title) is not None for title in (_QUERY, _DMESG))
    )


def nvidia_smi_output(data: bytes) -> bytes:
    """Empty if the script could not run nvidia-smi."""
    return _NEXT_COMMAND.split(_section(data, _QUERY) or b"", maxsplit=1)[0] + b"\n"


def kernel_log(data: bytes) -> bytes:
    """The lines of the boot in which the report was made. The log files that it also quotes span many boots."""
    dmesg = _section(data, _DMESG) or b""
    journal = _THIS_BOOT.search((_section(data, _LOG_SEARCH) or b"") + b"\n")
    if not journal or b"] Linux version " in dmesg:
        return dmesg + b"\n"
    # The kernel's buffer has lost its oldest lines, and the journal still has the driver's.
    in_dmesg = Counter(line.partition(b"] ")[2].strip() for line in dmesg.split(b"\n"))
    older = []
    for message in reversed(_JOURNAL_MESSAGE.findall(journal[1])):
        in_dmesg[message.strip()] -= 1
        if in_dmesg[message.strip()] < 0:
            older.append(b"[0.000000] " + message + b"\n")
    return b"".join(reversed(older)) + dmesg + b"\n"


def _section(data: bytes, title: re.Pattern[bytes]) -> bytes | None:
    """The first section with that title, without the title."""
    found = re.search(re.escape(_RULE) + title.pattern, data)
    if not found:
        return None
    end = data.find(_RULE, found.end() - 1)
    return data[found.end() : end + 1 if end >= 0 else None]
