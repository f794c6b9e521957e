"""How long a read waits for a source of owners."""

from ..runtime.threads import BackgroundCall

SOURCE_TIMEOUT_SECONDS = 1.0
"""For each source, however far away the read's deadline is."""


def background_call(name: str) -> BackgroundCall:
    return BackgroundCall(name, SOURCE_TIMEOUT_SECONDS)
