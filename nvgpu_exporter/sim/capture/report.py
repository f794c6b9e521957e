"""From a file to a machine: which form it has, which GPUs it lists, and which it says could not be opened."""

import logging
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from ...model import STAND_IN_PREFIX
from ...runtime.errors import UserError
from ...runtime.files import decode_saved_text, read_bytes
from ...runtime.logs import printable
from ..machine import Machine, SimGpu
from . import bug_report
from . import values as v
from .gpu import GPU_ERRORS, UNKNOWN_ERROR, read_gpu
from .text_form import parse_text
from .tree import BadReport
from .xml_form import is_xml, parse_xml

MAX_BYTES = 8 * 2**20
MAX_LINES = 200_000
MAX_GPUS = 64
_MAX_UTF16_BYTES = 48 * 2**20

_UNOPENED = re.compile(
    r"^[^\S\n]*Unable to determine the device handle for (?i:GPU) ?"
    r"(?:([0-9]{1,3}): )?([0-9A-Fa-f:.]{7,16}): (.{1,200}).*\n?",
    re.MULTILINE,
)
_FAILURE = re.compile(
    r"(?:NVIDIA-SMI (?:has failed|couldn't)|Failed to initialize NVML|No devices were found|Unable to determine)"
    r".{0,120}"
)

log = logging.getLogger(__name__)


class Capture(NamedTuple):
    """What a saved file says of a machine."""

    machine: Machine
    kernel_log: bytes = b""
    """Only a bug report has one."""
    problem: str = ""
    """Why the machine has no GPUs: the bug report's nvidia-smi part cannot be used."""


def load_capture(path: Path) -> Capture:
    """Raises UserError unless the file holds a bug report, or a whole report of nvidia-smi."""
    try:
        data = bug_report.unpacked(read_bytes(path, bug_report.MAX_UNPACKED_BYTES))
        if b"\0" in data[:4] and len(data) <= _MAX_UTF16_BYTES:
            data = decode_saved_text(data).encode()
        if not bug_report.is_bug_report(whole := b"\n" + data.replace(b"\r", b"")):
            return Capture(_parse_bytes(data))
    except BadReport as problem:
        raise UserError(f"{path} {problem}; save a new one with: nvidia-smi -q -x > capture.xml") from None
    output, kernel_log = bug_report.nvidia_smi_output(whole), bug_report.kernel_log(whole)
    try:
        if not output.strip():
            raise BadReport("is a bug report with no output of nvidia-smi --query")
        return Capture(_with_unopened_gpus_named(_parse_bytes(output)), kernel_log)
    except BadReport as problem:
        return Capture({"gpus": []}, kernel_log, f"{path} {problem}")


def _with_unopened_gpus_named(machine: Machine) -> Machine:
    """Only a GPU with a UUID gives its address, and the kernel's lines are tied to a GPU by that."""
    for gpu in machine["gpus"]:
        if "error" in gpu and "pci_bus_id" in gpu:
            gpu.setdefault("uuid", STAND_IN_PREFIX + gpu["pci_bus_id"].removeprefix("0000").lower())
    return machine


def _parse_bytes(data: bytes) -> Machine:
    if len(data) > MAX_BYTES:
        raise BadReport(f"is larger than the limit of {MAX_BYTES // 2**20} MiB for the output of nvidia-smi")
    return parse_capture(decode_saved_text(data))


def parse_capture(text: str) -> Machine:
    if not text.strip():
        raise BadReport("is empty")
    if max(text.count("\n"), text.count("<") // 2) > MAX_LINES:  # XML can be all on one line
        raise BadReport(f"has more than the limit of {MAX_LINES:,} lines or elements")
    unopened = {v.bus_id(match[2]): match for match in _UNOPENED.finditer(text)}
    report = parse_xml(text) if is_xml(text) else parse_text(_UNOPENED.sub("", text), len(unopened))
    sections = report.findall("gpu")
    if not sections and not any(unopened):
        failure = _FAILURE.search(text)
        raise BadReport(
            f"has no report, only the error '{printable(failure[0].strip())}'"
            if failure
            else "lists no GPU: it is cut short, or not the output of nvidia-smi -q"
        )
    if len(sections) + len(unopened) > MAX_GPUS:
        raise BadReport(f"lists more than the limit of {MAX_GPUS} GPUs")
    gpus = [read_gpu(section) for section in sections]
    _forget_shared_uuids(gpus)
    for address, match in unopened.items():
        if address and all(gpu.get("pci_bus_id") != address for gpu in gpus):
            _add_unopened(gpus, address, match[1], match[3])
    attached = v.first(report, "attached_gpus", v.count) or 0
    if len(gpus) < attached:
        log.warning("the capture lists only %d of its machine's %d GPUs", len(gpus), attached)
    machine: Machine = {"gpus": gpus}
    if driver_version := v.first(report, *v.DRIVER_VERSION):
        machine["driver_version"] = driver_version
    if cuda_version := v.first(report, "cuda_version|cuda_umd_version", v.cuda_version):
        machine["cuda_version"] = cuda_version
    return machine


def _forget_shared_uuids(gpus: list[SimGpu]) -> None:
    """People blank UUIDs before they post a report. One that several GPUs share identifies none of them."""
    uses = Counter(gpu.get("uuid") for gpu in gpus)
    for gpu in gpus:
        if uses[gpu.get("uuid")] > 1:
            gpu.pop("uuid", None)


def _add_unopened(gpus: list[SimGpu], address: str, index: str | None, reason: str) -> None:
    """Where nvidia-smi gives no index, it follows from the address: the driver lists GPUs in PCI order."""
    index_in_list = int(index) if index else sum(gpu.get("pci_bus_id", "") < address for gpu in gpus)
    code = next((code for text, code in GPU_ERRORS.items() if reason.startswith(text)), UNKNOWN_ERROR)
    gpus.insert(index_in_list, {"pci_bus_id": address, "error": code})
