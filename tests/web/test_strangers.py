"""A client that is neither on this machine nor logged in sees no user's or program's name, and the same totals."""

import json

import pytest
from prometheus_client import generate_latest

from nvgpu_exporter import Monitor
from nvgpu_exporter.model import Driver, DriverState, Gpu, Owner, Snapshot, Workload
from nvgpu_exporter.model.public_view import PublicView
from nvgpu_exporter.web.asgi import read_request
from tests.support.exporter import Metrics
from tests.support.programs import ROOT
from tests.support.waiting import wait_for
from tests.web.security.configs import login, write_config

PROXIED = {"X-Forwarded-For": "192.0.2.7"}
ADA = {"user": "ada-lovelace", "command": "secret-model", "namespace": "ml", "pod": "llm-0"}
SCRIPT = {
    "changes": [
        {"gpu": 0, "set": {"processes": [{"pid": 7, "owner": ADA}]}},
        {"gpu": 0, "set": {"remapped_rows": [0, 8, 0, 1]}},
    ]
}
NODE = ("--replay", ROOT / "tests/fixtures/two-gpus.xml", "--collector.processes", "--compat=dcgm,nvidia_smi")
ROUTES = ("/metrics", "/anything", "/api/v1/snapshot", "/api/v1/events")


def names_seen(exporter, headers):
    bodies = [exporter.get(path, headers).body.decode() for path in ROUTES]
    assert all("llm-0" in body for body in bodies)
    return [ADA["user"] in body or ADA["command"] in body for body in bodies]


def test_a_stranger_sees_the_pod_and_no_name_on_any_route(start_exporter):
    exporter = start_exporter(*NODE, script=SCRIPT)
    exporter.scrape_until(lambda metrics: metrics.find("problem_victim", user=ADA["user"]))
    assert (names_seen(exporter, {}), names_seen(exporter, PROXIED)) == ([True] * 4, [False] * 4)
    assert exporter.get("/api/v1/snapshot", PROXIED).json()["hidden_labels"] == ["user", "command"]
    assert Metrics(exporter.get("/metrics", PROXIED).body.decode()).value("workload_held_seconds_total", pod="llm-0")
    assert "to show them to all, pass --workloads.labels user," in exporter.log


@pytest.mark.parametrize(("settings", "is_named"), [({}, False), ({"workloads_labels": ["user", "pod"]}, True)])
def test_the_collector_for_another_registry_names_users_only_if_asked(tmp_path, settings, is_named):
    (tmp_path / "script").write_text(json.dumps(SCRIPT))
    with Monitor(replay=NODE[1], sim_script=tmp_path / "script", read_timeout=60, **settings) as monitor:
        text = generate_latest(monitor.collector).decode()
    assert ("llm-0" in text, ADA["user"] in text, ADA["command"] in text) == (True, is_named, False)


@pytest.mark.parametrize("how", ["login", "labels"])
def test_a_login_or_the_operators_choice_shows_the_names(start_exporter, tmp_path, how):
    config = write_config(tmp_path / "web.yml", users={"prom": "pw"})
    flag = f"--web.config.file={config}" if how == "login" else "--workloads.labels=user,pod"
    exporter, headers = start_exporter(*NODE, flag, script=SCRIPT), PROXIED | login("prom", "pw")
    wait_for(lambda: b"problem_victim{" in exporter.get("/metrics", headers).body)
    assert names_seen(exporter, headers) == [True] * 4


@pytest.mark.parametrize(
    ("client", "server", "is_trusted"),
    [
        (("127.0.0.1", 1), ("127.0.0.1", 2), True),
        (("::ffff:127.0.0.1", 1), ("::", 2), True),
        (("192.0.2.5", 1), ("192.0.2.5", 2), True),
        (("192.0.2.7", 1), ("192.0.2.5", 2), False),
        (None, None, False),
    ],
)
def test_only_a_client_on_this_machine_is_trusted(client, server, is_trusted):
    scope = {"headers": [], "method": "GET", "path": "/", "query_string": b"", "client": client, "server": server}
    assert read_request(scope).is_trusted is is_trusted


def test_the_summed_counter_never_falls_and_loses_nothing_as_users_come_and_go():
    view, shown = PublicView(Owner._fields, with_pids=False), []
    for held in ({"ada": 10}, {"ada": 20, "bob": 5}, {"bob": 15}, {"bob": 20, "ada": 2}, {"bob": 1, "ada": 4}):
        workloads = tuple(Workload(Owner(user), processes=1, held_seconds=seconds) for user, seconds in held.items())
        snapshot = Snapshot("n", "nvml", 0, 0, Driver(DriverState.UP), (Gpu("a", 0, workloads=workloads),))
        (summed,) = view(snapshot).gpus[0].workloads
        shown.append((summed.held_seconds, summed.processes))
    assert shown == [(10, 1), (25, 2), (35, 1), (42, 2), (45, 2)]
