"""What Helm and Compose make of our files."""

import base64
import json
import subprocess

import yaml

from tests.support.programs import ROOT, require

CHART = ROOT / "deploy" / "helm" / "nvgpu-exporter"
COMPOSE = ROOT / "deploy" / "compose"
UNITS = ROOT / "deploy" / "systemd"
ALERTS = ROOT / "deploy" / "prometheus" / "alerts.yml"
RECORDS = ALERTS.with_name("records.yml")
DASHBOARDS = ROOT / "grafana"
WITH_OPERATOR = "--api-versions=nvidia.com/v1"
WITH_PROMETHEUS = "--api-versions=monitoring.coreos.com/v1"
RESTRICTED = yaml.safe_load((CHART / "values-restricted.yaml").read_text())


def output(program, *arguments, **options):
    done = subprocess.run([require(program), *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def on(*switches):
    return {switch: {"enabled": True} for switch in switches}


def values_text(values):
    return json.dumps({"image": {"repository": "registry.example/nvgpu-exporter"}, **values})


class Release:
    """The chart's objects for `values`. `flags` go to `helm template`."""

    def __init__(self, values, *flags, chart=CHART, name="nvgpu-exporter"):
        command = ["template", name, chart, "--namespace=gpu", *flags, "--values=-"]
        self.text = output("helm", *command, input=values_text(values))
        self.objects = list(yaml.load_all(self.text, yaml.CSafeLoader))
        self.template = self.one("DaemonSet")["spec"]["template"]
        self.pod = self.template["spec"]
        self.container, *self.others = self.pod["containers"]

    def all(self, kind):
        return [one for one in self.objects if one["kind"] == kind]

    def one(self, kind):
        (found,) = self.all(kind)
        return found

    def secrets(self):
        """{name: {key: bytes}}"""
        return {
            secret["metadata"]["name"]: {key: base64.b64decode(text) for key, text in secret["data"].items()}
            for secret in self.all("Secret")
        }


def scrape_job(release, address, node, phase="Running"):
    """What the Prometheus Operator makes of the ServiceMonitor's relabelling, and of the pod that it finds."""
    (endpoint,) = release.one("ServiceMonitor")["spec"]["endpoints"]
    renamed = {"targetLabel": "target_label", "sourceLabels": "source_labels"}

    def rules(key):
        return [{renamed.get(name, name): value for name, value in rule.items()} for rule in endpoint[key]]

    found = {"job": "a-service", "namespace": "gpu", "pod": "exporter-x1", "container": "nvgpu-exporter"}
    found |= {"__meta_kubernetes_pod_node_name": node, "__meta_kubernetes_pod_phase": phase}
    return {
        "static_configs": [{"targets": [address], "labels": found}],
        "relabel_configs": rules("relabelings"),
        "metric_relabel_configs": rules("metricRelabelings"),
        "honor_labels": endpoint["honorLabels"],
    }


def compose_project(*overrides, **variables):
    files = [f"--file={name}" for name in ("compose.yaml", *overrides)]
    options = ["--env-file=/dev/null", *files, "config", "--format=json"]
    return json.loads(output("docker-compose", *options, cwd=COMPOSE, env=variables))
