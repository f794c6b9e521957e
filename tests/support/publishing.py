"""Both publishers' servers at once, and what tests ask of an exporter that publishes."""

import base64
import json
import signal
from contextlib import contextmanager
from typing import NamedTuple

from tests.support.etcd import Etcd
from tests.support.kafka import Kafka


class Schedulers(NamedTuple):
    etcd: Etcd
    kafka: Kafka

    def flags(self, interval="200ms"):
        """They turn both publishers on."""
        return (f"--etcd.endpoints={self.etcd.address}", f"--etcd.interval={interval}",
                f"--kafka.brokers={self.kafka.address}", f"--kafka.interval={interval}")  # fmt: skip


@contextmanager
def schedulers(authority=None):
    """`with schedulers() as both, Exporter("--demo", *both.flags()): ...`. Kafka takes some seconds to start."""
    with Etcd() as etcd, Kafka(authority) as kafka:
        yield Schedulers(etcd, kafka)


@contextmanager
def frozen(server):
    """Its sockets stay open, and nothing answers."""
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def etcd_records(etcd, prefix, *flags):
    """What etcdctl has on each key below the prefix, by the rest of its name."""
    found = json.loads(etcd.etcdctl(*flags, "get", "--prefix", "--write-out=json", prefix)).get("kvs", [])
    return {_text(item["key"]).removeprefix(prefix): item | {"value": _text(item.get("value", ""))} for item in found}


def etcd_values(etcd, prefix, *flags):
    return {name: record["value"] for name, record in etcd_records(etcd, prefix, *flags).items()}


def wait_for_rounds(exporter, publisher, outcome="successes", count=1):
    """Waits for that many more rounds, and returns the scrape that shows them."""
    metric = f"publish_{outcome}_total"
    before = exporter.scrape().value(metric, publisher=publisher)
    return exporter.scrape_until(lambda metrics: metrics.value(metric, publisher=publisher) >= before + count)


def _text(encoded):
    return base64.b64decode(encoded).decode()
