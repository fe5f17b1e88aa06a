"""What a table and its columns are called in the mirror, and which names a database cannot hold."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal

from rowtailor.connectors.mirror.modes import Mode
from rowtailor.diagnostics import Code, RowtailorError
from rowtailor.events.table import TableSchema

Dialect = Literal["sqlite", "duckdb", "postgresql", "mysql"]

OWN_PREFIX = "_rowtailor_"
ROW_INDEX_PREFIX = f"{OWN_PREFIX}rows_"
_RENAME = "Rename it with a RenameFields step, or exclude it."
_MOST_COLUMNS = {"sqlite": 2000, "postgresql": 1600, "mysql": 1017}
_SYSTEM_COLUMNS = {
    "postgresql": ("tableoid", "ctid", "xmin", "xmax", "cmin", "cmax"),
    "mysql": ("db_row_id", "db_trx_id", "db_roll_ptr", "fts_doc_id"),
}


class MirrorError(RowtailorError):
    """The mirror cannot take a table as it now is. No single event is to blame."""

    def __init__(self, message: str, fix: str, code: Code = Code.SINK_MISFIT) -> None:
        super().__init__(message, fix)
        self.code = code


def subject_of(table: TableSchema) -> str:
    return table.destination if table.is_shared else table.name or table.destination


@dataclass(frozen=True, slots=True)
class Naming:
    dialect: Dialect | None
    """None while the URL is an unread secret."""
    names: Mapping[str, str]
    schema: str | None = None
    mode: Mode = field(default_factory=Mode)
    """The spec's. Its columns take some names."""

    def fold(self, name: str) -> str:
        """Names that the database takes for one fold to one text."""
        return name if self.dialect in ("postgresql", None) else name.lower()

    def entry_for(self, table: TableSchema, bare_name: str | None = None) -> str | None:
        """The entry of `names` that is meant for a table."""
        spellings = (table.destination, subject_of(table), bare_name or bare_name_of(table))
        return next((spelling for spelling in spellings if spelling in self.names), None)

    def table_name(self, table: TableSchema, bare_name: str | None = None) -> str:
        """`bare_name` is the table's name without its schema, where the dots do not tell."""
        entry = self.entry_for(table, bare_name)
        name = bare_name or bare_name_of(table) if entry is None else self._chosen_name(entry)
        is_reserved = name.lower().startswith(OWN_PREFIX) or (
            self.dialect == "sqlite" and name.lower().startswith("sqlite_")
        )
        if flaw := "is reserved" if is_reserved else self.flaw_of(name):
            raise MirrorError(
                f'The mirror\'s name for {subject_of(table)}, "{name}", {flaw}.',
                f"Choose another under `sink`: names: {{{subject_of(table)}: other_name}}",
            )
        return name

    def _chosen_name(self, entry: str) -> str:
        name = self.names[entry]
        if len(name) > 2 and name[0] == name[-1] == '"' and '"' not in name[1:-1]:
            return name[1:-1]
        schema, dot, table = name.rpartition(".")
        if not dot or schema == self.schema or self.dialect is None:
            return table
        fix = f"Write `schema: {schema}` under `sink`, for all tables"
        if self.dialect == "sqlite":
            fix = "Leave the schema out, since SQLite has none"
        raise MirrorError(
            f'"{name}" under `names` names a schema, and it is not the mirror\'s.',
            f"{fix}. For a table with a dot in its name, write '\"{name}\"'.",
        )

    def require_columns(self, table: TableSchema, names: Collection[str]) -> None:
        if len(names) > (most := _MOST_COLUMNS.get(str(self.dialect), len(names))):
            raise MirrorError(
                f"{subject_of(table)} has {len(names):,} columns, and a mirror in {self.dialect}"
                f" takes {most:,}.",
                "List some under `columns.exclude`.",
            )
        self._require_mode_fits(table, names)
        seen: dict[str, str] = {}
        for name in names:
            is_reserved = self.fold(name) in _SYSTEM_COLUMNS.get(str(self.dialect), ())
            if flaw := f"is reserved in {self.dialect}" if is_reserved else self.flaw_of(name):
                raise MirrorError(f'The name of "{name}" in {subject_of(table)} {flaw}.', _RENAME)
            if (first := seen.setdefault(self.fold(name), name)) != name:
                raise MirrorError(
                    f'"{first}" and "{name}" of {subject_of(table)} would be one column in'
                    f" {self.dialect}, which ignores case.",
                    _RENAME,
                    Code.SINK_NAME_CLASH,
                )

    def _require_mode_fits(self, table: TableSchema, names: Collection[str]) -> None:
        subject = subject_of(table)
        if self.mode.keeps_rows and table.key is None:
            raise key_needed(subject, self.mode)
        for name in (each for each in names if self.fold(each) in self.mode.columns):
            is_key = table.key is not None and name in table.key.fields
            raise MirrorError(
                f'{subject} has a column "{name}", and the mirror needs that name for'
                f" `{self.mode.option_for(self.fold(name))}`.",
                "Choose another key under `keys`, and rename the field." if is_key else _RENAME,
            )

    def flaw_of(self, name: str) -> str | None:
        if not name or "\0" in name:
            return "is empty or holds a NUL"
        # PostgreSQL would cut it short without a word.
        if self.dialect == "postgresql" and len(name.encode()) > 63:
            return "is longer than PostgreSQL's 63 bytes"
        if self.dialect == "mysql" and (len(name) > 64 or name[-1] == " " or max(name) > "\uffff"):
            return "is not one that MySQL takes: 64 characters, no emoji and no space at the end"
        return None


def name_clash(name: str, first: str, second: str, otherwise: str = "") -> MirrorError:
    return MirrorError(
        f'{first} and {second} would both be the table "{name}" in the mirror.',
        f"Tell them apart under `sink`: names: {{{second}: other_name}}{otherwise}",
        Code.SINK_NAME_CLASH,
    )


def key_needed(subject: str, mode: Mode) -> MirrorError:
    return MirrorError(
        f"{subject} has no key, so `mode: {mode.name}` cannot tell which row a change is about.",
        "Name its key under `keys`, or leave the table out of this sink.",
    )


def bare_name_of(table: TableSchema) -> str:
    if table.routing:
        return table.routing.table
    return table.name.split(".", 1)[-1] or table.destination
