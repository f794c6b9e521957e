"""`--prometheus`, against a real one that scrapes real exporters."""

import json

import pytest

from nvgpu_exporter.clients.http import Address, Client, RemoteError
from nvgpu_exporter.clients.prometheus import Prometheus
from nvgpu_exporter.commands.top.exporters import Exporters
from nvgpu_exporter.commands.top.join import join
from nvgpu_exporter.commands.top.prometheus import QUERIES, nodes_of, read_nodes
from nvgpu_exporter.commands.top.views.document import document
from nvgpu_exporter.runtime.logs import printable
from tests.commands.top.objects import rows
from tests.support import prometheus as real
from tests.support.exporter import Exporter, run
from tests.support.programs import free_port
from tests.support.waiting import wait_for

CLIENT = Client(60)
MOVING = ("utilization_ratio", "power_watts", "temperature_celsius", "idle_duration_seconds", "since_seconds")


def read(url):
    nodes = read_nodes(Prometheus(CLIENT, Address.parse(url)))
    return {each["name"]: each for each in document(join(nodes, None))["nodes"]}


def still(value):
    """Of a figure that moves, only whether it is there. Control characters are spelled out, as /metrics has them."""
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, dict):
        return {key: item is None if key in MOVING else still(item) for key, item in value.items()}
    return list(map(still, value)) if isinstance(value, list) else value


def asked_directly(exporter):
    return still(document(join(Exporters(CLIENT, [Address.parse(exporter.url)]).read(), None))["nodes"][0])


def test_it_tells_what_the_exporters_do_though_it_renames_their_labels(prometheus, exporters):
    assert prometheus.query('nvidia_gpu_allocation_info{exported_pod="jupyter-lab-0", pod="nvgpu-exporter-x7"}')
    nodes = read(prometheus.url)
    assert still(nodes["shared-1"]) == asked_directly(exporters.shared)
    assert still(nodes["whole-1"]) == asked_directly(exporters.whole)
    assert [(each["pod"], each["slurm_jobs"]) for each in nodes["whole-1"]["gpus"][0]["holders"]] == [(None, ["48213"])]
    gpus = nodes["shared-1"]["gpus"]
    assert [gpu["index"] for gpu in gpus if not gpu["owners_known"]] == [1, 4]
    assert [holder["users"] for holder in gpus[2]["holders"]] == [["mallory"], ["root"]]  # and no Xorg
    assert [(each["slurm_jobs"], each["idle"], each["pids"]) for each in gpus[3]["holders"]] == [
        (["1"], False, [4]),
        (["2"], True, [5]),
    ]  # two jobs in one pod
    assert 0 < nodes["whole-1"]["gpus"][6]["utilization_ratio"] < 1  # MIG
    assert [nodes[name]["gpus"][3]["room_bytes"] > 0 for name in ("shared-1", "whole-1")] == [False, True]  # exclusive


def test_a_target_that_never_answered_is_a_row(prometheus, exporters):
    done = run("top", "--prometheus", prometheus.url + "/", "--by=node", "--remote.timeout=60s")
    table = rows(done.stdout)
    assert table[1] == [exporters.dead, "unreachable", *"------", f"Prometheus cannot scrape {exporters.dead}"]
    assert [row[:3] for row in table[2:4]] == [["shared-1", "failed", "8"], ["whole-1", "ok", "8"]]
    assert (done.returncode, done.stderr) == (0, "")


def test_a_job_that_scrapes_every_pod(exporters, servers):
    """It honours our labels, scrapes one exporter twice over, and has targets that are none of ours."""
    doomed = servers.enter_context(Exporter("--demo", "--node-name", "doomed", "--demo.fault", "driver-down"))
    own_pod = {"namespace": "monitoring", "pod": "nvgpu-exporter-x7", "container": "exporter"}
    server = real.Prometheus()
    strangers = [server.url.removeprefix("http://"), f"127.0.0.1:{free_port()}"]
    groups = [
        {"targets": [exporters.shared.address, doomed.address, *strangers], "labels": own_pod},
        {"targets": [exporters.shared.address], "labels": {"job": "again"}},
    ]
    job = {"job_name": "pods", "honor_labels": True, "scrape_interval": "1s", "static_configs": groups}
    (server.folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    servers.enter_context(server)
    server.wait_for("count(up) == 5 and count(count_over_time(nvidia_gpu_node_info[1m]) > 1) == 3")
    nodes = read(server.url)
    assert {name: each["fault"] for name, each in nodes.items()} == {"doomed": "driver down", "shared-1": None}
    assert still(nodes["shared-1"]) == asked_directly(exporters.shared)

    doomed.stop()
    wait_for(lambda: read(server.url)["doomed"]["fault"] == "unreachable")
    assert list(read(server.url)) == ["doomed", "shared-1"]


def test_nodes_that_share_an_instance_label_keep_their_own_gpus(exporters, servers):
    """As behind agents that push. In one pair another label differs, and in the other none does."""
    pair = [exporters.shared.address, exporters.whole.address]
    groups = [{"targets": pair, "labels": {"instance": "alike:1"}}]
    groups += [{"targets": [address], "labels": {"instance": "apart:1", "host": address}} for address in pair]
    server = servers.enter_context(real.Prometheus(job={"static_configs": groups}))
    server.wait_for("count(count_over_time(nvidia_gpu_node_info[1m]) > 1) == 4")
    lost = {
        name: (len(node["gpus"]), [gpu["index"] for gpu in node["gpus"] if gpu["health"] == "failed"])
        for name, node in read(server.url).items()
    }
    assert lost == {
        **{f"shared-1@{instance}": (8, [1]) for instance in ("alike:1", "apart:1")},
        **{f"whole-1@{instance}": (8, []) for instance in ("alike:1", "apart:1")},
    }


@pytest.mark.parametrize(("differs", "blamed"), [(True, "b"), (False, "one of localhost:9445")])
def test_a_fault_of_a_whole_node_is_never_put_on_one_that_shares_its_instance_label(differs, blamed):
    def series(name, host, value=1, **labels):
        target = {"job": "gpus", "instance": "localhost:9445", "host": host if differs else "any"}
        return {"__name__": f"nvidia_gpu_{name}", **target, **labels}, value

    answers = {name: [] for name in QUERIES}
    answers["nodes"] = [
        *(series("node_info", host, node=host) for host in "ab"),
        series("node_health_status", "b", 2),
        series("node_problem", "b", reason="nvswitch_fatal", action="reboot_node"),
    ]
    sick = [(node.name, node.health, node.problems) for node in nodes_of(answers) if node.is_sick]
    assert sick == [(blamed, "failed", [("nvswitch_fatal", "reboot_node")])]


def test_a_url_that_is_not_prometheus(exporters, prometheus):
    done = run("top", "--prometheus", exporters.whole.url, "--remote.timeout=60s")
    assert (done.returncode, done.stdout) == (2, "")
    said = f"cannot query Prometheus: {exporters.whole.url} answered with HTTP 404"
    assert done.stderr.startswith(f"nvgpu-exporter: {said}") and done.stderr.count("\n") == 1
    with pytest.raises(RemoteError, match="did not answer with JSON"):
        read(f"{exporters.whole.url}/metrics")
    with pytest.raises(RemoteError, match="HTTP 404; check the URL"):
        read(prometheus.url.removesuffix("/prom"))


@pytest.mark.parametrize("answer", [[], {"status": "ok"}, {"data": {"result": [{"metric": 1, "value": [0, "1"]}]}}])
def test_json_of_another_shape(answer, monkeypatch):
    monkeypatch.setattr(Client, "get_json", lambda *_: answer)
    with pytest.raises(RemoteError, match="does not answer as Prometheus does"):
        read("127.0.0.1:1")
