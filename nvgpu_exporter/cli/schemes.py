"""Which naming schemes the metrics are given in."""

from ..metrics import Scheme
from ..metrics.native import native_scheme
from ..settings.base import Settings


class SchemeSettings(Settings):
    """The flags that choose and shape the schemes."""


def build_schemes(settings: SchemeSettings) -> list[Scheme]:
    return [native_scheme]
