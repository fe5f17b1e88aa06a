"""How an option declares what it refers to, so that the console can apply its policy to it.

Put a kind in the field's annotation: `host: Annotated[str, OptionKind.HOST]`. A path is known by
its type. A text or secret option that declares no kind could refer to anything, so the console
treats it as custom code.
"""

from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo


class OptionKind(Enum):
    HOST = auto()
    """A server's name. The `port` option beside it completes the address."""
    URL = auto()
    """A server's URL."""
    BROKERS = auto()
    """A list of Kafka brokers, each as `host:port`."""
    CONNECTION = auto()
    """Another part of a connection, such as a user or a password. It names no further server."""
    EXCLUSIVE = auto()
    """Something on the server that only one pipeline may use, such as a replication slot."""
    JDBC_NAME = auto()
    """A name that Debezium puts in a JDBC URL unescaped, where `?host=` would take effect."""
    RAW_PROPERTIES = auto()
    """Debezium properties, which are passed on as they are."""
    CODE = auto()
    """A function or class to run."""
    DATA = auto()
    """A value that names no server and is the same in every environment, such as a table."""


def kinds_of(field: FieldInfo) -> set[OptionKind]:
    parts = (*field.metadata, *annotation_parts(field.annotation))
    return {part for part in parts if isinstance(part, OptionKind)}


def options_of_kind(model: type[BaseModel], *kinds: OptionKind) -> list[str]:
    return [name for name, field in model.model_fields.items() if kinds_of(field) & {*kinds}]


def annotation_parts(annotation: Any) -> Iterator[Any]:
    """An annotation, and every type and piece of metadata inside it."""
    yield annotation
    for argument in get_args(annotation):
        yield from annotation_parts(argument)


def models_in(annotation: Any) -> list[type[BaseModel]]:
    types = (part for part in annotation_parts(annotation) if isinstance(part, type))
    return [each for each in types if issubclass(each, BaseModel)]
