"""Wires the web server."""

from ..model import SnapshotSource
from ..settings.web import WebSettings
from ..web.address import Address
from ..web.connections import Limits
from ..web.rendering import Render
from ..web.routes import Routes
from ..web.server import WebServer


def build_web_server(
    settings: WebSettings, source: SnapshotSource, render: Render, limits: Limits | None = None
) -> WebServer:
    """Binds at once, so that a taken port or a bad web config is a UserError before anything is served."""
    address, routes = Address.parse(settings.web_listen_address), Routes(source, render)
    if not settings.web_config_file:
        return WebServer(address, routes, limits=limits)
    # YAML and bcrypt cost memory that most exporters need not spend.
    from ..web.security.config_file import ConfigFile
    from ..web.security.gate import Gate

    config_file = ConfigFile(settings.web_config_file)
    return WebServer(address, Gate(config_file, routes), config_file.tls_context, limits)
