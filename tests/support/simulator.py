"""The demo node's identities, and its journal of driver calls."""

from collections import Counter

from nvgpu_exporter.sim.demo import demo_machine

NODE = "node-a"
DEMO = ("--demo", "--node-name", NODE)
GPUS = demo_machine(NODE)["gpus"]
UUIDS = [gpu["uuid"] for gpu in GPUS]


def up(metrics):
    """`up` by index in the demo node."""
    return {UUIDS.index(uuid) if uuid in UUIDS else uuid: value for uuid, value in metrics.by("uuid", "up").items()}


def all_up(count=8, but=()):
    return lambda metrics: up(metrics) == {index: index not in but for index in range(count)}


def nobody_failed(metrics):
    return all(sample.value < 2 for sample in metrics.find("health_status"))


def blames_only(*indexes):
    return lambda metrics: (
        {each.labels["uuid"] for each in metrics.find("health_problem")} <= {UUIDS[i] for i in indexes}
    )


nobody_blamed = blames_only()


def calls(journal):
    """How often each function was called, whatever the GPU."""
    return Counter(line.split()[0] for line in journal.read_text().splitlines()) if journal.exists() else Counter()
