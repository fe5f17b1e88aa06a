"""What a mirror keeps of a row that changes or goes, and the columns that it adds for that."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from rowtailor.connectors.mirror.types import TEXT, ColumnType, Table

ModeName = Literal["current", "soft_delete", "history"]

DELETED_AT, SYNCED_AT = "_deleted_at", "_synced_at"
VALID_FROM, VALID_TO, STAMP = "_valid_from", "_valid_to", "_rowtailor_stamp"
TIME = ColumnType("timestamptz")

_COLUMNS: Mapping[ModeName, Mapping[str, ColumnType]] = {
    "current": {},
    "soft_delete": {DELETED_AT: TIME},
    "history": {VALID_FROM: TIME, VALID_TO: TIME, STAMP: TEXT},
}
_ENDS = {"soft_delete": DELETED_AT, "history": VALID_TO}


@dataclass(frozen=True, slots=True)
class Mode:
    name: ModeName = "current"
    has_synced_at: bool = False

    @property
    def keeps_rows(self) -> bool:
        """Whether the mirror holds values that no snapshot can bring again."""
        return self.name != "current"

    @property
    def is_history(self) -> bool:
        return self.name == "history"

    @property
    def columns(self) -> Mapping[str, ColumnType]:
        return {**_COLUMNS[self.name], **({SYNCED_AT: TIME} if self.has_synced_at else {})}

    def current_rows(self, table: Table) -> Table:
        """The table as it is compared with the source: one row for each key."""
        return replace(table, end=_ENDS.get(self.name, ""), has_versions=self.is_history)

    def all_rows(self, table: Table) -> Table:
        """The table as it is stored, with the mode's columns last."""
        key = (*table.key, VALID_FROM) if self.is_history else table.key
        columns = {**table.columns, **self.columns}
        return replace(table, key=key, columns=columns, end="", has_versions=self.is_history)

    def option_for(self, column: str) -> str:
        """The line of the spec that asks for one of `columns`."""
        return "synced_at: true" if column == SYNCED_AT else f"mode: {self.name}"
