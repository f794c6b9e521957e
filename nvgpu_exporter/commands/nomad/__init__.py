"""The entry point of `nvgpu-nomad-plugin`. It holds back signals before the slow imports of `command`."""

from __future__ import annotations

import sys

from ...runtime.signals import hold_service_signals


def main() -> int:
    hold_service_signals()
    from . import command

    return command.main(sys.argv[1:])
