"""The labels that the counters lack: a job's Slurm account and partition, and a pod's workload and labels."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

from ....catalogue import PREFIX
from ....clients.prometheus import Labels, Prometheus, exported_label
from ..periods import Period
from .counters import PAUSE_SECONDS
from .queries import Selection, label_list, starts_like

SLURM_JOB_INFO = f"{PREFIX}slurm_job_info"
SLURM_LABELS = {"account": "slurm_account", "partition": "slurm_partition"}
_JOB_KEYS, _POD_KEYS = ("cluster", "slurm_job"), ("cluster", "namespace", "pod")
_OWNER_METRICS = {
    "Pod": ("kube_pod_owner", "pod"),
    "ReplicaSet": ("kube_replicaset_owner", "replicaset"),
    "Job": ("kube_job_owner", "job_name"),
}
"""For each kind that can have an owner, kube-state-metrics' metric and the label with the object's name."""

Values = Mapping[str, str]
LookUp = Callable[[Values], str]
"""Gives a label's value from an owner's `join_keys`."""
_Objects = Mapping[tuple[str, ...], Labels]
"""The labels of Kubernetes objects of one kind, by cluster, namespace and name."""


def join_keys(label: str) -> Sequence[str]:
    """The labels of the counters by which this one is looked up. Empty if the counters have it themselves."""
    if label in SLURM_LABELS:
        return _JOB_KEYS
    return _POD_KEYS if label == "workload" or label.startswith("label:") else ()


def read_join(
    prometheus: Prometheus, selection: Selection, label: str, owners: Collection[Values], period: Period
) -> LookUp:
    """For these owners. `--where` does not apply to kube-state-metrics, which is another target."""
    window, at_seconds = f"[{period.seconds + 2 * PAUSE_SECONDS}s]", period.end + PAUSE_SECONDS
    if name := SLURM_LABELS.get(label):
        seen = f"last_over_time({selection.targets.of(SLURM_JOB_INFO)}{window})"
        answer = prometheus.query(f"group by (cluster, slurm_job, {name}) ({seen})", at_seconds)
        jobs = {_key(labels, "slurm_job"): labels.get(name, "") for labels, _ in answer}
        return lambda owner: jobs.get(_key(owner, "slurm_job"), "")

    namespaces = {owner["namespace"] for owner in owners if owner["pod"]}
    objects = partial(_read_objects, prometheus, namespaces, window, at_seconds)
    if label == "workload":
        by_kind = {kind: objects(*names, "owner_kind", "owner_name") for kind, names in _OWNER_METRICS.items()}
        return partial(_workload, by_kind)
    kube_label = _kube_label(label.removeprefix("label:"))
    pods = objects("kube_pod_labels", "pod", kube_label)
    return lambda owner: _find(pods, owner, owner["pod"]).get(kube_label, "")


def _read_objects(
    prometheus: Prometheus,
    namespaces: Collection[str],
    window: str,
    at_seconds: int,
    metric: str,
    name_label: str,
    *wanted: str,
) -> _Objects:
    """The `wanted` labels of one of kube-state-metrics' metrics. `name_label` has each object's name."""
    if not namespaces:
        return {}
    seen = (
        f"last_over_time({metric}{{{each}=~{starts_like(namespaces)}}}{window})"
        for each in ("namespace", "exported_namespace")
    )
    names = ", ".join(("cluster", label_list(("namespace", name_label)), *wanted))
    answer = prometheus.query(f"group by ({names}) ({' or '.join(seen)})", at_seconds)
    # An object whose labels changed has several series. The sort makes the choice the same each time.
    ordered = sorted((labels for labels, _ in answer), key=lambda labels: [labels.get(name, "") for name in wanted])
    return {_key(labels, "namespace", name_label): labels for labels in ordered}


def _find(objects: _Objects, owner: Values, name: str) -> Labels:
    return objects.get((owner["cluster"], owner["namespace"], name)) or objects.get(("", owner["namespace"], name), {})


def _workload(objects_by_kind: Mapping[str, _Objects], owner: Values) -> str:
    """Two steps lead from a pod to a Deployment, a CronJob or a JobSet."""
    kind, name = "Pod", owner["pod"]
    if not _find(objects_by_kind[kind], owner, name):
        return ""
    for _ in range(2):
        above = _find(objects_by_kind.get(kind, {}), owner, name)
        if above.get("owner_name", "<none>") != "<none>":
            kind, name = above.get("owner_kind", ""), above["owner_name"]
    return f"{owner['namespace']}/{kind}/{name}"


def _key(labels: Labels, *names: str) -> tuple[str, ...]:
    return labels.get("cluster", ""), *(exported_label(labels, name) for name in names)


def _kube_label(name: str) -> str:
    """As kube-state-metrics writes it: `example.com/costCenter` is `label_example_com_cost_center`."""
    return "label_" + re.sub(r"([a-z0-9])([A-Z])", r"\1_\2", re.sub(r"\W", "_", name)).lower()
