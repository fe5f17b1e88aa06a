"""The options of the `iceberg` sink."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, ClassVar, Literal, Self

from pydantic import model_validator

from rowtailor.connectors.iceberg.settings import IcebergSettings
from rowtailor.connectors.lake.settings import check_own_columns
from rowtailor.connectors.mirror.checks import check_removals
from rowtailor.connectors.mirror.options import KeepsRows
from rowtailor.connectors.sink import Delivery, SinkContext, to_inspected
from rowtailor.diagnostics import Code, Diagnostic, RowtailorError, missing_extra

if TYPE_CHECKING:
    from rowtailor.connectors.iceberg.reader import IcebergReader
    from rowtailor.connectors.iceberg.sink import IcebergSink


class IcebergSinkOptions(IcebergSettings, KeepsRows):
    """Keeps the current rows of each table in an Iceberg table."""

    metadata_read: ClassVar[frozenset[str] | None] = frozenset({"source.ts_ms"})

    type: Literal["iceberg"]

    @model_validator(mode="after")
    def _require_a_catalog(self) -> Self:
        if (self.path is None) == (self.catalog is None):
            fix = "Write `path: lake`, or `catalog: {uri: https://...}`."
            raise ValueError("The sink needs either a `path` or a `catalog`.", fix)
        if self.path and any(part.endswith(":") for part in self.path.parts):
            raise ValueError("`path` is a local folder.", "For S3, name a REST `catalog`.")
        if self.schemas:
            raise ValueError("An Iceberg table has its own schema.", "Take `schemas` out.")
        return self

    def open(self, context: SinkContext) -> "IcebergSink":
        try:
            from rowtailor.connectors.iceberg.sink import IcebergSink
        except ModuleNotFoundError as error:
            raise missing_extra("iceberg", "The iceberg sink") from error
        return IcebergSink(self, context)

    def read_back(self, context: SinkContext, *, may_write: bool = False) -> "IcebergReader":
        if self.path and not (self.path / "catalog.db").exists():
            fix = "Run the pipeline first, or check `path`."
            raise RowtailorError(f"There is no Iceberg catalog in {self.path}.", fix)
        sink = self.open(context)
        from rowtailor.connectors.iceberg.reader import IcebergReader

        return IcebergReader(sink)

    def check(self, deliveries: Sequence[Delivery]) -> Iterator[Diagnostic]:
        yield from check_own_columns(deliveries)
        for delivery in deliveries:
            table = delivery.table
            yield from check_removals(delivery) if table.shape != "message" else ()
            if table.routing:
                message = f"A step routes or merges {table.name}, and Iceberg keeps it as it is."
                fix = "Give that step other `tables`, or deliver this table to another sink."
                yield Diagnostic(Code.SINK_MISFIT, ("sink",), message, fix)
            if not table.is_typed:
                message = f"The events of {table.name or table.destination} have no schema."
                fix = "Iceberg's columns need types. Save the events with their schemas."
                yield Diagnostic(Code.SINK_MISFIT, ("sink",), message, fix)

    def inspect(self, context: SinkContext, deliveries: Sequence[Delivery]) -> list[Diagnostic]:
        if self.path and not (self.path / "catalog.db").exists():
            return []
        try:
            with closing(self.open(context)) as sink:
                return sink.check(deliveries)
        except RowtailorError as error:
            return [to_inspected(error)]
