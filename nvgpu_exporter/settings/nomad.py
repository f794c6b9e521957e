"""The Nomad plugin's own flags."""

from typing import Annotated

from .base import Flag, Settings
from .values import Duration, duration


class ReleaseSettings(Settings):
    release_duration: Annotated[
        Duration,
        Flag("--release-duration", "How long SIGUSR1 lets go of the driver. SIGUSR2 takes it back sooner.", "DURATION"),
    ] = duration("5m")
