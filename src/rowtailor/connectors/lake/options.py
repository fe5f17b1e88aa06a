"""The options of the `parquet` sink."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal, Self

from pydantic import model_validator

from rowtailor.connectors.lake.settings import ParquetSettings, check_own_columns
from rowtailor.connectors.sink import Delivery, SinkContext, SinkOptions, to_inspected
from rowtailor.diagnostics import Diagnostic, RowtailorError, missing_extra

if TYPE_CHECKING:
    from rowtailor.connectors.lake.parquet import ParquetSink


class ParquetSinkOptions(ParquetSettings, SinkOptions):
    """Writes a row for each change, to Parquet files on a disk or in S3."""

    metadata_read: ClassVar[frozenset[str] | None] = frozenset({"source.ts_ms", "source.ts_us"})

    type: Literal["parquet"]

    @model_validator(mode="after")
    def _require_what_applies(self) -> Self:
        if self.schemas:
            raise ValueError("A Parquet file has its schema in it.", "Take `schemas` out.")
        if self.s3 and isinstance(self.path, Path):
            raise ValueError("`s3` means nothing to a folder.", "Write `path: s3://bucket/folder`.")
        return self

    def open(self, context: SinkContext) -> "ParquetSink":
        try:
            from rowtailor.connectors.lake.parquet import ParquetSink
        except ModuleNotFoundError as error:
            raise missing_extra("parquet", "The parquet sink") from error
        return ParquetSink(self, context)

    def check(self, deliveries: Sequence[Delivery]) -> Iterator[Diagnostic]:
        return check_own_columns(deliveries)

    def inspect(self, context: SinkContext, deliveries: Sequence[Delivery]) -> list[Diagnostic]:
        try:
            with closing(self.open(context)) as sink:
                sink.check_tables(each.table for each in deliveries)
        except RowtailorError as error:
            return [to_inspected(error)]
        return []
