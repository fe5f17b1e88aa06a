"""What `verify` needs from a sink that it can read back."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from rowtailor.connectors.iceberg.options import IcebergSinkOptions
from rowtailor.connectors.mirror.options import TableSinkOptions
from rowtailor.connectors.mirror.reader import Match, RowHash
from rowtailor.connectors.mirror.types import Table
from rowtailor.connectors.mirror.values import SqlRow
from rowtailor.events.batch import RecordBatch
from rowtailor.events.table import TableSchema

ReadableSink = TableSinkOptions | IcebergSinkOptions


class CopiedTable(Protocol):
    """`MirrorTable` says what each method gives."""

    wanted: Table
    left_out: set[str]

    @property
    def exists(self) -> bool: ...

    @property
    def layout(self) -> object: ...

    @property
    def is_in_snapshot(self) -> bool: ...

    @property
    def lacks_columns(self) -> bool: ...

    def reload(self) -> None: ...

    def is_masked(self, column: str) -> bool: ...

    def find(
        self, records: RecordBatch, row_hash: RowHash | None, hashes: Sequence[str]
    ) -> tuple[list[SqlRow], list[int]]: ...

    def differences(self, records: RecordBatch) -> list[Match]: ...

    def keys_of(self, records: RecordBatch) -> set[SqlRow]: ...

    def keys(self, condition: str = ...) -> Iterator[list[SqlRow]]: ...

    def existing(self, keys: Sequence[SqlRow]) -> list[SqlRow]: ...

    def delete(self, keys: Sequence[SqlRow]) -> None: ...

    def rows(self) -> Iterator[list[SqlRow]]: ...

    def as_rows(self, records: RecordBatch) -> Sequence[SqlRow | None]: ...


class CopyReader(Protocol):
    def table(self, schema: TableSchema) -> CopiedTable: ...

    def end_turn(self) -> None:
        """Let the pipeline write."""

    def close(self) -> None: ...
