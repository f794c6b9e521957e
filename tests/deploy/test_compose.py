"""The Compose files, as real Compose reads them. test_image.py runs their exporter."""

import os
from pathlib import Path

import pytest
import yaml

from tests.deploy.rendered import ALERTS, DASHBOARDS, RECORDS, compose_project, output
from tests.support.programs import ROOT


@pytest.fixture(scope="module")
def services():
    return compose_project()["services"]


def mounted(service):
    """{path in the container: path here}"""
    return {mount["target"]: Path(mount["source"]) for mount in service["volumes"] if mount["type"] == "bind"}


def test_every_port_is_on_loopback(services):
    published = {
        (port["host_ip"], port["published"]) for service in services.values() for port in service.get("ports", ())
    }
    assert published == {("127.0.0.1", port) for port in ("9445", "9090", "9093", "3000")}


def test_the_exporter_is_built_from_the_checkout_and_asks_for_every_gpu(services):
    exporter = services["nvgpu-exporter"]
    assert Path(exporter["build"]["context"]) == ROOT
    (request,) = exporter["deploy"]["resources"]["reservations"]["devices"]
    assert (request["driver"], request["count"]) == ("nvidia", -1)


def test_the_demo_asks_nothing_of_the_host_and_keeps_its_own_history():
    real, demo = compose_project(), compose_project("demo.yaml")
    assert not demo["services"]["nvgpu-exporter"].keys() & {"deploy", "pid", "volumes"}
    assert "kernel-log" not in demo["services"]
    assert demo["volumes"]["prometheus"]["name"] != real["volumes"]["prometheus"]["name"]


def test_only_a_container_without_a_network_has_a_capability(services):
    assert [(name, each["network_mode"]) for name, each in services.items() if "cap_add" in each] == [
        ("kernel-log", "none")
    ]


def test_prometheus_loads_the_projects_rules_and_keeps_13_months(services, tmp_path):
    files = mounted(services["prometheus"])
    assert (files["/etc/prometheus/alerts.yml"], files["/etc/prometheus/records.yml"]) == (ALERTS, RECORDS)
    for target, source in files.items():
        (tmp_path / Path(target).relative_to("/etc/prometheus")).symlink_to(source)
    assert "2 rule files found" in output("promtool", "check", "config", tmp_path / "prometheus.yml")
    limits = {"--storage.tsdb.retention.time=400d", "--storage.tsdb.retention.size=50GB"}
    assert limits <= set(services["prometheus"]["command"])


def test_a_machine_without_a_gpu_scrapes_only_the_others():
    project = compose_project("no-gpu.yaml", GPU_MACHINES="ws1, ws2:9400")
    assert not project["services"].keys() & {"nvgpu-exporter", "kernel-log"}
    assert yaml.safe_load(project["configs"]["machines"]["content"]) == [{"targets": ["ws1", "ws2:9400"]}]
    with pytest.raises(AssertionError, match="set GPU_MACHINES"):
        compose_project("no-gpu.yaml")


def test_grafanas_admin_has_no_known_password(services):
    *shell, script = services["grafana"]["entrypoint"]
    script = script.replace("$$", "$").replace("/run.sh", "printenv GF_SECURITY_ADMIN_PASSWORD")

    def password(**variables):
        return output(*shell, script, env=os.environ | services["grafana"]["environment"] | variables).strip()

    assert password() != password() and len(password()) == 32
    assert password(GRAFANA_PASSWORD="my own *") == "my own *"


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
