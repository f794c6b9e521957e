"""Wires the web server."""

from ..errors import UserError
from ..model import SnapshotSource
from ..settings.web import WebSettings
from ..web.address import Address
from ..web.rendering import Render
from ..web.routes import Routes
from ..web.server import WebServer


def build_web_server(settings: WebSettings, source: SnapshotSource, render: Render) -> WebServer:
    """Binds at once, so that a taken port or a bad web config is a UserError before anything is served."""
    if settings.web_config_file:
        raise UserError("--web.config.file is not supported yet")
    return WebServer(Address.parse(settings.web_listen_address), Routes(source, render))
