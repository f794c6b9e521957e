"""Messages to a real broker, read back with kcat. The outages of both servers are here too, to share its slow start."""

import signal
import socket
import time
import uuid

import pytest

from nvgpu_exporter.publish.credentials import Credentials
from nvgpu_exporter.publish.kafka import KafkaSender
from nvgpu_exporter.publish.rounds import PublishError
from tests.support.certificates import Authority
from tests.support.kafka import GUEST, PASSWORD, USER
from tests.support.programs import free_port
from tests.support.publishing import etcd_values, frozen, schedulers, wait_for_rounds
from tests.support.waiting import wait_for

IMPATIENT = ("--etcd.timeout=1s", "--kafka.timeout=1s")


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def both(authority):
    with schedulers(authority) as servers:
        yield servers


@pytest.fixture
def kafka(both):
    return both.kafka


@pytest.fixture
def name():
    """For a topic or a node."""
    return str(uuid.uuid4())


def sender(brokers, topic, mechanism="PLAIN", timeout=30, tls=False, **credentials):
    """A function that sends one text."""
    send = KafkaSender(brokers.split(","), topic, str.encode, timeout_seconds=timeout,
                       credentials=Credentials(**credentials), tls=tls, sasl_mechanism=mechanism)  # fmt: skip
    return lambda text: send(lambda: text)


def refusal(send, words):
    """A round must wait out its timeout to fail, and on a busy machine a short one can end before the cause is in."""

    def says_so():
        with pytest.raises(PublishError) as raised:
            send("refused")
        return words in str(raised.value) and str(raised.value)

    return wait_for(says_so, words)


def newest_status(kafka, topic):
    messages = kafka.messages(topic)
    return messages[-1]["status"] if messages else []


def test_yao_agents_variable_alone_sends_its_message_to_partition_0(kafka, start_exporter):
    exporter = start_exporter("--demo", env={"KafkaBrokers": kafka.address})
    records = wait_for(kafka.records)
    assert {(record["partition"], record["key"]) for record in records} == {(0, None)}
    message = kafka.messages()[0]
    assert list(message) == ["id", "host", "status", "cpu_num", "cpu_load", "mem_total", "mem_available"]
    assert (message["id"], message["host"]) == ("1", "localhost")
    uuids = exporter.scrape().by("uuid", "up")
    assert [entry["uuid"] for entry in message["status"]] == list(uuids)
    idle, sliced = message["status"][5:7]
    assert (idle["memory_total"], idle["memory_used"], idle["memory_free"]) == (81559, 58944, 22136)
    assert idle["utilization_gpu"] == 0
    assert idle.keys() - sliced.keys() == {"utilization_gpu", "utilization_mem"}


def test_the_list_keeps_its_length_and_order_through_faults_and_a_release(kafka, start_exporter, name):
    flags = ("--demo", f"--kafka.topic={name}", "--kafka.interval=200ms")
    variables = {"KafkaBrokers": kafka.address, "ClientID": "007", "ClientHost": "gpu-7"}
    exporter = start_exporter(*flags, env=variables, script={"changes": [{"error": 9}]})
    wait_for(lambda: "has not listed the GPUs yet" in exporter.log)

    def wait_until_read(slots):
        wait_for(lambda: [at for at, gpu in enumerate(newest_status(kafka, name)) if "memory_free" in gpu] == slots)

    exporter.play()
    wait_until_read([0, 1, 2, 3, 4, 5, 6, 7])
    exporter.play({"gpu": 5, "error": 15}, order=[0, 2, 3, 4, 5, 6, 7])
    wait_until_read([0, 2, 3, 4, 6, 7])
    exporter.process.send_signal(signal.SIGUSR1)
    wait_until_read([])
    exporter.play(order=[7, 6, 0])
    exporter.process.send_signal(signal.SIGUSR2)
    wait_until_read([0, 6, 7])
    messages = kafka.messages(name)
    assert {(message["id"], message["host"]) for message in messages} == {("007", "gpu-7")}
    (order,) = {tuple(gpu["uuid"] for gpu in message["status"]) for message in messages}
    assert len(order) == 8


@pytest.mark.parametrize("protocol", ["SASL_PLAINTEXT", "SASL_SSL"])
@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_sasl(kafka, authority, name, protocol, mechanism):
    trust = authority.cert_file if protocol == "SASL_SSL" else None
    sender(kafka.addresses[protocol], name, mechanism, username=USER, given_password=PASSWORD, ca_file=trust)("hello")
    assert [record["payload"] for record in kafka.records(name)] == ["hello"]


def test_a_silent_broker_among_the_given_ones_is_passed_over(kafka, name):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for _ in range(4):  # each client picks its first broker by chance
            sender(f"127.0.0.1:{silent.getsockname()[1]},{kafka.address}", name)("hello")
    assert len(kafka.records(name)) == 4


def test_tls_with_a_client_certificate(kafka, authority, name):
    client, broker = authority.issue(USER), kafka.addresses["SSL"]
    sender(broker, name, ca_file=authority.cert_file, cert_file=client.cert_file, key_file=client.key_file)("hello")
    refusal(sender(broker, name, timeout=0.5, tls=True), "certificate verify failed")
    refusal(sender(broker, name, timeout=0.5, ca_file=authority.cert_file), "SSL routines")
    assert [record["payload"] for record in kafka.records(name)] == ["hello"]


@pytest.mark.parametrize(("listener", "tls"), [("SSL", False), ("SASL_PLAINTEXT", False), ("SASL_SSL", True)])
def test_a_listener_that_wants_more_than_was_set_is_not_called_silent(kafka, authority, name, listener, tls):
    send = sender(kafka.addresses[listener], name, timeout=0.5, ca_file=authority.cert_file if tls else None)
    refusal(send, "if it wants TLS or SASL, set --kafka.tls or --kafka.username")


def test_several_brokers_that_are_down_give_one_cause_in_one_order():
    brokers = sorted(f"127.0.0.1:{free_port()}" for _ in range(3))
    cause = "; ".join(f"{each}/bootstrap: Connect to ipv4#{each} failed: Connection refused" for each in brokers)
    assert refusal(sender(",".join(brokers), "yao", timeout=0.5), cause) == cause


def test_a_wrong_password_is_named_and_a_corrected_file_is_taken_up(kafka, name, tmp_path):
    password_file = tmp_path / "password"
    password_file.write_text("outdated\n")
    send = sender(kafka.addresses["SASL_PLAINTEXT"], name, timeout=0.5, username=USER, password_file=password_file)
    assert "outdated" not in refusal(send, "Invalid username or password")
    password_file.write_text(f"{PASSWORD}\n")

    def sent():
        try:
            return send("hello") is None
        except PublishError:
            return False

    wait_for(sent)
    assert {record["payload"] for record in kafka.records(name)} == {"hello"}


def test_a_user_who_may_not_write_is_told_so_each_round(kafka, name):
    send = sender(kafka.addresses["SASL_PLAINTEXT"], name, username=GUEST, given_password=PASSWORD)
    for _ in range(3):
        with pytest.raises(PublishError, match=f"topic {name}: .*Topic authorization failed"):
            send("refused")


def test_the_exporter_logs_in_over_tls_and_never_logs_its_password(kafka, authority, start_exporter, name):
    exporter = start_exporter(
        "--demo", "--log.level=debug", f"--kafka.brokers={kafka.addresses['SASL_SSL']}", f"--kafka.topic={name}",
        f"--kafka.ca-file={authority.cert_file}", f"--kafka.username={USER}", "--kafka.sasl-mechanism=scram-sha-512",
        env={"NVGPU_KAFKA_PASSWORD": PASSWORD},
    )  # fmt: skip
    assert len(wait_for(lambda: newest_status(kafka, name))) == 8
    assert PASSWORD not in exporter.log


def test_a_frozen_server_holds_up_neither_scrapes_nor_the_other_publisher_nor_the_exit(both, start_exporter, name):
    # A round would outlast the test, so anything that waited for one would fail it.
    long_timeouts = ("--etcd.timeout=1h", "--kafka.timeout=1h")
    exporter = start_exporter("--demo", f"--node-name={name}", f"--kafka.topic={name}", *both.flags(), *long_timeouts)
    wait_for_rounds(exporter, "kafka")
    with frozen(both.etcd):
        wait_for_rounds(exporter, "kafka", count=3)
    with frozen(both.kafka):
        wait_for_rounds(exporter, "etcd", count=3)
        with frozen(both.etcd):
            assert sum(exporter.scrape().by("uuid", "up").values()) == 8
            assert exporter.stop() == 0
    assert len(etcd_values(both.etcd, f"/{name}/")) == 33
    assert all("memory_free" in gpu for gpu in newest_status(both.kafka, name))


def test_after_a_thaw_the_newest_state_is_sent_and_no_backlog(both, start_exporter, name):
    flags = ("--demo", f"--node-name={name}", f"--kafka.topic={name}", *both.flags(), *IMPATIENT)
    exporter = start_exporter(*flags, script={})
    wait_for_rounds(exporter, "kafka")
    with frozen(both.etcd), frozen(both.kafka):
        wait_for_rounds(exporter, "kafka", "failures")
        given_up_at = time.time()
        before = wait_for_rounds(exporter, "kafka", "failures", 2)
        exporter.play({"gpu": 0, "set": {"memory_free": 2**20}})
        exporter.scrape_until(lambda metrics: metrics.value("memory_free_bytes", minor_number=0) == 2**20)
    assert before.value("publish_failures_total", publisher="etcd") > 0
    assert max(before.by("publisher", "publish_last_success_timestamp_seconds").values()) < given_up_at

    wait_for_rounds(exporter, "etcd")
    after = wait_for_rounds(exporter, "kafka")
    assert min(after.by("publisher", "publish_last_success_timestamp_seconds").values()) > given_up_at
    assert etcd_values(both.etcd, f"/{name}/")["0/mem/free"] == str(2**20)
    since = [record["payload"] for record in both.kafka.records(name) if record["ts"] > given_up_at * 1000]
    assert since
    assert all('"memory_free": 1,' in payload for payload in since)


def test_servers_that_stop_and_start_again_are_found_by_exporters_old_and_new(both, start_exporter, name):
    old = start_exporter("--demo", f"--node-name=old-{name}", f"--kafka.topic=old-{name}", *both.flags(), *IMPATIENT)
    wait_for_rounds(old, "kafka")
    for server in both:
        server.stop()
    try:
        new = start_exporter("--demo", f"--node-name={name}", f"--kafka.topic={name}", *both.flags(), *IMPATIENT)
        metrics = wait_for_rounds(new, "kafka", "failures", 2)
        assert metrics.by("publisher", "publish_successes_total") == {"etcd": 0, "kafka": 0}
        assert not metrics.find("publish_last_success_timestamp_seconds")
        lines = [line for line in new.log.splitlines() if "Connection refused" in line]
        assert sorted(line.split()[5] for line in lines) == ["etcd:", "kafka:"]
    finally:
        for server in both:
            server.start()
    for exporter, node in ((old, f"old-{name}"), (new, name)):
        wait_for_rounds(exporter, "etcd")
        wait_for_rounds(exporter, "kafka")
        assert len(etcd_values(both.etcd, f"/{node}/")) == 33
        assert len(newest_status(both.kafka, node)) == 8
        assert "publishing to kafka works again" in exporter.log
        assert "rdkafka" not in exporter.log
