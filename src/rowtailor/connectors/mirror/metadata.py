"""The sink's own two tables: the state of each mirrored table, and marks of applied events."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import msgspec

from rowtailor.compiler.kernels import with_names
from rowtailor.connectors.event_ids import to_id
from rowtailor.connectors.mirror.database import MOST_BYTES_READ, Database
from rowtailor.connectors.mirror.identity import TableIdentity
from rowtailor.connectors.mirror.lineage import Lineage
from rowtailor.connectors.mirror.modes import Mode, ModeName
from rowtailor.connectors.mirror.naming import OWN_PREFIX
from rowtailor.connectors.mirror.stamps import Pass
from rowtailor.connectors.mirror.types import TEXT, ColumnType, Table
from rowtailor.connectors.mirror.values import SqlValue
from rowtailor.diagnostics import RowtailorError
from rowtailor.events.arrays import to_struct, to_values
from rowtailor.events.batch import RecordBatch
from rowtailor.events.event import Json
from rowtailor.events.jsontext import ENCODER

FORMAT = 2
"""Format 2 adds a table's name, owner, tag, lineage, identity, sweep, parts and mode."""
_KEPT_S = 24 * 3600
_PRUNED_EVERY_S = 3600
# The parts of `source` that say where a change is in the log, the same on every reading.
_POSITION = ("ts_ms", "lsn", "file", "pos", "row", "scn", "change_lsn")

_NUMBER = ColumnType("integer", 64)
TABLES = Table(f"{OWN_PREFIX}tables", ("name",), {"name": TEXT, "format": _NUMBER, "layout": TEXT})
MARKS = Table(f"{OWN_PREFIX}marks", ("mark",), {"mark": TEXT, "made_at": _NUMBER, "cells": TEXT})

Values = Mapping[str, SqlValue]


class Owner(msgspec.Struct, frozen=True):
    pipeline: str
    environment: str | None
    source: str | None
    """None if the table was made while the source could not be asked."""

    def __str__(self) -> str:
        environment = (
            f'the environment "{self.environment}"' if self.environment else "no environment"
        )
        return f'the pipeline "{self.pipeline}" ({environment}, source {self.source or "unknown"})'


class SweepState(msgspec.Struct, omit_defaults=True):
    id: str
    is_due: bool = False
    """Whether the snapshot has ended."""
    removes: bool = False
    """Otherwise the stale rows are only counted, as part of the snapshot may have been missed."""
    found: int = 0
    condition: str = "true"
    """Which rows the snapshot is about, in SQL."""


class Part(msgspec.Struct, omit_defaults=True):
    """The rows that one of the source's tables has in a table, after Merge or Route."""

    tag: tuple[str, str | int] | None = None
    """Merge's field and its value. Without one, all rows are this table's."""
    sweep: SweepState | None = None
    """Set during a snapshot of it, with the id of the table's own."""


class TableState(msgspec.Struct, omit_defaults=True):
    """What the sink knows of one table of the mirror."""

    destination: str
    epoch: str
    """Part of every mark. A new one voids the old marks, when the table starts empty again."""
    key: tuple[str, ...] = ()
    columns: dict[str, ColumnType] = {}
    widened_from: dict[str, ColumnType] = {}
    """The earlier types of the columns whose widening a crash may have cut short."""
    snapshot: Literal["whole", "partial"] | None = None
    """A snapshot is under way. It is `partial` where we may not see all of its rows."""
    sweep: SweepState | None = None
    """Set from when a snapshot begins in a table with rows, until its stale rows are gone."""
    has_only_first_row: bool = False
    """Whether that snapshot has brought nothing but a row that is marked `first`."""
    is_told_of_snapshots: bool = False
    """Whether the source announces its snapshots. If so, `source.snapshot` is ignored."""
    is_outgrown: bool = False
    """Whether the pipeline has stopped at a schema change that the table cannot take."""
    name: str = ""
    """As it is spelled. The key of its row in `TABLES` may be in lower case."""
    owner: Owner | None = None
    tag: str = ""
    """As `Table.tag`. Empty for a table that the user made, and in format 1."""
    is_beside_source: bool = False
    """Whether the mirror was in the source's own database when the source was last asked."""
    lineage: Lineage = msgspec.field(default_factory=Lineage)
    identity: TableIdentity | None = None
    """None where the source has no ids."""
    needs_snapshot: bool = False
    """Whether its rows are out of date, until a snapshot begins."""
    has_lost_column: bool = False
    """Whether a column that someone dropped was made again, until that is reported as a loss."""
    renaming: tuple[str, str] | None = None
    """The old and the new name of a column whose rename a crash may have cut short."""
    moving_to: str = ""
    """The same for the table's own name."""
    parts: dict[str, Part] = {}
    """By the source's name for each. Empty if the table mirrors just one, with all its rows."""
    mode: ModeName = "current"
    has_synced_at: bool = False
    truncates: dict[str, str] = {}
    """In a history, the stamp of the last truncate: by part, or else under an empty name."""

    def to_table(self) -> Table:
        return Mode(self.mode).current_rows(Table(self.name, self.key, self.columns))

    def is_filling(self, column: str) -> bool:
        """Whether this column was made, and is not left over from one that the source dropped."""
        known = self.identity.columns.get(column) if self.identity else None
        return column in self.columns and bool(known.digest if known else self.parts)


class _SavedValues(msgspec.Struct, omit_defaults=True):
    plain: dict[str, str | int | float | bool | None] = {}
    binary: dict[str, bytes] = {}
    table: str = ""
    """Empty in format 1."""


class Metadata:
    """A mark records that an event was applied. Only events that must not be repeated get one."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._prune_at = 0.0
        self._is_format_checked = False
        self.notes_rows = False
        """Whether writes keep the marks that show an emptied table."""
        self.ends_with_row: dict[str, tuple[str, bool]] | None = None
        """Among several workers: each written table's name, and if its last change left a row."""
        self.this_pass = Pass()
        self.may_need_compacting = False
        """Whether a state that asks for it has been read or saved, since this was last cleared."""

    @property
    def is_prepared(self) -> bool:
        return bool(self._prune_at)

    def forget(self) -> None:
        """The sink's own tables may be gone."""
        self._prune_at = 0.0

    def prepare(self) -> None:
        """Call this outside a transaction, before anything is written."""
        database = self._database
        if time.monotonic() < self._prune_at:
            return
        with database.transaction(changes_tables=True):
            database.create_schema()
            for table in (TABLES, MARKS):
                if database.find(table.name) is None:
                    database.create(table)
            self._prune()
        self._prune_at = time.monotonic() + _PRUNED_EVERY_S

    def _prune(self) -> None:
        """Age is counted from the newest mark, so a pipeline may be stopped for long."""
        ((newest,),) = self._database.run(f"SELECT max(made_at) FROM {MARKS.name}")
        if newest is not None:
            self._database.run(f"DELETE FROM {MARKS.name} WHERE made_at < {int(newest) - _KEPT_S}")

    def state(self, name: str) -> TableState | None:
        return self._read(f"name = {self._database.literal(name)}").get(name)

    def states(self) -> dict[str, TableState]:
        return self._read("true")

    def _read(self, condition: str) -> dict[str, TableState]:
        """It needs no `prepare`, and writes nothing."""
        database = self._database
        if not self.is_prepared and database.find(TABLES.name) is None:
            return {}
        if not self._is_format_checked:  # This reads the whole table, so it is done once.
            condition += f" OR format > {FORMAT}"
        rows = database.run(f"SELECT name, format, layout FROM {TABLES.name} WHERE {condition}")
        if any(int(format_) > FORMAT for _, format_, _ in rows):
            raise RowtailorError(
                f"The mirror in {database.title} was written by a newer Rowtailor.",
                "Upgrade Rowtailor, or mirror into another database.",
            )
        self._is_format_checked = True
        states = {name: msgspec.json.decode(text, type=TableState) for name, _, text in rows}
        self.may_need_compacting |= any(each.lineage.needs_compacting for each in states.values())
        return states

    def save(self, name: str, state: TableState) -> None:
        self.may_need_compacting |= state.lineage.needs_compacting
        row = (name, FORMAT, ENCODER.encode(state).decode())
        self._database.upsert(TABLES, list(TABLES.columns), [row])
        self.forget_recent_rows(name)

    def delete(self, name: str) -> None:
        self._database.delete(TABLES, [(name,)])
        self.forget_recent_rows(name)

    def forget_recent_rows(self, name: str) -> None:
        """Call it when a table's rows change other than by their own events."""
        self._database.send(f"DELETE FROM {MARKS.name} WHERE mark = '{recent_mark_of(name)}'")

    def read_marks(self, marks: Iterable[str]) -> dict[str, Values]:
        rows = self._database.fetch(MARKS, ["cells"], [(mark,) for mark in dict.fromkeys(marks)])
        return {mark: _parse_values(text) for (mark,), (text,) in rows.items()}

    def save_marks(self, marks: Mapping[str, Values], table: str = "") -> None:
        now = int(time.time())
        rows = [(mark, now, _to_text(values, table)) for mark, values in marks.items()]
        if rows:
            self._database.upsert(MARKS, list(MARKS.columns), rows)

    def rename_values(
        self, table: str, columns: Mapping[str, str | None], new_table: str = ""
    ) -> None:
        """Rename columns in the values that are kept for rows whose key changed. None drops one."""
        database = self._database
        query = f"SELECT mark FROM {MARKS.name} WHERE cells IS NOT NULL AND made_at IS NOT NULL"
        if not (marks := database.run(query)):
            return
        step = max(1, MOST_BYTES_READ // database.largest_row(MARKS, ["cells"], marks))
        for start in range(0, len(marks), step):
            changed, page = [], marks[start : start + step]
            for (mark,), (text,) in database.fetch(MARKS, ["cells"], page).items():
                saved = msgspec.json.decode(text, type=_SavedValues)
                values = saved.plain | saved.binary
                is_moved = new_table and saved.table == table
                if is_moved or (saved.table in (table, "") and values.keys() & columns):
                    owner = new_table if is_moved else saved.table
                    changed.append((mark, _to_text(with_names(values, columns), owner)))
            if changed:
                database.update(MARKS, ["mark", "cells"], changed)


def seen_name_of(folded_name: str) -> str:
    """The table that lists the keys which have been written since a snapshot began."""
    return f"{OWN_PREFIX}seen_{to_mark(folded_name)[:16]}"


def stale_name_of(folded_name: str) -> str:
    """In format 1, the table that listed the keys which a snapshot had not yet brought."""
    return f"{OWN_PREFIX}stale_{to_mark(folded_name)[:16]}"


def recent_mark_of(folded_name: str) -> str:
    """The mark that holds the digests of a table's recent rows."""
    return to_mark("recent", folded_name)


def to_mark(*parts: Json) -> str:
    return to_id(ENCODER.encode(parts))


def positions_of(records: RecordBatch) -> list[Json]:
    """What tells each change from others like it. Nothing is ever ordered by it."""
    positions = zip(*(source_field(records, name) for name in _POSITION), strict=True)
    places = records.places or [None] * len(records)
    return [each if any(each) else place for each, place in zip(positions, places, strict=True)]


def source_field(records: RecordBatch, name: str) -> Sequence[Json]:
    return to_values(to_struct(records.metadata.field("source")).field(name))


def _to_text(values: Values, table: str) -> str | None:
    if not values:
        return None
    binary = {name: value for name, value in values.items() if type(value) is bytes}
    plain = {name: value for name, value in values.items() if name not in binary}
    return ENCODER.encode(_SavedValues(plain, binary, table)).decode()


def _parse_values(text: str | None) -> Values:
    if text is None:
        return {}
    kept = msgspec.json.decode(text, type=_SavedValues)
    return kept.plain | kept.binary
