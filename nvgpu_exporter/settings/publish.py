"""Where snapshots are sent, besides to those who ask for them."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, SecretStr, field_validator, model_validator

from .base import Flag, Settings
from .values import Duration, OptionalDuration, Secret, Words, duration, split_commas

_BROKER = re.compile(r"(?:[\w.-]+|\[[0-9A-Fa-f:.]+\])(?::(?P<port>[0-9]{1,5}))?", re.ASCII)
_TOPIC = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")
_LONGEST_KAFKA_TIMEOUT_SECONDS = 24 * 3600  # librdkafka counts milliseconds in 31 bits
_PASSWORD = "The user's password. Use the variable: other users can see a flag."
_CA = "CA certificate to trust, in place of the system's. Turns TLS on."
_CERT = "Client certificate. Turns TLS on."
_KEY = "The client certificate's key."


def _addresses(topic: str) -> BeforeValidator:
    def check(given: object) -> object:
        # Looked for first, since a comma or a slash in a password makes a piece of it look like an address.
        if "@" in str(given):
            raise ValueError(f"an address has a login in it; use --{topic}.username and --{topic}.password-file")
        if given and not split_commas(given):
            raise ValueError("there is no address in it; write HOST:PORT, with commas between several")
        return given

    return BeforeValidator(check)


def _check_credentials(settings: Settings, topic: str) -> None:
    def given(name: str) -> bool:
        return bool(getattr(settings, f"{topic}_{name}"))

    if given("username") != (given("password") or given("password_file")):
        raise ValueError(
            f"a login needs both --{topic}.username and a password, "
            f"from --{topic}.password-file or NVGPU_{topic.upper()}_PASSWORD"
        )
    if given("key_file") and not given("cert_file"):
        raise ValueError(f"--{topic}.key-file needs --{topic}.cert-file")


class EtcdSettings(Settings):
    """Publishing to etcd."""

    etcd_endpoints: Annotated[
        Words,
        _addresses("etcd"),
        Flag(
            "--etcd.endpoints",
            "Write nvml-monitor's keys to the etcd cluster with these members: HOST:PORT or URLs.",
            "ADDRESSES",
            aliases=("--endpoints",),
            repeatable=True,
        ),
    ] = ()
    etcd_base: Annotated[str, Flag("--etcd.base", "What the keys start with.", "PATH", aliases=("--base",))] = "/"
    etcd_interval: Annotated[
        Duration, Flag("--etcd.interval", "How often to write the keys.", "DURATION", aliases=("--duration",))
    ] = duration("5s")
    etcd_timeout: Annotated[
        Duration, Flag("--etcd.timeout", "Longest wait for a member's answer, before the next is tried.", "DURATION")
    ] = duration("3s")
    etcd_lease_ttl: Annotated[
        OptionalDuration, Flag("--etcd.lease-ttl", "Let the keys expire this long after the last write.", "DURATION")
    ] = None
    etcd_username: Annotated[str, Flag("--etcd.username", "The etcd user to log in as.", "NAME")] = ""
    etcd_password: Annotated[Secret, Flag("--etcd.password", _PASSWORD, "TEXT")] = None
    etcd_password_file: Annotated[Path | None, Flag("--etcd.password-file", "File with the password.", "FILE")] = None
    etcd_ca_file: Annotated[Path | None, Flag("--etcd.ca-file", _CA, "FILE")] = None
    etcd_cert_file: Annotated[Path | None, Flag("--etcd.cert-file", _CERT, "FILE")] = None
    etcd_key_file: Annotated[Path | None, Flag("--etcd.key-file", _KEY, "FILE")] = None

    @model_validator(mode="after")
    def _usable_for_etcd(self) -> "EtcdSettings":
        _check_credentials(self, "etcd")
        if self.etcd_lease_ttl and self.etcd_lease_ttl < 2 * self.etcd_interval:
            raise ValueError("--etcd.lease-ttl must be at least twice --etcd.interval, or a live node's keys expire")
        return self


class KafkaSettings(Settings):
    """Publishing to Kafka."""

    kafka_brokers: Annotated[
        Words,
        _addresses("kafka"),
        Flag(
            "--kafka.brokers",
            "Send YAO-agent's message to the Kafka cluster with these brokers: HOST:PORT.",
            "ADDRESSES",
            variables=("KafkaBrokers",),
            repeatable=True,
        ),
    ] = ()
    kafka_topic: Annotated[str, Flag("--kafka.topic", "The topic. Messages go to its partition 0.", "NAME")] = "yao"
    kafka_interval: Annotated[Duration, Flag("--kafka.interval", "How often to send.", "DURATION")] = duration("5s")
    kafka_timeout: Annotated[
        Duration, Flag("--kafka.timeout", "Longest wait for a broker, before a message is dropped.", "DURATION")
    ] = duration("5s")
    kafka_client_id: Annotated[
        str, Flag("--kafka.client-id", "The message's `id`. Give each node its own.", "ID", variables=("ClientID",))
    ] = "1"
    kafka_client_host: Annotated[
        str, Flag("--kafka.client-host", "The message's `host`.", "NAME", variables=("ClientHost",))
    ] = "localhost"
    kafka_username: Annotated[str, Flag("--kafka.username", "The user to log in as. Turns SASL on.", "NAME")] = ""
    kafka_password: Annotated[Secret, Flag("--kafka.password", _PASSWORD, "TEXT")] = None
    kafka_password_file: Annotated[Path | None, Flag("--kafka.password-file", "File with the password.", "FILE")] = None
    kafka_sasl_mechanism: Annotated[
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"],
        BeforeValidator(str.upper),
        Flag("--kafka.sasl-mechanism", "PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512.", "NAME"),
    ] = "PLAIN"
    kafka_tls: Annotated[bool, Flag("--kafka.tls", "Use TLS, and trust the system's CA certificates.")] = False
    kafka_ca_file: Annotated[Path | None, Flag("--kafka.ca-file", _CA, "FILE")] = None
    kafka_cert_file: Annotated[Path | None, Flag("--kafka.cert-file", _CERT, "FILE")] = None
    kafka_key_file: Annotated[Path | None, Flag("--kafka.key-file", _KEY, "FILE")] = None

    @field_validator("kafka_brokers")
    @classmethod
    def _are_brokers(cls, brokers: tuple[str, ...]) -> tuple[str, ...]:
        for broker in brokers:
            parts = _BROKER.fullmatch(broker)
            if not parts or not 0 < int(parts["port"] or 1) < 2**16:
                raise ValueError(f"{broker[:200]!r} is not a broker; write HOST:PORT alone, like kafka-1:9092")
        return brokers

    @field_validator("kafka_topic")
    @classmethod
    def _is_a_topic(cls, topic: str) -> str:
        if not _TOPIC.fullmatch(topic):
            raise ValueError("a topic's name has 1 to 249 letters, digits, dots, dashes or underscores")
        return topic

    @model_validator(mode="after")
    def _usable_for_kafka(self) -> "KafkaSettings":
        _check_credentials(self, "kafka")
        if self.kafka_timeout > _LONGEST_KAFKA_TIMEOUT_SECONDS:
            raise ValueError("--kafka.timeout can be at most 24h")
        return self


class KubernetesSettings(Settings):
    """The node condition and the events that are written to a Kubernetes cluster."""

    kubernetes_node_condition: Annotated[
        bool,
        Flag("--kubernetes.node-condition", "Keep the condition GpuFailed on the node --node-name, and write events."),
    ] = False
    kubernetes_interval: Annotated[
        Duration, Flag("--kubernetes.interval", "How often to look for a change to write.", "DURATION")
    ] = duration("10s")
    kubernetes_timeout: Annotated[
        Duration, Flag("--kubernetes.timeout", "Longest wait for the API server's answer.", "DURATION")
    ] = duration("5s")


def _urls(given: object) -> object:
    """Spaces separate them, since a URL of Apprise's can have commas."""
    texts = [given] if isinstance(given, str) else given
    return tuple(url for text in texts for url in str(text).split()) if isinstance(texts, list | tuple) else given


class NoticeSettings(Settings):
    """Notices to a chat or a phone."""

    notify_url: Annotated[
        tuple[SecretStr, ...],
        BeforeValidator(_urls),
        Flag(
            "--notify.url",
            "Where notices go: a chat's webhook, or a URL of Apprise's. Use the variable: other users can see a flag.",
            "URL",
            repeatable=True,
        ),
    ] = ()
    notify_idle_after: Annotated[
        OptionalDuration,
        Flag("--notify.idle-after", "Tell of a tenant who has held a GPU idle for this long; 0 is off.", "DURATION"),
    ] = duration("3h")


class PublishSettings(KubernetesSettings, KafkaSettings, EtcdSettings, NoticeSettings):
    """The settings of all publishers."""

    @property
    def publishes(self) -> bool:
        return bool(self.etcd_endpoints or self.kafka_brokers or self.kubernetes_node_condition or self.notify_url)
