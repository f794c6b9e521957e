"""Half a day of jobs, each with one thing that its story should tell."""

from tests.commands.report.cluster import DAY, HOUR, Job, Node, Scrape
from tests.grafana.history import START

GIB = 2**30
END = 12 * HOUR
LONG_NAMES = [f"gke-research-cluster-a3-highgpu-pool-4f2a9c1e-x7k{number}.c.example.internal" for number in range(3)]


def slurm(number, user="ada"):
    return {"user": user, "slurm_job": str(number)}


def node_samples(name, jobs, *, memory_gib=60, watts=400, slow_gpu=None, scrape=None, gpus=0):
    node = Node(name, jobs, [scrape or Scrape(-HOUR, END)], gpus=gpus)
    yield from node.samples()
    for gpu in {job.gpu for job in jobs}:
        labels = node.gpu_labels(gpu)
        yield from node.gauge("memory_total_bytes", labels, 80 * GIB)
        yield from node.gauge("mig_mode_enabled", labels, 0)
        yield from node.gauge("power_watts", labels, watts)
        yield from node.gauge("clock_hertz", labels | {"clock": "sm"}, 1.4e9 if gpu == slow_gpu else 1.98e9)
        failed_at = 3 * HOUR + 60 if name == "dies" else END + 1
        yield from node.gauge("health_status", labels, int(name == "hot"), end=failed_at - 1)
        yield from node.gauge("health_status", labels, 2, start=failed_at)
    for job in (job for job in jobs if job.allocated):
        yield from node.gauge("allocation_info", node.gpu_labels(job.gpu) | job.owner, 1, job.start, job.end - 1)
    for job in (job for job in jobs if job.opened):
        labels = node.gpu_labels(job.gpu) | {"command": "python3"} | job.owner
        yield from node.gauge("workload_memory_used_bytes", labels, memory_gib * GIB, job.start, job.end - 1)


def gauge(node, name, start, value=1, gpu=0, **labels):
    made = Node(node, [], [Scrape(-HOUR, END)])
    return made.gauge(name, (made.gpu_labels(gpu) if not name.startswith("node") else {}) | labels, value, start)


def xid(node, code, seconds, gpu=0):
    return gauge(node, "xid_last_timestamp_seconds", seconds, START + seconds, gpu, xid=str(code))


def job_samples():
    def wide(gpu, **kind):
        return Job(gpu, HOUR, 7 * HOUR, slurm(1), busy=0.9, allocated=True, **kind)

    yield from node_samples("a", [wide(0), wide(1), Job(0, 8 * HOUR, 9 * HOUR, slurm(11, "bob"))])
    yield from node_samples("b", [wide(0), wide(1), wide(2, opened=False)], slow_gpu=1)
    yield from node_samples("dies", [Job(0, HOUR, 3 * HOUR, slurm(2))])
    yield from xid("dies", 79, 3 * HOUR + 20)
    yield from gauge("dies", "health_problem", 3 * HOUR + 60, reason="lost", action="reboot_node")
    yield from gauge("dies", "health_problem", 3 * HOUR + 60, reason="xid_79", action="reboot_node")
    # Each of these follows the one before within a minute.
    yield from node_samples("bug", [Job(0, (n - 2) * HOUR + 30, (n - 1) * HOUR, slurm(n)) for n in (3, 4, 5)])
    yield from xid("bug", 31, 3 * HOUR - 5)
    yield from node_samples("small", [Job(0, 0, HOUR, slurm(6), busy=0.15)], memory_gib=6)
    yield from node_samples("tail", [Job(0, 0, HOUR, slurm(7), busy=1), Job(0, HOUR, 4 * HOUR, slurm(7), busy=0)])
    yield from node_samples("many", [Job(gpu, 0, HOUR, slurm(8)) for gpu in range(16)], slow_gpu=13)
    yield from node_samples("old", [Job(0, -9 * DAY, 2 * END, slurm(9), busy=None)])
    yield from node_samples("switch", [Job(0, 0, 2 * HOUR, slurm(10))])
    yield from gauge("switch", "node_health_status", HOUR, 2)
    yield from gauge("switch", "node_problem", HOUR, reason="nvswitch_fatal", action="reboot_node")
    yield from node_samples("shared", [Job(0, 0, HOUR, slurm(12)), Job(0, 0, HOUR, slurm(13, "bob"))])
    yield from xid("shared", 13, 1000)
    # Both end with a GPU that spins. In the second, the other GPU runs no kernel either, but copies a checkpoint.
    for name, number, end, copies in (("hung", 14, 2 * HOUR, 0), ("copies", 24, HOUR + 720, 1)):
        jobs = [Job(gpu, 0, HOUR, slurm(number), busy=1) for gpu in (0, 1)]
        jobs += [Job(gpu, HOUR, end, slurm(number), busy=0, spinning=int(gpu >= copies)) for gpu in (0, 1)]
        yield from node_samples(name, jobs, gpus=2)
        node = Node(name, [], [Scrape(-HOUR, END)])
        for job in jobs:
            labels = node.gpu_labels(job.gpu) | job.owner
            yield from node.gauge("workload_working", labels, 1 - job.spinning, job.start + 1, job.end)
    # The first rank writes a checkpoint, and the others spin until it is done.
    waiting = [Job(gpu, 0, HOUR, slurm(15), busy=0.2 if gpu else 0.03, spinning=0.75 * bool(gpu)) for gpu in range(4)]
    yield from node_samples("checkpoints", waiting, gpus=4)
    capped = Node("capped", [Job(0, 0, HOUR, slurm(23), busy=1)], [Scrape(-HOUR, END)])
    yield from node_samples("capped", capped.jobs, slow_gpu=0)
    yield from gauge("capped", "clock_max_hertz", 0, 1.98e9, clock="sm")
    for metric, labels, points in gauge("capped", "clock_event_active", 0, reason="sw_power_cap"):
        yield metric, labels, [(now, int(now > HOUR / 2)) for now, _ in points]
    yield from gauge("capped", "slurm_job_info", 0, slurm_job="23", slurm_array_task="20_3")
    for metric, labels, points in capped.gauge("sm_active_seconds_total", capped.gpu_labels(0)):
        yield metric, labels, [(now, 0.6 * (now + HOUR)) for now, _ in points]
    steps = [Job(0, n * HOUR, (n + 1) * HOUR, slurm(16) | {"command": name}) for n, name in enumerate(("one", "two"))]
    yield from node_samples("steps", steps)
    yield from node_samples("pair", [Job(0, 0, HOUR, slurm(17) | {"command": name}) for name in "ab"], memory_gib=30)
    yield from node_samples("pbs", [Job(0, 0, HOUR, slurm("18.headnode"))])
    yield from node_samples("hot", [Job(0, 0, HOUR, slurm(19))])
    yield from gauge("hot", "health_problem", 0, reason="thermal_slowdown", action="check_cooling")
    yield from xid("hot", 31, HOUR - 5)
    for cluster, hours in (("east", 1), ("west", 2)):
        scrape = Scrape(-HOUR, END, {"cluster": cluster})
        yield from node_samples(cluster, [Job(0, 0, hours * HOUR, slurm(20))], scrape=scrape)
    yield from node_samples("unlisted", [Job(0, 0, HOUR, slurm(21), allocated=True)])
    yield from gauge("unlisted", "owners_known", 0, 0)
    for number, name in enumerate(LONG_NAMES):
        yield from node_samples(
            name, [Job(gpu, 0, HOUR, slurm(22), opened=gpu < 3, allocated=True) for gpu in range(4)]
        )
        for gpu, code in enumerate((31, 13, 48 + 31 * (number % 2))):
            yield from xid(name, code, 3000, gpu)
    own_pod = Scrape(-HOUR, END, {"namespace": "monitoring", "pod": "exporter-x7"}, honor_labels=False)
    pods = [
        {"namespace": "ml", "pod": "llm-0"},
        {"namespace": "ml", "pod": "llm-1"},
        {"namespace": "x", "pod": "llm-0"},
    ]
    jobs = [Job(gpu, 0, 2 * HOUR, pod, allocated=True, opened=gpu != 1) for gpu, pod in enumerate(pods)]
    yield from node_samples("k8s", jobs, scrape=own_pod)
