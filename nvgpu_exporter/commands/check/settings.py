"""What `nvgpu-exporter check` asks, and how it answers."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from ...settings.base import Flag, Settings
from ...settings.values import OptionalDuration, duration


def _addresses(given: str | list[str]) -> tuple[str, ...]:
    """Commas separate addresses, except in a URL with a login, where one can be part of the password."""
    texts = [given] if isinstance(given, str) else given
    addresses = [part.strip() for text in texts for part in ([text] if "@" in text else text.split(","))]
    if not all(addresses):
        raise ValueError("an address is empty")
    return tuple(addresses)


class VerdictSettings(Settings):
    """What `check` asks, and how it answers."""

    exporter: Annotated[
        tuple[str, ...],
        BeforeValidator(_addresses),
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
