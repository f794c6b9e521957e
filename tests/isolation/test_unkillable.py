"""A process stuck in the kernel survives SIGKILL. No test can make one, so here the kill is made to miss."""

import os
import signal
import subprocess
import time

import pytest

from nvgpu_exporter.isolation.lifecycle import MAX_WORKERS
from nvgpu_exporter.isolation.supervisor import Supervisor
from nvgpu_exporter.model.messages import Setup
from nvgpu_exporter.model.raw import DriverState
from nvgpu_exporter.sim.simulation import Simulation
from tests.support.processes import children
from tests.support.simulator import GPUS
from tests.support.waiting import wait_for


@pytest.fixture(autouse=True)
def kills_miss(monkeypatch):
    monkeypatch.setattr(subprocess.Popen, "kill", lambda process: None)
    monkeypatch.setattr("nvgpu_exporter.isolation.wire.SHUTDOWN_SECONDS", 0.5)


def test_children_that_will_not_die_are_limited_and_never_waited_for():
    simulation = Simulation({"gpus": GPUS[:1]}, [], None, time.time())
    others = set(children(os.getpid()))
    supervisor = Supervisor(lambda: Setup(frozenset({"power"}), 1, simulation.scenario()), 1, print)
    frozen = set()

    def state():
        return supervisor.read(time.monotonic() + 1).driver.state

    try:
        for _ in range(MAX_WORKERS):
            wait_for(lambda: state() is DriverState.UP)
            [worker] = set(children(os.getpid())) - others - frozen
            os.kill(worker, signal.SIGSTOP)
            frozen.add(worker)
            supervisor.release(0.01)
            wait_for(lambda: state() is not DriverState.RELEASED)
        wait_for(lambda: supervisor.driver_down_seconds())
        assert [state() for _ in range(3)] == [DriverState.DOWN] * 3
        assert set(children(os.getpid())) - others == frozen
        os.kill(frozen.pop(), signal.SIGKILL)
        wait_for(lambda: state() is DriverState.UP)
    finally:
        supervisor.close()
        for worker in frozen:
            os.kill(worker, signal.SIGKILL)


def test_beside_a_child_that_will_not_die_a_gpu_that_crashed_still_comes_back(tmp_path):
    script = tmp_path / "script"
    script.write_text("{}")
    simulation = Simulation({"gpus": GPUS[:2]}, [], script, time.time())
    others = set(children(os.getpid()))
    supervisor = Supervisor(lambda: Setup(frozenset({"power"}), 20, simulation.scenario()), 20, print)

    def statuses():
        return [gpu.status.value for gpu in supervisor.read(time.monotonic() + 20).gpus]

    assert statuses() == ["ok", "ok"]
    [frozen] = set(children(os.getpid())) - others
    try:
        os.kill(frozen, signal.SIGSTOP)
        supervisor.release(0.01)
        script.write_text('{"changes": [{"gpu": 1, "crash": true}]}')
        wait_for(lambda: statuses() == ["ok", "crashed"])
        script.write_text("{}")
        wait_for(lambda: statuses() == ["ok", "ok"])
        assert frozen in children(os.getpid())
    finally:
        os.kill(frozen, signal.SIGKILL)
        supervisor.close()
