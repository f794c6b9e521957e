"""Finds the NVIDIA drivers' reports of faults in the lines of a kernel log."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ..model.raw import LoggedFault, XidEvent

SOURCE = "kernel_log"
_MAX_KEPT_BYTES = 400

# The message must begin the line: other messages quote text that any user can choose, such as a file name.
_MESSAGE = re.compile(
    rb"""(?: \d+,\d+,\d+[^;]{0,100};                           # /dev/kmsg
           | <\d+>                                             # dmesg --raw
           | (?:[\w.:-]+:\ )?kern\ *:\ ?[a-z]+\ *:\            # dmesg --decode, talosctl dmesg
           | (?:(?:(?!:\ )[^;'"]){1,160}\ )?kernel:\           # syslog, journalctl
           | <\d+>1\ \S+\ \S+\ kernel\ -\ -\ -\ {1,2}          # syslog by RFC 5424
         )?
         (?: \d{4}-\d\d-\d\dT\S{8,24}\  | (?:\[[^\]]{0,40}\]:?\ ?){1,2} )?  # the time, and the caller's id
         ( (?:NVRM|nvidia-nvswitch\d{1,3}):\ .* )""",
    re.VERBOSE,
)
_ADDRESS = rb"([0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})"
_XID = re.compile(rb"NVRM: Xid \((?:PCI:)?%s[^)]{0,40}\): (\d{1,4})\b" % _ADDRESS)
# Longer than a process's name can be, so that no user can put it into a line.
_FATAL = re.compile(rb" Fatal +XC[01] +i\d+ +Link ")
_GPU = rb"NVRM: GPU (?:at )?(?:PCI:)?%s(?:\.\d)?:? " % _ADDRESS
_SXID = rb"nvidia-nvswitch\d+: SXid \(PCI:%s[^)]{0,8}\): \d{1,5}, " % _ADDRESS
_FAULTS = {
    "fell_off_bus": re.compile(_GPU + rb"(?:GPU )?has fallen off the bus"),
    "init_failed": re.compile(_GPU + rb"RmInitAdapter failed"),
    "nvswitch_fatal": re.compile(_SXID + rb"Fatal\b"),
    "nvswitch_error": re.compile(_SXID + rb"Non-fatal\b"),
}
# This message has three lines. /dev/kmsg and rsyslog escape the line breaks; dmesg and journalctl keep them.
_LONG_START = re.compile(rb"NVRM: The NVIDIA GPU %s" % _ADDRESS)
_LONG_END = b"NVRM: fallen off the bus"
_LONG_LINES = 3


def may_report_a_fault(line: bytes) -> bool:
    """A quick test that nearly all other lines fail."""
    return b"NVRM: " in line or b": SXid " in line


class KernelLineParser:
    """A parser from one log's lines to events. It remembers a message of several lines from one call to the next."""

    def __init__(self) -> None:
        self._long_address = ""
        self._long_lines_left = 0

    def parse(self, lines: Iterable[bytes], timestamp_seconds: float) -> list[XidEvent | LoggedFault]:
        """Lines that say the same give one event, so that a storm costs little."""
        xids: dict[tuple[str, int, bool], tuple[int, bytes]] = {}
        faults: dict[tuple[str, str], bytes] = {}
        for line in lines:
            match = _MESSAGE.match(line) if may_report_a_fault(line) else None
            message = match[1] if match else b""
            if address := self._ends_long_message(message, line):
                faults["fell_off_bus", address] = f"NVRM: The NVIDIA GPU {address} has fallen off the bus".encode()
            elif xid := _XID.match(message):
                key = (xid[1].decode(), int(xid[2]), bool(_FATAL.search(message)))
                xids[key] = (xids.get(key, (0, b""))[0] + 1, message)
            elif message:
                faults |= {
                    (name, fault[1].decode()): message for name in _FAULTS if (fault := _FAULTS[name].match(message))
                }
        return [
            *(
                XidEvent(code, times, timestamp_seconds, SOURCE, pci_bus_id=address, line=_text(message), fatal=fatal)
                for (address, code, fatal), (times, message) in xids.items()
            ),
            *(
                LoggedFault(name, address, timestamp_seconds, _text(message))
                for (name, address), message in faults.items()
            ),
        ]

    def _ends_long_message(self, message: bytes, line: bytes) -> str | None:
        """The GPU's address, if this line completes the long form of "fallen off the bus"."""
        if start := _LONG_START.match(message):
            self._long_address, self._long_lines_left = start[1].decode(), _LONG_LINES
        if not self._long_lines_left:
            return None
        self._long_lines_left -= 1
        if (start and _LONG_END in message) or (message or line.lstrip()).startswith(_LONG_END):
            self._long_lines_left = 0
            return self._long_address
        return None


def _text(message: bytes) -> str:
    return message[:_MAX_KEPT_BYTES].decode(errors="replace").strip()
