"""A made-up cluster whose true bill is known, and the samples that Prometheus would hold of it.

The counters follow docs/workloads.md: each starts at 0 with its owner or with the exporter, and stays for a while
after its owner has left. They are exact at each scrape, as they are when something else reads the exporter often.
A node runs version 0.2, whose data must still make a bill, unless it says how many `gpus` it has.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

HOUR, DAY = 3600, 86400
H100 = "NVIDIA H100 80GB HBM3"
OLD_LINGER, LINGER = 300, 900
IDLE_WATTS = 70
FOREVER = 10**8


@dataclass
class Job:
    gpu: int
    start: int
    end: int
    owner: dict
    busy: float | None = 0.75
    watts: float | None = 400
    allocated: bool = False
    opened: bool = True
    spinning: float = 0
    failed: bool = False

    def rates(self, is_old=True):
        """By how much each counter grows in a second."""
        rates = {}
        if self.opened:
            rates = {"workload_held_seconds": 1, "workload_energy_joules": self.watts}
            if self.busy is not None:
                rates |= {"workload_busy_seconds": self.busy, "workload_idle_seconds": 1 - self.busy}
            if not is_old:
                rates["workload_failed_seconds"] = int(self.failed)
                if self.busy is not None:
                    rates |= {
                        "workload_reclaimable_seconds": int(not self.busy),
                        "workload_spinning_seconds": self.spinning,
                    }
        if self.allocated:
            unused = 0 if self.opened else 1
            rates |= {"allocation_seconds": 1, "allocation_unused_seconds": unused}
            rates["allocation_unused_energy_joules"] = unused * IDLE_WATTS
        return {f"{name}_total": rate for name, rate in rates.items() if rate is not None}


@dataclass
class Scrape:
    """One Prometheus that scrapes a node for a time, with these target labels."""

    start: int
    end: int
    labels: dict = field(default_factory=dict)
    interval: int = 60
    honor_labels: bool = True

    def times(self, start, end):
        first = self.start + max(-((self.start - start) // self.interval), 0) * self.interval
        return range(first, min(end, self.end) + 1, self.interval)

    def stored(self, node, labels):
        target = {"job": "gpu", "instance": f"{node}:9445"} | self.labels
        if self.honor_labels:
            return target | labels
        return {f"exported_{name}" if name in target else name: value for name, value in labels.items()} | target


@dataclass
class Node:
    name: str
    jobs: list
    scrapes: list
    restarts: tuple = ()
    model: str = H100
    dropped: tuple = ()
    """The starts of the names of metrics that are not stored."""
    gpus: int = 0

    def gpu_labels(self, gpu):
        return {"uuid": f"GPU-{self.name}-{gpu}", "name": self.model}

    def gauge(self, name, labels, value=1, start=-FOREVER, end=FOREVER, every=1):
        for scrape in self.scrapes:
            points = [(now, value) for now in scrape.times(start, end)[::every]]
            yield f"nvidia_gpu_{name}", scrape.stored(self.name, labels), points

    def samples(self):
        yield from self.gauge("node_info", {"node": self.name})
        for gpu in {job.gpu for job in self.jobs} | set(range(self.gpus)):
            yield from self.gauge("info", self.gpu_labels(gpu) | {"index": str(gpu)}, every=2)
        for (name, labels), lives in self.counters().items():
            for scrape in self.scrapes:
                points = [
                    (now, sum(rate * (min(now, end) - start) for start, end, rate in parts if start < now))
                    for first, last, parts in lives
                    for now in scrape.times(first, last)
                ]
                yield f"nvidia_gpu_{name}", scrape.stored(self.name, dict(labels)), points
        for gpu in range(self.gpus):
            yield from self.fleet_counters(gpu)

    def fleet_counters(self, gpu):
        jobs, born = [job for job in self.jobs if job.gpu == gpu], min(scrape.start for scrape in self.scrapes)

        def totals(now):
            since = max([born, *(restart for restart in self.restarts if restart <= now)])
            held = [
                (min(job.end, now) - max(job.start, since), job) for job in jobs if job.start < now and job.end > since
            ]
            free = now - since - sum(seconds for seconds, _ in held)
            joules = sum(seconds * (job.watts if job.opened else IDLE_WATTS) for seconds, job in held)
            return now - since, joules + free * IDLE_WATTS, free, free * IDLE_WATTS

        names = "capacity_seconds", "capacity_energy_joules", "unallocated_seconds", "unallocated_energy_joules"
        for scrape in self.scrapes:
            times = scrape.times(-FOREVER, FOREVER)
            for name, values in zip(names, zip(*map(totals, times), strict=True), strict=True):
                labels = scrape.stored(self.name, self.gpu_labels(gpu))
                yield f"nvidia_gpu_{name}_total", labels, list(zip(times, values, strict=True))

    def counters(self):
        """For each counter, the times for which the exporter serves it, and the work that it counts in each."""
        counters = defaultdict(list)
        for job in sorted(self.jobs, key=lambda job: job.start):
            for name, rate in job.rates(not self.gpus).items():
                if name.startswith(self.dropped):
                    continue
                owner = {"command": "python3"} | job.owner if name.startswith("workload") else job.owner
                if "pod" in owner and name.startswith("allocation"):
                    owner = {label: value for label, value in owner.items() if label != "user"}
                lives = counters[name, tuple((self.gpu_labels(job.gpu) | owner).items())]
                cuts = [restart for restart in self.restarts if job.start < restart < job.end]
                for start, end in zip([job.start, *cuts], [*cuts, job.end], strict=True):
                    stop = min((restart for restart in self.restarts if restart > start), default=FOREVER)
                    if not lives or lives[-1][1] < start:
                        lives.append([start, None, []])
                    lives[-1][1] = min(end + (LINGER if self.gpus else OLD_LINGER), stop - 1)
                    lives[-1][2].append((start, end, rate))
        return counters


def true_bill(nodes, label, start, end):
    """{value of the label: {column: figure}}, from the jobs alone."""
    bill = defaultdict(Counter)
    for job in (job for node in nodes for job in node.jobs):
        if (hours := (min(job.end, end) - max(job.start, start)) / HOUR) > 0:
            busy, watts = (job.busy, job.watts) if job.opened else (0, IDLE_WATTS)
            figures = {"gpu_hours": 1, "busy_gpu_hours": busy, "wasted_gpu_hours": 1 - busy, "kwh": watts / 1000}
            bill[job.owner.get(label, "")].update({column: hours * rate for column, rate in figures.items()})
    return bill
