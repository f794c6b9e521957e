"""The entry point of `nvgpu-nomad-plugin`. It holds back signals before the slow imports of `command`."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from ...runtime.signals import hold_service_signals


def main(arguments: Sequence[str] | None = None) -> int:
    hold_service_signals()
    from . import command

    return command.main(sys.argv[1:] if arguments is None else arguments)
