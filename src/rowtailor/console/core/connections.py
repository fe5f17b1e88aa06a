"""The options that belong to one deployment, and are left behind when a spec is promoted."""

import re
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from rowtailor.console.core.spec_options import connection_keys
from rowtailor.console.core.spec_text import rewrite, to_data
from rowtailor.diagnostics import SpecPath
from rowtailor.spec.registry import SINKS, SOURCES

SOURCE_KEYS = {key for model in SOURCES for key in connection_keys(model)}
_SINK_FORMAT_KEYS = {
    field.alias or name for model in SINKS for name, field in model.model_fields.items()
} - {key for model in SINKS for key in connection_keys(model)}
"""These say how events are written, not where. Any other key of a sink is left behind."""
_FILE_URL = re.compile(r"(?:sqlite|duckdb)[^:]*:///(.*)")


@dataclass(frozen=True, slots=True)
class Connection:
    source: dict[str, Any]
    """The source's options that say where it is and how to log in, such as `host` and `slot`."""
    sink: dict[str, Any] | None = None
    """A first promotion needs this, unless the version's sink is a relative path."""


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


def for_environment(text: str, environment: str | None, connection: Connection) -> str:
    """The spec for another deployment, without the old source connection and sink address."""
    changes: dict[SpecPath, Any] = {("environment",): environment}
    sink = to_data(text).get("sink")
    if isinstance(sink, dict) and not is_private(sink):
        changes |= {("sink", key): None for key in sink if key not in _SINK_FORMAT_KEYS}
    return with_connection(rewrite(without_adopt(text), changes), connection)


def without_adopt(text: str) -> str:
    """`adopt` consents to overwriting the tables of one deploy, so later ones must not reuse it."""
    sink = to_data(text).get("sink")
    has_adopt = isinstance(sink, dict) and "adopt" in sink
    return rewrite(text, {("sink", "adopt"): None}) if has_adopt else text


def is_private(sink: Any) -> bool:
    """Whether no other deployment can share this sink: standard output, or a relative path."""
    if not isinstance(sink, dict) or sink.get("type") == "stdout":
        return True
    in_url = _FILE_URL.fullmatch(str(sink.get("url")))
    path = str(in_url[1] if in_url else sink.get("path") or "")
    return bool(path) and not path.startswith(("/", "~")) and ".." not in PurePath(path).parts
