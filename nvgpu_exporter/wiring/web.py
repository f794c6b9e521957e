"""Builds the web server."""

from ..settings.web import WebSettings
from ..web.address import ListenAddress
from ..web.connections import ConnectionLimits
from ..web.server import WebServer


def build_web_server(settings: WebSettings, limits: ConnectionLimits | None = None) -> WebServer:
    """Binds at once, so that a taken port or a bad web config is a UserError before anything else starts."""
    address = ListenAddress.parse(settings.web_listen_address)
    if not settings.web_config_file:
        return WebServer(address, limits=limits)
    # Imported here, since YAML and bcrypt cost memory that most exporters do not need.
    from ..web.security.config_file import ConfigFile

    return WebServer(address, ConfigFile(settings.web_config_file), limits)
