"""Chooses the cheapest right remedy for what was missed: a comparison, a read or a stop."""

import dataclasses
import logging
from collections.abc import Sequence
from shlex import quote
from uuid import uuid4

from msgspec.structs import replace

from rowtailor.capture.checks import source_problem
from rowtailor.capture.chunks import TableSnapshot
from rowtailor.capture.comparisons import request_comparison
from rowtailor.capture.source import Pipeline
from rowtailor.connectors.postgres.bounds import to_condition, to_scope
from rowtailor.connectors.postgres.connection import Connection, fetch_value
from rowtailor.connectors.postgres.missed import Missed
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.connectors.postgres.state import REQUESTED, PostgresState
from rowtailor.connectors.postgres.watch import CatalogWatch
from rowtailor.diagnostics import Code, Diagnostic
from rowtailor.events.table import Scope, TableSchema

log = logging.getLogger(__name__)

_OURS = "missed-"
"""How the id of a request starts that is a remedy."""
_CONDITIONS = """
    SELECT string_agg(coalesce(pg_get_partition_constraintdef(oid), 'true'), ' OR ')
    FROM unnest(%s::oid[]) oid
"""


class Remedies:
    """It is made at a check, and changes nothing until `apply`."""

    def __init__(
        self,
        watch: CatalogWatch,
        options: PostgresOptions,
        pipeline: Pipeline,
        state: PostgresState,
    ) -> None:
        self._watch, self._options, self._pipeline, self._state = watch, options, pipeline, state
        requests = pipeline.state.snapshot_requests()
        self._requested = {r.table for r in requests if r.is_whole and not r.sinks}
        self._snapshots = {each.id: each for each in state.snapshots}
        self._snapshotted = set(state.snapshotted.values())
        self.stops: list[Diagnostic] = []
        self.whole: set[str] = set()
        """The tables that are to be read again from their first row."""
        self.were_unpublished: set[str] = set()
        """Their snapshots wait for open transactions, whose writes the stream may lack."""
        self._without_removing: dict[str, int] = {}
        self._partitions: dict[str, list[int]] = {}
        self._scopes: dict[str, Scope] = {}
        self._compared: list[TableSchema] = []
        self.settled: list[int] = []
        self.unswept = dict(watch.last.unswept if watch.last else {})
        self._notes: list[tuple[int, str]] = []

    def choose(self, oid: int, table: TableSchema) -> None:
        missed = self._watch.missed(oid)
        self.settled += (each.partition for each in missed if each.kind == "removed")
        self._warn_of_unswept_mirrors(table, missed)
        missed = [each for each in missed if self._matters(table, each)]
        if any(each.kind == "unpublished" for each in missed):
            self.were_unpublished.add(table.name)
        if self._has_lost_its_place(oid, table.name):
            missed.append(Missed("rows", "was altered while it was being read"))
        if self._is_unread(oid, table.name):
            self.settled.append(oid)
            self.whole.add(table.name)
            self.unswept.pop(oid, None)
        elif missed and (
            self._only_removes(oid, table, missed) or self._may_read(table, missed[0])
        ):
            self._read_again(oid, table, missed)
        elif missed:
            self.settled.append(oid)
        if oid in self.unswept and table.name not in self._snapshots:
            if scope := to_scope(self.unswept.pop(oid), self._watch.now.tables[oid], table):
                self._scopes[table.name] = scope
            else:
                self.whole.add(table.name)

    def _only_removes(self, oid: int, table: TableSchema, missed: Sequence[Missed]) -> bool:
        """Then no row is read, so the user need not choose the moment."""
        bounds, definition = [each.bounds for each in missed], self._watch.now.tables[oid]
        are_removals = all(each.kind == "removed" for each in missed)
        return are_removals and to_scope(bounds, definition, table) is not None

    def described(self, table: TableSchema) -> TableSchema:
        is_due, stored = table.name in self.whole, self._snapshots.get(table.name)
        scope = () if is_due else self._scopes.get(table.name) or (stored.scope if stored else ())
        return dataclasses.replace(table, is_due_for_snapshot=is_due, snapshot_scope=scope)

    def _has_lost_its_place(self, oid: int, name: str) -> bool:
        """An unfinished snapshot goes by the table's name, and a remedy by its columns' too."""
        last, new = self._watch.last, self._watch.now.tables.get(oid)
        if not (last and new and (old := last.catalog.tables.get(oid))):
            return False
        is_renamed = any(new.columns.get(n, c).name != c.name for n, c in old.columns.items())
        return (is_renamed or old.name != name) and any(
            old.name != name
            or ((each.where or each.encrypted) and (each.request or _OURS).startswith(_OURS))
            for each in self._state.snapshots
            if each.table == old.name
        )

    def _is_unread(self, oid: int, name: str) -> bool:
        """Whether a snapshot of the whole table is due anyway, and has not begun."""
        watch = self._watch
        if name in self._requested:
            return True
        if snapshot := self._snapshots.get(name):
            is_partial = snapshot.where is not None or snapshot.encrypted or snapshot.sinks
            return snapshot.layout is None and not is_partial
        if self._state.snapshotted.get(name) == REQUESTED:
            return True
        if oid in self._snapshotted or watch.was_captured(oid):
            return False
        return self._options.snapshot != "never" or watch.is_new(oid, name)

    def _matters(self, table: TableSchema, missed: Missed) -> bool:
        is_mirror, is_log = self._pipeline.is_for_mirror, self._pipeline.is_for_log
        if missed.kind == "default":
            if is_log and self._options.snapshot == "never":
                self._warn(table, missed, "No event says so for its older rows.")
            return is_log and self._options.snapshot != "never"  # A mirror fills it in.
        if missed.kind == "key":
            return is_mirror and missed.columns.issubset(table.key.fields if table.key else ())
        if missed.kind in ("removed", "truncated"):
            if is_log and missed.kind == "removed":
                self._warn(table, missed, "No event says that its rows are gone.")
            return (
                is_mirror and self._options.removed_partitions == "delete" and self._sweeps(table)
            )
        return True

    def _sweeps(self, table: TableSchema) -> bool:
        """Without deletes, a mirror is meant to keep the rows that the source has lost."""
        drops_deletes = any(each.drops_deletes for each in self._pipeline.mirror_filters_of(table))
        last = self._watch.last.catalog.publication if self._watch.last else None
        is_whole = not drops_deletes and (not last or last.has_all_operations)
        return is_whole or not self._pipeline.is_for_mirror

    def _warn_of_unswept_mirrors(self, table: TableSchema, missed: Sequence[Missed]) -> None:
        """A remedy is for all sinks, so it removes no row if one mirror is to keep its rows."""
        drops_deletes = {each.drops_deletes for each in self._pipeline.mirror_filters_of(table)}
        losses = [each for each in missed if each.kind not in ("default", "attached")]
        if losses and len(drops_deletes) > 1:
            command = f"rowtailor resnapshot SPEC {quote(table.name)} --sink NAME"
            fix = f"Run `{command}` for each mirror that should lose the rows that are gone."
            self._warn(table, losses[0], f"One mirror drops deletes, so none loses a row. {fix}")

    def _may_read(self, table: TableSchema, missed: Missed) -> bool:
        options = self._options
        takers = ["snapshot" in each.kinds for each in self._pipeline.event_filters_of(table)]
        if options.on_rewrite == "warn" or not all(takers):
            self._warn(table, missed, "Its rows may differ from those delivered.")
        if options.on_rewrite == "warn" or not any(takers):
            return False
        is_chosen = options.on_rewrite == "stop" or options.snapshot == "never"
        # Without a key, a snapshot replaces all that a mirror has, and so what it has kept.
        keeps_rows = self._pipeline.is_for_mirror and (
            table.keeps_removed_rows or not self._sweeps(table)
        )
        is_chosen |= keeps_rows and not table.key
        stored = self._snapshots.get(table.name)
        is_being_read = stored and not (stored.scope or stored.sinks)
        if not is_chosen or is_being_read:
            return True
        key = "snapshot" if options.snapshot == "never" else "on_rewrite"
        self.stops.append(
            source_problem(
                Code.ROWS_CHANGED,
                f"{table.name} {missed.cause}, so its rows may have changed without events.",
                f"Run `rowtailor resnapshot SPEC {quote(table.name)}`, and then the pipeline. To go"
                " on without those changes, write `on_rewrite: warn` under `source`.",
                key,
            )
        )
        return False

    def _read_again(self, oid: int, table: TableSchema, missed: Sequence[Missed]) -> None:
        name = table.name
        if all(each.may_be_harmless for each in missed) and self._can_compare(table):
            self._notes.append((logging.INFO, f"{name} {missed[0].cause}. Its mirror is compared."))
            self._compared.append(table)
            return
        is_whole = not table.key or any(not each.partition for each in missed)
        what = "It is read again." if is_whole else "That partition's rows are brought up to date."
        self._notes.append((logging.INFO, f"{name} {missed[0].cause}. {what}"))
        if is_whole:
            self.settled.append(oid)
            self.unswept.pop(oid, None)
            if table.key and not self._sweeps(table):
                self._without_removing[name] = oid
            else:
                self.whole.add(name)
            return
        if emptied := [list(each.bounds) for each in missed if each.kind != "attached"]:
            self.unswept[oid] = [*self.unswept.get(oid, ()), *emptied]
        # The snapshot that sweeps a partition's range reads that range too.
        if attached := [each.partition for each in missed if list(each.bounds) not in emptied]:
            self._partitions[name] = attached

    def _can_compare(self, table: TableSchema) -> bool:
        is_equal = self._sweeps(table) and not table.keeps_removed_rows
        return self._pipeline.has_comparer and is_equal and table.name not in self._snapshots

    def _warn(self, table: TableSchema, missed: Missed, consequence: str) -> None:
        self._notes.append((logging.WARNING, f"{table.name} {missed.cause}. {consequence}"))

    def apply(self, connection: Connection, state: PostgresState) -> PostgresState:
        for level, note in self._notes:
            log.log(level, "%s", note)
        for table in self._compared:
            request_comparison(self._pipeline.state, table)
        added = [TableSnapshot(name, _new_id(), "true") for name in self._without_removing]
        for name in self._partitions.keys() - self.whole:
            where = fetch_value(connection, _CONDITIONS, self._partitions[name])
            added.append(TableSnapshot(name, _new_id(), where, is_of_partitions=True))
        for name, scope in self._scopes.items():
            where = to_condition(scope)
            added.append(TableSnapshot(name, None, where, is_of_partitions=True, scope=scope))
        again = [name for name in (*self.whole, *self._scopes) if name in state.snapshotted]
        # A table that is published anew would get a first snapshot too, and that removes rows.
        kept = {n: oid for n, oid in self._without_removing.items() if n not in self._snapshots}
        return replace(
            state,
            snapshotted=kept | state.snapshotted | dict.fromkeys(again, REQUESTED),
            snapshots=(*(each for each in state.snapshots if each.id not in self.whole), *added),
        )


def _new_id() -> str:
    return _OURS + uuid4().hex
