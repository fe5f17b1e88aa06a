"""Removes the rows that a snapshot has not brought, a range of keys at a time.

From a snapshot's beginning until its sweep is done, the key of each row that is written is noted in
a table. So no step reads the whole mirror, and changes can be written between the steps.
"""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from uuid import uuid4

from rowtailor.connectors.mirror.metadata import SweepState, to_mark
from rowtailor.connectors.mirror.progress import note_removal
from rowtailor.connectors.mirror.removal import remove_rows
from rowtailor.connectors.mirror.structure import Structure
from rowtailor.connectors.mirror.types import TEXT, Table
from rowtailor.connectors.mirror.values import SqlRow, SqlValue

log = logging.getLogger(__name__)

ROWS_PER_RANGE = 10_000


class Sweep:
    """Only `note` and `unseen` may run in a transaction that changes no table."""

    def __init__(self, structure: Structure) -> None:
        self._structure, self._database = structure, structure.database
        self.read_at: int | None = None
        """When the snapshot's last row was read, if that is known. The stale rows went by then."""

    @property
    def is_due(self) -> bool:
        sweep = self._structure.state.sweep
        return sweep is not None and sweep.is_due

    def begin(self) -> None:
        """The caller saves the state."""
        structure = self._structure
        structure.drop_key_lists()
        table = structure.keys_only
        if structure.exists and table.key and self._database.has_rows(table.name):
            self._create_list()

    def upgrade(self) -> None:
        """Format 1 listed the keys that a snapshot had not brought yet."""
        structure, database = self._structure, self._database
        is_of_format_1 = structure.state.snapshot and not structure.state.sweep
        if not (is_of_format_1 and structure.exists and database.has_table(structure.stale_name)):
            return
        database.drop(structure.seen_name)
        self._create_list()
        table = structure.keys_only
        database.run(
            f"INSERT INTO {database.quote(structure.seen_name)}"
            f" {database.select_keys(table.key, table.name)}"
            f" WHERE {self.is_not_in(structure.stale_name)}"
        )
        structure.save()
        database.drop(structure.stale_name)

    def _create_list(self) -> None:
        structure = self._structure
        self._database.create_key_list(structure.keys_only, structure.seen_name)
        structure.state.sweep, structure.has_seen_table = SweepState(uuid4().hex), True

    def note(self, table: Table, keys: Sequence[SqlRow]) -> None:
        if keys:
            seen = replace(table, name=self._structure.seen_name)
            self._database.upsert(seen, table.key, list(dict.fromkeys(keys)))

    def unseen(self, table: Table, keys: Sequence[SqlRow]) -> set[SqlRow]:
        seen = replace(table, name=self._structure.seen_name, end="")
        return set(keys).difference(self._database.fetch(seen, (), keys))

    def step(self, until_s: float = 0) -> None:
        """Sweep one range, and more until that moment. Does nothing unless a sweep is due."""
        structure = self._structure
        if (sweep := structure.state.sweep) is None or not sweep.is_due:
            return
        key = structure.keys_only.key
        # Widening a key can change its order. The place is in a mark, where hiding rules find it.
        mark = to_mark(sweep.id, *map(structure.sql_type, key))
        saved = structure.metadata.read_marks([mark]).get(mark, {})
        after = tuple(saved[name] for name in key) if saved.keys() >= set(key) else None
        while structure.has_seen_table and (after := self._sweep_range(sweep, after)):
            if time.monotonic() >= until_s:
                place = dict(zip(key, after, strict=True))
                structure.metadata.save_marks({mark: place}, structure.name)
                structure.save()
                return
        if saved:
            structure.metadata.save_marks({mark: {}})
        self.finish(is_whole=sweep.removes)

    def finish(self, *, is_whole: bool) -> None:
        structure = self._structure
        sweep, lineage = structure.state.sweep, structure.state.lineage
        if sweep and sweep.found and sweep.removes:
            log.info("Removed %d stale rows from the mirror of %s.", sweep.found, structure.subject)
        elif sweep and sweep.found:
            log.warning(
                "%d rows in the mirror of %s may be stale: a snapshot has ended without them. They"
                " stay, as part of it may not have been seen. The other rows' keys are in %s.",
                *(sweep.found, structure.subject, structure.seen_name),
            )
        if lineage.is_refilling and is_whole:
            # The values that the snapshot overwrote may still be in free pages.
            lineage.awaits_snapshot = lineage.is_refilling = lineage.has_lost_values = False
            lineage.needs_compacting = True
        structure.state.sweep, structure.has_seen_table = None, False
        structure.save()
        if sweep and is_whole:
            self._database.drop(structure.seen_name)

    def _sweep_range(self, sweep: SweepState, after: SqlRow | None) -> SqlRow | None:
        """Gives the range's last key, or None at the table's end."""
        database, table = self._database, self._structure.keys_only
        name, seen = database.quote(table.name), self._structure.seen_name
        key = [f"{name}.{database.quote(each)}" for each in table.key]
        values = ", ".join(database._as_sql_value(each, TEXT) for each in key)
        found = database.run(
            f"SELECT {values} FROM {name}"
            f" WHERE {self._is_within(table.name, after, None)}"
            f" ORDER BY {', '.join(key)} LIMIT 1 OFFSET {ROWS_PER_RANGE - 1}"
        )
        last = tuple(found[0]) if found else None
        # DuckDB joins by hashing, and would read the whole list for each range.
        among = self._is_within(seen, after, last) if database.dialect == "duckdb" else "true"
        is_stale = f"{self._is_within(table.name, after, last)} AND {self.is_not_in(seen, among)}"
        is_stale += f" AND ({sweep.condition}) AND {table.is_current()}"
        stale = int(database.run(f"SELECT count(*) FROM {name} WHERE {is_stale}")[0][0])
        if stale and sweep.removes:
            remove_rows(self._structure, is_stale, self.read_at)
            note_removal(self._structure)
        sweep.found += stale
        return last

    def is_not_in(self, key_list: str, among: str = "true") -> str:
        quote, table = self._database.quote, self._structure.keys_only
        listed, name = quote(key_list), quote(table.name)
        match = " AND ".join(f"{listed}.{each} = {name}.{each}" for each in map(quote, table.key))
        return f"NOT EXISTS (SELECT 1 FROM {listed} WHERE {match} AND {among})"

    def _is_within(self, table: str, after: SqlRow | None, last: SqlRow | None) -> str:
        quote = self._database.quote
        key = [f"{quote(table)}.{quote(each)}" for each in self._structure.keys_only.key]
        bounds = ((operator, row) for operator, row in ((">", after), ("<=", last)) if row)
        tests = (self._compare(key, sign, list(map(self._to_sql, row))) for sign, row in bounds)
        return " AND ".join(tests) or "true"

    def _compare(self, key: Sequence[str], operator: str, values: Sequence[str]) -> str:
        if len(key) == 1 or self._database.dialect in ("postgresql", "sqlite"):
            return f"({', '.join(key)}) {operator} ({', '.join(values)})"
        # The other two would read the whole table to compare rows.
        column, sign, value = key[0], operator[0], values[0]
        on_a_tie = f"{column} = {value} AND {self._compare(key[1:], operator, values[1:])}"
        return f"{column} {sign}= {value} AND ({column} {sign} {value} OR ({on_a_tie}))"

    def _to_sql(self, value: SqlValue) -> str:
        """A key can hold values that no other statement has to spell."""
        literal, dialect = self._database.literal, self._database.dialect
        if isinstance(value, bytes):
            return f"x'{value.hex()}'"
        if isinstance(value, float) and math.isinf(value):
            return "9e999" if value > 0 else "-9e999"
        if isinstance(value, str) and dialect in ("sqlite", "duckdb"):
            nul = " || char(0) || " if dialect == "sqlite" else " || chr(0) || "
            return nul.join(map(literal, value.split("\0")))
        return "NULL" if value is None else literal(value)
