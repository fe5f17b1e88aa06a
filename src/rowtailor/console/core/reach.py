"""What options reach: the servers that they name, and whether the console can tell."""

from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin
from urllib.parse import urlsplit

from pydantic import BaseModel

from rowtailor.diagnostics import SpecPath
from rowtailor.options import Secret

SERVER_OPTIONS = ("host", "url", "brokers")
CLAIMED_OPTIONS = ("slot", "group", "dead_letter_topic")
"""Of a source. Each names something that one pipeline must have to itself."""
PASTED_OPTIONS = ("database", "instance", "pdb")
"""Of a source. Debezium pastes them into its JDBC URL, where `?host=` would take effect."""
_CODE_OPTIONS = {"call", "class_"}
_DEFAULT_PORTS = {"http": 80, "https": 443, "postgresql": 5432, "postgres": 5432, "mysql": 3306}
_KAFKA_PORT = 9092

# Options that take any text, or a secret, which may hold a URL. Each is either judged by the
# guard, or names only something inside the spec or on a server that was judged.
_JUDGED_TEXTS = {*SERVER_OPTIONS, *CLAIMED_OPTIONS, *PASTED_OPTIONS, "env", "text", "advanced"}
_HARMLESS_TEXTS = {
    *("name", "environment", "keys", "config", "user", "password", "tables", "publication"),
    *("auth_source", "replica_set", "shard", "project", "change_stream", "topics"),
    *("names", "schema_name", "stream", "topic", "headers", "secret_headers", "signing_secret"),
}
# Paths and nested options are judged by their kind, and the others cannot name anything.
_CLOSED_KINDS = (NoneType, int, float, timedelta, Path, BaseModel)


def walk(
    value: Any, path: SpecPath = (), addresses: tuple[str, ...] = ()
) -> Iterator[tuple[SpecPath, Any, tuple[str, ...]]]:
    """Every option at any depth, defaults included, with the servers that it is for."""
    parts: Any = ()
    if isinstance(value, BaseModel):
        addresses = addresses_of(value) or addresses
        fields = type(value).model_fields.items()
        parts = [(field.alias or name, getattr(value, name)) for name, field in fields]
    elif isinstance(value, dict):
        parts = value.items()
    elif isinstance(value, list | tuple | set | frozenset):
        parts = enumerate(value)
    yield path, value, addresses
    for key, part in parts:
        yield from walk(part, (*path, key), addresses)


def addresses_of(options: BaseModel) -> tuple[str, ...]:
    """Each server, as `host:port`. The options may come from a form, unfinished and unchecked."""
    host, url, brokers = (getattr(options, name, None) for name in SERVER_OPTIONS)
    dialect = str(getattr(options, "dialect", None))
    port = getattr(options, "port", None) or _DEFAULT_PORTS.get(dialect)
    listed = ",".join(map(str, brokers)) if isinstance(brokers, list) else str(brokers or "")
    found = [_address_in(f"//{each.strip()}", _KAFKA_PORT) for each in listed.split(",") if each]
    if url and isinstance(url, str):
        found.append(_address_in(url, port))
    # The default host is not used beside a form's URL, nor where there is no port to go with it.
    if host and ("host" in options.model_fields_set or (port and not isinstance(url, str))):
        found.append(f"{host}:{port}")
    return tuple(each.lower() for each in found)


def runs_code(model: type[BaseModel]) -> bool:
    return bool(_CODE_OPTIONS & model.model_fields.keys())


def unknown_options(model: type[BaseModel]) -> list[str]:
    """Those that could name a server, a file or a program without the guard's knowing."""
    known = _JUDGED_TEXTS | _HARMLESS_TEXTS
    fields = model.model_fields.items()
    return [
        name for name, field in fields if name not in known and not _is_closed(field.annotation)
    ]


def _address_in(url: str, default_port: int | None) -> str:
    try:
        parts = urlsplit(url)
        return f"{parts.hostname}:{parts.port or _DEFAULT_PORTS.get(parts.scheme, default_port)}"
    except ValueError:
        return "this server"


def _is_closed(annotation: Any) -> bool:
    origin, members = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return True
    if members:
        return all(_is_closed(each) for each in members[: 1 if origin is Annotated else None])
    is_closed = isinstance(annotation, type) and issubclass(annotation, _CLOSED_KINDS)
    return is_closed and annotation is not Secret
