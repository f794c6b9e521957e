"""A real Kafka broker, and kcat to read back what it holds."""

import json
import subprocess

from tests.support.programs import TOOLS, Server, free_port, missing, require
from tests.support.waiting import wait_for

USER, GUEST, PASSWORD = "agent", "guest", "pa55-for-kafka"
_JARS = TOOLS / "kafka"
_QUICK_START = ("-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")
_LOGIN = "org.apache.kafka.common.security"


class Kafka(Server):
    """One KRaft node. `stop` and `start` it again, and it has the same addresses and data.

    `address` is its plain listener. With a `certificates.Authority`, `addresses` also has `SSL` (which wants a client
    certificate), `SASL_SSL` and `SASL_PLAINTEXT`. USER may do anything, and logs in by PLAIN, SCRAM or a certificate
    in that name. GUEST logs in by PLAIN, and may do nothing.
    """

    def __init__(self, authority=None):
        self._java = [require("java"), *_QUICK_START, "-cp", f"{_JARS}/*"]
        if not _JARS.is_dir():
            missing("Kafka")
        super().__init__()
        protocols = ["PLAINTEXT", *(["SSL", "SASL_SSL", "SASL_PLAINTEXT"] if authority else [])]
        self.addresses = {protocol: f"127.0.0.1:{free_port()}" for protocol in protocols}
        self.address = self.addresses["PLAINTEXT"]
        controller = f"127.0.0.1:{free_port()}"
        listeners = ",".join(f"{protocol}://{address}" for protocol, address in self.addresses.items())
        config = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{listeners},CONTROLLER://{controller}",
            "listener.security.protocol.map": ",".join(["CONTROLLER:PLAINTEXT", *(f"{p}:{p}" for p in protocols)]),
            "advertised.listeners": listeners,
            "log.dirs": "data",
            "num.partitions": 3,
            "num.network.threads": 1,
            "log.cleaner.enable": "false",
            "broker.heartbeat.interval.ms": 300,
            "broker.session.timeout.ms": 3000,
            **(self._security(authority) if authority else {}),
        }
        (self.folder / "server.properties").write_text("".join(f"{key}={value}\n" for key, value in config.items()))

    def _security(self, authority):
        identity, keystore = authority.issue("broker"), self.folder / "broker.pem"
        keystore.write_text(identity.key_file.read_text() + identity.cert_file.read_text())
        users = f'user_{USER}="{PASSWORD}" user_{GUEST}="{PASSWORD}"'
        logins = {
            "plain": f"{_LOGIN}.plain.PlainLoginModule required {users};",
            **dict.fromkeys(("scram-sha-256", "scram-sha-512"), f"{_LOGIN}.scram.ScramLoginModule required;"),
        }
        return {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": authority.cert_file,
            "ssl.client.auth": "required",
            "sasl.enabled.mechanisms": ",".join(logins).upper(),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": f"User:ANONYMOUS;User:{USER};User:CN={USER}",
            **{
                f"listener.name.{listener}.{mechanism}.sasl.jaas.config": login
                for listener in ("sasl_ssl", "sasl_plaintext")
                for mechanism, login in logins.items()
            },
        }

    def start(self):
        if not self.process:
            scram = [f"--add-scram=SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]" for bits in (256, 512)]
            self.launch(*self._java, "kafka.tools.StorageTool", "format", "--cluster-id=nvgpuExporterTestsAAAA",
                        "--config=server.properties", *scram)  # fmt: skip
            assert self.process.wait() == 0
        earlier = len(self.log)
        self.launch(*self._java, "kafka.Kafka", "server.properties")
        wait_for(lambda: self.assert_running() or "Kafka Server started" in self.log[earlier:], "Kafka to start", 180)

    def records(self, topic="yao"):
        """What kcat reads from every partition: `partition`, `key`, `payload`, `ts`. Empty before the topic exists."""
        command = [require("kcat"), "-C", "-b", self.address, "-t", topic, "-e", "-J", "-X", "fetch.wait.max.ms=10"]
        done = subprocess.run(command, capture_output=True, timeout=60)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def messages(self, topic="yao"):
        return [json.loads(record["payload"]) for record in self.records(topic)]
