"""Wires the etcd, Kafka, Kubernetes and chat publishers. Imported only when one of them is on."""

from __future__ import annotations

from pathlib import Path

from ..clients.kubernetes import KubernetesApi
from ..model import SnapshotSource
from ..publish.chat import Chat, NoticeSender
from ..publish.credentials import Credentials
from ..publish.etcd import EtcdSender, host_prefix
from ..publish.etcd_gateway import Gateway, parse_endpoint
from ..publish.kafka import KafkaSender
from ..publish.kubernetes import KubernetesSender
from ..publish.rounds import Publisher, Publishers
from ..publish.yao import YaoReport
from ..settings.history import HistoryUse
from ..settings.monitor import SamplerSettings
from ..settings.publish import EtcdSettings, KafkaSettings, KubernetesSettings, PublishSettings
from ..state.folder import folder_to_write


def build_publishers(
    settings: PublishSettings, source: SnapshotSource, etcd_source: SnapshotSource, node: str, procfs: Path
) -> Publishers:
    """Raises UserError for what no retry would cure. A server that is down is no such thing."""
    publishers = []
    if settings.etcd_endpoints:
        publishers.append(_etcd(settings, etcd_source, node))
    if settings.kafka_brokers:
        publishers.append(_kafka(settings, source, procfs))
    if settings.kubernetes_node_condition:
        publishers.append(_kubernetes(settings, source, node))
    for number, url in enumerate(settings.notify_url, 1):
        publishers.append(_chat(settings, url.get_secret_value(), "notify" + f"-{number}" * (number > 1), source))
    return Publishers(publishers)


def _chat(settings: PublishSettings, url: str, name: str, source: SnapshotSource) -> Publisher:
    """It looks at the reads that others make, and makes one itself only if there has been none for a minute."""

    def find_folder() -> Path | None:
        if not isinstance(settings, SamplerSettings):
            return None
        has_default = settings.history_use is HistoryUse.WRITE and settings.source == "nvml"
        return settings.state_dir or (folder_to_write() if has_default else None)

    chat = Chat(url)
    send = NoticeSender(chat, settings.notify_idle_after, find_folder)
    return Publisher(name, f"a URL of the scheme {chat.scheme}", send, 2.0, source, max_age_seconds=60.0)


def _etcd(settings: EtcdSettings, source: SnapshotSource, node: str) -> Publisher:
    credentials, prefix = _credentials(settings, "etcd"), host_prefix(settings.etcd_base, node)
    addresses = [parse_endpoint(text, credentials) for text in settings.etcd_endpoints]
    members = [Gateway(address, credentials, settings.etcd_timeout) for address in addresses]
    send = EtcdSender(members, prefix, settings.etcd_lease_ttl)
    return Publisher("etcd", f"{prefix} at {', '.join(map(str, addresses))}", send, settings.etcd_interval, source)


def _kafka(settings: KafkaSettings, source: SnapshotSource, procfs: Path) -> Publisher:
    send = KafkaSender(
        settings.kafka_brokers,
        settings.kafka_topic,
        YaoReport(settings.kafka_client_id, settings.kafka_client_host, procfs).message,
        timeout_seconds=settings.kafka_timeout,
        credentials=_credentials(settings, "kafka"),
        tls=settings.kafka_tls,
        sasl_mechanism=settings.kafka_sasl_mechanism,
    )
    target = f"topic {settings.kafka_topic} at {', '.join(settings.kafka_brokers)}"
    return Publisher("kafka", target, send, settings.kafka_interval, source)


def _kubernetes(settings: KubernetesSettings, source: SnapshotSource, node: str) -> Publisher:
    api = KubernetesApi(settings.kubernetes_timeout)
    send = KubernetesSender(api, node)
    target = f"node {node} at {api.address}"
    return Publisher("kubernetes", target, send, settings.kubernetes_interval, source, on_stop=send.stop)


def _credentials(settings: EtcdSettings | KafkaSettings, topic: str) -> Credentials:
    username, password, *files = (
        getattr(settings, f"{topic}_{name}")
        for name in ("username", "password", "password_file", "ca_file", "cert_file", "key_file")
    )
    credentials = Credentials(username, password.get_secret_value() if password else "", *files)
    credentials.check()
    return credentials
