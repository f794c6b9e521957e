"""A Prometheus exporter for NVIDIA GPUs that never hangs and never lies. `Monitor` is its Python interface."""

import importlib

TYPE_CHECKING = False  # importing typing would delay the moment at which a command can hold back signals
if TYPE_CHECKING:
    from .model import Snapshot
    from .monitor import Monitor
    from .runtime.errors import UserError

__version__ = "0.3.0"
__all__ = ["Monitor", "Snapshot", "UserError", "__version__"]

# Imported on first use: the worker process imports this package too, and must stay small.
_MODULES = {"Monitor": ".monitor", "Snapshot": ".model", "UserError": ".runtime.errors"}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
