"""A thermal alarm is put down to heat only if the GPU was hot while it lasted."""

from tests.commands.report.cluster import HOUR, Job
from tests.commands.report.command import report
from tests.commands.report.jobs import gauge, node_samples, slurm
from tests.grafana.history import prometheus_with


def samples(node, job, celsius):
    """At 70 °C for half an hour, and then throttled."""
    yield from node_samples(node, [Job(0, 0, HOUR, slurm(job), busy=1)], slow_gpu=0)
    for metric, labels, points in gauge(node, "clock_event_active", 0, reason="sw_thermal_slowdown"):
        yield metric, labels, [(now, int(now > HOUR / 2)) for now, _ in points]
    for metric, labels, points in gauge(node, "temperature_celsius", 0):
        yield metric, labels, [(now, celsius if now > HOUR / 2 else 70) for now, _ in points]


def test_heat_is_not_blamed_on_a_cool_gpu():
    with prometheus_with([*samples("cool", 1, 41), *samples("warm", 2, 88)]) as server:
        cool, warm = (" ".join(report(server, "--job", job, end=2 * HOUR).out.split()) for job in (1, 2))
    assert "cool GPU 0 was throttled by a thermal alarm while cool" in cool
    assert "heat" not in cool
    assert "warm GPU 0 was throttled by heat" in warm
