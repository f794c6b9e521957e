"""Long runs on a fake clock. The real processes and the real driver calls are in tests/commands/measure."""

import os
import time
from collections import Counter
from pathlib import Path

import pytest

from nvgpu_exporter.catalogue import BY_KEY
from nvgpu_exporter.health.problems import Now
from nvgpu_exporter.host.pid_namespace import PidView
from nvgpu_exporter.measuring.meter import GpuAccess, Meter
from nvgpu_exporter.measuring.process_tree import ProcessTree
from nvgpu_exporter.measuring.result import Ending
from nvgpu_exporter.model.raw import Driver, DriverState, Process, RawGpu, RawRead, Status
from nvgpu_exporter.state.records import StateConfig
from nvgpu_exporter.state.tracker import Tracker

GIB = 2**30


def training(at):
    return {
        "own_bytes": 10 * GIB,
        "memory_total_bytes": 80 * GIB,
        "utilization_ratio": 0.9,
        "memory_utilization_ratio": 0.5,
        "power_watts": 500,
        "power_default_limit_watts": 700,
        "energy_joules_total": 1e6 + 500 * at,
        "temperature_celsius": 70,
    }


def measured(seconds, changes, *, in_pod=False, asked=None):
    """`changes` gives the readings that differ from healthy training at a time, or None while the GPU is lost."""
    now = start = Now(0.0, time.time())
    asked = Counter() if asked is None else asked

    def read(wanted):
        keys, changed = wanted[0].keys, changes(now.at)
        asked.update(keys)
        gpu = RawGpu(0, Status.LOST, "GPU-0")
        if changed is not None:
            values = training(now.at) | changed
            own_bytes = values["own_bytes"] if 0 < now.at < seconds else 0
            values["memory_used_bytes"] = own_bytes + values.get("hidden_bytes", 0)
            keys |= {key for key in BY_KEY if key.startswith("clock_event_active") and "clock_events_mask" in keys}
            processes = (Process(os.getpid(), ("compute",), own_bytes),) if own_bytes else ()
            gpu = gpu._replace(
                status=Status.OK,
                name="NVIDIA L40S",
                readings={key: value for key, value in values.items() if key in keys},
                processes=processes if "processes" in keys else None,
                skipped_readings=tuple({*BY_KEY, "processes"} - keys),
            )
        return RawRead(Driver(DriverState.UP, 1, "590.48"), (gpu,))

    def wait(pause_seconds):
        nonlocal now
        at = min(now.at + pause_seconds, seconds)
        now = Now(at, start.unix_seconds + at)
        return Ending(at, 0) if at == seconds else None

    tree = ProcessTree(os.getpid(), Path("/proc"))
    tree.view = lambda _: PidView(True, not in_pod, in_pod)
    meter = Meter(GpuAccess(read, Tracker(StateConfig(node="n"), clocks=lambda: now), bool), tree, lambda: now)
    meter.prepare()
    return meter.follow(start, os.getpid(), wait)


def test_memory_that_never_rests_is_listed_seldom_and_a_short_peak_is_still_seen():
    asked = Counter()
    run = measured(
        100, lambda at: {"own_bytes": 70 * GIB if 52.1 < at < 52.5 else int(GIB * (10 + at % 3))}, asked=asked
    )
    assert run.gpus[0].peak_memory_bytes == 70 * GIB
    assert asked["processes"] <= 27
    assert asked["energy_joules_total"] <= 12


def test_the_timeline_and_the_first_use():
    run = measured(120, lambda at: {"utilization_ratio": 0, "own_bytes": 0} if at < 30 else {})
    assert run.first_gpu_use_seconds == pytest.approx(30, abs=0.3)
    assert run.gpus[0].utilization_ratio == pytest.approx(0.675, abs=0.005)
    assert "▁▁▁▁▁▁▇▇▇▇▇▇▇▇▇▇▇▇▇▇▇▇▇▇" in repr(run)
    assert (run.gpus[0].energy_joules, run.gpus[0].energy_is_rough) == (60_000, False)


@pytest.mark.parametrize(
    ("seconds", "changes", "joules"),
    [
        (3, lambda _: {}, 1500),
        (60, lambda at: {"energy_joules_total": 500 * (at - 24)} if at > 25 else {}, 30_000),
        (60, lambda _: {"energy_joules_total": 0}, 30_000),
        (60, lambda at: None if at > 37 else {}, 18_500),
    ],
    ids=["short", "the counter restarts", "no counter", "the GPU is lost"],
)
def test_energy_that_is_rough(seconds, changes, joules):
    run = measured(seconds, changes)
    (gpu,) = run.gpus
    assert "rough; peak 500 W" in repr(run)
    assert (gpu.energy_joules, gpu.energy_is_rough) == (pytest.approx(joules, rel=0.01), True)


@pytest.mark.parametrize(("celsius", "cause"), [(88, "heat"), (41, "a thermal alarm while cool")])
def test_heat_is_blamed_only_on_a_hot_gpu(celsius, cause):
    def changes(at):
        is_slowed = 20 < at <= 50
        flags = {"clock_events_mask": 0x20 * is_slowed, "clock_event_active.sw_thermal_slowdown": is_slowed}
        return flags | {"temperature_celsius": celsius if is_slowed else 70}

    run = measured(60, changes)
    assert run.gpus[0].throttled_seconds == {"sw_thermal_slowdown": pytest.approx(30, abs=1.5)}
    assert f"s by {cause}" in repr(run)
    assert run.advice[0] == f"n GPU 0 was throttled by {cause}. Tell an admin."


def test_in_a_pod_a_neighbour_that_is_not_listed_shows_by_its_memory():
    (gpu,) = measured(20, lambda _: {"hidden_bytes": 30 * GIB}, in_pod=True).gpus
    assert (gpu.shared, gpu.peak_memory_bytes) == (True, 10 * GIB)
    assert measured(20, lambda _: {"hidden_bytes": GIB // 2}, in_pod=True).gpus[0].shared is False


def test_a_run_that_hangs_until_it_is_killed_is_told_so():
    spinning = {"utilization_ratio": 1, "memory_utilization_ratio": 0, "power_watts": 110}
    run = measured(200, lambda at: spinning if 30 < at < 200 else {})
    assert "as a hung job does" in run.advice[0]
    assert " 9% busy, spinning 89%" in repr(run)  # it is judged every 10 s


def test_a_driver_that_lists_nobody_while_the_memory_fills_gives_the_whole_gpu():
    run = measured(20, lambda at: {"own_bytes": 0, "hidden_bytes": 5 * GIB * (at > 3)})
    assert (run.whole_gpus, run.gpus[0].peak_memory_bytes, run.gpus[0].shared) == (True, 5 * GIB, None)
