"""A batch as users' Python code gets it."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rowtailor.capture.state import new_progress
from rowtailor.diagnostics import missing_extra
from rowtailor.events.batch import Batch
from rowtailor.events.table import TableSchema

if TYPE_CHECKING:
    import pyarrow as pa

    from rowtailor.models import DebeziumEventModel


class TypedEvents(list["DebeziumEventModel"]):
    def __init__(self, batch: Batch, models: Sequence["DebeziumEventModel | None"]) -> None:
        """`models` has one for each of the batch's first records, or None for one to leave out."""
        super().__init__(filter(None, models))
        self._records = batch.records
        self._is_given = [each is not None for each in models]
        # Making a model takes over a microsecond, so the next batch starts above this one's end.
        self._first_number = new_progress()

    def to_arrow(self) -> dict[str, "pa.Table"]:
        """A table for each destination, with the columns that the `parquet` sink would write."""
        try:
            import pyarrow as pa

            from rowtailor.connectors.lake.change_log import ChangeLog, in_table_s_schema
            from rowtailor.formats.arrow import to_one_table
        except ModuleNotFoundError as error:
            raise missing_extra("parquet", "`to_arrow`") from error
        whole = Batch(self._records).slice(0, len(self._is_given))
        given = whole.without(n for n, is_given in enumerate(self._is_given) if not is_given)
        parts: dict[str, list[pa.Table]] = {}
        for records in map(in_table_s_schema, given.renumbered()):
            rows = pa.table(ChangeLog(records.table).to_arrow(records, self._first_number))
            parts.setdefault(records.destination, []).append(rows)
        return {destination: to_one_table(tables) for destination, tables in parts.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, or what another process gets, is a plain list."""
        return list, (list(self),)


def whole_destinations(tables: Iterable[TableSchema]) -> list[str]:
    """Those for which a snapshot of these tables has every row, and no other table has any."""
    return [each.destination for each in tables if not (each.snapshot_scope or each.is_shared)]
