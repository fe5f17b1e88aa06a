"""The source's tables that do not have exactly one table of their own in the mirror.

Such a table is not migrated in place, since its columns are those of other tables too. The mirror
stores how its rows were made, and has them read again when that changes.
"""

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import msgspec

from rowtailor.connectors.mirror.database import Database
from rowtailor.connectors.mirror.metadata import MARKS, TableState, to_mark
from rowtailor.connectors.mirror.migration import can_refill
from rowtailor.connectors.mirror.naming import Naming
from rowtailor.connectors.mirror.parts import part_name_of
from rowtailor.connectors.mirror.registry import TableRegistry
from rowtailor.connectors.sink import Delivery, SinkContext
from rowtailor.events.batch import RecordBatch
from rowtailor.events.table import TableSchema

log = logging.getLogger(__name__)


class _Made(msgspec.Struct, frozen=True):
    """How a table's rows were made. It is kept in a mark that is never pruned."""

    rows: str
    fields: dict[str, str]
    columns: list[str]
    """The ids of the source's columns, or else their names."""
    version: int = 1


class Routes:
    """Call its methods outside a transaction."""

    def __init__(
        self, database: Database, registry: TableRegistry, naming: Naming, context: SinkContext
    ) -> None:
        self._database, self._registry, self._naming = database, registry, naming
        self._metadata, self._owner = registry.metadata, (context.pipeline, context.environment)
        self._made: dict[str, _Made] = {}
        """By name, as the spec and the source's catalog have it now."""

    def expand(self, tables: Sequence[TableSchema]) -> list[TableSchema]:
        """In place of each table that is routed by its rows, the mirror's tables that have some."""
        states = self._states() if any(each.is_pattern for each in tables) else []
        return [each for table in tables for each in _expanded(table, states)]

    def expand_deliveries(self, deliveries: Sequence[Delivery]) -> list[Delivery]:
        states = self._states() if any(each.table.is_pattern for each in deliveries) else []
        return [replace(d, table=each) for d in deliveries for each in _expanded(d.table, states)]

    def spread_truncates(self, batches: Sequence[RecordBatch]) -> Iterator[RecordBatch]:
        """Copy each truncate of such a table to those tables, between the changes around it."""
        truncates = [each for each in batches if each.table.is_pattern]
        rest = [each for each in batches if not each.table.is_pattern]
        singles = (each.take([n]) for each in truncates for n in range(len(each)))
        for truncate in sorted(singles, key=lambda each: each.numbers[0]):
            halves = [each.split(truncate.numbers[0]) for each in rest]
            yield from (earlier for earlier, _ in halves if earlier)
            rest = [later for _, later in halves if later]
            # The caller has made the tables for the earlier changes by now.
            for table in self.expand([truncate.table]):
                yield replace(truncate, table=table, destination=table.destination)
        yield from rest

    def follow(self, deliveries: Sequence[Delivery], delivered: Collection[str]) -> list[str]:
        """Call it after the registry is prepared. Gives the tables that need a snapshot."""
        shared = [each for each in deliveries if each.table.is_shared and not each.table.is_partial]
        self._made = {each.table.name: self._made_by(each) for each in shared}
        if not shared:
            return []
        self._note_hiding_and_left_overs(shared)
        stored, to_refill, to_save = self._load(), [], dict[str, _Made]()
        for delivery in shared:
            table, was = delivery.table, stored.get(delivery.table.name)
            self._follow_names(delivery, {each.table.name for each in deliveries})
            now = self._made[table.name]
            if was is None:
                had_rows = table.source_destination in delivered or bool(table.former_names)
                is_outdated = had_rows and not table.is_due_for_snapshot
            else:
                is_outdated = _is_outdated(was, now, delivery)
            if is_outdated and can_refill(delivery):
                to_refill.append(table.name)
                continue
            if is_outdated and was and not (table.routing and table.routing.is_outbox):
                log.warning(
                    "The mirror's rows of %s are out of date, since its columns or the spec have"
                    " changed. They stay as they are, unless you run `rowtailor resnapshot`.",
                    table.name,
                )
            # A column that comes back under a former name must not show the former values.
            now = msgspec.structs.replace(now, fields=(was.fields if was else {}) | now.fields)
            to_save |= {table.name: now} if now != was else {}
        self._save(to_save)
        return to_refill

    def note_snapshots(self, tables: Sequence[TableSchema]) -> None:
        whole = (each.name for each in tables if not each.snapshot_scope)
        if made := {name: self._made[name] for name in whole if name in self._made}:
            self._metadata.prepare()
            self._save(made)

    def _follow_names(self, delivery: Delivery, names: Collection[str]) -> None:
        former = [name for name in delivery.table.former_names if name not in names]
        for writer in list(self._registry.in_use):
            is_its = fnmatchcase(writer.structure.state.destination, delivery.table.destination)
            if is_its and not writer.parts.is_current(delivery.table, former):
                with writer.structure.changing():
                    writer.parts.follow(delivery.table, former, is_refilled=can_refill(delivery))

    def _note_hiding_and_left_overs(self, shared: Sequence[Delivery]) -> None:
        for writer in list(self._registry.in_use):
            structure = writer.structure
            if structure.state.parts and structure.state.lineage.awaits_snapshot:
                self._save(dict.fromkeys(structure.state.parts, _Made("", {}, [])))
                with structure.changing():
                    lineage = structure.state.lineage
                    lineage.awaits_snapshot = lineage.has_lost_values = False
                    structure.save()
        # The table that one of these had to itself misses changes from now on.
        origins = {each.table.source_destination for each in shared}
        for state in self._states():
            if state.destination in origins and not (state.parts or state.needs_snapshot):
                state.needs_snapshot = True
                with self._database.transaction(changes_tables=True):
                    self._metadata.save(self._naming.fold(state.name), state)

    def _made_by(self, delivery: Delivery) -> _Made:
        table, contents = delivery.table, delivery.contents
        assert table.routing is not None
        names = sorted(self._naming.names.items())
        names = [each for each in names if fnmatchcase(each[0], table.destination)]
        place = names if table.is_pattern else self._naming.table_name(table)
        route = table.destination, table.routing.form, table.routing.tag, place
        columns = [_id_of(table, name) for name in table.database_types]
        return _Made(to_mark(contents.rows, *route), dict(contents.fields), columns)

    def _states(self) -> list[TableState]:
        if not self._database.exists:
            return []
        with self._database.transaction():
            states = self._metadata.states().values()
        return [
            s for s in states if s.owner and self._owner == msgspec.structs.astuple(s.owner)[:2]
        ]

    def _mark_of(self, name: str) -> str:
        return to_mark("made", *self._owner, name)

    def _load(self) -> dict[str, _Made]:
        if not self._has_marks():
            return {}
        names = {self._mark_of(name): name for name in self._made}
        with self._database.transaction():
            found = self._database.fetch(MARKS, ["cells"], [(mark,) for mark in names])
        return {names[m]: msgspec.json.decode(text, type=_Made) for (m,), (text,) in found.items()}

    def _save(self, made: dict[str, _Made]) -> None:
        rows = [(self._mark_of(n), msgspec.json.encode(each).decode()) for n, each in made.items()]
        if rows and self._has_marks():
            with self._database.transaction():
                self._database.upsert(MARKS, ["mark", "cells"], rows)

    def _has_marks(self) -> bool:
        if not self._database.exists:
            return False
        with self._database.transaction():
            return self._database.has_table(MARKS.name)


def _expanded(table: TableSchema, states: Sequence[TableState]) -> list[TableSchema]:
    if not table.is_pattern:
        return [table]
    names = {part_name_of(table), *table.former_names}
    return [
        table.routed_to(state.destination)
        for state in states
        if not names.isdisjoint(state.parts) and fnmatchcase(state.destination, table.destination)
    ]


def _id_of(table: TableSchema, column: str) -> str:
    return table.column_ids.get(column, (column,))[0]


def _is_outdated(was: _Made, now: _Made, delivery: Delivery) -> bool:
    table = delivery.table

    def is_null_in_old_rows(field: str) -> bool:
        origin, type_ = delivery.contents.copies.get(field), table.row.fields.get(field)
        is_new = origin is not None and _id_of(table, origin) not in was.columns
        is_plain = type_ is not None and type_.optional and type_.default is None
        return is_new and is_plain and origin not in table.added_defaults

    return (
        was.rows != now.rows
        or (delivery.contents.is_opaque and was.columns != now.columns)
        or any(
            was.fields[name] != digest if name in was.fields else not is_null_in_old_rows(name)
            for name, digest in now.fields.items()
        )
    )
