"""The HTTP side: routes, limits, TLS and auth, and the status page."""
