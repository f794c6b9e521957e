"""The labels that the counters lack: a job's Slurm account and partition, and a pod's workload and labels."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence

from ....catalogue import PREFIX
from ....clients.prometheus import Labels, Prometheus, exported_label
from ..periods import Period
from .counters import PAUSE_SECONDS
from .queries import Selection, starts_like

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


def join_keys(label: str) -> Sequence[str]:
    """The labels of the counters by which this one is looked up. None, if the counters have it themselves."""
    return (
        _JOB_KEYS if label in SLURM_LABELS else _POD_KEYS if label == "workload" or label.startswith("label:") else ()
    )


def read_join(
    prometheus: Prometheus, selection: Selection, label: str, owners: Collection[Values], period: Period
) -> Callable[[Values], str]:
    """A function that gives the label's value for each of these owners, from the owner's `join_keys`."""
    window = f"[{period.seconds + 2 * PAUSE_SECONDS}s]"
    at_seconds = period.end + PAUSE_SECONDS

    if label in SLURM_LABELS:
        name = SLURM_LABELS[label]
        query = (
            f"group by (cluster, slurm_job, {name}) (last_over_time({selection.targets.of(SLURM_JOB_INFO)}{window}))"
        )
        jobs = {_key(labels, "slurm_job"): labels.get(name, "") for labels, _ in prometheus.query(query, at_seconds)}
        return lambda owner: jobs.get(_key(owner, "slurm_job"), "")

    namespaces = {owner["namespace"] for owner in owners if owner["pod"]}

    def objects(metric: str, name_label: str, *more: str) -> dict[tuple[str, ...], Labels]:
        """kube-state-metrics is another target, so `--where` does not apply."""
        seen = (
            f"last_over_time({metric}{{{each}=~{starts_like(namespaces)}}}{window})"
            for each in ("namespace", "exported_namespace")
        )
        names = ", ".join(("cluster", "namespace", "exported_namespace", name_label, f"exported_{name_label}", *more))
        answer = prometheus.query(f"group by ({names}) ({' or '.join(seen)})", at_seconds) if namespaces else []
        ordered = sorted((labels for labels, _ in answer), key=lambda labels: [labels.get(name, "") for name in more])
        return {_key(labels, "namespace", name_label): labels for labels in ordered}

    def find(found: Mapping[tuple[str, ...], Labels], owner: Values, name: str) -> Labels:
        return found.get((owner["cluster"], owner["namespace"], name)) or found.get(("", owner["namespace"], name), {})

    if label != "workload":
        name = _kube_label(label.removeprefix("label:"))
        pods = objects("kube_pod_labels", "pod", name)
        return lambda owner: find(pods, owner, owner["pod"]).get(name, "")

    by_kind = {kind: objects(*names, "owner_kind", "owner_name") for kind, names in _OWNER_METRICS.items()}

    def workload(owner: Values) -> str:
        """Two steps lead from a pod to a Deployment, a CronJob or a JobSet."""
        kind, name = "Pod", owner["pod"]
        if not find(by_kind[kind], owner, name):
            return ""
        for _ in range(2):
            above = find(by_kind.get(kind, {}), owner, name)
            if above.get("owner_name", "<none>") != "<none>":
                kind, name = above.get("owner_kind", ""), above["owner_name"]
        return f"{owner['namespace']}/{kind}/{name}"

    return workload


def _key(labels: Labels, *names: str) -> tuple[str, ...]:
    return labels.get("cluster", ""), *(exported_label(labels, name) for name in names)


def _kube_label(name: str) -> str:
    """As kube-state-metrics writes it: `example.com/costCenter` is `label_example_com_cost_center`."""
    return "label_" + re.sub(r"([a-z0-9])([A-Z])", r"\1_\2", re.sub(r"\W", "_", name)).lower()
