"""Pieces of PromQL that the dashboards share.

A GPU is its node and UUID. `instance` changes with the exporter's pod, an index can pass to another card, and
`unknown-0` can be on two nodes. No piece may fail while an old and a new series overlap.
"""

NODE_INFO = 'nvidia_gpu_node_info{node=~"$node"}'
# Below this, a threshold is a T.Limit margin that the driver gave in a temperature's place.
LOWEST_REAL_THRESHOLD_CELSIUS = 40


def metric(name: str, *matchers: str) -> str:
    """A metric of the chosen GPUs."""
    return f"nvidia_gpu_{name}{{" + ", ".join(('uuid=~"$gpu"', *matchers)) + "}"


def _nodes(window: str) -> str:
    return f"last_over_time({NODE_INFO}[{window}])" if window else NODE_INFO


def on_nodes(series: str, window: str = "") -> str:
    """Keeps the series of the chosen nodes. With `window`, also those of an exporter that has since been replaced."""
    return f"({series}) and on (job, instance) {_nodes(window)}"


def with_node(series: str, window: str = "") -> str:
    """Like `on_nodes`, and adds the label `node`."""
    return f"({series}) * on (job, instance) group_left (node) topk by (job, instance) (1, {_nodes(window)})"


def with_index(series: str) -> str:
    return (
        f"({series}) * on (job, instance, uuid) group_left (index) topk by (job, instance, uuid) (1, {metric('info')})"
    )


def per_gpu(series: str, *labels: str, window: str = "") -> str:
    return f"max by ({', '.join(('node', 'uuid', *labels))}) ({with_node(series, window)})"


def per_uuid(series: str, *labels: str) -> str:
    """Cheaper than `per_gpu`, and as good for readings: a GPU that gives any has told us its UUID."""
    return f"max by ({', '.join(('uuid', *labels))}) ({on_nodes(series)})"


def zero_if(evidence: str) -> str:
    """0 while the chosen nodes serve `evidence`, else absent: having no data is not having no problem."""
    return f"0 * count({on_nodes(f'count by (job, instance) ({evidence})')})"


def labelled(series: str, label: str, value: str) -> str:
    return f'label_replace({series}, "{label}", "{value}", "", "")'


def or_none(series: str, label: str, evidence: str) -> str:
    """Where `series` is empty, one whose `label` says "none", provided that `evidence` shows that we would know."""
    return f"{series} or on () {labelled(zero_if(evidence), label, 'none')}"


def _clock_event(reason: str) -> str:
    return metric("clock_event_active", f'reason=~"{reason}"')


def rate_now(counter: str, at: str = "") -> str:
    """Absent once the counter is, whereas a plain rate would outlive a lost GPU by its window."""
    return f"(irate({counter}[5m]{at}) and {counter}{at})"


def utilization(at: str = "") -> str:
    """With MIG on, the driver gives none, but Hopper and newer count the time in which the engine was active."""
    return f"{metric('utilization_ratio')}{at} or {rate_now(metric('graphics_active_seconds_total'), at)}"


UTILIZATION = utilization()
MEMORY_SHARE = f"{metric('memory_used_bytes')} / {metric('memory_total_bytes')}"
_LIMITS = metric("temperature_threshold_celsius", 'threshold=~"gpu_max|slowdown"')
HEADROOM = (
    f"{metric('temperature_margin_celsius')} or min without (threshold) ({_LIMITS} >= {LOWEST_REAL_THRESHOLD_CELSIUS})"
    f" - {metric('temperature_celsius')}"
)
THROTTLING = (
    f"max without (reason) ({_clock_event('sw_power_cap')}"
    f" or 2 * {_clock_event('sw_thermal_slowdown')} or 3 * {_clock_event('hw_.*')})"
)
XIDS_WATCHED = f"{metric('xid_watched')} == 1"
