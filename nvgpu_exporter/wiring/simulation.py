"""Builds what stands in for the driver: the demo, a saved report or a recording."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from ..runtime.errors import UserError
from ..settings.monitor import SamplerSettings
from ..state.tracker import Tracker

if TYPE_CHECKING:
    from ..recording.replay import Playback
    from ..sim.simulation import Simulation


def simulate(settings: SamplerSettings, tracker: Tracker | None = None) -> Simulation | Playback:
    """For `--demo` or `--replay`. The imports are here, so that a real exporter never loads them.

    The tracker gets the faults in the kernel log of a bug report.
    """
    from ..recording.format import is_recording, load_recording
    from ..sim.faults import fault_changes
    from ..sim.script_file import read_script
    from ..sim.simulation import Simulation

    if settings.replay and is_recording(settings.replay):
        from ..recording.replay import Playback

        if settings.sim_script:
            raise UserError("--sim.script cannot change a recording; use it with --demo, or with a saved nvidia-smi")
        return Playback(load_recording(settings.replay))
    now = time.time()
    if settings.sim_script:
        read_script(settings.sim_script)
    if settings.replay:
        from .replay import load_replay

        machine, reports = load_replay(settings.replay)
        if tracker and "xids" in settings.groups and settings.kernel_log:
            for report in reports:
                tracker.report(report, is_live=False)
    else:
        from ..sim.demo import demo_machine

        machine = demo_machine(settings.node_name)
    return Simulation(machine, fault_changes(settings.demo_fault, now), settings.sim_script, now)
