"""Where the exporter listens, and who may ask."""

from pathlib import Path
from typing import Annotated

from pydantic import field_validator

from ..web.address import ListenAddress
from .base import Flag, Settings


class WebSettings(Settings):
    """The HTTP server."""

    web_listen_address: Annotated[
        str,
        Flag(
            "--web.listen-address",
            "Where to listen: HOST:PORT, [IPV6]:PORT, or :PORT for every IPv4 and IPv6 address.",
            "ADDRESS",
            aliases=("-web.listen-address",),
        ),
    ] = ":9445"
    web_config_file: Annotated[
        Path | None,
        Flag("--web.config.file", "TLS and basic auth, in the Prometheus exporter-toolkit format.", "FILE"),
    ] = None

    @field_validator("web_listen_address")
    @classmethod
    def _is_an_address(cls, text: str) -> str:
        return str(ListenAddress.parse(text))
