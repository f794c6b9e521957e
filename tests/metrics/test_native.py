import subprocess

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from nvgpu_exporter.catalogue import GROUPS_OFF, READINGS
from nvgpu_exporter.metrics.names import NAMES
from tests.support.exporter import Exporter, Metrics, run
from tests.support.programs import require
from tests.support.simulator import DEMO, UUIDS, all_up

INHERITED = ["memory_used_bytes", "memory_total_bytes", "duty_cycle", "power_usage_milliwatts", "temperature_celsius"]
ODD_NAME = '\udcf8GPU "X"\\\n} 1\n<b>'


@pytest.fixture(scope="module")
def everything():
    flags = ["--collector.processes", f"--collector.enable={','.join(GROUPS_OFF)}", "--read-timeout=20s"]
    return Metrics(run("snapshot", *DEMO, *flags).stdout)


@pytest.fixture(scope="module")
def exporter():
    with Exporter(*DEMO, script={"changes": [{"gpu": 0, "set": {"name": ODD_NAME, "minor_number": None}}]}) as running:
        running.scrape_until(lambda metrics: all_up()(metrics) and metrics.find("sm_active_seconds_total"))
        yield running


def test_every_kind_of_reading_appears_in_the_demo(everything):
    served = {sample.name.removeprefix("nvidia_gpu_") for sample in everything.samples}
    only_in_trouble = {"driver_down_info", "health_problem", "problem_victim", "node_problem"}
    only_in_trouble |= {
        f"{who}{name}" for who in ("", "node_") for name in ("next_step", "problem_since_timestamp_seconds")
    }
    only_in_trouble |= {"workload_system_info", "slurm_job_info"}  # the demo has no Xorg, and no prolog
    other_drivers = {"reset_required", "drain_and_reset_recommended", "uptime_seconds"}
    unified = {row.key for row in READINGS if row.key.startswith(("host_memory", "memory_unified"))}
    every_name = {row.metric for row in READINGS if row.exported} | set(NAMES)
    assert served == every_name - only_in_trouble - other_drivers - unified


def test_labels_are_as_documented(everything):
    documented = {row.metric: row.labels for row in READINGS} | {name: labels for name, (labels, _) in NAMES.items()}
    for sample in everything.samples:
        own = set(sample.labels) - {"minor_number", "uuid", "name"}
        assert own == set(documented[sample.name.removeprefix("nvidia_gpu_")]), sample


def test_the_inherited_gauges_have_exactly_their_old_labels(everything):
    for name in [*INHERITED, "fanspeed_percent"]:
        assert f"# TYPE nvidia_gpu_{name} gauge\n" in everything.text
        assert {frozenset(sample.labels) for sample in everything.find(name)} == {
            frozenset({"minor_number", "uuid", "name"})
        }
    assert [(sample.labels, sample.value) for sample in everything.find("num_devices")] == [({}, 8)]


def test_promtool_finds_nothing(everything, exporter):
    for text in (everything.text, exporter.scrape().text):
        check = subprocess.run([require("promtool"), "check", "metrics"], input=text, capture_output=True, text=True)
        assert (check.returncode, check.stderr) == (0, "")


def test_a_name_that_is_not_utf8_and_has_quotes_and_newlines_stays_text(exporter, start_prometheus):
    name = ODD_NAME.replace("\udcf8", "\ufffd")
    assert exporter.scrape().value("up", uuid=UUIDS[0], name=name, minor_number="") == 1
    openmetrics = exporter.get("/metrics", {"Accept": "application/openmetrics-text;version=1.0.0"}).body.decode()
    assert name in {
        s.labels.get("name") for family in text_string_to_metric_families(openmetrics) for s in family.samples
    }
    [(labels, value)] = start_prometheus(exporter).wait_for(f'nvidia_gpu_up{{uuid="{UUIDS[0]}"}} == 1')
    assert (labels["name"], value) == (name, 1)


@pytest.mark.parametrize("version", ["x", "1.0.x", "", "9" * 5000, "1.0.0;escaping=nonsense"], ids=lambda v: v[:9])
def test_an_odd_accept_header_still_gets_metrics(exporter, version):
    answer = exporter.get("/metrics", {"Accept": f"application/openmetrics-text;version={version}"})
    assert answer.status == 200
    assert b"\nnvidia_gpu_node_info{" in answer.body


def test_the_demo_moves_stays_within_its_series_and_says_what_it_is(exporter):
    first = exporter.scrape_until(all_up())
    exporter.scrape_until(
        lambda metrics: metrics.value("duty_cycle", minor_number=4) != first.value("duty_cycle", minor_number=4)
    )
    readings = [sample for sample in first.samples if not sample.name.endswith("faults_total")]
    assert max(sum(sample.labels.get("uuid") == uuid for sample in readings) for uuid in UUIDS[:6]) <= 145
    assert first.value("exporter_build_info", source="demo") == 1
    assert first.value("process_resident_memory_bytes") > 0
    assert "simulated" in exporter.log


def test_two_demo_nodes_share_no_uuid():
    other = Metrics(
        run("snapshot", "--demo", "--node-name=node-b", "--collector.disable=gpm", "--read-timeout=20s").stdout
    )
    assert len(other.find("up")) == 8
    assert not set(other.by("uuid", "up")) & set(UUIDS)
