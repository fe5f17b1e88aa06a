"""What a staged file says of its table. It is kept in the metadata of the file's schema."""

from typing import Literal

import msgspec
import pyarrow as pa

from rowtailor.events.table import TableSchema

_KEY = b"rowtailor"
_DEFAULT_NAMESPACE = "default"

KEY_TEXT, IS_MOVED = "_rowtailor_key", "_rowtailor_is_moved"
"""Two more columns, for a row that has unavailable values: its key as the event had it, and
whether it got that key from the delete before it."""


class Header(msgspec.Struct, frozen=True):
    identifier: tuple[str, str]
    source_table: str
    columns: list[str]
    key: list[str]
    column_ids: dict[str, str]
    """For each field that is made from one column: that column's id, which survives a rename."""
    table_id: str | None
    step: Literal["rows", "begin", "end", "incomplete"] = "rows"
    """A file without rows begins or ends a snapshot, or says that the table needs one."""

    @classmethod
    def of(cls, schema: pa.Schema) -> "Header":
        return msgspec.json.decode(schema.metadata[_KEY], type=cls)

    def to_metadata(self) -> dict[bytes, bytes]:
        return {_KEY: msgspec.json.encode(self)}


def identifier_of(table: TableSchema) -> tuple[str, str]:
    namespace, _, name = (table.name or table.destination).rpartition(".")
    return namespace or _DEFAULT_NAMESPACE, name


def column_ids_of(table: TableSchema) -> dict[str, str]:
    origins = {name: min(each) for name, each in table.origins.items() if len(each) == 1}
    ids = {name: table.column_ids.get(origin, ()) for name, origin in origins.items()}
    return {name: each[0] for name, each in ids.items() if len(each) == 1}
