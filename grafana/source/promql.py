"""Pieces of PromQL that the dashboards share.

A GPU is its node and UUID. `instance` changes with the exporter's pod, an index can pass to another GPU, and
`unknown-0` can be on two nodes. So a GPU's node is the one that its `nvidia_gpu_info` names, and `max by` merges the
series of replicas, of scrape jobs, and of an old and a new pod.
"""

NODE_INFO = 'nvidia_gpu_node_info{node=~"$node"}'
GPU_INFO = 'nvidia_gpu_info{node=~"$node"}'
# Below this, a threshold is a T.Limit margin that the driver gave in a temperature's place.
LOWEST_REAL_THRESHOLD_CELSIUS = 40


def metric(name: str, *matchers: str) -> str:
    """A metric of the chosen GPUs."""
    return f"nvidia_gpu_{name}{{" + ", ".join(('uuid=~"$gpu"', *matchers)) + "}"


def in_range(series: str) -> str:
    """Also the series that ended within the time range."""
    return f"last_over_time({series}[$__range])"


def _grouped(series: str) -> str:
    return f"({series})" if " " in series.replace(", ", "") else series


def on_nodes(series: str) -> str:
    """Keeps the series whose GPU is in one of the chosen nodes."""
    return f"{_grouped(series)} and on (instance, uuid) {GPU_INFO}"


def per_uuid(series: str, *labels: str) -> str:
    """Cheaper than `per_gpu`, and as good for readings: a GPU that gives any has told us its UUID."""
    return f"max by ({', '.join(('uuid', *labels))}) ({on_nodes(series)})"


def per_gpu(series: str, *labels: str, info: str = GPU_INFO) -> str:
    """Like `per_uuid`, and adds the label `node`, and `index` if that is among `labels`."""
    added = "node, index" if "index" in labels else "node"
    named = f"{_grouped(series)} * on (instance, uuid) group_left ({added}) topk by (instance, uuid) (1, {info})"
    return f"max by ({', '.join(('node', 'uuid', *labels))}) ({named})"


def of_nodes(series: str, *labels: str) -> str:
    """For a series that belongs to no GPU, and has these labels of its own. Its node has all the same target labels."""
    return f"{_grouped(series)} and ignoring ({', '.join(('node', 'exported_node', *labels))}) {NODE_INFO}"


def nodes_with(series: str, nodes: str = NODE_INFO) -> str:
    """The names of the chosen nodes that serve a series with no labels of its own."""
    return f"max by (node) ({nodes} and ignoring (node, exported_node) {series})"


def zero_if(evidence: str) -> str:
    """0 while the chosen nodes serve `evidence`, else absent: having no data is not having no problem."""
    return f"0 * count({on_nodes(evidence)})"


def labelled(series: str, label: str, value: str) -> str:
    return f'label_replace({series}, "{label}", "{value}", "", "")'


def or_none(series: str, label: str, evidence: str) -> str:
    """Where `series` is empty, one whose `label` says "none", provided that `evidence` shows that we would know."""
    return f"{series} or on () {labelled(zero_if(evidence), label, 'none')}"


def _clock_event(reason: str) -> str:
    return metric("clock_event_active", f'reason=~"{reason}"')


# With MIG on, the driver gives none, but Hopper and newer count the time in which the engine was active.
# Without the `and`, the rate would outlive a lost GPU by its window.
_ACTIVE = metric("graphics_active_seconds_total")
UTILIZATION = f"{metric('utilization_ratio')} or irate({_ACTIVE}[5m]) and {_ACTIVE}"
# A DGX Spark has no memory of its own. It shares the host's.
MEMORY_SHARE = (
    f"{metric('memory_used_bytes')} / {metric('memory_total_bytes')}"
    f" or {metric('host_memory_gpu_used_bytes')} / {metric('host_memory_total_bytes')}"
)
SHARED_MEMORY_NOTE = "Where the GPU shares the host's memory, as on DGX Spark, it is the GPU's part of that."
_LIMITS = metric("temperature_threshold_celsius", 'threshold=~"gpu_max|slowdown"')
HEADROOM = (
    f"{metric('temperature_margin_celsius')} or min without (threshold) ({_LIMITS} >= {LOWEST_REAL_THRESHOLD_CELSIUS})"
    f" - {metric('temperature_celsius')}"
)
THROTTLING = (
    f"{_clock_event('sw_power_cap')} or 2 * {_clock_event('sw_thermal_slowdown')} or 3 * {_clock_event('hw_.*')}"
)
XIDS_WATCHED = f"{metric('xid_watched')} == 1"
