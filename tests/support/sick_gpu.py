"""The commands of docs/sick-gpu.md and of the exporter's advice, for the stub driver's first GPU."""

import re
import time

from tests.support.programs import ROOT
from tests.support.waiting import wait_for

FIRST_GPU = "GPU-00000000-0000-4000-8000-00000000c0de"
NVIDIA_SMI = ROOT / "tests/stub/nvidia-smi"
ALL_OK = f"OK: 2 GPUs ok\nGPU 0  ok        {FIRST_GPU}  NVIDIA Stub 80GB HBM3"
WAS_RESET = f"GPU 0 ({FIRST_GPU}) was reset.\n"


def held_open(device="/dev/nvidia0"):
    """Variables that make the stub driver hold this file, so that NVIDIA_SMI refuses while the driver is open."""
    return {"NVML_STUB_OPEN_FILE": str(device), "NVML_STUB_SECOND_OPEN": ""}


def xid_48():
    return f"4,1000,{int(time.monotonic() * 1e6)},-;NVRM: Xid (PCI:0001:00:00): 48, An uncorrectable error.\n"


def documented(words, node="", page="sick-gpu.md"):
    """The page's first command with these words, for this node and GPU 0. The tests are root, and have no sudo."""
    pieces = re.split(r"[`\n]", (ROOT / "docs" / page).read_text())
    command = next(piece for piece in pieces if words in piece and "next, " not in piece).partition("  #")[0]
    return re.sub(r"\b3\b", "0", command.strip("$ ").removeprefix("sudo ")).replace("node-7", node)


def advised_reset(check):
    """`check` gives the output of that command. This waits for it to ask for a reset, and gives the command."""
    advice = wait_for(lambda: re.search(r"next, reset_gpu: .* run: (.*)", check()), "the advice to reset")
    return advice[1].removeprefix("sudo ")


def verdict(check):
    """The first two lines of the first `check` that gives a verdict. A busy machine can make one come too late."""
    return wait_for(lambda: re.match(r"(?!UNKNOWN).*\n.*", check()), "a verdict")[0]
