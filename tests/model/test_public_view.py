"""The sums that a client sees in place of each user's totals."""

from nvgpu_exporter.model import Driver, DriverState, Gpu, Owner, Snapshot, Workload
from nvgpu_exporter.model.public_view import PublicView


def test_a_sum_goes_on_after_the_driver_was_released():
    """If it fell to what the remaining users hold, Prometheus would count that twice."""
    view = PublicView(Owner._fields, with_pids=False)

    def shown(**held):
        workloads = tuple(Workload(Owner(user), held_seconds=seconds) for user, seconds in held.items())
        gpus = (Gpu("a", 0, workloads=workloads),) if held else ()
        snapshot = view(Snapshot("n", "nvml", 0, 0, Driver(DriverState.UP), gpus))
        return [each.held_seconds for gpu in snapshot.gpus for each in gpu.workloads]

    assert [shown(ada=100, bob=5), shown(bob=15), shown(), shown(bob=20)] == [[105], [115], [], [120]]
