"""What is read, and from where."""

import socket
from pathlib import Path
from typing import Annotated

from pydantic import field_validator, model_validator

from ..catalogue import GROUPS, GROUPS_OFF, GROUPS_ON
from .base import Flag, Settings
from .values import Duration, Words, duration


class ReadingSettings(Settings):
    """What is read, and from where."""

    demo: Annotated[bool, Flag("--demo", "Simulate a busy 8-GPU node. Needs no GPU.")] = False
    replay: Annotated[
        Path | None, Flag("--replay", "Serve a recording, or saved output of nvidia-smi. Needs no GPU.", "FILE")
    ] = None
    sim_script: Annotated[
        Path | None,
        Flag("--sim.script", "JSON file of changes and faults for --demo or --replay, read when it changes.", "FILE"),
    ] = None
    read_timeout: Annotated[
        Duration, Flag("--read-timeout", "Longest wait for the driver. Keep it below the scrape timeout.", "DURATION")
    ] = duration("3s")
    node_name: Annotated[
        str,
        Flag("--node-name", "This node's name. Without it: NODE_NAME, else the host name.", "NAME", (), ("NODE_NAME",)),
    ] = ""
    peak_window: Annotated[
        Duration, Flag("--peak-window", "Trailing window of the utilization and power peaks.", "DURATION")
    ] = duration("60s")
    gpu_sleep: Annotated[
        bool, Flag("--gpu-sleep", "Close the driver while a laptop's GPU is unused, so that the kernel can suspend it.")
    ] = True
    collector_disable: Annotated[
        Words,
        Flag("--collector.disable", f"Groups not to read, of: {', '.join(GROUPS_ON)}.", "GROUPS", repeatable=True),
    ] = ()
    collector_enable: Annotated[
        Words,
        Flag("--collector.enable", f"More groups to read, of: {', '.join(GROUPS_OFF)}.", "GROUPS", repeatable=True),
    ] = ()

    @field_validator("node_name")
    @classmethod
    def _name_the_node(cls, name: str) -> str:
        return (name.strip() or socket.gethostname()).encode(errors="replace").decode()

    @field_validator("collector_disable", "collector_enable")
    @classmethod
    def _known_groups(cls, groups: tuple[str, ...]) -> tuple[str, ...]:
        for group in groups:
            if group not in GROUPS:
                raise ValueError(f"there is no group {group!r}; choose from {', '.join(GROUPS)}")
        return groups

    @model_validator(mode="after")
    def _one_source(self) -> "ReadingSettings":
        if self.demo and self.replay:
            raise ValueError("--demo and --replay cannot be used together")
        if self.sim_script and self.source == "nvml":
            raise ValueError("--sim.script needs --demo or --replay")
        return self

    @property
    def source(self) -> str:
        return "demo" if self.demo else "replay" if self.replay else "nvml"

    @property
    def lets_gpus_sleep(self) -> bool:
        return self.gpu_sleep

    @property
    def groups(self) -> frozenset[str]:
        return frozenset([*GROUPS_ON, *self.collector_enable]) - frozenset(self.collector_disable)
