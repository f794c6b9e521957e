"""Made-up history in a real Prometheus. It has no staleness markers, so a series outlasts its end by 5 minutes."""

import re
import subprocess

from tests.grafana.viewer import panels
from tests.support.exporter import Metrics, run
from tests.support.programs import ROOT, require
from tests.support.prometheus import Prometheus

START = 1_750_003_200  # on a boundary of Prometheus's blocks, so that promtool needs few passes
RECORDS = ROOT / "deploy" / "prometheus" / "records.yml"
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def prometheus_with(samples, rolled_up=None):
    """`samples` are (name, labels, [(seconds from START, value)]). `rolled_up` is when the recording rules ran."""
    # On a busy machine, one rule over the whole history can take longer than the default limit of 2 minutes.
    server = Prometheus(flags=["--storage.tsdb.retention.time=100y", "--query.timeout=1h"])
    with (server.folder / "history").open("w") as history:
        for name, labels, points in samples:
            pairs = (f'{label}="{value.translate(_ESCAPES)}"' for label, value in labels.items() if value)
            series = name + "{" + ",".join(pairs) + "}"
            history.writelines(f"{series} {value} {START + seconds}\n" for seconds, value in points)
        history.write("# EOF\n")
    command = [require("promtool"), "tsdb", "create-blocks-from", "openmetrics", "history", "data"]
    command.append("--max-block-duration=2000h")  # promtool reads the whole file once for each block
    _run_in(server.folder, command)
    if rolled_up:
        roll_up(server, *(START + seconds for seconds in rolled_up))
    return server


def roll_up(server, start, end):
    """Runs the recording rules over the past of a Prometheus that is stopped, as docs/dashboards.md says."""
    command = [require("promtool"), "tsdb", "create-blocks-from", "rules", "--max-block-duration=500h"]
    command += [f"--start={start}", f"--end={end}", f"--url={server.url}", "--output-dir=rolled-up", RECORDS]
    server.start()
    try:
        _run_in(server.folder, command)
    finally:
        server.stop()
    (server.folder / "log").unlink()  # or the next start would find it ready at once
    for block in (server.folder / "rolled-up").glob("*"):
        block.rename(server.folder / "data" / block.name)


def _run_in(folder, command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def with_named_gpus(node):
    """The samples of a `cluster.Node`, whose `nvidia_gpu_info` also names the node, as the exporter's does."""
    yield from (sample for sample in node.samples() if sample[0] != "nvidia_gpu_info")
    for gpu in {job.gpu for job in node.jobs}:
        yield from node.gauge("info", node.gpu_labels(gpu) | {"node": node.name, "index": str(gpu)})


def demo_samples(*dashboards):
    """One reading of the demo node, with only the metrics that these dashboards ask for."""
    queries = " ".join(t["expr"] for name in dashboards for panel in panels(name).values() for t in panel["targets"])
    queries += RECORDS.read_text() * (":increase5m" in queries)
    wanted = set(re.findall(r"nvidia_gpu_\w+", queries))
    return [sample for sample in Metrics(run("snapshot", "--demo").stdout).samples if sample.name in wanted]


def node_history(samples, node, instance, times, **values):
    """A copy of the demo node that stands still, but for its counters. `values` replace those of a metric."""
    for name, labels, value, *_ in samples:
        own = labels | {"job": "gpu", "instance": instance}
        if "uuid" in labels:
            own["uuid"] = f"GPU-{node}-{labels['minor_number']}"
        if "node" in labels:
            own["node"] = node
        level = values.get(name.removeprefix("nvidia_gpu_"), value)
        grows = name.endswith("_seconds_total")
        yield name, own, [(seconds, (seconds - times[0]) / 2 if grows else level) for seconds in times]
