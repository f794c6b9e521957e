"""Faults for the demo."""

from typing import Annotated

from pydantic import field_validator, model_validator

from ..sim.faults import FAULT_NAMES, fault_changes
from .base import Flag, Settings
from .values import Words


class DemoSettings(Settings):
    """Faults for the demo."""

    demo_fault: Annotated[
        Words,
        Flag(
            "--demo.fault",
            f"With --demo, inject a fault on a GPU (0 unless given), of: {FAULT_NAMES}.",
            "NAME[:GPU][@DELAY]",
            repeatable=True,
        ),
    ] = ()

    @field_validator("demo_fault")
    @classmethod
    def _known_faults(cls, specs: tuple[str, ...]) -> tuple[str, ...]:
        fault_changes(specs, 0.0)
        return specs

    @model_validator(mode="after")
    def _needs_the_demo(self) -> "DemoSettings":
        # `demo` is another topic's field, which a command's settings join to this one.
        if self.demo_fault and not getattr(self, "demo", True):
            raise ValueError("--demo.fault needs --demo")
        return self
