"""GpuJobHung and GpuStraggler in real promtool, on made-up jobs. All of them run at once, on nodes of their own."""

import json
import re
from contextlib import ExitStack
from typing import NamedTuple

import pytest
import yaml

from nvgpu_exporter.sim.demo import demo_machine
from tests.alerts.test_rules import ALERTS, promtool
from tests.support.exporter import Exporter
from tests.support.prometheus import Prometheus

MINUTES, ONSET = 50, 10


class Load(NamedTuple):
    """What an H100 does for a minute, and what the exporter makes of it. None is unknown."""

    utilization: float = 1
    watts: float = 640
    megahertz: float = 1980
    working: bool | None = True
    spinning: bool | None = False
    is_hot: bool = False


TRAINING = Load()
SPINNING = Load(watts=125, working=False, spinning=True)
RESTING = SPINNING._replace(utilization=0, watts=115, megahertz=345, spinning=False)
SLOW = Load(megahertz=1400)


def then(load, minutes=MINUTES):
    """Training, then this load for a while, then training again."""
    return lambda minute: load if ONSET <= minute < ONSET + minutes else TRAINING


def always(load):
    return lambda _: load


def gpu_series(node, gpu, owner, load_at, *, target=None):
    loads = [load_at(minute) for minute in range(MINUTES + 1)]

    def series(name, values, **labels):
        labels = {"instance": node, "uuid": f"{node}-{gpu}", "name": "H100", **(target or {}), **labels}
        texts = ("_" if value is None else f"{value:f}" for value in values)
        pairs = ",".join(f'{label}="{value}"' for label, value in labels.items())
        return {"series": f"nvidia_gpu_{name}{{{pairs}}}", "values": " ".join(texts)}

    def counter(rate):
        return [60 * sum(map(rate, loads[1 : minute + 1])) for minute in range(len(loads))]

    yield series("info", [1] * len(loads), index=gpu)
    yield series("workload_held_seconds_total", counter(lambda _: 1), **owner)
    yield series("utilization_ratio", [load.utilization for load in loads])
    yield series("power_watts", [load.watts for load in loads])
    yield series("power_default_limit_watts", [700] * len(loads))
    yield series("clock_hertz", [load.megahertz * 1e6 for load in loads], clock="sm")
    yield series("clock_event_active", [load.watts >= 700 for load in loads], reason="sw_power_cap")
    yield series("clock_event_active", [load.is_hot for load in loads], reason="sw_thermal_slowdown")
    yield series("workload_tenant_info", [1] * len(loads), tenant=1, **owner)
    yield series("workload_working", [load.working for load in loads], **owner)
    yield series("workload_spinning", [load.spinning for load in loads], **owner)


def job(name, *nodes, owner=None, **options):
    """`nodes` are lists with a load for each GPU. `owner` gives the labels on a node; without it, a Slurm job's."""
    for number, loads in enumerate(nodes):
        labels = owner(number) if owner else {"slurm_job": name}
        for gpu, load_at in enumerate(loads):
            yield from gpu_series(f"{name}-{number}", gpu, labels, load_at, **options)


def pods(*names, prefix=""):
    return lambda number: {f"{prefix}namespace": "ml", f"{prefix}pod": names[number]}


def exporter_pod(name):
    target = {"namespace": "monitoring", "pod": f"exporter-{name}"}
    info = f'nvidia_gpu_node_info{{instance="{name}-0",node="{name}",namespace="monitoring",pod="exporter-{name}"}}'
    return target, {"series": info, "values": f"1x{MINUTES}"}


FINE, HUNG = always(TRAINING), then(SPINNING)


def quiet_jobs():
    def checkpoints(load):
        return lambda minute: load if minute % 15 >= 5 else TRAINING

    def bursts(phase):
        return lambda minute: Load(megahertz=1500) if (minute + phase) % 3 == 0 else RESTING

    yield from job("healthy", [FINE] * 4, [FINE, FINE, FINE, always(Load(megahertz=1755, watts=700))])
    yield from job("checkpoints", [checkpoints(RESTING), checkpoints(SPINNING)], [checkpoints(SPINNING)] * 2)
    yield from job("one-unknown", [HUNG, HUNG], [always(Load(working=None, spinning=None))])
    yield from job("one-works", [HUNG, HUNG], [HUNG, FINE])
    yield from job("one-gpu", [HUNG])
    yield from job("idle", [always(RESTING)] * 2)
    yield from job("inference", [bursts(0), bursts(1), always(TRAINING), always(TRAINING)])
    capped = [always(Load(megahertz=megahertz, watts=700)) for megahertz in (1350, 1410, 1440, 1500)]
    yield from job("capped-node", [FINE] * 4, [FINE] * 4, capped)
    yield from job("capped-gpu", [FINE], [FINE], [FINE], [always(SLOW._replace(watts=700))])
    replicas = pods("chat-7d9c6b5f4-x2k8q", "chat-7d9c6b5f4-m4t7z", "chat-7d9c6b5f4-p6w2n")
    yield from job("deployment", [FINE], [FINE], [always(SLOW)], owner=replicas)
    yield from job("experiments", [FINE] * 3, [always(SLOW)], owner=pods("run-1-worker-0", "run-2-worker-0"))
    yield from job("no-scheduler", [HUNG, HUNG], [FINE, FINE, always(SLOW)], owner=lambda _: {"user": "ada"})
    target, info = exporter_pod("own")
    yield from (info, *job("own", [HUNG, HUNG], owner=lambda _: {"user": "ada"}, target=target))


def sick_jobs():
    yield from job("7", [HUNG] * 2, [HUNG] * 2)
    yield from job("culprit-rests", [HUNG, then(RESTING)])
    yield from job("pytorch", [HUNG], [HUNG], owner=pods("llm-master-0", "llm-worker-0"))
    target, info = exporter_pod("renamed")
    indexed = pods("tune-0-b7k2x", "tune-1-q9z4c", prefix="exported_")
    yield from (info, *job("renamed", [HUNG], [HUNG], owner=indexed, target=target))
    yield from job("8", [FINE] * 4, [FINE, FINE, then(SLOW), FINE])
    yield from job("spread", [FINE], [FINE], [then(SLOW)], [FINE], owner=pods(*(f"bert-{n}" for n in range(4))))
    yield from job("hot", [FINE, FINE, FINE, then(SLOW._replace(watts=700, is_hot=True))])
    capped = always(Load(megahertz=1500, watts=700))
    yield from job("all-capped", [capped, capped], [capped, then(Load(megahertz=1100))])


def check(folder, series, queries=(), alerts=()):
    rules = [alert for alert in ALERTS if alert["alert"] in ("GpuJobHung", "GpuStraggler")]
    (folder / "rules.yml").write_text(yaml.safe_dump({"groups": [{"name": "jobs", "rules": rules}]}))
    case = {"interval": "1m", "input_series": list(series), "promql_expr_test": queries, "alert_rule_test": alerts}
    (folder / "cases.yml").write_text(json.dumps({"rule_files": ["rules.yml"], "tests": [case]}))
    promtool("test", "rules", folder / "cases.yml")


def fired(minute, *alerts):
    """The alerts that have fired by this minute."""
    query = 'group by (alertname, gpu_job, uuid) (last_over_time(ALERTS{alertstate="firing"}[1h]))'
    labels = [
        f'{{alertname="{name}",gpu_job="{gpu_job}"{uuid and f",uuid={uuid!r}"}}}' for name, gpu_job, uuid in alerts
    ]
    return {"expr": query, "eval_time": f"{minute}m", "exp_samples": [{"labels": each, "value": 1} for each in labels]}


def test_healthy_jobs_never_fire(tmp_path):
    check(tmp_path, quiet_jobs(), [fired(MINUTES)])


def test_each_sick_job_fires_once_within_15_minutes(tmp_path):
    hung = [("GpuJobHung", name, "") for name in ("7", "culprit-rests", "ml/llm", "ml/tune")]
    slow = {"8": "8-1-2", "ml/bert": "spread-2-0", "hot": "hot-0-3", "all-capped": "all-capped-1-1"}
    expected = [*hung, *(("GpuStraggler", name, uuid) for name, uuid in slow.items())]
    check(tmp_path, sick_jobs(), [fired(ONSET + 5), fired(ONSET + 13, *expected), fired(MINUTES, *expected)])


@pytest.mark.parametrize(
    ("alert", "series", "labels", "summary", "description", "link"),
    [
        (
            "GpuJobHung",
            list(job("k8s", [HUNG], [HUNG, then(RESTING)], owner=pods("llm-0", "llm-1"))),
            {"gpu_job": "ml/llm", "namespace": "ml"},
            "The GPU job ml/llm seems to hang.",
            "2 of its GPUs look busy, but none has done any work for over ten minutes. "
            "Look at its log, take a stack dump of each rank, then restart it.",
            "var-namespace=ml&var-pod=llm.*",
        ),
        (
            "GpuStraggler",
            list(job("8", [FINE, FINE, FINE, then(Load(megahertz=1485))])),
            {"gpu_job": "8", "slurm_job": "8", "instance": "8-0", "uuid": "8-0-3", "name": "H100"},
            "GPU 3 on 8-0 is slower than the other GPUs of the job 8.",
            "8-0-3 runs at 75% of their SM clock, and they may be waiting for it. "
            "Check its cooling, its power limit and any locked clocks.",
            "var-slurm_job=8",
        ),
    ],
    ids=["hung", "straggler"],
)
def test_the_text(tmp_path, alert, series, labels, summary, description, link):
    annotations = {
        "summary": summary,
        "description": description,
        "runbook": f"docs/alerts.md#{alert.lower()}",
        "runbook_url": f"http://localhost:9090/user/alerts.md#{alert.lower()}",
        "dashboard_url": f"http://localhost:3000/d/nvgpu-job?{link}",
    }
    expected = {"exp_labels": labels | {"severity": "warning"}, "exp_annotations": annotations}
    check(tmp_path, series, alerts=[{"alertname": alert, "eval_time": "30m", "exp_alerts": [expected]}])


def test_the_demo_faults_meet_the_rules_and_change_no_verdict():
    """The rules' own queries, with windows of seconds, on what a real Prometheus scrapes from real exporters."""
    names = ("job-hung", "straggler:2")
    sick = [Exporter("--demo", f"--node-name={name}", f"--demo.fault={name}") for name in names]
    with ExitStack() as running:
        exporters = [running.enter_context(each) for each in (*sick, Exporter("--demo", "--node-name=healthy"))]
        # The three demos have one job number, so each is a cluster of its own.
        clusters = [{"source_labels": ["__address__"], "target_label": "cluster"}]
        prometheus = running.enter_context(Prometheus(*exporters, job={"relabel_configs": clusters}))
        rules = {alert["alert"]: re.sub(r"\[\dm\]", "[20s]", alert["expr"]) for alert in ALERTS}
        prometheus.wait_for("count(count_over_time(nvidia_gpu_sm_active_seconds_total[1m]) > 2) == 24")
        ((hung, spinning),), ((slow, _),) = map(prometheus.wait_for, (rules["GpuJobHung"], rules["GpuStraggler"]))
        assert (hung["cluster"], hung["gpu_job"], round(spinning)) == (sick[0].address, "48213", 4)
        assert (slow["cluster"], slow["uuid"]) == (sick[1].address, demo_machine(names[1])["gpus"][2]["uuid"])
        assert prometheus.query("nvidia_gpu_health_status > 0") == []
