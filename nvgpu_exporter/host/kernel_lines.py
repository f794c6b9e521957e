"""Finds the NVIDIA drivers' reports of faults in the lines of a kernel log, and the lines that cure or explain one."""

from __future__ import annotations

import re

from ..model.raw import KernelNote, KernelReport, LoggedFault, XidEvent

SOURCE = "kernel_log"
_MAX_KEPT_BYTES = 400

_HINTS = (b"NVRM: ", b": SXid ", b"PM: ", b"Waking up", b"Card not present", b"device disconnected", b"Linux version ")
# The message must begin the line: other messages quote text that any user can choose, such as a file name.
_LINE = re.compile(
    rb"""( (?: \d+,\d+,\d+[^;]{0,100};                           # /dev/kmsg
             | <\d+>                                             # dmesg --raw
             | (?:[\w.:-]+:\ )?kern\ *:\ ?[a-z]+\ *:\            # dmesg --decode, talosctl dmesg
             | (?:(?:(?!:\ )[^;'"]){1,160}\ )?kernel:\           # syslog, journalctl
             | <\d+>1\ \S+\ \S+\ kernel\ -\ -\ -\ {1,2}          # syslog by RFC 5424
           )?
           (?: \d{4}-\d\d-\d\dT\S{8,24}\  | (?:\[[^\]]{0,40}\]:?\ ?){1,2} )?  # the time, and the caller's id
         )
         ( (?: (?:NVRM|nvidia-nvswitch\d{1,3}|PM|ACPI): | pcieport | pciehp | thunderbolt | Linux\ version )\ .* )""",
    re.VERBOSE,
)
_BOOT = re.compile(rb"Linux version \d+\.\d+")
_ADDRESS = rb"([0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})"
_XID = re.compile(rb"NVRM: Xid \((?:PCI:)?%s[^)]{0,40}\): (\d{1,4})\b" % _ADDRESS)
# These two are longer than a process's name can be, so that no user can put them into a line.
_FATAL = re.compile(rb" Fatal +XC[01] +i\d+ +Link ")
_NVLINK_REGISTERS = re.compile(rb" on link \d+ ?\((0x[0-9a-fA-F]{1,8})(?:, ?0x0+){6}\)")
_HARMLESS_NVLINK_BITS = 1 << 0 | 1 << 23 | 1 << 30
"""NVIDIA's Xid catalogue says to ignore these bits of Xid 74's first register."""

_GPU = rb"NVRM: GPU (?:at )?(?:PCI:)?%s(?:\.\d)?:? " % _ADDRESS
_SXID = rb"nvidia-nvswitch\d+: SXid \(PCI:%s[^)]{0,8}\): " % _ADDRESS
_FAULTS = (
    ("fell_off_bus", re.compile(_GPU + rb"(?:GPU )?has fallen off the bus")),
    ("init_failed", re.compile(_GPU + rb"RmInitAdapter failed")),
    ("nvswitch_fatal", re.compile(_SXID + rb"\d{1,5}, Fatal\b")),
    # Corrected errors, the register dumps that follow an error, and the end of a thermal slowdown.
    ("", re.compile(_SXID + rb"(?:\d{1,5}, (?:Correctable|Severity|Data \{|SOE HALT data)|10005,)")),
    # The driver gives these no severity, but the switch has stopped: a thermal shutdown, or its
    # microcontroller (SOE) failed to reset or to boot, halted, had an external error, or met its watchdog.
    ("nvswitch_fatal", re.compile(_SXID + rb"(?:10006|2600[12678]), (?!Non-fatal)")),
    ("nvswitch_error", re.compile(_SXID + rb"\d{1,5}, ")),
)
"""The first row that matches decides."""
_NOTES = {
    "driver_loaded": re.compile(rb"NVRM: loading "),
    "resumed": re.compile(
        rb"PM: (?:hibernation: )?(?:suspend|hibernation) exit|ACPI: (?:PM: )?Waking up from system sleep state"
    ),
    "unplugged": re.compile(
        rb"pcie(?:port|hp) \S+ (?:pciehp: )?(?:Slot\([^)]*\): )?Card not present|thunderbolt \S+ device disconnected"
    ),
}
# This message has three lines. /dev/kmsg and rsyslog escape the line breaks; dmesg and journalctl keep them.
_LONG_START = re.compile(rb"NVRM: The NVIDIA GPU %s" % _ADDRESS)
_LONG_END = b"NVRM: fallen off the bus"
_LONG_LINES = 3
_PROBE_FAILED = b"NVRM: The NVIDIA probe routine failed"


def may_matter(text: bytes) -> bool:
    """A quick test of one line or of many, which nearly all other text fails."""
    return any(hint in text for hint in _HINTS)


def begins_a_boot(line: bytes) -> bool:
    match = _LINE.match(line) if b"Linux version " in line else None
    return bool(match and _BOOT.match(match[2]))


class KernelLineParser:
    """A parser of one log's lines. It remembers a message of several lines from one call to the next."""

    def __init__(self) -> None:
        self._long_head = self._long_address = b""
        self._long_lines_left = 0
        self._probe_faults: dict[str, LoggedFault] = {}
        self._faults_of_this_load: list[LoggedFault] = []

    def parse(self, line: bytes) -> tuple[bytes, list[KernelReport]]:
        """The head of the line, which can hold its time, and what the line reports. The reports have no time yet."""
        match = _LINE.match(line) if may_matter(line) else None
        head, message = match.groups() if match else (b"", b"")
        if start := _LONG_START.match(message):
            self._long_head, self._long_address, self._long_lines_left = head, start[1], _LONG_LINES
        if self._long_lines_left:
            self._long_lines_left -= 1
            if (start and _LONG_END in message) or (message or line.lstrip()).startswith(_LONG_END):
                self._long_lines_left, address = 0, self._long_address.decode()
                text = f"NVRM: The NVIDIA GPU {address} has fallen off the bus"
                self._probe_faults[address] = LoggedFault("fell_off_bus", address, 0.0, text)
                return self._long_head, [self._probe_faults[address]]
        report = _report_of(message) if message else None
        # The driver says "loading" only after it has probed the GPUs. That load is no cure for those that failed.
        if message.startswith(_PROBE_FAILED):
            self._faults_of_this_load, self._probe_faults = list(self._probe_faults.values()), {}
        elif message.startswith(b"NVRM: None of the NVIDIA"):
            self._faults_of_this_load = []
        elif isinstance(report, KernelNote) and report.kind == "driver_loaded":
            faults, self._faults_of_this_load, self._probe_faults = self._faults_of_this_load, [], {}
            return head, [report, *faults]
        return head, [report] if report else []


def _report_of(message: bytes) -> KernelReport | None:
    text = message[:_MAX_KEPT_BYTES].decode(errors="replace").strip()
    if xid := _XID.match(message):
        code, fatal = int(xid[2]), bool(_FATAL.search(message))
        harmless = code == 74 and _has_only_harmless_bits(message)
        return XidEvent(code, 1, 0.0, SOURCE, pci_bus_id=xid[1].decode(), line=text, fatal=fatal, harmless=harmless)
    for reason, pattern in _FAULTS:
        if fault := pattern.match(message):
            return LoggedFault(reason, fault[1].decode(), 0.0, text) if reason else None
    return next((KernelNote(kind, "", 0.0) for kind, pattern in _NOTES.items() if pattern.match(message)), None)


def _has_only_harmless_bits(message: bytes) -> bool:
    registers = _NVLINK_REGISTERS.search(message)
    bits = int(registers[1], 16) if registers else 0
    return bits != 0 and not bits & ~_HARMLESS_NVLINK_BITS
