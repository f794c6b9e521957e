"""What the dashboards and their rules cost Prometheus at 1,000 GPUs: `.venv/bin/python -m benchmarks.dashboards`."""

import contextlib
import io
import statistics

import yaml

from benchmarks.peers.process_usage import cpu_seconds
from tests.grafana.history import RECORDS, START, demo_samples, node_history, prometheus_with
from tests.grafana.viewer import View

NODES, RANGE_SECONDS, SCRAPE_SECONDS, STEP_SECONDS, RUNS = 125, 3600, 60, 15, 5
DASHBOARDS = ("fleet", "workloads")


def samples_read(answers):
    return sum(answer["stats"]["samples"]["totalQueryableSamples"] for answer in answers)


def refresh(prometheus, name):
    """CPU seconds and samples read."""
    before = cpu_seconds([prometheus.process.pid])
    view = View(prometheus, name, START + RANGE_SECONDS, range_seconds=RANGE_SECONDS, step_seconds=STEP_SECONDS)
    answers = [answer for title in view.panels for answer in view.answers(title)]
    return cpu_seconds([prometheus.process.pid]) - before, samples_read(answers)


def evaluate_rules(prometheus):
    """CPU seconds and samples read, as for a refresh."""
    before = cpu_seconds([prometheus.process.pid])
    (group,) = yaml.safe_load(RECORDS.read_text())["groups"]
    end = START + RANGE_SECONDS
    answers = [prometheus.api("query", query=rule["expr"], time=end, stats="all") for rule in group["rules"]]
    return cpu_seconds([prometheus.process.pid]) - before, samples_read(answers)


def main():
    demo, times = demo_samples(*DASHBOARDS), range(0, RANGE_SECONDS + 1, SCRAPE_SECONDS)
    history = (sample for node in range(NODES) for sample in node_history(demo, f"n{node}", f"n{node}", times))
    with contextlib.redirect_stdout(io.StringIO()), prometheus_with(history, (0, RANGE_SECONDS)) as prometheus:
        runs = {name: [refresh(prometheus, name) for _ in range(RUNS)] for name in DASHBOARDS}
        runs["records.yml"] = [evaluate_rules(prometheus) for _ in range(RUNS)]
    for name, results in runs.items():
        seconds, samples = map(statistics.median, zip(*results, strict=True))
        print(f"{name}: {seconds:.1f} s of CPU, {samples / 1e6:.1f} million samples (median of {RUNS})")


if __name__ == "__main__":
    main()
