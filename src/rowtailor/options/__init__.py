"""The base of every options model, and the kinds of value that they share."""

import os
import re
from collections.abc import Iterator
from datetime import timedelta
from decimal import Decimal
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationInfo,
    model_validator,
)
from pydantic.fields import FieldInfo

from rowtailor.diagnostics import Code, Diagnostic, SpecError, SpecPath

Item = TypeVar("Item")


class Options(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True
    )


class OptionKind(Enum):
    """What an option refers to, so that the console can apply its policy to it.

    Put a kind in the field's annotation: `host: Annotated[str, OptionKind.HOST]`. A path is known
    by its type. A text or secret option that declares no kind could refer to anything, so the
    console treats it as custom code.
    """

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


@cache  # The console asks a thousand times for each keystroke.
def kinds_of(field: FieldInfo) -> frozenset[OptionKind]:
    parts = (*field.metadata, *annotation_parts(field.annotation))
    return frozenset(part for part in parts if isinstance(part, OptionKind))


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


def type_names(model: type[BaseModel]) -> tuple[str, ...]:
    """What a spec may write as the `type` of this source, step or sink."""
    field = model.model_fields.get("type")
    return get_args(field.annotation) if field else ()


def skip_descriptions() -> None:
    """Stop reading options' docstrings, which takes a third of a command's start-up time.

    This affects only the models that are imported afterwards.
    """
    Options.model_config["use_attribute_docstrings"] = False


class Unquoted(str):
    """A YAML scalar as it was typed, so that `007` can be read by the type it is meant for."""

    yaml_value: bool | int | Decimal | float | str


def to_yaml_value(value: Any) -> Any:
    """Give unquoted scalars the type that YAML gives them, at any depth."""
    match value:
        case Unquoted():
            return value.yaml_value
        case list():
            return [to_yaml_value(item) for item in value]
        case dict():
            return {str(key): to_yaml_value(item) for key, item in value.items()}
    return value


def _to_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple | set) else [value]


def _from_spec_folder(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    return folder / path.expanduser()


def _parse_duration(value: Any) -> Any:
    if isinstance(value, timedelta):
        return value
    units = {"ms": "milliseconds", "s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
    if match := re.fullmatch(r"([1-9]\d{0,7}) ?(ms|[smhd])", str(value)):
        return timedelta(**{units[match[2]]: int(match[1])})
    raise ValueError("This is not a length of time.", "Write it as 30s, 15m, 1h or 7d.")


def require_host_name(host: str) -> str:
    try:
        host.encode("idna")  # Every driver does this too, without catching the error.
    except UnicodeError:
        cause = "A part of this host name is empty, or longer than 63 characters."
        raise ValueError(cause, "Write it as db.example.com.") from None
    return host


def _to_property_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool | int) else value


PropertyText = Annotated[str, BeforeValidator(_to_property_text)]
Duration = Annotated[timedelta, BeforeValidator(_parse_duration)]
YamlValue = Annotated[Any, AfterValidator(to_yaml_value)]
OneOrMore = Annotated[list[Item], BeforeValidator(_to_list)]
LocalPath = Annotated[Path, AfterValidator(_from_spec_folder)]
Name = Annotated[str, Field(min_length=1)]
DataName = Annotated[Name, OptionKind.DATA]
ConnectionName = Annotated[Name, OptionKind.CONNECTION]
JdbcName = Annotated[Name, OptionKind.JDBC_NAME]
Port = Annotated[int, Field(ge=1, le=65535), OptionKind.CONNECTION]
IS_HOST_NAME = AfterValidator(require_host_name)


def picks(kind: Literal["table", "column", "field", "field_path", "new_path"]) -> Any:
    """Tell the console's forms what an option names, so that they can offer a list to pick from.

    A column is written `schema.table.column`. A field is in the row as it reaches that step, and
    a path leads to a value nested in the row.
    """
    return Field(json_schema_extra={"x-picks": kind})


class Secret(Options):
    """Where a secret is kept. It is read only when it is needed."""

    env: DataName | None = None
    """An environment variable."""
    file: LocalPath | None = None
    """A file that holds nothing else."""
    text: Annotated[SecretStr, OptionKind.DATA] | None = None
    """The secret itself. A bare value means the same."""

    @model_validator(mode="before")
    @classmethod
    def _accept_bare_text(cls, value: Any) -> Any:
        return {"text": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _require_one_source(self) -> Self:
        if sum(place is not None for place in (self.env, self.file, self.text)) != 1:
            raise ValueError("A secret comes from one place.", "Write {env: NAME} or {file: path}.")
        return self

    def reveal(self, path: SpecPath) -> str:
        """Read the secret. `path` is its place in the spec, for the error."""
        if self.text is not None:
            return self.text.get_secret_value()
        try:
            if self.file is not None:
                return self.file.read_text(encoding="utf-8-sig").rstrip("\r\n")
            return os.environ[str(self.env)]
        except KeyError:
            cause = f"The environment variable {self.env} is not set."
            fix = f"Set it: export {self.env}=..."
        except (OSError, UnicodeError) as error:
            cause = f"Cannot read {self.file}: {getattr(error, 'strerror', 'it is not UTF-8')}."
            fix = "Point `file` at a readable text file."
        raise SpecError([Diagnostic(Code.SECRET_UNREADABLE, path, cause, fix)])


Credential = Annotated[Secret, OptionKind.CONNECTION]
"""A secret that is only sent to the server that the options beside it name."""
