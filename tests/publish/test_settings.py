import re
import subprocess
import sys

import pytest

from nvgpu_exporter.runtime.errors import UserError
from nvgpu_exporter.settings.base import load
from nvgpu_exporter.settings.publish import PublishSettings
from nvgpu_exporter.wiring.publishers import build_publishers
from tests.support.certificates import Authority
from tests.support.exporter import run
from tests.support.programs import free_port, require

CLOSED = f"127.0.0.1:{free_port()}"
ETCD, KAFKA = f"--etcd.endpoints={CLOSED}", f"--kafka.brokers={CLOSED}"


def build(arguments, node="node"):
    return build_publishers(load(PublishSettings, arguments), None, None, node, None)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("--endpoints=localhost:port", "'localhost:port' is not an address"),
        (f"--endpoints=grpc://{CLOSED}", "write it like etcd-1:2379 or https://etcd-1:2379"),
        ("--endpoints=,", "--etcd.endpoints: there is no address in it"),
        (f"--endpoints=http://root:hunter2,x@{CLOSED}", "has a login in it"),
        (f"--endpoints=http://root:1/hunter2@{CLOSED}", "has a login in it"),
        (f"--endpoints=http://root:hunter2@{CLOSED}", "has a login in it"),
        (f"{ETCD} --duration=soon", "--etcd.interval: "),
        (f"{ETCD} --duration=1m30s --etcd.lease-ttl=2m", "at least twice --etcd.interval"),
        (f"{ETCD} --etcd.password=hunter2", "needs both --etcd.username and a password"),
        (f"{ETCD} --etcd.username=a --etcd.password-file=absent", "cannot read absent"),
        (f"{ETCD} --etcd.ca-file=absent", "cannot load the CA certificate absent"),
        (f"{ETCD} --etcd.key-file=key", "--etcd.key-file needs --etcd.cert-file"),
        (f"--kafka.brokers=SASL_SSL://user:hunter2@{CLOSED}/", "has a login in it; use --kafka.username"),
        (f"--kafka.brokers=user:hunter2,x@{CLOSED}", "has a login in it"),
        (f"--kafka.brokers=PLAINTEXT://{CLOSED}", "write HOST:PORT alone"),
        ("--kafka.brokers=,", "--kafka.brokers: there is no address in it"),
        ("--kafka.brokers=localhost:70000", "'localhost:70000' is not a broker"),
        (f"{KAFKA} --kafka.topic=a/b", "--kafka.topic: a topic's name"),
        (f"{KAFKA} --kafka.username=a", "NVGPU_KAFKA_PASSWORD"),
        (f"{KAFKA} --kafka.sasl-mechanism=GSSAPI", "'SCRAM-SHA-256'"),
        (f"{KAFKA} --kafka.cert-file=absent", "cannot load the client certificate absent"),
        (f"{KAFKA} --kafka.timeout=1000h", "--kafka.timeout can be at most 24h"),
    ],
    ids=lambda text: text.replace(CLOSED, "closed"),  # each of pytest's processes has another port
)
def test_a_setting_that_cannot_work_is_refused_at_the_start(arguments, reason):
    with pytest.raises(UserError, match=re.escape(reason)) as raised:
        build(arguments.split())
    assert "hunter2" not in str(raised.value)


def test_certificates_are_never_silently_unused(tmp_path):
    with pytest.raises(UserError, match="write https://"):
        build([f"--endpoints=http://{CLOSED}", f"--etcd.ca-file={Authority(tmp_path).cert_file}"])


def test_bytes_that_the_kafka_client_cannot_take_are_named_and_not_shown(tmp_path):
    ca_file = Authority(tmp_path).cert_file.rename(tmp_path / "caf\udce9.crt")
    with pytest.raises(UserError, match=r"its ssl\.ca\.location is not valid UTF-8$"):
        build([KAFKA, f"--kafka.ca-file={ca_file}"])
    with pytest.raises(UserError, match=r"^--kafka\.password: it is not UTF-8$"):
        build([KAFKA, "--kafka.username=a", "--kafka.password=caf\udce9"])


@pytest.mark.parametrize("node", ["..", "rack/7"])
def test_a_node_name_cannot_reach_other_keys(node):
    with pytest.raises(UserError, match="--node-name"):
        build([ETCD], node)


def test_a_missing_client_gives_the_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    with pytest.raises(UserError, match=re.escape("pip install '.[kafka]'")):
        build([KAFKA])
    build([ETCD])


def test_the_help_shows_no_password():
    shown = run("--help-all", env={"NVGPU_ETCD_PASSWORD": "hunter2", "NVGPU_KAFKA_PASSWORD": "hunter2"}).stdout
    assert "NVGPU_KAFKA_PASSWORD" in shown
    assert "hunter2" not in shown


def test_an_exporter_that_does_not_publish_pays_nothing_for_it(start_exporter):
    exporter = start_exporter("--demo", env={"PYTHONVERBOSE": "1"})
    assert "nvidia_gpu_publish" not in exporter.scrape().text
    imported = re.findall(r"^import '([\w.]+)'", exporter.log, re.MULTILINE)
    assert "nvgpu_exporter.sampler" in imported
    assert not [name for name in imported if name.startswith(("nvgpu_exporter.publish", "confluent_kafka"))]


def test_the_publishers_metrics_pass_promtool(start_exporter):
    exporter = start_exporter("--demo", ETCD, KAFKA)
    text = "".join(line for line in exporter.scrape().text.splitlines(keepends=True) if "_publish_" in line)
    assert text.count('publisher="kafka"') == 2
    subprocess.run([require("promtool"), "check", "metrics"], input=text, text=True, check=True)
    assert exporter.stop() == 0
