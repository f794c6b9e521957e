"""What each Xid means, and what each class of Xid does to the verdict."""

from __future__ import annotations

from typing import NamedTuple

from ..model import Health

NOTICE_SECONDS = 600.0
"""How long an Xid that leaves the GPU ok stays among its problems."""


class XidClass(NamedTuple):
    """What a class of Xids does to the verdict."""

    health: Health
    action: str | None
    """None where the Xid is only counted."""
    description: str


XID_CLASSES = {
    "ignore": XidClass(Health.OK, None, "harmless, or a side effect of another Xid"),
    "app": XidClass(Health.OK, "check_app", "an application has to be restarted"),
    "watch": XidClass(Health.OK, "check_logs", "worth a look; if it is serious, the driver asks for recovery"),
    "unknown": XidClass(Health.OK, "check_logs", "not in this table, so reported without a judgement"),
    "power": XidClass(Health.DEGRADED, "check_power", "the GPU lacks power"),
    "link": XidClass(Health.DEGRADED, "check_link", "a link works, but with many errors"),
    "reset_when_idle": XidClass(Health.DEGRADED, "reset_gpu", "running jobs can finish before the reset"),
    "reset": XidClass(Health.FAILED, "reset_gpu", "the GPU is unfit until it is reset"),
    "reboot": XidClass(Health.FAILED, "reboot_node", "the GPU is unfit until the node restarts"),
    "replace": XidClass(Health.FAILED, "replace_gpu", "the hardware needs service"),
}


class Xid(NamedTuple):
    """What one code means."""

    class_name: str
    meaning: str


_ROWS: tuple[tuple[tuple[int, ...], str, str], ...] = (
    ((8,), "app", "channel timed out"),
    ((11, 25, 32), "app", "bad command stream"),
    ((13,), "app", "graphics engine exception"),
    ((31,), "app", "GPU memory page fault"),
    ((37, 38), "ignore", "firmware error"),
    ((39, 40, 41, 70, 71, 72, 75, 76, 77, 85, *range(126, 136)), "app", "copy engine error"),
    ((43,), "app", "channel stopped after a fault"),
    ((44,), "ignore", "context switch fault"),
    ((45,), "ignore", "clean-up after a kill or an earlier error"),
    ((46,), "reset", "GPU stopped processing"),
    ((48,), "reset", "double-bit ECC error"),
    ((54,), "power", "auxiliary power is missing"),
    ((56,), "watch", "display engine error"),
    ((57, 58), "watch", "memory interface error"),
    ((59, 61), "watch", "microcontroller error or warning"),
    ((60, 68, 82, 83, 84, 86, 88, 89, *range(96, 106), 139), "app", "video, JPEG or optical flow engine error"),
    ((62,), "reset", "microcontroller halted"),
    ((63,), "reset_when_idle", "row remap or page retirement recorded"),
    ((64,), "reset", "row remap or page retirement failed"),
    ((66, 67), "ignore", "illegal access by the driver"),
    ((69,), "app", "graphics class error"),
    ((74,), "reset", "NVLink error"),
    ((47, 65, 73), "watch", "video encoder error"),
    ((78,), "watch", "vGPU failed to start"),
    ((79,), "reboot", "GPU fell off the bus"),
    ((80,), "app", "corrupt data sent to the GPU"),
    ((81,), "watch", "VGA subsystem error"),
    ((90,), "watch", "L2 cache error"),
    ((92,), "watch", "high rate of single-bit ECC errors"),
    ((93,), "ignore", "InfoROM wear limit"),
    ((94,), "app", "contained memory error"),
    ((95,), "reset", "uncontained memory error"),
    ((106, 107), "ignore", "test message"),
    ((108,), "watch", "NVLink remote translation error"),
    ((109,), "reset_when_idle", "context switch timed out"),
    ((110,), "reset", "security fault"),
    ((119, 175), "reset", "GSP timed out"),
    ((120,), "reset", "GSP error"),
    ((121,), "watch", "chip-to-chip link error"),
    ((122, 123, 124, 125), "watch", "flash memory or InfoROM error"),
    ((136,), "reset", "link training failed"),
    ((137,), "app", "NVLink access fault"),
    ((140,), "reset", "unrecovered ECC error"),
    ((141,), "ignore", "CUDA fast-path error"),
    ((142,), "replace", "video encoder error"),
    ((143,), "reset", "GPU failed to initialize"),
    (tuple(range(144, 151)), "watch", "NVLink 5 error"),
    ((151,), "reboot", "key rotation failed"),
    ((138, 152, 153), "ignore", "deep learning accelerator error"),
    ((154,), "watch", "recovery action changed"),
    ((155,), "reset", "NVLink software-defined error"),
    ((156,), "reset", "resource retired"),
    ((157, 160, 161), "watch", "retirement event or failure"),
    ((158,), "reset", "fatal timeout"),
    ((159,), "watch", "coherent link error"),
    ((162, 163, 164, 165), "watch", "power smoothing changed, or is wearing out"),
    ((166, 170), "watch", "NVLink error in confidential computing"),
    ((167,), "watch", "fatal PCIe timeout"),
    ((168,), "watch", "GPU memory capacity reduced"),
    ((169,), "watch", "security microcontroller halted"),
    ((171,), "watch", "the double-bit ECC error was in DRAM"),
    ((172,), "watch", "the double-bit ECC error was in SRAM"),
    ((173,), "reset", "fatal chip-to-chip link failure"),
    ((174,), "watch", "channel reset and its process killed"),
    ((176,), "link", "too many corrected PCIe errors"),
    ((182,), "reset", "PCIe reset failed"),
    ((185,), "watch", "new in driver 620; see its line in the kernel log"),
)

XIDS = {code: Xid(class_name, meaning) for codes, class_name, meaning in _ROWS for code in codes}
UNKNOWN_XID = Xid("unknown", "unknown code")

DESKTOP_NAMES = ("GeForce", "TITAN", "Laptop")
DESKTOP_CLASSES = {109: "app"}
"""NVIDIA's catalogue is for data-centre GPUs. On a desktop card, a game that hangs causes Xid 109."""
