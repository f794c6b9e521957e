"""Which GPU is sick, why, and what to do."""

from .actions import ACTIONS
from .config import Limits
from .evaluator import HealthEvaluator

Examiner = HealthEvaluator  # its released name

__all__ = ["ACTIONS", "Examiner", "HealthEvaluator", "Limits"]
