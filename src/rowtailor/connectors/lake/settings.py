"""The values that the lake's sinks are set up with."""

import re
from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ByteSize, Field, PlainValidator, ValidationInfo, model_validator

from rowtailor.connectors.sink import Delivery
from rowtailor.diagnostics import Code, Diagnostic
from rowtailor.options import ConnectionName, Credential, Duration, OptionKind, Options

OWN_COLUMNS = ("_op", "_sequence", "_committed_at", "_unavailable")


def _parse_location(text: Any, info: ValidationInfo) -> Path | str:
    if not isinstance(text, str | Path) or not (text := str(text)):
        raise ValueError("This is no path.", "Name a folder, or write s3://bucket/folder.")
    if re.search(r"\{.*\}", text):
        fix = "Name only the folder. Each table gets a folder of its own inside it."
        raise ValueError("The path takes no placeholder.", fix)
    if re.fullmatch(r"s3://[\w.-]+(/[^?#]*)?", text):
        return text.rstrip("/")
    if re.match(r"\w+:/", text):
        raise ValueError("This is neither a folder nor a place in S3.", "Write s3://bucket/folder.")
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    return folder / Path(text).expanduser()


Location = Annotated[
    Path | str, PlainValidator(_parse_location, json_schema_input_type=str), OptionKind.URL
]


class S3(Options):
    """What is left out comes from AWS's usual places, such as AWS_ACCESS_KEY_ID."""

    endpoint: Annotated[str, Field(pattern=r"^https?://"), OptionKind.URL] | None = None
    """The URL of a store other than Amazon's."""
    region: ConnectionName | None = None
    access_key: Credential | None = None
    secret_key: Credential | None = None

    @model_validator(mode="after")
    def _require_both_keys(self) -> Self:
        if (self.access_key is None) != (self.secret_key is None):
            raise ValueError("A login has two keys.", "Give `access_key` and `secret_key`.")
        return self


class Flush(Options):
    """When the changes that have gathered are written. The first limit that is reached counts."""

    every: Duration = Field(default=timedelta(minutes=1), examples=["1m"])
    """This long after the first of them."""
    size: Annotated[ByteSize, Field(gt=0)] = Field(
        default=ByteSize(128_000_000), examples=["128MB"]
    )
    """Once they have this size, before compression."""


def check_own_columns(deliveries: Sequence[Delivery]) -> Iterator[Diagnostic]:
    for table in (each.table for each in deliveries):
        for name in (each for each in table.row.fields if each.lower() in OWN_COLUMNS):
            message = f'"{name}" of {table.name} has the name of a column that the sink adds.'
            fix = "Rename it with a RenameFields step."
            yield Diagnostic(Code.SINK_NAME_CLASH, ("sink",), message, fix)


class ParquetSettings(Options):
    path: Location
    """A folder, or `s3://bucket/folder`."""
    s3: S3 | None = None
    flush: Flush = Field(default_factory=Flush)
    compression: Literal["zstd", "snappy", "gzip", "none"] = "zstd"
