"""One verdict for a whole node, as `nvgpu-exporter check` gives it."""

from __future__ import annotations

from typing import NamedTuple

from ..model import DriverState, Gpu, Health, Problem, Snapshot, Status

UNKNOWN_EXIT_STATUS = 3


class Checkup(NamedTuple):
    health: Health | None
    """None where nothing can be said."""
    summary: str
    snapshot: Snapshot | None = None
    problems: tuple[Problem, ...] = ()
    """Those that belong to no GPU."""

    @property
    def exit_status(self) -> int:
        return UNKNOWN_EXIT_STATUS if self.health is None else int(self.health)

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return self.snapshot.gpus if self.snapshot else ()


def check_node(snapshot: Snapshot, expected_gpus: int = 0) -> Checkup:
    driver = snapshot.driver
    if driver.state is DriverState.RELEASED:
        return Checkup(None, "the driver is released; SIGUSR2 takes it back", snapshot)
    if driver.state is DriverState.DOWN:
        return Checkup(None, "; ".join(filter(None, (driver.cause.rstrip("."), driver.cure))), snapshot)

    problems: tuple[Problem, ...] = ()
    headlines = []
    present = sum(gpu.status is not Status.GONE for gpu in snapshot.gpus)
    if present < expected_gpus:
        shortfall = f"{_gpus(present)} found, {expected_gpus} expected"
        problems = (Problem("gpus_missing", "reboot_node", Health.FAILED, f"{shortfall}."),)
        headlines.append(f"{shortfall} (reboot_node)")
    judged = sorted(((gpu, gpu.verdict) for gpu in snapshot.gpus if gpu.verdict), key=lambda pair: -pair[1].health)
    if not judged and not problems:
        why = "this user may open no GPU; check /dev/nvidia*" if snapshot.gpus else "the driver lists no GPU"
        return Checkup(None, why, snapshot)
    for gpu, verdict in judged:
        if verdict.health is not Health.OK:
            headlines += [f"GPU {gpu.index} {worst.reason} ({worst.action})" for worst in verdict.problems[:1]]
    hidden = len(snapshot.gpus) - len(judged)
    all_well = f"{_gpus(len(judged))} ok" + (f", {hidden} hidden from this user" if hidden else "")
    health = Health.FAILED if problems else judged[0][1].health
    return Checkup(health, ", ".join(headlines) or all_well, snapshot, problems)


def _gpus(count: int) -> str:
    return f"{count} GPU{'' if count == 1 else 's'}"
