"""The demo node's identities, and its journal of driver calls."""

from collections import Counter

from nvgpu_exporter.sim.demo import demo_machine

NODE = "node-a"
DEMO = ("--demo", "--node-name", NODE)
GPUS = demo_machine(NODE)["gpus"]
UUIDS = [gpu["uuid"] for gpu in GPUS]


def up(metrics):
    """`up` by position in the demo node."""
    return {UUIDS.index(uuid) if uuid in UUIDS else uuid: value for uuid, value in metrics.by("uuid", "up").items()}


def all_up(count=8, but=()):
    return lambda metrics: up(metrics) == {position: position not in but for position in range(count)}


def calls(journal):
    """How often each function was called, whatever the GPU."""
    return Counter(line.split()[0] for line in journal.read_text().splitlines()) if journal.exists() else Counter()
