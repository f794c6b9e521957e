"""Which GPU is sick, why, and what to do. Pure functions and tables, which keep nothing."""

from .actions import ACTIONS

__all__ = ["ACTIONS"]
