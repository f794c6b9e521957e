"""Sends one message a round to partition 0 of a topic, and waits until the broker has it."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Sequence
from typing import Any

from ..model import Snapshot
from ..runtime.errors import import_extra
from .credentials import Credentials
from .rounds import PublishError, Read

log = logging.getLogger(__name__)

_TIMING = re.compile(r" ?\((?:after \d+ms|average rtt).*", re.DOTALL)
_NOT_UTF8 = re.compile(r"[\ud800-\udfff]")
_DELIVERY_GRACE_SECONDS = 1.5
"""librdkafka looks for overdue messages once a second."""
_DISCONNECTED = "the broker closed the connection; if it wants TLS or SASL, set --kafka.tls or --kafka.username"


class _ClientErrors:
    """librdkafka's errors in this round. It reports each attempt to connect, and we log one line for all."""

    def __init__(self, ignored_code: int) -> None:
        self._ignored_code = ignored_code
        self.clear()

    def clear(self) -> None:
        self._causes: set[str] = set()
        self._disconnected = False

    def record(self, error: Any) -> None:
        if error.code() != self._ignored_code:
            self._causes.add(_TIMING.sub("", error.str()))

    def log(self, _level: int, text: str, *arguments: object) -> None:
        """A broker that wants TLS or SASL just disconnects, and librdkafka reports that only in its log."""
        log.debug(f"librdkafka: {text}", *arguments)
        self._disconnected |= ": Disconnected" in str(arguments)

    def summary(self) -> str:
        """The same in each round of an outage, though the brokers are tried in a random order."""
        return "; ".join(sorted(self._causes)) or (_DISCONNECTED if self._disconnected else "")


class KafkaSender:
    """Sends one round's message to Kafka."""

    def __init__(
        self,
        brokers: Sequence[str],
        topic: str,
        message: Callable[[Snapshot], bytes],
        *,
        timeout_seconds: float,
        credentials: Credentials,
        tls: bool,
        sasl_mechanism: str,
    ) -> None:
        """Raises UserError if the client is not installed, or a file of the credentials cannot be used."""
        self._client = import_extra("confluent_kafka", "kafka")
        self._topic, self._message, self._timeout_seconds = topic, message, timeout_seconds
        self._credentials = credentials
        self._config = _config(brokers, timeout_seconds, credentials, tls, sasl_mechanism)
        # "All brokers are down" follows each error, and names no cause.
        self._errors = _ClientErrors(self._client.KafkaError._ALL_BROKERS_DOWN)
        self._producer: Any = self._new_producer()
        self._connected = False

    def __call__(self, read: Read) -> None:
        if self._producer is None:
            self._producer = self._new_producer()
        self._producer.poll(0)  # its events pile up until they are fetched
        self._errors.clear()
        try:
            if not self._connected:
                self._producer.list_topics(self._topic, timeout=self._timeout_seconds)
                self._connected = True
            error = self._deliver(self._message(read()))
        except self._client.KafkaException as raised:
            error = raised.args[0]
        if error is not None:
            self._producer.poll(0)  # delivers its errors
            # A new producer has no old queue, back-off, credentials or cluster metadata.
            self._producer, self._connected = None, False
            raise PublishError(self._explain(error))

    def _deliver(self, message: bytes) -> Any:
        """The client's error, or None."""
        outcomes = [self._client.KafkaError(self._client.KafkaError._MSG_TIMED_OUT)]
        self._producer.produce(self._topic, message, partition=0, on_delivery=lambda error, _: outcomes.append(error))
        self._producer.flush(self._timeout_seconds + _DELIVERY_GRACE_SECONDS)
        return outcomes[-1]

    def _new_producer(self) -> Any:
        secret = {"sasl.password": self._credentials.password()} if self._credentials.username else {}
        config = {**self._config, **secret}
        for name, value in config.items():
            if _NOT_UTF8.search(str(value)):  # the client would drop it silently, or fail inside
                raise PublishError(f"cannot set up the Kafka client: its {name} is not valid UTF-8")
        listeners = {"logger": self._errors, "error_cb": self._errors.record}
        try:
            return self._client.Producer(config | listeners)
        except self._client.KafkaException as error:
            raise PublishError(f"cannot set up the Kafka client: {error.args[0].str().strip()}") from None

    def _explain(self, error: Any) -> str:
        kinds = self._client.KafkaError
        if error.code() in (kinds._TRANSPORT, kinds._ALL_BROKERS_DOWN, kinds._TIMED_OUT, kinds._MSG_TIMED_OUT):
            return self._errors.summary() or f"no broker answered within {self._timeout_seconds:g} s"
        return f"topic {self._topic}: {error.str()}"


def _config(
    brokers: Sequence[str], timeout_seconds: float, credentials: Credentials, tls: bool, sasl_mechanism: str
) -> dict[str, object]:
    timeout_milliseconds = max(2, round(timeout_seconds * 1000))
    transport = "ssl" if tls or credentials.wants_tls else "plaintext"
    config: dict[str, object] = {
        "bootstrap.servers": ",".join(brokers),
        "client.id": "nvgpu-exporter",
        "security.protocol": f"sasl_{transport}" if credentials.username else transport,
        "acks": 1,  # the next message replaces this one, so it need not wait for replicas
        "linger.ms": 0,
        "message.timeout.ms": timeout_milliseconds,
        # So that a missing topic is reported as that, and not as a timeout.
        "topic.metadata.propagation.max.ms": timeout_milliseconds // 2,
        "enable.metrics.push": False,
    }
    if credentials.username:
        config |= {"sasl.mechanism": sasl_mechanism, "sasl.username": credentials.username}
    files = {
        "ssl.ca.location": credentials.ca_file,
        "ssl.certificate.location": credentials.cert_file,
        "ssl.key.location": credentials.key_file or credentials.cert_file,
    }
    return config | {name: str(path) for name, path in files.items() if path}
