"""What `nvgpu-exporter check` asks, and how it answers."""

from typing import Annotated, Literal

from pydantic import Field

from ...settings.base import Flag, Settings
from ...settings.values import Addresses, OptionalDuration, duration


class VerdictSettings(Settings):
    """What `check` asks, and how it answers."""

    exporter: Annotated[
        Addresses,
        Flag(
            "--exporter",
            "Ask this running exporter, and not the driver. With several, the worst result counts.",
            "URL",
            repeatable=True,
        ),
    ] = ()
    wait: Annotated[
        OptionalDuration,
        Flag(
            "--wait",
            "How long to keep trying while the driver is opening or slow. Off if only --read-timeout is given.",
            "DURATION",
        ),
    ] = duration("45s")
    expect_gpus: Annotated[
        int, Field(ge=0), Flag("--expect-gpus", "Fail if the driver lists fewer GPUs than this.", "N")
    ] = 0
    format: Annotated[Literal["text", "json"], Flag("--format", "Print text or json.", "FORMAT")] = "text"
