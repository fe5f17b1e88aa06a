"""The options that belong to one deployment, and are left behind when a spec is promoted."""

import re
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from rowtailor.console.core.sink_paths import SCOPE_KEYS, scope_of, sinks_in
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
    sinks: dict[str, dict[str, Any]] | None = None
    """The same for several sinks, by name. Their tables and steps stay as the version has them."""


def connection_in(text: str) -> Connection:
    data = to_data(text)
    source = {key: value for key, value in data["source"].items() if key in SOURCE_KEYS}
    return Connection(source, data.get("sink"), data.get("sinks"))


def with_connection(text: str, connection: Connection) -> str:
    """The spec with this source connection, and with those of its sinks that the connection has."""
    changes: dict[SpecPath, Any] = {
        ("source", key): value
        for key, value in (dict.fromkeys(SOURCE_KEYS) | connection.source).items()
    }
    data = to_data(text)
    if connection.sink and "sinks" not in data:
        changes["sink",] = connection.sink
    for path, own in sinks_in(data).items():
        if path[1:] and (given := (connection.sinks or {}).get(str(path[1]))):
            place = {key: value for key, value in given.items() if key not in SCOPE_KEYS}
            changes[path] = place | scope_of(own)
    return rewrite(text, changes)


def for_environment(text: str, environment: str | None, connection: Connection) -> str:
    """The spec for another deployment, without the old source connection and sink address."""
    changes: dict[SpecPath, Any] = {("environment",): environment}
    for path, sink in sinks_in(to_data(text)).items():
        if not is_private(sink):
            changes |= {(*path, key): None for key in sink.keys() - _SINK_FORMAT_KEYS - SCOPE_KEYS}
    return with_connection(rewrite(without_adopt(text), changes), connection)


def without_adopt(text: str) -> str:
    """`adopt` consents to overwriting the tables of one deploy, so later ones must not reuse it."""
    paths = [(*path, "adopt") for path, sink in sinks_in(to_data(text)).items() if "adopt" in sink]
    return rewrite(text, dict.fromkeys(paths)) if paths else text


def is_private(sink: Any) -> bool:
    """Whether no other deployment can share this sink: standard output, or a relative path."""
    if not isinstance(sink, dict) or sink.get("type") == "stdout":
        return True
    in_url = _FILE_URL.fullmatch(str(sink.get("url")))
    path = str(in_url[1] if in_url else sink.get("path") or "")
    is_relative = bool(path) and not path.startswith(("/", "~")) and "://" not in path
    return is_relative and ".." not in PurePath(path).parts
