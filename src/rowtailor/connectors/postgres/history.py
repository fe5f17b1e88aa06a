"""The names that tables and columns have had. A table is known by its OID, a column by its number.

The catalog has only the current names, while each change in the stream has the names of its time.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from math import inf
from typing import Any
from zlib import crc32

import msgspec

from rowtailor.capture.state import PipelineState
from rowtailor.connectors.postgres.alignment import Candidate, Numbers, align
from rowtailor.connectors.postgres.connection import Connection, fetch_value
from rowtailor.connectors.postgres.definitions import FIRST_USER_OID
from rowtailor.connectors.postgres.mapping import CatalogColumn
from rowtailor.connectors.postgres.replication import log_end
from rowtailor.diagnostics import Outage
from rowtailor.events.source_identity import read_postgres_id
from rowtailor.events.table import TableSchema

_FILE, _VERSION = "columns.json", 1
_COMMIT_TIMEOUT_S = 5

# A column's row was last written by the transaction that altered or dropped it.
_COLUMNS = """
    SELECT c.oid, n.nspname || '.' || c.relname, attnum, attname::text, attisdropped,
           attgenerated <> '', a.xmin::text::bigint
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_attribute a ON attrelid = c.oid AND attnum > 0
    WHERE c.oid = ANY (%s::oid[]) ORDER BY attnum
"""
_IS_ALTERING = """
    SELECT EXISTS (
        SELECT FROM pg_locks own JOIN pg_locks held USING (virtualtransaction)
        WHERE own.transactionid::text = %s AND own.granted AND own.mode = 'ExclusiveLock'
            AND held.relation = %s::oid AND held.mode = 'AccessExclusiveLock'
    )
"""
_IN_PARTITIONS = """
    SELECT c.oid, attname::text, attrelid, attnum
    FROM pg_class c, pg_partition_tree(c.oid) JOIN pg_attribute ON attrelid = relid
    WHERE c.oid = ANY (%s::oid[]) AND c.relkind = 'p' AND level > 0
        AND attnum > 0 AND NOT attisdropped
"""
_PARENTS = """
    WITH RECURSIVE parents AS (
        SELECT inhrelid AS child, inhparent FROM pg_inherits WHERE inhrelid = ANY (%s::oid[])
        UNION SELECT child, i.inhparent FROM parents p JOIN pg_inherits i ON inhrelid = p.inhparent
    )
    SELECT child, n.nspname || '.' || c.relname
    FROM parents JOIN pg_class c ON c.oid = inhparent JOIN pg_namespace n ON n.oid = relnamespace
"""


class _Column(msgspec.Struct, omit_defaults=True):
    names: list[str]
    """Oldest first. Empty if the column was added and dropped between two reads of the catalog."""
    added_by_lsn: int
    dropped_by_lsn: int | None = None
    dropped_by_xid: int | None = None
    is_generated: bool = False
    altered_by_xid: int = 0
    altered_by_lsn: int = 0


class _Table(msgspec.Struct, omit_defaults=True):
    names: list[str] = []
    renamed_by_lsn: int = 0
    is_dropped: bool = False
    columns: dict[int, _Column] = {}


class _Stored(msgspec.Struct):
    version: int
    database: str
    tables: dict[int, _Table] = {}
    types: dict[int, CatalogColumn] = {}
    """The users' own types by OID. A dropped one's last events still need it."""


class History:
    def __init__(self, connection: Connection, state: PipelineState) -> None:
        self._connection, self._state = connection, state
        id_ = read_postgres_id(lambda query: connection.execute(query.encode()).fetchall())
        database = f"{id_.database} {id_.server or 0}"
        stored = state.read_file(_FILE, _Stored, _VERSION)
        is_ours = stored is not None and stored.database == database
        self._stored = stored if stored and is_ours else _Stored(_VERSION, database)
        self._tables = self._stored.tables
        self._prefix = f"{crc32(database.encode()):08x}"
        self._is_unsaved = False

    def save(self) -> None:
        if self._is_unsaved:
            self._state.write_file(_FILE, msgspec.json.encode(self._stored))
            self._is_unsaved = False

    def note_types(self, columns: Iterable[CatalogColumn]) -> None:
        for column in {c.type_oid: c for c in columns if c.type_oid >= FIRST_USER_OID}.values():
            type_ = replace(column, table_oid=0, name="", is_nullable=True, default_sql=None)
            if self._stored.types.get(column.type_oid) != type_:
                self._stored.types[column.type_oid], self._is_unsaved = type_, True

    def with_known_type(self, column: CatalogColumn) -> CatalogColumn:
        """Describe a column whose type has been dropped as it was when that was last seen."""
        if column.type_name or (known := self._stored.types.get(column.type_oid)) is None:
            return column
        return replace(known, table_oid=column.table_oid, name=column.name, generated="")

    def name_of(self, oid: int) -> str | None:
        return self._tables[oid].names[-1] if oid in self._tables else None

    def column_names(self, oid: int) -> list[tuple[str | None, list[str]]]:
        """For each column: its current name, or None if it is dropped, and all of its names."""
        columns = self._tables.get(oid, _Table()).columns.values()
        return [(None if c.dropped_by_lsn else c.names[-1], c.names) for c in columns]

    def refresh(self, oids: Collection[int]) -> None:
        """Update the history with what the catalog now says about these tables."""
        rows = self._connection.execute(_COLUMNS, [list(oids)]).fetchall()
        # Read second, so that all changes which the catalog shows were committed before it.
        lsn = log_end(self._connection)
        for oid, table_name, number, name, is_dropped, is_generated, xid in rows:
            table = self._tables.setdefault(oid, _Table())
            if self._rename(table.names, table_name) and len(table.names) > 1:
                table.renamed_by_lsn = lsn
            column = table.columns.setdefault(number, _Column([], lsn, is_generated=is_generated))
            if is_dropped:
                self._drop(column, lsn, xid)
            else:
                self._rename(column.names, name)
                if column.altered_by_xid != xid or column.dropped_by_lsn:
                    # A restore of the server can bring a dropped column back.
                    column.dropped_by_lsn = column.dropped_by_xid = None
                    column.altered_by_xid, column.altered_by_lsn, self._is_unsaved = xid, lsn, True
        counts = Counter(row[0] for row in rows)
        for oid, count in counts.items():
            self._tables[oid].is_dropped = False
            columns = self._tables[oid].columns
            for number in [each for each in columns if each > count]:
                del columns[number]  # It was added after the point that a restore went back to.
        for oid in self._tables.keys() & set(oids) - counts.keys():
            self._tables[oid].is_dropped = True
            for column in self._tables[oid].columns.values():
                self._drop(column, lsn, None)

    def _rename(self, names: list[str], name: str) -> bool:
        if is_new := names[-1:] != [name]:
            names[:] = [*(each for each in names if each != name), name]
            self._is_unsaved = True
        return is_new

    def _drop(self, column: _Column, lsn: int, xid: int | None) -> None:
        if column.dropped_by_lsn is None:
            column.dropped_by_lsn, column.dropped_by_xid, self._is_unsaved = lsn, xid, True

    def of_catalog(self, schemas: dict[int, TableSchema]) -> list[TableSchema]:
        """Add ids and former names to the current schemas, which are given by OID."""
        self.refresh(schemas)
        oids = [list(schemas)]
        in_partitions: dict[tuple[int, str], list[str]] = defaultdict(list)
        for oid, name, partition, number in self._connection.execute(_IN_PARTITIONS, oids):
            in_partitions[oid, name].append(self._id(partition, number))
        parents: dict[int, list[str]] = defaultdict(list)
        for oid, name in self._connection.execute(_PARENTS, oids):
            parents[oid].append(name)

        def described(oid: int, schema: TableSchema) -> TableSchema:
            table = self._tables.get(oid, _Table())
            live = {n: c.names for n, c in table.columns.items() if c.dropped_by_lsn is None}
            return replace(
                schema,
                table_id=self._id(oid),
                column_ids={
                    name: (self._id(oid, number), *in_partitions.get((oid, name), ()))
                    for number, (*_, name) in live.items()
                },
                column_versions={live[n][-1]: table.columns[n].altered_by_xid for n in live},
                former_names=tuple(table.names[:-1]),
                former_column_names={name: (*old,) for *old, name in live.values() if old},
                parent_names=tuple(parents.get(oid, ())),
            )

        return [described(oid, schema) for oid, schema in schemas.items()]

    def of_events(
        self,
        oid: int,
        table_name: str,
        names: Sequence[str],
        lsn: int,
        xid: int | None = None,
        unsent: Collection[str] = (),
        *,
        is_refreshed: bool = False,
    ) -> dict[str, Any]:
        """The fields of `TableSchema` that tell which columns these are, in events after `lsn`.

        `xid` is the first such event's transaction. Columns named in `unsent` may be left out.
        """
        if not is_refreshed:
            self.refresh([oid])
        if (table := self._tables.get(oid)) is None:
            return {}  # It was dropped before it was ever seen.
        if table.is_dropped:
            likely = possible = _identify_by_name(table, names)
        elif len(names) > len(table.columns):
            raise Outage(f"The catalog does not show the latest change to {table_name} yet.")
        else:
            likely, possible = _identify(table, names, lsn, xid, unsent)
        numbers: dict[str, list[int]] = {}
        later: dict[str, str | None] = {}
        dropped = set()
        for name, best, others in zip(names, likely, possible, strict=True):
            numbers[name] = [*sorted(best), *sorted(others - best)]
            column, *alternatives = (table.columns[number] for number in sorted(best))
            if all(each.dropped_by_lsn for each in (column, *alternatives)):
                dropped.add(name)
            elif not alternatives and column.names[-1] != name:
                later[name] = column.names[-1]
            if len(numbers[name]) == 1 and name not in column.names:
                column.names.insert(0, name)
                self._is_unsaved = True
        self.save()
        return {
            "table_id": self._id(oid),
            "later_name": None if table.names[-1] == table_name else table.names[-1],
            "column_ids": {n: tuple(self._id(oid, each) for each in numbers[n]) for n in names},
            "column_versions": {n: table.columns[numbers[n][0]].altered_by_xid for n in names},
            "later_column_names": later,
            "dropped_columns": frozenset(dropped),
        }

    def wait_for_commit(self, oid: int, xid: int | None) -> None:
        """A commit that waits for a standby is in the stream before the catalog shows it."""
        deadline = time.monotonic() + _COMMIT_TIMEOUT_S
        while xid is not None and fetch_value(self._connection, _IS_ALTERING, str(xid), oid):
            if time.monotonic() > deadline:
                raise Outage("A change to a table's columns waits for a synchronous standby.")
            time.sleep(0.02)

    def has_drop_since(self, lsn: int) -> bool:
        """Whether a table that was ever captured may have lost a column after this position."""
        self.refresh([oid for oid, table in self._tables.items() if not table.is_dropped])
        columns = (column for table in self._tables.values() for column in table.columns.values())
        return any((column.dropped_by_lsn or 0) > lsn for column in columns)

    def earlier_holders(self, table_name: str, lsn: int) -> list[int]:
        """The tables that have another name today, and may still have had this one at `lsn`."""
        return [
            oid
            for oid, table in self._tables.items()
            if table_name in table.names[:-1] and table.renamed_by_lsn > lsn
        ]

    def _id(self, *numbers: int) -> str:
        return ".".join((self._prefix, *map(str, numbers)))


def _identify(
    table: _Table, names: Sequence[str], lsn: int, xid: int | None, unsent: Collection[str]
) -> tuple[Numbers, Numbers]:
    """The columns that an event most likely has, and those that it may have instead.

    Names show which dropped columns the event still has, unless two columns have had the same name.
    Transaction ids show it too, unless the two transactions overlapped.
    """
    columns = [(n, c) for n, c in sorted(table.columns.items()) if (c.dropped_by_lsn or inf) > lsn]

    def candidates(xid: int | None) -> list[Candidate]:
        return [
            Candidate(
                number,
                c.names,
                may_be_skipped=c.is_generated
                or not set(c.names).isdisjoint(unsent)
                or (c.dropped_by_lsn is not None and not _precedes(xid, c.dropped_by_xid)),
                may_be_too_new=c.added_by_lsn > lsn,
                is_unaltered=c.dropped_by_lsn is None and c.altered_by_lsn <= lsn,
            )
            for number, c in columns
            if not _precedes(c.dropped_by_xid, xid)
        ]

    def fit(candidates: Sequence[Candidate]) -> Numbers:
        return align(names, candidates, by_name=True) or align(names, candidates, by_name=False)

    # A publication's column list, which may have changed since, can leave out any column.
    loosely = [Candidate(number, c.names, True, True) for number, c in columns]
    named = align(names, candidates(None), by_name=True)
    timed = fit(candidates(xid)) or fit(candidates(None))
    listed = [] if named else align(names, loosely, by_name=True)
    likely = named or timed or listed or fit(loosely) or [set(table.columns) for _ in names]
    others = zip(timed or likely, listed or likely, strict=True)
    return likely, [first | second for first, second in others]


def _identify_by_name(table: _Table, names: Sequence[str]) -> Numbers:
    """Match the columns of a dropped table by name.

    Its last renames are unknown, so a name that is new may belong to any unmatched column.
    """
    found = [{n for n, c in table.columns.items() if name in c.names} for name in names]
    missing = table.columns.keys() - set().union(*found)
    for place, name in enumerate(names):
        if not (found[place] or missing):
            found[place] = {len(table.columns) + 1}
            table.columns[len(table.columns) + 1] = _Column([name], 0, dropped_by_lsn=1)
    return [numbers or missing for numbers in found]


def _precedes(xid: int | None, other: int | None) -> bool:
    """Transaction ids are 32 bits wide, and wrap around."""
    return xid is not None and other is not None and 0 < (other - xid) % 2**32 < 2**31
