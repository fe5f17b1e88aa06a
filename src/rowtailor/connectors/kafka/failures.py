"""librdkafka's errors, sorted into transient and permanent ones."""

import re

from confluent_kafka import KafkaError

from rowtailor.diagnostics import Outage, RowtailorError, Unreachable

_GRANT = "Grant this user the right that is named. docs/kafka.md lists them all."
_LOGIN = "Check `user`, `password` and `sasl`."
_SIZE = "Raise the topic's max.message.bytes, and let this user describe its configuration."
_DAMAGE = "A stored batch is damaged, or unpacks to over 100 MB. Move the group past it."
_LAYOUT = "Check `partitions` and `replicas`, or create the topic yourself."

_PERMANENT = {
    KafkaError._AUTHENTICATION: _LOGIN,
    KafkaError.SASL_AUTHENTICATION_FAILED: _LOGIN,
    KafkaError._SSL: "Check `tls`: `ca` for your own authority, `cert` and `key` if it asks.",
    KafkaError._INVALID_ARG: "Check the files under `tls`. They are PEM, and not encrypted.",
    KafkaError.TOPIC_AUTHORIZATION_FAILED: _GRANT,
    KafkaError.GROUP_AUTHORIZATION_FAILED: _GRANT,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED: "Grant this user Write on the sink's topics and,"
    " before Kafka 2.8, IdempotentWrite on the cluster.",
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: _GRANT,
    KafkaError.MSG_SIZE_TOO_LARGE: _SIZE,
    KafkaError.RECORD_LIST_TOO_LARGE: _SIZE,
    KafkaError.INVALID_RECORD: "A compacted topic takes no record without a key.",
    KafkaError.INVALID_TIMESTAMP: "Set this machine's clock. The topic refuses the time it gives.",
    KafkaError.UNSUPPORTED_COMPRESSION_TYPE: "These brokers lack zstd, which dead letters use too.",
    KafkaError.UNSUPPORTED_FOR_MESSAGE_FORMAT: "Raise the topic's message.format.version to 0.11.",
    KafkaError.TOPIC_EXCEPTION: "Choose another name. To Kafka, dots and underscores collide.",
    KafkaError.INVALID_PARTITIONS: _LAYOUT,
    KafkaError.INVALID_REPLICATION_FACTOR: _LAYOUT,
    KafkaError.INVALID_CONFIG: _LAYOUT,
    KafkaError.POLICY_VIOLATION: _LAYOUT,
    KafkaError.INVALID_SESSION_TIMEOUT: "Choose a `session_timeout` that the brokers allow.",
    KafkaError.INVALID_TRANSACTION_TIMEOUT: "Keep `timeout` under transaction.max.timeout.ms.",
    KafkaError.INCONSISTENT_GROUP_PROTOCOL: "Another program is in this group. Stop it first.",
    KafkaError.NON_EMPTY_GROUP: "Stop the pipeline's workers first.",
    KafkaError._UNSUPPORTED_FEATURE: "Rowtailor needs brokers of version 2.5 or newer.",
    KafkaError._BAD_MSG: _DAMAGE,
    KafkaError._BAD_COMPRESSION: _DAMAGE,
    KafkaError._AUTO_OFFSET_RESET: "Kafka no longer has the records at this pipeline's position,"
    " so changes were missed. `rowtailor reset` starts it from the oldest that are left.",
}
# librdkafka also blames TLS and SASL for a broker that goes away in the middle of them, and a lost
# position for a broker that cannot say yet where a new partition starts.
_CUT_OFF = re.compile(
    r"Disconnected|transport failure|Connection reset|[Tt]imed out|unexpected eof"
    r"|failed to query logical offset"
)
_REFUSED_CERTIFICATE = re.compile(r"alert (?:[\w ]*certificate|unknown ca)")
_CHATTER = re.compile(r"^\w+://\S+ | ?\(after \d+ms in state .*| ?Local: | ?Broker: ")


def is_permanent(error: KafkaError) -> bool:
    return _code_of(error) in _PERMANENT and not _CUT_OFF.search(error.str())


def _code_of(error: KafkaError) -> int:
    """In TLS 1.3 a client's certificate is refused after the handshake, as if a read had failed."""
    return KafkaError._SSL if _REFUSED_CERTIFICATE.search(error.str()) else error.code()


def to_failure(error: KafkaError, attempt: str) -> RowtailorError:
    """`attempt` completes "Cannot"."""
    message = f"Cannot {attempt}: {_CHATTER.sub(' ', error.str()).strip(' .')}."
    if is_permanent(error):
        return RowtailorError(message, _PERMANENT[_code_of(error)])
    kind = Unreachable if attempt.startswith("connect to") else Outage
    return kind(message, "Check `brokers`, that they are up, and whether they need TLS or SASL.")
