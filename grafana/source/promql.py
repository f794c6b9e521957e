"""Pieces of PromQL that the dashboards share.

A GPU is its node and UUID. `instance` changes with the exporter's pod, an index can pass to another GPU, and
`unknown-0` can be on two nodes. Nodes that push their metrics can even share an `instance`, so a GPU's node is the one
that its `nvidia_gpu_info` names. No piece may fail while an old and a new series overlap.
"""

NODE_INFO = 'nvidia_gpu_node_info{node=~"$node"}'
# Below this, a threshold is a T.Limit margin that the driver gave in a temperature's place.
LOWEST_REAL_THRESHOLD_CELSIUS = 40


def metric(name: str, *matchers: str) -> str:
    """A metric of the chosen GPUs."""
    return f"nvidia_gpu_{name}{{" + ", ".join(('uuid=~"$gpu"', *matchers)) + "}"


def deduplicated(series: str) -> str:
    """One series in place of those of several Prometheus replicas, for a sum."""
    return f"max without (replica, prometheus_replica) ({series})"


def _recent(selector: str, window: str) -> str:
    return f"last_over_time({selector}[{window}])" if window else selector


def on_nodes(series: str, window: str = "", at: str = "") -> str:
    """Keeps the series of the chosen nodes. With `window`, also those of an exporter that has since been replaced."""
    elsewhere = 'nvidia_gpu_info{node!="", node!~"$node"}'
    chosen, others = (
        f"last_over_time({each}[{window}]{at})" if window else each + at for each in (NODE_INFO, elsewhere)
    )
    return f"({series}) and on (job, instance) {chosen} unless on (job, instance, uuid) {others}"


def _node_names(count: str, match: str, window: str) -> str:
    """The chosen nodes' `node_info`. Where `count` finds several, the instance stands in for the unknown name."""
    chosen, targets = _recent(NODE_INFO, window), f"{count} ({_recent('nvidia_gpu_node_info', window)})"
    unknown = f'label_replace(sgn({targets} > 1) and {match} {chosen}, "node", "$1", "instance", "(.*)")'
    return f"({chosen} and {match} {targets} == 1 or {unknown})"


def with_node(series: str, window: str = "") -> str:
    """Like `on_nodes`, for the series of a GPU, and adds the label `node`."""
    named = _recent(metric("info", 'node!=""', 'node=~"$node"'), window)
    # Version 0.1.0 names the node only in node_info.
    names = _node_names("count by (job, instance)", "on (job, instance)", window)
    unnamed = _recent(metric("info", 'node=""'), window)
    gpus = f"topk by (job, instance, uuid) (1, {named} or {unnamed} * on (job, instance) group_left (node) {names})"
    return f"({series}) * on (job, instance, uuid) group_left (node) {gpus}"


def per_node(series: str, *labels: str, window: str = "") -> str:
    """For a series that belongs to no GPU, and has these labels of its own. Its node has all the same target labels."""
    match = f"ignoring ({', '.join(('node', 'exported_node', *labels))})"
    names = _node_names("count without (node, exported_node)", match, window)
    labelled_by_target = f"({series}) and on (job, instance, node) {_recent(NODE_INFO, window)}"
    rest = f"({series}) unless on (job, instance, node) {_recent('nvidia_gpu_node_info', window)}"
    joined = f"({rest}) * {match} group_left (node) {names}"
    return f"max by ({', '.join(('node', *labels))}) ({labelled_by_target} or {joined})"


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
    return f"0 * count({on_nodes(evidence)})"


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
