"""A month of failures whose truth is known, and the samples that Prometheus would hold of it."""

from typing import NamedTuple

from tests.commands.report.cluster import Node, Scrape


class Outage(NamedTuple):
    """One GPU is failed from the start to the end. Its node is switched off for the part `down` of that time."""

    gpu: int
    start: int
    end: int
    reason: str = "xid_79"
    down: tuple = ()
    job: str = ""


def health_samples(name, outages, start, end, gpus=2, interval=300, degraded=(), **options):
    """`faults_total` is born at 1, as older versions wrote it. `degraded` is a time of GPU 0."""
    edges = [start, *(edge for outage in outages for edge in outage.down), end]
    scrapes = [Scrape(first, last, interval=interval) for first, last in zip(edges[::2], edges[1::2], strict=True)]
    node = Node(name, [], scrapes, **options)
    times = [now for scrape in scrapes for now in scrape.times(start, end)]

    def series(metric, labels, points):
        return f"nvidia_gpu_{metric}", scrapes[0].stored(name, labels), list(points)

    yield series("node_info", {"node": name}, ((now, 1) for now in times))
    for gpu in range(gpus):
        labels, own = node.gpu_labels(gpu), [outage for outage in outages if outage.gpu == gpu]
        facts = {"node": name, "index": str(gpu), "serial": f"{name}-serial-{gpu}"}
        yield series("info", labels | facts, ((now, 1) for now in times[::12]))
        status = {now: int(gpu == 0 and bool(degraded) and degraded[0] < now <= degraded[1]) for now in times}
        for outage in own:
            failed = [(now, 1) for now in times if outage.start < now <= outage.end]
            status |= {now: 2 for now, _ in failed}
            yield series("health_problem", labels | {"reason": outage.reason, "action": "reboot_node"}, failed)
            if outage.job:
                yield series("problem_victim", labels | {"reason": outage.reason, "slurm_job": outage.job}, failed)
        yield series("health_status", labels, status.items())
        for reason in {outage.reason for outage in own}:
            counts = ((now, sum(each.start < now for each in own if each.reason == reason)) for now in times)
            yield series("faults_total", labels | {"reason": reason}, (point for point in counts if point[1]))
