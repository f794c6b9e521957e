"""How the long-running exporter treats the driver."""

from typing import Annotated

from .base import Flag, Settings
from .values import Duration, OptionalDuration, duration


class ReleaseSettings(Settings):
    """Releasing the driver."""

    release_duration: Annotated[
        Duration,
        Flag("--release-duration", "How long SIGUSR1 lets go of the driver. SIGUSR2 takes it back sooner.", "DURATION"),
    ] = duration("5m")


class ServiceSettings(ReleaseSettings):
    """What to do when the driver stays down."""

    exit_after_driver_down: Annotated[
        OptionalDuration,
        Flag(
            "--exit-after-driver-down",
            "Exit with status 1 once the driver has been down this long (10s without a value). Only a new container "
            "regains lost devices.",
            "DURATION",
            bare="10s",
        ),
    ] = None
