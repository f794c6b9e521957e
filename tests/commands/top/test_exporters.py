"""`--exporter`, and this machine."""

import json
import re
import socket
import threading

import bcrypt
import pytest

from nvgpu_exporter.clients.http import Address, Client
from nvgpu_exporter.commands.top.exporters import MAX_EXPORTERS, Exporters
from nvgpu_exporter.runtime.errors import UserError
from nvgpu_exporter.settings.remote import read_addresses
from tests.commands.top.objects import rows
from tests.support.certificates import Authority
from tests.support.exporter import run
from tests.support.waiting import wait_for


def test_details_of_this_machine_come_from_its_exporter_which_knows_how_long_a_tenant_is_idle(start_exporter, tmp_path):
    exporter = start_exporter("--demo", "--node-name=running", "--state.dir", str(tmp_path))
    exporter.scrape_until(lambda metrics: metrics.value("workload_idle_duration_seconds", user="intern"))
    wait_for((tmp_path / "address").exists)
    done = run("top", "--demo", "--state.dir", str(tmp_path), "--details", "--user=intern", "--format=json")
    (node,) = json.loads(done.stdout)["nodes"]
    assert node["name"] == "running"
    assert node["gpus"][0]["holders"][0]["idle_duration_seconds"] > 0


def test_this_machine():
    done = run("top", "--demo", "--node-name=lab", "--idle", "--details", "--read-timeout=60s")
    table = rows(done.stdout)
    assert table[1][:7] == ["lab", "5", "NVIDIA H100 80GB HBM3", "ok", "0%", "57.6/79.6", "79.6"]
    assert [re.sub(r" for \d+ s", "", row[-1]) for row in table[2:7:2]] == [
        "notebooks/jupyter-lab-0 (python3 as jovyan, idle)",
        "staging/ranker-6c4d7f8b9-h9r3v (MIG 1g.10gb, no process)",
        "intern (ipython, idle)",
    ]
    assert "simulated" in done.stdout
    assert (done.returncode, done.stderr) == (0, "")


def test_sick_says_what_to_do_and_that_all_is_well(exporters):
    done = run("top", "--sick", "--exporter", f"{exporters.shared.url},{exporters.whole.url}", "--remote.timeout=60s")
    assert [row[:5] for row in rows(done.stdout)[1:3]] == [["shared-1", "1", "failed", "reboot_node", "lost"], [""]]
    done = run("top", "--sick", "--exporter", exporters.whole.url, "--remote.timeout=60s")
    assert (done.returncode, done.stdout) == (0, "No GPU that could be read has a problem.\n")


def test_a_driver_that_is_down_is_said_and_fails():
    done = run("top", "--demo", "--node-name=lab", "--demo.fault=driver-down", "--read-timeout=60s")
    assert rows(done.stdout)[1][:3] == ["lab", "-", "driver down"]
    assert done.returncode == 1


def test_a_pipe_gets_plain_text_with_nothing_cut_off(exporters, tmp_path):
    (tmp_path / "list").write_text(f"{exporters.whole.url}/metrics\n{exporters.dead}\n")
    flags = ["--exporter", exporters.shared.address, "--exporter.file", tmp_path / "list", "--remote.timeout=60s"]
    done = run("top", *flags, "--details", env={"COLUMNS": "40"})
    table = rows(done.stdout)
    refused = f"cannot read http://{exporters.dead}: Connection refused"
    assert table[1] == [exporters.dead, "-", "unreachable", refused]
    assert ["shared-1", "1", "! lost: reboot_node"] in table
    assert r"mallory (\x1b]0;owned\x07\x1b[2J[red]x\nforged" in done.stdout
    assert "serving/embeddings-5f7b8c9d6-m4t7z (tritonserver as root, MIG 3g.40gb)" in done.stdout
    assert done.stdout.isascii() and done.stdout.replace("\n", "").isprintable()
    assert table[-1][0].startswith("3 nodes (1 unreachable), 16 GPUs (1 failed, ")
    assert done.returncode == 0


@pytest.mark.parametrize(
    ("filters", "status", "no_match"),
    [(["--free=900GiB"], 0, True), (["--node=none"], 0, True), (["--node=127.*"], 1, False), (["--idle"], 0, False)],
)
def test_no_match_is_no_failure_even_beside_a_dead_node(exporters, filters, status, no_match):
    done = run("top", "--exporter", f"{exporters.whole.url},{exporters.dead}", "--remote.timeout=60s", *filters)
    assert (done.returncode, "No GPU matches the filters." in done.stdout) == (status, no_match)


def test_an_exporter_is_one_node_however_it_is_written(exporters):
    urls = [exporters.whole.url, f"{exporters.whole.url}/metrics", f"{exporters.dead}/a", f"{exporters.dead}/b"]
    nodes = Exporters(Client(60), list(map(Address.parse, urls))).read()
    assert [each.name for each in nodes] == ["whole-1", *urls[2:]]


def test_all_are_asked_before_any_has_answered():
    count = 200
    with socket.create_server(("127.0.0.1", 0), backlog=count) as server:

        def hang_up_once_all_are_here():
            for connection in [server.accept()[0] for _ in range(count)]:
                connection.close()

        threading.Thread(target=hang_up_once_all_are_here, daemon=True).start()
        addresses = [Address("http", *server.getsockname(), f"/{number}") for number in range(count)]
        nodes = Exporters(Client(30), addresses).read()
    assert [each.cause.startswith("cannot read") for each in nodes] == [True] * count


def test_a_mute_exporter_is_given_up_on():
    with socket.create_server(("127.0.0.1", 0)) as mute:
        (node,) = Exporters(Client(0.2), [Address("http", *mute.getsockname())]).read()
    assert node.fault == "unreachable"
    assert node.cause.endswith("did not answer within 0.2 s")


def test_tls_and_a_password_towards_an_exporter_and_prometheus(tmp_path, start_exporter, start_prometheus):
    authority = Authority(tmp_path)
    identity = authority.issue("server")
    config = {
        "tls_server_config": {"cert_file": str(identity.cert_file), "key_file": str(identity.key_file)},
        "basic_auth_users": {"ops": bcrypt.hashpw(b"s3cret", bcrypt.gensalt(4)).decode()},
    }
    (tmp_path / "web.yml").write_text(json.dumps(config))
    secured = f"--web.config.file={tmp_path}/web.yml"
    exporter, prometheus = start_exporter("--demo", secured), start_prometheus(flags=[secured])
    trust = ["--remote.ca-file", authority.cert_file, "--remote.timeout=60s"]
    login = {"NVGPU_REMOTE_USERNAME": "ops", "NVGPU_REMOTE_PASSWORD": "s3cret"}

    done = run("top", "--exporter", f"https://{exporter.address}", *trust, "--free", "9GiB", env=login)
    assert [row[1] for row in rows(done.stdout)[1:-3]] == ["0", "1", "2", "3", "6", "7"]
    done = run("top", "--exporter", f"https://ops:wr0ng@{exporter.address}", *trust)
    assert "HTTP 401" in done.stdout and "wr0ng" not in done.stdout
    assert done.returncode == 1
    done = run("top", "--prometheus", prometheus.url.replace("http", "https"), *trust, "--idle", env=login)
    assert done.stdout == "This Prometheus has no nvidia_gpu_node_info series; check that it scrapes nvgpu-exporter.\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_as_people_save_it(tmp_path, encoding):
    text = '# rack 1\r\n gpu-1 \r\n\r\ngpu-2:1234, "https://gpu-3"  # new\r\n'
    (tmp_path / "list").write_bytes(text.encode(encoding))
    assert list(map(str, read_addresses(tmp_path / "list"))) == [
        "http://gpu-1:9445",
        "http://gpu-2:1234",
        "https://gpu-3:443",
    ]


@pytest.mark.parametrize(("text", "said"), [("# none\n", "names no exporter"), ("a\nftp://b\n", "line 2: 'ftp://b'")])
def test_a_bad_list(tmp_path, text, said):
    (tmp_path / "list").write_text(text)
    with pytest.raises(UserError, match=said):
        read_addresses(tmp_path / "list")


def test_too_many_exporters_are_refused():
    with pytest.raises(UserError, match="use --prometheus"):
        Exporters(Client(), [Address("http", "127.0.0.1", 1, f"/{number}") for number in range(MAX_EXPORTERS + 1)])
