"""The recording rules of deploy/prometheus/records.yml, which the panels of totals and `report` read."""

from textwrap import indent
from typing import NamedTuple

_HEADER = """\
# 5-minute roll-ups of nvgpu-exporter's counters, for totals. docs/dashboards.md lists them.
# `python3 -m grafana.source` writes this file from grafana/source/records.py.
#
# increase() guesses at both ends of a series, misses its first sample, and counts each scrape job. So each rule merges
# the series of one owner on one GPU, and subtracts. It takes the first of these four cases that fits:
#   1. The counter went on: its last value, less its value before these 5 minutes (or before a pause of up to 1 hour).
#   2. It is new to Prometheus, but holds over 10 minutes: its last value, less its first.
#   3. It started again in these 5 minutes: its last value, plus what it had grown before that.
#   4. It is new: its last value.
# The rules look 1 minute back, so that no sample is still on its way. None reads another, so promtool can run them over
# the past in one pass.
groups:
  - name: nvgpu-exporter.records
    interval: 5m
    rules:
"""
_WINDOW, _WINDOW_BEFORE, _HOUR_BEFORE = "[5m] offset 1m", "[5m] offset 6m", "[1h] offset 6m"
_LARGEST_NEW_SECONDS = 600
_POD = ("namespace", "pod", "container")
_OWNER = ("cluster", "name", "uuid", "gpu_instance", "user", "command", *_POD, "slurm_job")


class _Counter(NamedTuple):
    """`age` is a counter of seconds that starts with this one. It tells a new counter from an old one."""

    unit: str
    kind: str
    name: str
    age: str


_HELD, _GIVEN, _CAPACITY = "workload_held_seconds", "allocation_seconds", "capacity_seconds"
_OF_OWNERS = [
    *(
        _Counter("seconds", kind, f"workload_{kind}_seconds", _HELD)
        for kind in ("held", "busy", "idle", "reclaimable", "failed")
    ),
    *(_Counter("seconds", kind, f"allocation_{kind}_seconds", _GIVEN) for kind in ("unused", "unused_failed")),
    _Counter("joules", "held", "workload_energy_joules", _HELD),
    _Counter("joules", "unused", "allocation_unused_energy_joules", _GIVEN),
]
_OF_GPUS = [
    *(
        _Counter("seconds", kind, f"{kind}_seconds", _CAPACITY)
        for kind in ("capacity", "unallocated", "unallocated_failed")
    ),
    _Counter("joules", "unallocated", "unallocated_energy_joules", _CAPACITY),
]


def _increase(counter: _Counter, labels: tuple[str, ...]) -> str:
    """The four cases of the header. Of several scrape jobs, `min` follows the one that is behind."""

    def value(merge: str, how: str, window: str = _WINDOW, name: str = counter.name) -> str:
        return f"{merge}({how}_over_time(nvidia_gpu_{name}_total{window})) by ({','.join(labels)})"

    first, last, before = value("min", "min"), value("min", "last"), value("min", "last", _WINDOW_BEFORE)
    return f"""\
{last}
- (
  (
    {before}
    or {value("max", "last", _HOUR_BEFORE)}
  ) <= {first}
  or {first}
  and {value("min", "min", name=counter.age)} > {_LARGEST_NEW_SECONDS}
  or (
    {before}
    - (
      {value("max", "max")}
      > {last}
    )
  ) < 0
  or 0 * {last}
)"""


def _of_owners(counter: _Counter, group: tuple[str, ...], info: str, on: str, added: str) -> str:
    """Summed by `group`, with the labels `added` from the metric `info` where it has them.

    Without `honor_labels`, Prometheus gives a workload's pod as `exported_pod`, and `pod` is the exporter's. That is
    kept in `scraped_as`, to add up an exporter's pod and the one that replaces it. Two scrape jobs still count once.
    """
    increase = _increase(counter, (*_OWNER, *(f"exported_{label}" for label in _POD)))
    renames = '  , "scraped_as", "/", "namespace", "pod", "container")\n'
    renames += "\n".join(f'  , "{label}", "$1", "exported_{label}", "(.+)")' for label in _POD)
    return f"""\
sum by ({", ".join(group)}, {added}) (
  max by ({", ".join(_OWNER)}) (sum without (scraped_as) ({"label_replace(" * len(_POD)}label_join(
{indent(increase, "    ")}
{renames}))
  * on ({on}) group_left ({added}) (
    topk by ({on}) (1, last_over_time(nvidia_gpu_{info}{_WINDOW}))
    or on ({on}) group by ({on}) (last_over_time(nvidia_gpu_{counter.name}_total{_WINDOW}))
  )
)"""


def _rule(name: str, expression: str, kind: str = "") -> str:
    labels = f"  labels: {{kind: {kind}}}\n" if kind else ""
    return indent(f"- record: {name}:increase5m\n{labels}  expr: |\n{indent(expression, '    ')}\n", " " * 6)


def _rules() -> list[str]:
    scraped = f"count_over_time(nvidia_gpu_node_info{_WINDOW})"
    tenant, account = ("cluster", "name", "user", "namespace"), "slurm_account, slurm_partition"
    levels = {
        "tenant": {each: _of_owners(each, tenant, "slurm_job_info", "uuid, slurm_job", account) for each in _OF_OWNERS},
        "owner": {each: _of_owners(each, _OWNER, "info", "uuid", "node, index") for each in _OF_OWNERS},
        "fleet": {
            each: f"sum by (cluster, name) (\n{indent(_increase(each, ('cluster', 'name', 'uuid')), '  ')}\n)"
            for each in _OF_GPUS
        },
    }
    return [
        _rule("fleet:nvidia_gpu_covered_seconds", f"300 * group by (cluster) ({scraped}) or on () vector(0)"),
        _rule("node:nvidia_gpu_covered_seconds", f"300 * group by (cluster, node) ({scraped})"),
        *(
            _rule(f"{level}:nvidia_gpu_{counter.unit}", expression, counter.kind)
            for level, expressions in levels.items()
            for counter, expression in expressions.items()
        ),
    ]


RECORDS = _HEADER + "\n".join(_rules())
