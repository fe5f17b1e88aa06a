"""One run of the embedded engine. Each batch crosses from Java once, as JSON (ChunkWriter.java)."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from rowtailor.connectors.debezium.jvm import abandon_jvm_at_exit, start_jvm
from rowtailor.diagnostics import EventError, Outage, RowtailorError
from rowtailor.events.jsontext import json_decoder

RECORDS, SCHEMAS, COMMIT, SNAPSHOT_DONE, MARK, OFFSETS, ORIGINAL, DDL = range(8)
Item = tuple[int, int, Any]
"""One of the kinds above, the number of the engine's next record, and the content."""

_parse_chunk = json_decoder(list[Item]).decode
_IDLE_S = 0.1
_CLOSE_TIMEOUT_MS = 5000
_FIRST_CLASS_FORMAT = 45
_BROKEN_LINKS = {
    *("java.io.EOFException", "java.net.SocketException", "java.net.SocketTimeoutException"),
    *("com.mongodb.MongoSocketException", "com.mongodb.MongoTimeoutException"),
    *("com.mongodb.MongoNotPrimaryException", "com.mongodb.MongoNodeIsRecoveringException"),
    *("com.mongodb.MongoCursorNotFoundException", "io.grpc.StatusRuntimeException"),
}
# gRPC's statuses while a server is away. Any other may pass too, or may come for ever.
_GRPC_AWAY = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED", "ABORTED")
# Prefixes of the SQLSTATEs that a retry may get past: a deadlock or a lock timeout, too many
# connections, a slot that is still in use, and a cancelled statement or a terminated session.
_TRANSIENT_STATES = ("40", "53300", "55006", "57014", "57P", "70100")

# A spec's `advanced` may change these.
_DEFAULTS = {
    "poll.interval.ms": "10",
    "max.batch.size": "2048",
    "max.queue.size": "4096",
    "snapshot.fetch.size": "2048",
    "record.processing.threads": "1",
    "extended.headers.enabled": "false",
    # A snapshot that is being stopped is blocked on a full queue, and will never end by itself.
    "executor.shutdown.timeout.ms": "200",
    # Making a slot waits for every open transaction.
    "internal.task.management.timeout.ms": "86400000",
}
_FIXED = {
    "offset.storage": "rowtailor.BridgeOffsetStore",
    "offset.flush.interval.ms": "0",
    # Rows of one COPY share a position, so only the end of a transaction is a safe one.
    "provide.transaction.metadata": "true",
    # An empty snapshot has no last row, so its end is known only from a notification.
    "notification.enabled.channels": "sink",
    "notification.sink.topic.name": "__rowtailor.notifications",
    "skipped.operations": "none",
    "event.converting.failure.handling.mode": "fail",
    "event.processing.failure.handling.mode": "fail",
    # Rowtailor retries instead, so that an outage is reported and resumes from the stored position.
    "errors.max.retries": "0",
}


class UnusableJdk(RowtailorError):
    """The connector did not load, so nothing is known of its server."""


class StreamRefused(Outage):
    """The server has ended the stream with an error that a retry may or may not get past."""


@dataclass(frozen=True, slots=True)
class Schemas:
    """The content of a SCHEMAS note."""

    stream: int
    destination: str
    table: str
    key_block: str
    value_block: str
    is_transformed: bool = False


class Engine:
    def __init__(
        self, properties: Mapping[str, str], offset: Mapping[str, Any] | None, recent: Any = None
    ) -> None:
        """`recent` is Java's `RecentChanges`, if chunks need the stream's changes."""
        given = {} if offset is None else {"rowtailor.offset": json.dumps(offset)}
        java_properties = to_java_properties({**properties, **given})
        self._has_connected = False
        self.bytes_taken = 0
        with explaining_failures(has_connected=False):
            self._bridge = java_class("Bridge")(java_properties, recent)

    def take(self, wait_s: float = _IDLE_S) -> list[Item]:
        """The next batch, or nothing after a short wait."""
        if (chunk := self._bridge.take(int(wait_s * 1000))) is not None:
            self._has_connected = True
            self.bytes_taken += len(chunk)
            return parse_items(chunk)
        if (failure := self._bridge.failure()) is not None:
            raise _explain(failure, self._has_connected) from failure
        return []

    def acknowledge(self, name: str, position: int) -> None:
        self._bridge.acknowledge(name, position)

    def acknowledge_taken(self) -> None:
        """Tell the connector that every record so far is delivered."""
        self._bridge.acknowledgeTaken()

    def close(self) -> None:
        if not self._bridge.close(_CLOSE_TIMEOUT_MS):
            abandon_jvm_at_exit()


def java_class(name: str) -> Any:
    """One of the classes in the folder `java`."""
    start_jvm()
    import jpype

    return jpype.JClass(f"rowtailor.{name}")


def to_java_properties(properties: Mapping[str, str]) -> Any:
    """Adds those that every engine has. An empty property leaves its setting to the connector."""
    start_jvm()
    import jpype

    java_properties = jpype.JClass("java.util.Properties")()
    for name, text in {**_DEFAULTS, **_FIXED, **properties}.items():
        if text:
            java_properties.setProperty(name, text)
    return java_properties


def parse_items(chunk: Any) -> list[Item]:
    items: list[Item] = _parse_chunk(memoryview(chunk))
    return items


@contextmanager
def explaining_failures(*, has_connected: bool) -> Iterator[None]:
    import jpype

    try:
        yield
    except jpype.JException as failure:
        raise _explain(failure, has_connected) from failure


def _explain(failure: Any, has_connected: bool) -> RowtailorError:
    import jpype

    chain = list(_causes(failure))
    messages = [str(each.getMessage() or each.getClass().getName()) for each in chain]
    sql_error = jpype.JClass("java.sql.SQLException")
    states = [str(each.getSQLState()) for each in chain if isinstance(each, sql_error)]
    # Class 08 is a broken connection, unless there never was one: then a setting is wrong.
    is_broken = any(s.startswith("08") for s in states) or any(map(_is_broken_link, chain))
    for each, message in zip(chain, messages, strict=True):
        if isinstance(each, jpype.JClass("rowtailor.Chain$Failure")):
            fix = "Check the step's `class`, `options` and `jars`. --debug shows Java's account."
            return EventError(f"{message.rstrip('.')}.", fix)
    for known in () if is_broken else filter(None, map(_to_known_error, reversed(messages))):
        return known
    cause = messages[-1].splitlines()[0].rstrip(".")
    if has_connected and any(map(_is_grpc_refusal, chain)):
        return StreamRefused(f"The server has ended the stream: {cause}.")
    if any(s.startswith(_TRANSIENT_STATES) for s in states) or (is_broken and has_connected):
        return Outage(f"Lost the connection to the database: {cause}.")
    return RowtailorError(
        f"Debezium's engine stopped: {cause}.",
        "Check `source.advanced`, if there is one. --debug shows Debezium's own account.",
    )


def _to_known_error(message: str) -> RowtailorError | None:
    if match := re.match(r"Failed to properly convert data value for (.*)", message):
        return EventError(
            f"Debezium cannot convert a value of {match[1]}.",
            "For NaN or Infinity in a numeric, set `values: {decimals: text}`."
            " Otherwise list the column under `columns.exclude`.",
        )
    if match := re.match(r"A zero date is in the key of (.*)", message):
        return RowtailorError(
            f"A row of {match[1]} has a zero date in its key, which no event can hold.",
            "Give that row a real date, and run `rowtailor reset`. Or leave the table out.",
        )
    if message == "Java heap space":
        return RowtailorError(
            "Debezium's engine ran out of memory. It holds thousands of rows, whatever their size.",
            "Under `source.advanced`, lower max.batch.size and max.queue.size.",
        )
    if match := re.search(r"more recent version of the Java Runtime \(\D*(\d+)", message):
        version = int(match[1]) - _FIRST_CLASS_FORMAT + 1
        return UnusableJdk(
            f"This connector needs Java {version}.", "Point JAVA_HOME at such a JDK."
        )
    return None


def _is_broken_link(failure: Any) -> bool:
    return any(kind.__name__ in _BROKEN_LINKS for kind in type(failure).__mro__)


def _is_grpc_refusal(failure: Any) -> bool:
    is_grpc = type(failure).__name__ == "io.grpc.StatusRuntimeException"
    return is_grpc and str(failure.getStatus().getCode()) not in _GRPC_AWAY


def _causes(failure: Any) -> Iterator[Any]:
    while failure is not None:
        yield failure
        failure = failure.getCause()
