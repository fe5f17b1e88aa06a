"""One table of the mirror."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal
from uuid import uuid4

from rowtailor.connectors.mirror.changes import Changes
from rowtailor.connectors.mirror.database import Database, Table
from rowtailor.connectors.mirror.ledger import Ledger, to_mark
from rowtailor.connectors.mirror.moves import filled
from rowtailor.connectors.mirror.runs import REMOVALS, Run
from rowtailor.connectors.mirror.scrubbing import Scrubber
from rowtailor.connectors.mirror.structure import Structure
from rowtailor.events.event import SNAPSHOT, TRUNCATE, UPDATE, Event
from rowtailor.events.table import TableSchema

log = logging.getLogger(__name__)

Ids = Mapping[int, str]
"""For events without a key, by `id`: what tells each from an equal one."""


class Mirror:
    def __init__(
        self,
        database: Database,
        ledger: Ledger,
        structure: Structure,
        scrubber: Scrubber,
        warn: Callable[[str], None],
    ) -> None:
        self.structure, self.scrubber = structure, scrubber
        self._database, self._ledger, self._warn = database, ledger, warn

    def prepare(self, events: Sequence[Event], ids: Ids) -> Callable[[], None] | None:
        """Fit the table to events of one schema, or to truncates. Gives the work of writing them.

        MySQL commits when a table is altered, so all of a batch is prepared before any is written.
        """
        if events[0].op == TRUNCATE:
            return partial(self._truncate, events, ids)
        run = Run(events[0].table, events)
        if not run.events or (run.only_removes and not run.key_fields):
            self._warn_of_appending(events)
            return None
        wanted = self.fit(run)
        return partial(self._write, run, wanted, ids) if wanted else None

    def fit(self, run: Run) -> Table | None:
        """Gives what the run calls for, or None if there is no table to write it to."""
        structure = self.structure
        wanted = run.wanted(structure.name)
        self.scrubber.scrub(run.schema)
        if structure.holds(wanted):
            return wanted
        is_snapshot = not run.events or run.events[0].op == SNAPSHOT
        knows_no_key = any(wanted.columns[name].kind == "unknown" for name in wanted.key)
        with self._database.transaction(changes_tables=True):
            structure.load()
            if not structure.exists and (run.only_removes or not wanted.columns):
                return None
            if not structure.exists and knows_no_key:
                run.key_cells(self._database, wanted, run.keys)
                return None
            if not is_snapshot and structure.is_of_the_old_table(wanted):
                self._warn(
                    f"Skipping changes to {structure.subject} from before its mirror was set aside."
                    " To fill the new one, run `rowtailor resnapshot` for that table."
                )
                return None
            misfit = structure.fit(run, wanted)
        if misfit:
            raise misfit
        return wanted

    def _write(self, run: Run, wanted: Table, ids: Ids) -> None:
        structure = self.structure
        table = structure.table_for(run, wanted)
        if not table.key:
            self._append(run, table, ids)
            return
        changes = Changes(self._database, table, run)
        changes.apply(self._ledger, structure.layout.epoch, may_be_new=not structure.lists_stale)
        if structure.lists_stale:
            self._database.delete(replace(table, name=structure.stale_name), changes.keys)
        if changes.lacks_values:
            self._warn(
                f"A row of {structure.subject} came without its unchanged large values, and the"
                " mirror does not have them, so they are null. To get them, give the table REPLICA"
                " IDENTITY FULL, and run `rowtailor resnapshot` for it."
            )

    def _append(self, run: Run, table: Table, ids: Ids) -> None:
        self._warn_of_appending(run.events)
        new = self._not_yet_applied([e for e in run.events if e.op not in REMOVALS], ids)
        if not new:
            return
        rows, is_whole = Run(run.schema, new).other_cells(self._database, table)
        if not is_whole:
            rows = [filled(row, (None,) * len(row)) for row in rows]
        self._database.insert(table, list(table.columns), rows)

    def _warn_of_appending(self, events: Sequence[Event]) -> None:
        if any(event.key is None and event.op in (UPDATE, *REMOVALS) for event in events):
            self._warn(
                f"{self.structure.subject} has no key, so its mirror is only appended to: an update"
                " adds a row, and a delete removes none. Give it a key under `keys`."
            )

    def _truncate(self, events: Sequence[Event], ids: Ids) -> None:
        self.structure.load()  # Another worker may have made the table.
        if not self.structure.exists:
            return
        # The rows that followed it in a table without a key would not be appended again.
        if self.structure.layout.key or self._not_yet_applied(events, ids):
            self._database.empty(self.structure.keys_only)

    def _not_yet_applied(self, events: Sequence[Event], ids: Ids) -> list[Event]:
        """The events that have no mark. They get one."""
        marks = {to_mark(self.structure.layout.epoch, ids[id(event)]): event for event in events}
        known = self._ledger.recall(marks)
        self._ledger.remember({mark: {} for mark in marks if mark not in known})
        return [event for mark, event in marks.items() if mark not in known]

    # Snapshots. These run inside a transaction that may change tables, after `structure.load`.

    def begin_snapshot(self, schema: TableSchema, kind: Literal["whole", "partial"]) -> None:
        structure, database = self.structure, self._database
        table = structure.keys_only
        if schema.key:
            database.drop(structure.stale_name)
            structure.lists_stale = bool(
                structure.exists and table.key and database.has_rows(table)
            )
            if structure.lists_stale:
                database.list_keys(table, structure.stale_name)
        elif structure.exists and kind == "partial" and database.has_rows(table):
            self._warn(f"A snapshot of {structure.subject}, which has no key, may double its rows.")
        elif structure.exists and not structure.layout.key:
            database.empty(table)
        if not structure.exists or (structure.layout.is_told_of_snapshots and not schema.key):
            structure.layout.epoch = uuid4().hex
        structure.layout.snapshot = kind
        structure.save()

    def end_snapshot(self, *, is_quiet: bool = False) -> None:
        structure, database = self.structure, self._database
        is_whole, listed = structure.layout.snapshot == "whole", structure.lists_stale
        stale = database.count(structure.stale_name) if listed and not is_quiet else 0
        if stale and is_whole:
            database.delete_listed(structure.keys_only, structure.stale_name)
            log.info("Removed %d stale rows from the mirror of %s.", stale, structure.subject)
        elif stale:
            log.warning(
                "%d rows in the mirror of %s may be stale: a snapshot has ended without them. They"
                " stay, as part of it may not have been seen. Their keys are in the table %s.",
                *(stale, structure.subject, structure.stale_name),
            )
        lineage = structure.layout.lineage
        if lineage.awaits_snapshot and is_whole:
            # It may have overwritten values that were in clear.
            lineage.awaits_snapshot = lineage.has_lost_values = False
            lineage.needs_compacting = True
        structure.layout.snapshot, structure.lists_stale = None, False
        structure.save()
        if listed and is_whole:
            database.drop(structure.stale_name)
