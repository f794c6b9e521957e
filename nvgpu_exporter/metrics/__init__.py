"""Names for a snapshot's readings, and the Collector that serves them."""

from .collector import Exposition, GpuCollector, Scheme
from .families import Families

__all__ = ["Exposition", "Families", "GpuCollector", "Scheme"]
