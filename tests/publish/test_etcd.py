"""Rounds against real etcd, read back with etcdctl."""

import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from nvgpu_exporter.model import DriverState, Process, Status
from nvgpu_exporter.publish.credentials import Credentials
from nvgpu_exporter.publish.etcd import EtcdSender
from nvgpu_exporter.publish.etcd_gateway import Gateway, parse_endpoint
from nvgpu_exporter.publish.rounds import PublishError
from tests.publish.snapshots import GIB, NOW, down, gpu, snapshot
from tests.support.certificates import Authority
from tests.support.etcd import Etcd
from tests.support.programs import free_port
from tests.support.publishing import etcd_records, etcd_values, frozen, wait_for_rounds
from tests.support.waiting import wait_for

ROOT_LOGIN = "--user=root:r00t"


@pytest.fixture(scope="module")
def etcd():
    with Etcd() as server:
        yield server


@pytest.fixture
def prefix():
    return f"/{uuid.uuid4()}/node-1/"


def writer(prefix, *endpoints, lease=None, timeout=30, **credentials):
    """A function that publishes one snapshot."""
    login = Credentials(**credentials)
    sender = EtcdSender([Gateway(parse_endpoint(text, login), login, timeout) for text in endpoints], prefix, lease)
    return lambda state: sender(state if callable(state) else lambda: state)


def free_gib(etcd, prefix, *flags):
    values = etcd_values(etcd, prefix, *flags)
    return {int(name.split("/")[0]): int(value) // GIB for name, value in values.items() if name.endswith("/free")}


def turn_auth_on(etcd, prefix, *flags):
    for command in (
        "user add root:r00t",
        "user grant-role root root",
        "user add agent:pa55word",
        "role add writer",
        f"role grant-permission --prefix writer readwrite {prefix}",
        "user grant-role agent writer",
        "auth enable",
    ):
        etcd.etcdctl(*flags, *command.split())


def test_nvml_monitors_command_line_gives_its_keys_whatever_http_may_show(etcd, start_exporter):
    exporter = start_exporter(
        "--demo", "--node-name=gpu-7", "--workloads.labels=none",
        "--endpoints", f"127.0.0.1:{free_port()}", "--endpoints", etcd.url, "--base", "/nvml/", "--duration", "0m0.1s",
        script={},
    )  # fmt: skip
    values = wait_for(lambda: (values := etcd_values(etcd, "/nvml/gpu-7/")) and len(values) == 33 and values)
    assert abs(int(values["timestamp"]) - time.time()) < 60
    assert {name: value for name, value in values.items() if name.startswith("5/")} == {
        "5/mem/total": str(81559 * 2**20),
        "5/mem/free": str(22136 * 2**20),
        "5/mem/used": str(59423 * 2**20),
        "5/proc": f'[{{"pid":38066,"usedMemory":{58940 * 2**20},"username":"jovyan"}}]',
    }

    exporter.play({"gpu": 1, "error": 15}, order=[0, 1, 5])
    wait_for(lambda: free_gib(etcd, "/nvml/gpu-7/") == {0: 9, 2: 21}, "the keys of two readable GPUs")
    assert len(etcd_values(etcd, "/nvml/gpu-7/")) == 9
    assert wait_for_rounds(exporter, "etcd").by("publisher", "publish_failures_total") == {"etcd": 0}


def test_a_round_is_one_revision(etcd, prefix):
    writer(prefix, etcd.address)(snapshot(*map(gpu, range(31))))
    records = etcd_records(etcd, prefix)
    assert len(records) == 125
    assert len({record["mod_revision"] for record in records.values()}) == 1
    assert records["timestamp"]["value"] == str(NOW)


@pytest.mark.parametrize(("limit", "count"), [("--max-txn-ops=128", 64), ("--max-txn-ops=5", 8)])
def test_past_the_clusters_limit_each_gpu_stays_whole_and_the_timestamp_is_last(servers, prefix, limit, count):
    etcd = servers.enter_context(Etcd(limit))
    write = writer(prefix, etcd.address)
    write(snapshot(*map(gpu, range(count))))
    revisions = {name: record["mod_revision"] for name, record in etcd_records(etcd, prefix).items()}
    assert len(revisions) == 4 * count + 1
    assert revisions["timestamp"] == max(revisions.values()) > min(revisions.values())
    assert all(revisions[f"{index}/mem/free"] == revisions[f"{index}/proc"] for index in range(count))
    write(snapshot())
    assert etcd_values(etcd, prefix).keys() == {"timestamp"}


def test_process_lists_too_large_for_one_request_are_split(etcd, prefix):
    processes = tuple(Process(pid, ("compute",), GIB) for pid in range(10_000))
    writer(prefix, etcd.address)(snapshot(*(gpu(index, processes=processes) for index in range(6))))
    values = etcd_values(etcd, prefix)
    assert [len(json.loads(values[f"{index}/proc"])) for index in range(6)] == [10_000] * 6


def test_keys_follow_the_readable_gpus(etcd, prefix):
    write = writer(prefix, etcd.address)
    write(snapshot(gpu(0), gpu(1), gpu(2), gpu(3)))
    write(snapshot(down(0), gpu(1, "GPU-2", 2), down(1, "GPU-1", Status.GONE), gpu(2, "GPU-3", 3)))
    assert free_gib(etcd, prefix) == {1: 2, 2: 3}
    assert len(etcd_values(etcd, prefix)) == 9
    write(snapshot(driver=DriverState.RELEASED, at=NOW + 5))
    assert etcd_values(etcd, prefix) == {"timestamp": str(NOW + 5)}


def test_an_earlier_runs_keys_go_and_everybody_elses_stay(etcd, prefix):
    neighbour = prefix.replace("node-1", "node-10")
    writer(neighbour, etcd.address)(snapshot(gpu(0), gpu(1)))
    writer(prefix, etcd.address)(snapshot(*map(gpu, range(12))))
    for foreign in ("1/booked-by", "rack"):
        etcd.etcdctl("put", prefix + foreign, "scheduler")
    writer(prefix, etcd.address)(snapshot(gpu(0, processes=None)))
    ours = {"0/mem/free", "0/mem/used", "0/mem/total", "timestamp"}
    assert etcd_values(etcd, prefix).keys() == ours | {"1/booked-by", "rack"}
    assert len(etcd_values(etcd, neighbour)) == 9


def test_a_write_that_arrives_after_a_newer_one_is_void(etcd, prefix):
    states = iter([snapshot(gpu(0, free_gib=1)), snapshot(gpu(0, free_gib=3))])

    def overtaken_once():
        if not free_gib(etcd, prefix):
            writer(prefix, etcd.address)(snapshot(gpu(0, free_gib=2)))
        return next(states)

    writer(prefix, etcd.address)(overtaken_once)
    assert free_gib(etcd, prefix) == {0: 3}
    assert etcd_records(etcd, prefix)["0/mem/free"]["version"] == 2


def test_a_lease_keeps_a_live_nodes_keys_and_ends_a_dead_ones(etcd, prefix):
    write = writer(prefix, etcd.address, lease=2)
    write(snapshot(gpu(0)))
    wait_for(lambda: not etcd_values(etcd, prefix), "the keys to expire")
    write(snapshot(gpu(0, free_gib=4)))  # its lease is gone

    write = writer(prefix, etcd.address, lease=600)
    write(snapshot(gpu(0)))
    (lease,) = {record["lease"] for record in etcd_records(etcd, prefix).values()}

    def seconds_left():
        return json.loads(etcd.etcdctl("lease", "timetolive", "--write-out=json", f"{lease:x}"))["ttl"]

    wait_for(lambda: seconds_left() < 598, "the lease to run down")
    wait_for(lambda: write(snapshot(gpu(0))) or seconds_left() >= 598, "the lease to be renewed")
    assert {record["lease"] for record in etcd_records(etcd, prefix).values()} == {lease}


def test_a_cluster_is_written_to_while_one_member_is_frozen_and_then_another_is_stopped(servers, prefix):
    members = [Etcd() for _ in range(3)]
    cluster = ",".join(f"m{at}={member._peer_url}" for at, member in enumerate(members))
    for at, member in enumerate(members):
        member._flags = (f"--name=m{at}", f"--initial-cluster={cluster}")
    with ThreadPoolExecutor(3) as pool:
        first, second, third = pool.map(servers.enter_context, members)
    write = writer(prefix, *(member.address for member in members), timeout=1)

    def written(free):
        try:
            write(snapshot(gpu(0, free_gib=free)))
        except PublishError:  # the cluster is electing a leader
            return False
        return free_gib(third, prefix) == {0: free}

    wait_for(lambda: written(1))
    with frozen(first):
        wait_for(lambda: written(2))
    second.stop()
    wait_for(lambda: written(3))


def test_a_login_outlasts_its_token_a_new_password_and_auth_being_turned_on(servers, prefix, tmp_path):
    etcd = servers.enter_context(Etcd("--auth-token-ttl=1", "--bcrypt-cost=4"))
    password_file = tmp_path / "password"
    password_file.write_bytes("pa55word\r\n".encode("utf-16"))
    write = writer(prefix, etcd.address, username="agent", password_file=password_file)
    write(snapshot(gpu(0, free_gib=1)))
    turn_auth_on(etcd, prefix)
    write(snapshot(gpu(0, free_gib=2)))

    def wrote_with_an_expired_token():
        time.sleep(2.2)  # each use renews a token, so it cannot be watched expiring
        write(snapshot(gpu(0, free_gib=3)))
        return "invalid auth token" in etcd.log

    wait_for(wrote_with_an_expired_token)
    assert free_gib(etcd, prefix, ROOT_LOGIN) == {0: 3}

    with pytest.raises(PublishError, match=r"permission denied .* keys below /elsewhere/"):
        writer("/elsewhere/", etcd.address, username="agent", given_password="pa55word")(snapshot())
    with pytest.raises(PublishError, match=r"user name is empty .* set --etcd\.username"):
        writer(prefix, etcd.address)(snapshot())

    for command in ("user delete agent", "user add agent:renewed", "user grant-role agent writer"):
        etcd.etcdctl(ROOT_LOGIN, *command.split())
    with pytest.raises(PublishError, match="invalid user ID or password"):
        write(snapshot())
    password_file.write_text("renewed\n")
    write(snapshot(gpu(0, free_gib=4)))
    assert free_gib(etcd, prefix, ROOT_LOGIN) == {0: 4}


def test_https_to_a_plain_member_names_the_other_scheme(etcd, prefix):
    with pytest.raises(PublishError, match="if it does not serve TLS, write http://"):
        writer(prefix, f"https://{etcd.address}")(snapshot())


def test_tls_with_a_client_certificate(servers, prefix, tmp_path):
    authority = Authority(tmp_path)
    server, client = authority.issue("server", ["127.0.0.1"]), authority.issue("client", valid_days=-1)
    etcd = servers.enter_context(
        Etcd(f"--cert-file={server.cert_file}", f"--key-file={server.key_file}", "--client-cert-auth",
             f"--trusted-ca-file={authority.cert_file}", scheme="https")
    )  # fmt: skip
    files = {"ca_file": authority.cert_file, "cert_file": client.cert_file, "key_file": client.key_file}
    write = writer(prefix, etcd.address, **files)
    with pytest.raises(PublishError):
        write(snapshot(gpu(0)))
    authority.issue("client")
    write(snapshot(gpu(0)))
    flags = (f"--cacert={authority.cert_file}", f"--cert={client.cert_file}", f"--key={client.key_file}")
    assert free_gib(etcd, prefix, *flags) == {0: 10}

    with pytest.raises(PublishError, match=r"not trusted .*--etcd\.ca-file"):
        writer(prefix, etcd.url)(snapshot())
    with pytest.raises(PublishError, match=r"write https://|HTTP request to an HTTPS server"):
        writer(prefix, etcd.address)(snapshot())
    with pytest.raises(PublishError, match="Hostname mismatch"):
        writer(prefix, etcd.address.replace("127.0.0.1", "localhost"), **files)(snapshot())


def test_the_exporter_logs_in_over_tls_and_never_logs_its_password(servers, start_exporter, tmp_path):
    authority = Authority(tmp_path)
    server, trust = authority.issue("server"), f"--cacert={authority.cert_file}"
    etcd = servers.enter_context(
        Etcd(f"--cert-file={server.cert_file}", f"--key-file={server.key_file}", "--bcrypt-cost=4", scheme="https")
    )
    turn_auth_on(etcd, "/gpu-7/", trust)
    exporter = start_exporter(
        "--demo", "--node-name=gpu-7", "--log.level=debug", f"--etcd.endpoints={etcd.address}", "--etcd.lease-ttl=5m",
        "--etcd.interval=100ms", f"--etcd.ca-file={authority.cert_file}", "--etcd.username=agent",
        env={"NVGPU_ETCD_PASSWORD": "pa55word"},
    )  # fmt: skip
    wait_for_rounds(exporter, "etcd")
    assert etcd_records(etcd, "/gpu-7/", trust, ROOT_LOGIN)["timestamp"]["lease"]
    etcd.etcdctl(trust, ROOT_LOGIN, "user", "delete", "agent")
    wait_for_rounds(exporter, "etcd", "failures", 3)
    assert exporter.log.count("invalid user ID or password") == 1
    assert "pa55word" not in exporter.log
