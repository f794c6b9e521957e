"""How the log looks."""

from typing import Annotated, Literal

from .base import Flag, Settings


class LogSettings(Settings):
    """The log."""

    log_level: Annotated[
        Literal["debug", "info", "warn", "warning", "error"],
        Flag("--log.level", "Least severe level to log: debug, info, warn or error.", "LEVEL"),
    ] = "info"
    log_format: Annotated[Literal["text", "json"], Flag("--log.format", "Log as text or json.", "FORMAT")] = "text"
