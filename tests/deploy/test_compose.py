"""The Compose files, as real Compose reads them. test_image.py runs their exporter."""

from pathlib import Path

import pytest
import yaml

from tests.deploy.rendered import ALERTS, DASHBOARDS, compose_project, output
from tests.support.programs import ROOT


@pytest.fixture(scope="module")
def services():
    return compose_project()["services"]


def mounted(service):
    """{path in the container: path here}"""
    return {mount["target"]: Path(mount["source"]) for mount in service["volumes"] if mount["type"] == "bind"}


def test_every_port_is_on_loopback(services):
    published = {(port["host_ip"], port["published"]) for service in services.values() for port in service["ports"]}
    assert published == {("127.0.0.1", port) for port in ("9445", "9090", "9093", "3000")}


def test_the_exporter_is_built_from_the_checkout_and_asks_for_every_gpu(services):
    exporter = services["nvgpu-exporter"]
    assert Path(exporter["build"]["context"]) == ROOT
    (request,) = exporter["deploy"]["resources"]["reservations"]["devices"]
    assert (request["driver"], request["count"]) == ("nvidia", -1)


def test_the_demo_asks_nothing_of_the_host_and_keeps_its_own_history():
    real, demo = compose_project(), compose_project("demo.yaml")
    assert not demo["services"]["nvgpu-exporter"].keys() & {"deploy", "pid", "volumes"}
    assert demo["volumes"]["prometheus"]["name"] != real["volumes"]["prometheus"]["name"]


def test_prometheus_scrapes_the_exporter_and_loads_the_projects_alerts(services, tmp_path):
    files = mounted(services["prometheus"])
    assert files["/etc/prometheus/alerts.yml"] == ALERTS
    for target, source in files.items():
        (tmp_path / Path(target).relative_to("/etc/prometheus")).symlink_to(source)
    assert "1 rule files found" in output("promtool", "check", "config", tmp_path / "prometheus.yml")
    (job,) = yaml.safe_load((tmp_path / "prometheus.yml").read_text())["scrape_configs"]
    assert job == {"job_name": "nvgpu-exporter", "static_configs": [{"targets": ["nvgpu-exporter:9445"]}]}


def test_grafana_is_given_prometheus_and_the_projects_dashboards(services):
    files = mounted(services["grafana"])

    def provisioned(kind):
        return yaml.safe_load(files[f"/etc/grafana/provisioning/{kind}/nvgpu.yml"].read_text())

    (source,) = provisioned("datasources")["datasources"]
    assert source["url"] == f"http://prometheus:{services['prometheus']['ports'][0]['target']}"
    (provider,) = provisioned("dashboards")["providers"]
    assert files[provider["options"]["path"]] == DASHBOARDS
    home = Path(services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert (files[str(home.parent)] / home.name).is_file()


def test_grafana_calls_nobody(services):
    variables = services["grafana"]["environment"]
    for name in ("CHECK_FOR_UPDATES", "CHECK_FOR_PLUGIN_UPDATES", "REPORTING_ENABLED"):
        assert variables[f"GF_ANALYTICS_{name}"] == "false"
