"""The options of the sinks that write to a disk or to S3."""

import re
from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import ByteSize, Field, PlainValidator, ValidationInfo, model_validator

from rowtailor.connectors.sink import Delivery, SinkContext, SinkOptions
from rowtailor.diagnostics import Code, Diagnostic, Outage, RowtailorError, missing_extra
from rowtailor.events.protocols import Sink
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


class ParquetSinkOptions(SinkOptions):
    """Writes a row for each change, to Parquet files on a disk or in S3."""

    metadata_read: ClassVar[frozenset[str] | None] = frozenset({"source.ts_ms", "source.ts_us"})

    type: Literal["parquet"]
    path: Location
    """A folder, or `s3://bucket/folder`."""
    s3: S3 | None = None
    flush: Flush = Field(default_factory=Flush)
    compression: Literal["zstd", "snappy", "gzip", "none"] = "zstd"

    @model_validator(mode="after")
    def _require_what_applies(self) -> Self:
        if self.schemas:
            raise ValueError("A Parquet file has its schema in it.", "Take `schemas` out.")
        if self.s3 and isinstance(self.path, Path):
            raise ValueError("`s3` means nothing to a folder.", "Write `path: s3://bucket/folder`.")
        return self

    def open(self, context: SinkContext) -> Sink:
        try:
            from rowtailor.connectors.lake.parquet import ParquetSink
        except ModuleNotFoundError as error:
            raise missing_extra("parquet", "The parquet sink") from error
        return ParquetSink(self, context)

    def check(self, deliveries: Sequence[Delivery]) -> Iterator[Diagnostic]:
        return check_own_columns(deliveries)

    def inspect(self, context: SinkContext, deliveries: Sequence[Delivery]) -> list[Diagnostic]:
        try:
            self.open(context).close()
        except RowtailorError as error:
            code = Code.SINK_NOTE if isinstance(error, Outage) else Code.SINK_MISFIT
            return [Diagnostic(code, ("sink",), error.message, error.fix)]
        return []
