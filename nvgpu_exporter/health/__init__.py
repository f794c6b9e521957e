"""Which GPU is sick, why, and what to do."""

from .actions import ACTIONS
from .examiner import Examiner
from .history import Limits

__all__ = ["ACTIONS", "Examiner", "Limits"]
