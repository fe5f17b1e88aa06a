"""Apache Kafka from its jars: one KRaft node, or three, on loopback."""

import json
import os
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AclBinding, AdminClient, NewTopic
from cryptography.hazmat.primitives import serialization as pem

from rowtailor.demo.postgres import free_port
from tests.support.certificates import write_certificates
from tests.support.jdk import ensure_jdk
from tests.support.maven import maven_jars
from tests.support.pipeline import wait_until

VERSION = "4.1.0"
USER, PASSWORD = "cdc", "broker-password"
GUEST = "guest"
"""A user who may log in and has no rights."""

_QUICK = {
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 500,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "broker.session.timeout.ms": 120_000,
    "auto.create.topics.enable": "false",
    "log.cleaner.dedupe.buffer.size": 2**23,
}
SMALL_JVM = ("-Xmx400m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")


def kafka_jars():
    """The folder with the broker's jars, which Maven fills on first use."""
    return maven_jars(f"org.apache.kafka:kafka_2.13:{VERSION}")[0].parent


class Kafka:
    """`plain` has no security, `secure` has TLS and SASL, and `mutual` asks for a certificate."""

    def __init__(self, folder, jvm_flags, ports=None, cluster_id=None, settings=()):
        self.folder = folder
        self.ports = ports or _free_ports()
        self.address = f"127.0.0.1:{self.ports['plain']}"
        self.client = {"bootstrap.servers": self.address, "log_level": 0}
        self._java = [ensure_jdk() / "bin" / "java", *jvm_flags, "-cp", f"{kafka_jars()}/*"]
        self._properties = folder / "server.properties"
        write_certificates(folder)
        identity = (folder / "server.key", folder / "server.crt")
        (folder / "server.pem").write_bytes(_to_pkcs8(identity[0]) + identity[1].read_bytes())
        settings = self._settings() | dict(settings)
        self._properties.write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
        scram = f"SCRAM-SHA-512=[name={USER},password={PASSWORD}]"
        arguments = [
            "-t",
            cluster_id or _new_cluster_id(),
            "-c",
            self._properties,
            "--add-scram",
            scram,
        ]
        command = [*self._java, "kafka.tools.StorageTool", "format", *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    def _settings(self):
        names = {name: f"{name.upper()}://%s:{port}" for name, port in self.ports.items()}
        login = "org.apache.kafka.common.security.%s required %s;"
        users = f'user_{USER}="{PASSWORD}" user_{GUEST}="{PASSWORD}"'
        secure = "listener.name.secure"
        return _QUICK | {
            "process.roles": "broker,controller",
            "node.id": 1,
            "log.dirs": self.folder / "data",
            "controller.quorum.voters": f"1@127.0.0.1:{self.ports['controller']}",
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "PLAIN",
            "listeners": ",".join(each % "127.0.0.1" for each in names.values()),
            "advertised.listeners": ",".join(
                each % ("localhost" if name in ("secure", "mutual") else "127.0.0.1")
                for name, each in names.items()
            ),
            "listener.security.protocol.map": (
                "PLAIN:PLAINTEXT,CONTROLLER:PLAINTEXT,SECURE:SASL_SSL,MUTUAL:SSL"
            ),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.folder / "server.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.folder / "ca.pem",
            "listener.name.mutual.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
            f"{secure}.plain.sasl.jaas.config": login % ("plain.PlainLoginModule", users),
            f"{secure}.scram-sha-512.sasl.jaas.config": login % ("scram.ScramLoginModule", ""),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": f"User:ANONYMOUS;User:{USER};User:CN=cdc",
        }

    def start(self):
        with (self.folder / "log.txt").open("a") as log:
            command = [*self._java, "kafka.Kafka", self._properties]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        self.admin = AdminClient(self.client | {"reconnect.backoff.max.ms": 200})
        wait_until(self._answers, timeout_s=180)
        self._producer = Producer(
            self.client | {"partitioner": "murmur2", "enable.idempotence": True}
        )

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log.txt").read_text()
        with suppress(KafkaException):
            return self.admin.list_topics(timeout=1).brokers

    def stop(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.process.terminate()
        self.process.wait()
        self.start()

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            # The signal takes milliseconds to reach every thread, time enough to answer a write.
            assert os.WIFSTOPPED(os.waitpid(self.process.pid, os.WUNTRACED)[1])
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def create(self, topic, partitions=1, settings=None):
        self.admin.create_topics([NewTopic(topic, partitions, config=settings or {})])[
            topic
        ].result()
        wait_until(lambda: self.partitions(topic) == partitions)
        return topic

    def allow_guest_to_read(self, topic):
        right = AclBinding("topic", topic, "literal", f"User:{GUEST}", "*", "read", "allow")
        self.admin.create_acls([right])[right].result()

    def partitions(self, topic):
        found = self.admin.list_topics(timeout=60).topics.get(topic)
        return len(found.partitions) if found else 0

    def send(self, topic, records):
        """Each is a key and a value, as bytes or as what JSON holds, and maybe headers."""
        producer = self._producer
        for number, (key, value, *headers) in enumerate(records, 1):
            producer.produce(topic, _to_bytes(value), _to_bytes(key), headers=dict(*headers))
            if number % 20_000 == 0:
                producer.flush()
        assert producer.flush(60) == 0

    def messages(self, topic):
        """What a `read_committed` consumer finds there now."""
        unread = set(range(self.partitions(topic)))
        settings = {"group.id": "tests", "enable.partition.eof": True, "enable.auto.commit": False}
        settings |= {"fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 10}
        settings |= {"isolation.level": "read_committed"}
        with closing(Consumer(self.client | settings)) as consumer:
            consumer.assign([TopicPartition(topic, number, -2) for number in unread])
            while unread:
                message = consumer.poll(60)
                if message.error():
                    assert message.error().name() == "_PARTITION_EOF", message.error()
                    unread.discard(message.partition())
                else:
                    yield message

    def events(self, topic):
        return [(_parse(each.key()), _parse(each.value())) for each in self.messages(topic)]


def _free_ports():
    return {name: free_port() for name in ("plain", "secure", "mutual", "controller")}


def _new_cluster_id():
    return uuid4().hex[:21] + "A"


def _to_pkcs8(key_file):
    key = pem.load_pem_private_key(key_file.read_bytes(), None)
    return key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())


def _to_bytes(part):
    if part is None or isinstance(part, bytes):
        return part
    return json.dumps(part, separators=(",", ":"), ensure_ascii=False).encode()


def _parse(part):
    return None if part is None else json.loads(part)


@contextmanager
def throwaway_kafka(jvm_flags=SMALL_JVM):
    # The JVM takes seconds to bind its four ports, and another test may take one meanwhile.
    for is_last_try in (False, False, True):
        with tempfile.TemporaryDirectory(prefix="rowtailor-kafka-") as folder:
            kafka = Kafka(Path(folder), jvm_flags)
            try:
                try:
                    kafka.start()
                except AssertionError:
                    if is_last_try or kafka.process.poll() is None:
                        raise
                    continue
                yield kafka
                return
            finally:
                kafka.stop()


@contextmanager
def throwaway_kafka_cluster():
    """Three nodes by their ids. Any two of them make a quorum, and may take writes."""
    ports, cluster_id = {number: _free_ports() for number in (1, 2, 3)}, _new_cluster_id()
    voters = ",".join(f"{n}@127.0.0.1:{each['controller']}" for n, each in ports.items())
    shared = {"controller.quorum.voters": voters, "broker.session.timeout.ms": 9000}
    shared |= {"default.replication.factor": 3, "min.insync.replicas": 2}
    shared |= {"offsets.topic.replication.factor": 3}
    with ExitStack() as stack:
        nodes = {}
        for number, own in ports.items():
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            nodes[number] = Kafka(folder, SMALL_JVM, own, cluster_id, shared | {"node.id": number})
        for node in nodes.values():
            stack.callback(node.stop)
        with ThreadPoolExecutor(len(nodes)) as pool:
            list(pool.map(Kafka.start, nodes.values()))
        yield nodes
