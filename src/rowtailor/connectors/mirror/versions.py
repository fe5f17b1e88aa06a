"""Reads and writes the versions of rows in a history table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import msgspec

from rowtailor.connectors.mirror.append import FOLLOWS, append_versions
from rowtailor.connectors.mirror.commits import now, parse_time, time_writer
from rowtailor.connectors.mirror.modes import STAMP, TIME, VALID_FROM, VALID_TO
from rowtailor.connectors.mirror.stamps import CLOSED, SEALED, Stamp
from rowtailor.connectors.mirror.structure import Structure
from rowtailor.connectors.mirror.types import Table
from rowtailor.connectors.mirror.values import SqlRow


class Version(msgspec.Struct, gc=False):
    key: SqlRow
    start: int
    end: int | None
    stamp: Stamp
    values: SqlRow | None = None
    """None for one that is stored."""
    role: int = FOLLOWS
    """For `append`."""


class Versions:
    def __init__(self, structure: Structure, table: Table) -> None:
        self._database, self._mode, self._table = structure.database, structure.mode, table
        self._stored = stored = structure.mode.all_rows(table)
        self._by_start = replace(
            stored, columns={n: stored.columns[n] for n in (*stored.key, *table.other_columns)}
        )
        self._write_time = time_writer(structure.database)

    def latest(self, keys: Sequence[SqlRow]) -> dict[SqlRow, Version]:
        """The last version of each of these rows that has one, be it current or not."""
        if not keys:
            return {}
        database, found = self._database, {}
        times = [database._as_sql_value(f"t.{name}", TIME) for name in (VALID_FROM, VALID_TO)]
        selected = ", ".join(["s.n", *times, f"t.{STAMP}"])
        for number, start, end, text in database.select_last(
            replace(self._table, end=""), VALID_FROM, selected, keys
        ):
            key, stamp = keys[int(number)], Stamp.parse(text)
            if end and stamp.effect != CLOSED:  # A sweep or a repair has ended it.
                stamp.effect = SEALED
            found[key] = Version(key, parse_time(start), end and parse_time(end), stamp)
        return found

    def holding(self, candidates: Sequence[tuple[Version, SqlRow]]) -> set[SqlRow]:
        """The keys of those stored versions that have the values beside them."""
        if not candidates:
            return set()
        database, table, write = self._database, self._by_start, self._write_time
        rows = [(*v.key, write(v.start), *values, n) for n, (v, values) in enumerate(candidates)]
        stage = database._stage(table, list(table.columns), rows, is_numbered=True)
        tests = (database.equals(table, name) for name in table.other_columns)
        found = database.run(
            f"SELECT s.n FROM {stage} AS s {database.ordered_join} {database.quote(table.name)}"
            f" AS t ON {' AND '.join([database._keys_match(table), *tests])}"
        )
        return {candidates[int(number)][0].key for (number,) in found}

    def delete(self, versions: Sequence[Version]) -> None:
        keys = [(*each.key, self._write_time(each.start)) for each in versions]
        self._database.delete(self._stored, keys)

    def write(self, changed: Mapping[SqlRow, Version], new: Sequence[Version]) -> None:
        """The `changed` ones are stored, and have got another end or stamp."""
        database, table, write = self._database, self._stored, self._write_time
        synced = [write(now())] if self._mode.has_synced_at else []
        if changed:
            rows = [
                (*v.key, write(v.start), v.end and write(v.end), v.stamp.to_text(v.end), *synced)
                for v in changed.values()
            ]
            database.update(table, [*self._table.key, *self._mode.columns], rows)
        if new:
            database.loader(table, [row[:-1] for row in self._to_rows(new)])()

    def append(self, new: Sequence[Version]) -> None:
        """In place of all the other methods, where `append.py` can do their work."""
        if new:
            append_versions(self._database, self._table, self._stored, self._to_rows(new))

    def _to_rows(self, versions: Sequence[Version]) -> list[SqlRow]:
        write, nulls = self._write_time, (None,) * len(self._table.other_columns)
        synced = (write(now()),) if self._mode.has_synced_at else ()
        return [
            v.key
            + (v.values or nulls)
            + (write(v.start), v.end and write(v.end), v.stamp.to_text(v.end), *synced, v.role)
            for v in versions
        ]
