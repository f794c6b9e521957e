"""What `nvgpu-exporter check` asks, and how it answers."""

from typing import Annotated, Literal

from pydantic import Field

from .base import Flag, Settings


class VerdictSettings(Settings):
    exporter: Annotated[
        str, Flag("--exporter", "Ask this running exporter, which remembers Xids, and not the driver.", "URL")
    ] = ""
    expect_gpus: Annotated[
        int, Field(ge=0), Flag("--expect-gpus", "Fail if the driver lists fewer GPUs than this.", "N")
    ] = 0
    format: Annotated[Literal["text", "json"], Flag("--format", "Print text or json.", "FORMAT")] = "text"
