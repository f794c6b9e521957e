"""What counts as a sick GPU."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, field_validator

from ..health.actions import COMMAND
from ..health.config import HealthConfig, Limits
from ..health.xids import XID_CLASSES
from .base import Flag, Settings
from .values import Duration, Words, duration


def _override(text: str) -> tuple[int, str]:
    code, _, name = (part.strip() for part in text.partition("="))
    if not (code.isascii() and code.isdigit() and len(code) <= 4 and name in XID_CLASSES):
        raise ValueError(f"{text!r} is not CODE=CLASS, such as 109=app; the classes are {', '.join(XID_CLASSES)}")
    return int(code), name


class HealthSettings(Settings):
    """The thresholds of the health rules, and the sources that they read beside NVML."""

    health_stuck_timeout: Annotated[
        Duration, Flag("--health.stuck-timeout", "A stuck GPU is degraded, and after this long failed.", "DURATION")
    ] = duration("60s")
    health_stall_timeout: Annotated[
        Duration,
        Flag("--health.stall-timeout", "A stalled driver degrades the node, and after this long fails it.", "DURATION"),
    ] = duration("30m")
    health_fabric_timeout: Annotated[
        Duration, Flag("--health.fabric-timeout", "How long a GPU may take to join the NVLink fabric.", "DURATION")
    ] = duration("2m")
    health_fabric_partitions: Annotated[
        bool,
        Flag("--health.fabric-partitions", "For shared NVSwitch mode: a GPU that waits for its partition is ok."),
    ] = False
    health_slowdown_timeout: Annotated[
        Duration,
        Flag("--health.slowdown-timeout", "How long a slowdown may last without heat as its cause.", "DURATION"),
    ] = duration("10s")
    health_pcie_width: Annotated[
        int | None,
        Field(ge=1, le=32),
        Flag("--health.pcie-width", "PCIe lanes that a busy GPU must have. Without it: the most it has had.", "LANES"),
    ] = None
    health_xid_class: Annotated[
        Words,
        Flag(
            "--health.xid-class",
            f"Give an Xid another class, of: {', '.join(XID_CLASSES)}.",
            "CODE=CLASS",
            repeatable=True,
        ),
    ] = ()
    health_repeat_threshold: Annotated[
        int,
        Field(ge=0, le=100),
        Flag(
            "--health.repeat-threshold", "Failures in 28 days after which a GPU should be replaced; 0 is off.", "COUNT"
        ),
    ] = 3
    health_command: Annotated[
        str,
        Flag("--health.command", "How an operator runs nvgpu-exporter on this node, for the advice.", "COMMAND"),
    ] = COMMAND
    kernel_log: Annotated[bool, Flag("--kernel-log", "Also read Xids from the kernel log, if it is readable.")] = True
    kernel_log_path: Annotated[
        Path, Flag("--kernel-log.path", "The kernel log: the device, or a file such as /var/log/kern.log.", "FILE")
    ] = Path("/dev/kmsg")
    path_sysfs: Annotated[
        Path, Flag("--path.sysfs", "Where the host's /sys is mounted, for the GPUs on the PCI bus.", "FOLDER")
    ] = Path("/sys")

    @field_validator("health_xid_class")
    @classmethod
    def _known_classes(cls, overrides: tuple[str, ...]) -> tuple[str, ...]:
        for text in overrides:
            _override(text)
        return overrides

    @property
    def xid_classes(self) -> dict[int, str]:
        return dict(map(_override, self.health_xid_class))

    @property
    def health_config(self) -> HealthConfig:
        limits = Limits(
            stuck_seconds=self.health_stuck_timeout,
            fabric_seconds=self.health_fabric_timeout,
            pcie_width=self.health_pcie_width or 0,
            stall_seconds=self.health_stall_timeout,
            slowdown_seconds=self.health_slowdown_timeout,
            fabric_partitions=self.health_fabric_partitions,
        )
        return HealthConfig(limits, self.xid_classes, self.health_repeat_threshold, self.health_command)
