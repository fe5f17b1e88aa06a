"""The part of a spec that belongs to its deployment, and does not travel with it."""

import re
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from rowtailor.console.core.reach import CLAIMED_OPTIONS, PASTED_OPTIONS
from rowtailor.console.core.texts import rewrite, to_data
from rowtailor.diagnostics import SpecPath

SOURCE_KEYS = (
    *("url", "host", "port", "brokers", "user", "password", "sasl", "tls", "paths"),
    *("auth_source", "replica_set", "publication", "shard", "changefeed_sink"),
    *("project", "change_stream", "credentials", "sync_brokers", *CLAIMED_OPTIONS, *PASTED_OPTIONS),
)
_SINK_FORMAT_KEYS = (
    *("type", "dialect", "call", "schemas", "names", "topic", "stream", "rotate", "max_length"),
    *("batch_size", "batch_bytes", "timeout", "compression", "partitions", "replicas"),
)
"""They say how events are written. Any other key of a sink may say where, so it stays behind."""
_FILE_URL = re.compile(r"(?:sqlite|duckdb)[^:]*:///(.*)")


@dataclass(frozen=True, slots=True)
class Connection:
    source: dict[str, Any]
    """The source's options that say where it is and how to log in, such as `host` and `slot`."""
    sink: dict[str, Any] | None = None
    """The sink there. A first promotion needs it, unless the version's sink is a relative path."""


def connection_in(text: str) -> Connection:
    data = to_data(text)
    source = {key: value for key, value in data["source"].items() if key in SOURCE_KEYS}
    return Connection(source, data.get("sink"))


def with_connection(text: str, connection: Connection) -> str:
    """The spec with this source connection, and with this sink if there is one."""
    changes: dict[SpecPath, Any] = {
        ("source", key): value
        for key, value in (dict.fromkeys(SOURCE_KEYS) | connection.source).items()
    }
    if connection.sink:
        changes["sink",] = connection.sink
    return rewrite(text, changes)


def moved(text: str, environment: str | None, connection: Connection) -> str:
    """The spec for another deployment, with nothing left of where it read and wrote."""
    changes: dict[SpecPath, Any] = {("environment",): environment}
    sink = to_data(text).get("sink")
    if isinstance(sink, dict) and not is_private(sink):
        changes |= {("sink", key): None for key in sink if key not in _SINK_FORMAT_KEYS}
    return with_connection(rewrite(without_adopt(text), changes), connection)


def without_adopt(text: str) -> str:
    """`adopt` is consent to take over the tables that one deploy found, so it is never reused."""
    sink = to_data(text).get("sink")
    has_adopt = isinstance(sink, dict) and "adopt" in sink
    return rewrite(text, {("sink", "adopt"): None}) if has_adopt else text


def is_private(sink: Any) -> bool:
    """Whether each deployment has its own: standard output, or a file in its own folder."""
    if not isinstance(sink, dict) or sink.get("type") == "stdout":
        return True
    in_url = _FILE_URL.fullmatch(str(sink.get("url")))
    path = str(in_url[1] if in_url else sink.get("path") or "")
    return bool(path) and not path.startswith(("/", "~")) and ".." not in PurePath(path).parts
