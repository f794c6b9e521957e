"""Where the history is kept."""

from enum import Enum, auto
from pathlib import Path
from typing import Annotated

from .base import Flag, Settings
from .values import OptionalDuration


class HistoryUse(Enum):
    """What a command does with the state folder."""

    READ = auto()
    WRITE = auto()
    WRITE_IF_GIVEN = auto()
    """For a program that embeds us: it must not take the default folder from the node's exporter."""


class StateSettings(Settings):
    """The history."""

    state_dir: Annotated[
        Path | None,
        Flag(
            "--state.dir",
            "Where the history is kept. Without it: STATE_DIRECTORY, else /var/lib/nvgpu-exporter, "
            "else under XDG_STATE_HOME.",
            "FOLDER",
        ),
    ] = None

    @property
    def history_use(self) -> HistoryUse:
        return HistoryUse.READ

    @property
    def local_address(self) -> str:
        """Where users of this machine reach our web server, if we have one."""
        return ""


READ_INTERVAL = Flag("--read-interval", "Read the GPUs when nobody else has for this long; 0 is off.", "DURATION")


class RecordingSettings(StateSettings):
    """The history."""

    read_interval: Annotated[OptionalDuration, READ_INTERVAL] = None

    @property
    def history_use(self) -> HistoryUse:
        return HistoryUse.WRITE_IF_GIVEN
