"""Reads what a spec's options declare: which servers they name, and what else they refer to."""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin
from urllib.parse import urlsplit

from pydantic import BaseModel

from rowtailor.connectors.lake.settings import S3
from rowtailor.console.core.sink_paths import as_if_one_sink
from rowtailor.diagnostics import SpecPath
from rowtailor.options import (
    OptionKind,
    Secret,
    annotation_parts,
    kinds_of,
    models_in,
    options_of_kind,
)
from rowtailor.options.hosts import split_hosts

SERVER_KINDS = (OptionKind.HOST, OptionKind.URL, OptionKind.BROKERS)
_PORTABLE_KINDS = {OptionKind.DATA, OptionKind.RAW_PROPERTIES, OptionKind.CODE}
_DEFAULT_PORTS = {"http": 80, "https": 443, "postgresql": 5432, "postgres": 5432, "mysql": 3306}
_KAFKA_PORT = 9092
_AMAZON_S3 = "s3.amazonaws.com:443"


class Option(NamedTuple):
    path: SpecPath
    value: Any
    kinds: set[OptionKind]
    addresses: tuple[str, ...]
    """The servers of the source or sink that the option belongs to."""


def walk(
    value: Any,
    path: SpecPath = (),
    kinds: Iterable[OptionKind] = (),
    addresses: tuple[str, ...] = (),
) -> Iterator[Option]:
    """Every option at any depth, defaults included."""
    if as_if_one_sink(path) == ("transforms",):
        addresses = ()  # A sink's own steps send nothing to its server.
    if isinstance(value, BaseModel):
        addresses = addresses_of(value) or addresses
    yield Option(path, value, set(kinds), addresses)
    if isinstance(value, BaseModel):
        for name, field in type(value).model_fields.items():
            inner_path = (*path, field.alias or name)
            yield from walk(getattr(value, name), inner_path, kinds_of(field), addresses)
    elif isinstance(value, dict | list | tuple | set | frozenset):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk(part, (*path, key), (), addresses)


def addresses_of(options: BaseModel) -> tuple[str, ...]:
    """Each server, as `host:port`. The options may come from a form, incomplete and unvalidated."""

    def values_of(kind: OptionKind) -> dict[str, Any]:
        names = options_of_kind(type(options), kind)
        return {name: value for name in names if (value := getattr(options, name, None))}

    if isinstance(options, S3) and not options.endpoint:
        return (_AMAZON_S3,)
    if "s3" in type(options).model_fields:
        return ()  # Its `path` names a folder or a bucket, and its `s3` the server.
    dialect = str(getattr(options, "dialect", None))
    port = getattr(options, "port", None) or _DEFAULT_PORTS.get(dialect)
    found: list[str] = []
    for brokers in values_of(OptionKind.BROKERS).values():
        listed = ",".join(map(str, brokers)) if isinstance(brokers, list) else str(brokers)
        found += (_address_in(f"//{b.strip()}", _KAFKA_PORT) for b in listed.split(",") if b)
    urls = [url for url in values_of(OptionKind.URL).values() if isinstance(url, str)]
    found += (_address_in(url, port) for url in urls)
    for name, host in values_of(OptionKind.HOST).items():
        # A default host is not used if there is a URL, or if there is no port to go with it.
        if name in options.model_fields_set or (port and not urls):
            found += (f"{each}:{its_port}" for each, its_port in split_hosts(str(host), port))
    return tuple(each.lower() for each in found)


def addresses_at(model: type[BaseModel], written: Any, path: SpecPath) -> tuple[str, ...]:
    """The servers that an option in a form belongs to. Nested options may name their own."""
    written = written if isinstance(written, dict) else {}
    field = model.model_fields.get(str(path[0])) if path else None
    nested = (
        addresses_at(inner, written.get(path[0]), path[1:])
        for inner in (models_in(field.annotation) if field else ())
    )
    return next(filter(None, nested), None) or addresses_of(model.model_construct(**written))


def runs_code(model: type[BaseModel]) -> bool:
    return bool(options_of_kind(model, OptionKind.CODE))


def undeclared_options(model: type[BaseModel]) -> list[str]:
    """The options that take free text or a secret, and do not say what it refers to."""
    fields = model.model_fields.items()
    return [name for name, field in fields if not kinds_of(field) and _takes_text(field.annotation)]


def connection_keys(model: type[BaseModel]) -> list[str]:
    """The keys that say where a source or sink is and how to log in. Undeclared options may."""
    undeclared = undeclared_options(model)
    return [
        field.alias or name
        for name, field in model.model_fields.items()
        if kinds_of(field) - _PORTABLE_KINDS
        or (not kinds_of(field) and _holds_path(field.annotation))
        or name in undeclared
    ]


def _address_in(url: str, default_port: int | None) -> str:
    try:
        parts = urlsplit(url)
        return f"{parts.hostname}:{parts.port or _DEFAULT_PORTS.get(parts.scheme, default_port)}"
    except ValueError:
        return "this server"


def _takes_text(annotation: Any) -> bool:
    origin, members = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return False
    if members:
        return any(map(_takes_text, members[:1] if origin is Annotated else members))
    # A secret's value may be anything, even a URL. Paths and nested options have their own checks.
    if annotation is Secret or not isinstance(annotation, type):
        return True
    return not issubclass(annotation, NoneType | int | float | timedelta | Path | BaseModel)


def _holds_path(annotation: Any) -> bool:
    nested = (field for model in models_in(annotation) for field in model.model_fields.values())
    return Path in annotation_parts(annotation) or any(_holds_path(f.annotation) for f in nested)
