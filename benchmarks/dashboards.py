"""What one refresh of each dashboard costs Prometheus at 1,000 GPUs: `.venv/bin/python -m benchmarks.dashboards`."""

import contextlib
import io
import statistics

from benchmarks.peers.process_usage import cpu_seconds
from tests.grafana.history import START, demo_samples, node_history, prometheus_with
from tests.grafana.viewer import View

NODES, RANGE_SECONDS, SCRAPE_SECONDS, STEP_SECONDS, RUNS = 125, 3600, 60, 15, 5
DASHBOARDS = ("fleet", "workloads")


def refresh(prometheus, name):
    """CPU seconds and samples read."""
    before = cpu_seconds([prometheus.process.pid])
    view = View(prometheus, name, START + RANGE_SECONDS, range_seconds=RANGE_SECONDS, step_seconds=STEP_SECONDS)
    answers = [answer for title in view.panels for answer in view.answers(title)]
    samples = sum(answer["stats"]["samples"]["totalQueryableSamples"] for answer in answers)
    return cpu_seconds([prometheus.process.pid]) - before, samples


def main():
    demo, times = demo_samples(*DASHBOARDS), range(0, RANGE_SECONDS + 1, SCRAPE_SECONDS)
    history = (sample for node in range(NODES) for sample in node_history(demo, f"n{node}", f"n{node}", times))
    with contextlib.redirect_stdout(io.StringIO()), prometheus_with(history) as prometheus:
        runs = {name: [refresh(prometheus, name) for _ in range(RUNS)] for name in DASHBOARDS}
    for name, results in runs.items():
        seconds, samples = map(statistics.median, zip(*results, strict=True))
        print(f"{name}: {seconds:.1f} s of CPU, {samples / 1e6:.1f} million samples (median of {RUNS})")


if __name__ == "__main__":
    main()
