"""Brings one table of the mirror to the shape that the source's catalog and the spec have now.

It runs before any event, and the source sends none that is newer than that catalog. Each step is
recorded as it is done, so the next run goes on after a crash.
"""

import logging
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace

from rowtailor.compiler.event_filter import ALL_KINDS
from rowtailor.connectors.mirror.identity import (
    ColumnIdentity,
    TableIdentity,
    ids_of_column,
    ids_of_field,
)
from rowtailor.connectors.mirror.renames import finish_renaming, rename_column, spare_name
from rowtailor.connectors.mirror.rows import Rows, to_sql_values
from rowtailor.connectors.mirror.scope import to_condition
from rowtailor.connectors.mirror.structure import Structure
from rowtailor.connectors.mirror.types import to_column_type
from rowtailor.connectors.sink import Delivery
from rowtailor.diagnostics import EventError
from rowtailor.events.types import FieldType

log = logging.getLogger(__name__)


def identity_of(delivery: Delivery) -> TableIdentity:
    table, digests = delivery.table, delivery.contents.fields
    rows = Rows(table)
    columns = {
        name: ColumnIdentity(ids_of_field(table, name), digests.get(name, "open"))
        for name in (*rows.key_fields, *rows.fields)
    }
    names = {id_: name for name in table.column_ids for id_ in ids_of_column(table, name)}
    return TableIdentity(table.table_id or "", delivery.contents.rows, columns, names)


def default_of(delivery: Delivery, field: str) -> FieldType | None:
    """A type whose `default` is what this field is in rows that are older than its column."""
    table, origin = delivery.table, delivery.contents.copies.get(field, "")
    if (default := table.added_defaults.get(origin)) is None:
        return None
    kinds = (to_column_type(t, table.connector).kind for t in (default, table.row.fields[field]))
    return default if len(set(kinds)) == 1 else None


def can_refill(delivery: Delivery) -> bool:
    """A snapshot would remove deleted rows, which a spec that drops deletes means to keep."""
    kinds = delivery.event_filter.kinds
    return (
        delivery.can_snapshot
        and replace(delivery.event_filter, kinds=ALL_KINDS).passes_snapshots
        and not delivery.event_filter.drops_deletes
        and ("snapshot" in kinds or delivery.table.is_due_for_snapshot)
    )


class Migration:
    """For a table that exists. Call `rename_columns` first, and `alter_columns` after scrubbing."""

    def __init__(self, structure: Structure, delivery: Delivery, identity: TableIdentity) -> None:
        self._structure, self._delivery, self._new = structure, delivery, identity
        self._table = table = delivery.table
        self._rows = Rows(table)
        self._wanted = self._rows.to_table(structure.name)
        self.can_refill = can_refill(delivery)
        self._is_replaceable = self.can_refill and not table.keeps_removed_rows
        is_asked_for = table.is_due_for_snapshot or not delivery.waits_to_be_asked
        self._may_discard = self._is_replaceable and is_asked_for

    @property
    def needs_new_table(self) -> bool:
        """Whether the key has changed. A table that the user made is not replaced."""
        structure = self._structure
        is_ours = bool(structure.state.tag and structure.state.columns)
        return self._may_discard and is_ours and not structure.has_key(self._wanted)

    @property
    def would_lose_rows(self) -> bool:
        """Whether the key has another type, which takes an empty table. Ask after scrubbing."""
        structure = self._structure
        has_past = self._may_discard and structure.mode.keeps_rows
        return has_past and any(map(structure.is_key, structure.misfits(self._wanted)))

    def rename_columns(self) -> None:
        structure = self._structure
        if structure.state.renaming or structure.state.widened_from:
            with structure.changing():
                structure.finish_widening()
                finish_renaming(structure)
        self._forget_dropped_left_overs()
        if (old := structure.state.identity) is None or old.id != self._new.id:
            self._start_following()
            return
        new = self._new.columns
        kept = {n for n in new if n in old.columns and old.columns[n].may_be(new[n].ids)}
        moves: dict[str, str] = {}
        for name in (each for each in new if each not in kept):
            alike = [
                each
                for each, column in old.columns.items()
                if (column.ids, column.digest) == (new[name].ids, new[name].digest)
                and each not in (*kept, *moves.values())
                and structure.has_column(each)
            ]
            moves |= {name: alike[0]} if len(alike) == 1 else {}
        for name in (each for each in new if each not in kept):
            if occupant := self._in_the_way_of(name, is_move=name in moves):
                spare = spare_name(name, lambda n: structure.has_column(n) or n in new)
                rename_column(structure, occupant, spare)
                moves = {to: spare if at == occupant else at for to, at in moves.items()}
        for name, former in moves.items():
            rename_column(structure, former, name)

    def _forget_dropped_left_overs(self) -> None:
        """The user may drop a left-over column, and the source may then use its name again."""
        structure, old = self._structure, self._structure.state.identity
        left_over = (n for n, column in (old.columns.items() if old else ()) if not column.digest)
        if gone := [n for n in left_over if n in self._new.columns and not structure.has_column(n)]:
            with structure.changing():
                state = structure.state
                assert state.identity is not None
                for name in gone:
                    state.columns.pop(name, None)
                    state.identity.columns.pop(name, None)
                structure.save()

    def _in_the_way_of(self, name: str, *, is_move: bool) -> str | None:
        """The column that has this name, unless it is there to take the field's values."""
        structure, old = self._structure, self._structure.state.identity
        assert old is not None
        if not structure.has_column(name):
            return None
        names = (*old.columns, *structure.state.columns)
        known = next((n for n in names if structure.fold(n) == structure.fold(name)), None)
        if is_move or known in old.columns or (known and self._is_new(name)):
            return known or name
        return None

    def _start_following(self) -> None:
        """Take the columns that are there for those of their names, as after an upgrade."""
        structure, identity = self._structure, deepcopy(self._new)
        stored = {structure.fold(name) for name in structure.state.columns}
        lacking = [name for name in identity.columns if stored and not structure.has_column(name)]
        has_others = bool(stored.difference(map(structure.fold, identity.columns)))
        for name in lacking:
            ids = identity.columns.pop(name).ids
            for id_ in () if has_others else ids:  # Otherwise it may be one of those, renamed.
                identity.source_columns.pop(id_, None)
        with structure.changing():
            # After a rename, the rows that it had went to a table of another name.
            is_renamed = bool(self._table.former_names) and not stored
            structure.state.needs_snapshot |= is_renamed and self.can_refill
            structure.state.identity = identity
            structure.save()

    def _is_new(self, name: str) -> bool:
        """Whether the field is made only from columns that the source has added since."""
        old, ids = self._structure.state.identity, self._new.columns[name].ids
        return old is not None and bool(ids) and old.source_columns.keys().isdisjoint(ids)

    def alter_columns(self) -> None:
        structure, wanted = self._structure, self._wanted
        if (scope := self._table.snapshot_scope) and not to_condition(scope, structure):
            with structure.changing():
                self._note_outdated("it cannot tell which of them a removed partition had")
                structure.save()
        if structure.mode.keeps_rows and self._may_discard:
            for name in structure.misfits(wanted):  # No snapshot brings the past rows' values.
                spare = spare_name(name, lambda n: structure.has_column(n) or n in wanted.columns)
                rename_column(structure, name, spare)
        identity = self._next_identity()
        is_unfilled = any(each.is_unfilled for each in identity.columns.values())
        is_fitted = not structure.state.columns or structure.holds(wanted)
        if structure.state.identity == identity and is_fitted and not is_unfilled:
            return
        misfits = structure.misfits(wanted) if self._may_discard else []
        with structure.changing():
            for name in misfits:  # First, or its values would be null while the run is stopped.
                if structure.sql_type(name) != structure.database.sql_type(wanted, name):
                    structure.require_no_views(name, wanted)
            cause = "a column has another type" if misfits else self._why_outdated()
            self._note_outdated(cause)
            self._blank([*misfits, *self._given_up()])
            structure.state.identity = identity
            structure.save()
        if not (structure.state.columns and structure.has_key(wanted)):
            return
        with structure.changing():
            for name in misfits:
                structure.retype(name, wanted.columns[name])
            # One that cannot be retyped stops the run at its first event.
            held = {name: structure.own_type(name) for name in structure.misfits(wanted)}
            columns = {name: held.get(name) or each for name, each in wanted.columns.items()}
            structure.fit(self._rows, replace(wanted, columns=columns))
        with structure.changing():
            self._fill_defaults()

    def _given_up(self) -> list[str]:
        """The columns that the spec no longer fills, although the source still has their values."""
        structure, old, new = self._structure, self._structure.state.identity, self._new
        may_blank = self._is_replaceable and not structure.mode.keeps_rows
        return [
            name
            for name, column in (old.columns.items() if old and may_blank else ())
            if column.digest and name not in new.columns and structure.own_type(name)
            if not structure.is_key(name) and new.source_columns.keys() >= set(column.ids)
        ]

    def _next_identity(self) -> TableIdentity:
        old, new = self._structure.state.identity, deepcopy(self._new)
        assert old is not None
        for name, column in new.columns.items():
            is_added = self._is_new(name) and name not in old.columns
            has_default = is_added and default_of(self._delivery, name) is not None
            column.is_unfilled = has_default or old.columns.get(name, column).is_unfilled
        left_over = {
            n: ColumnIdentity(c.ids) for n, c in old.columns.items() if n not in new.columns
        }
        new.columns |= left_over
        return new

    def _why_outdated(self) -> str | None:
        """Why the rows that are there do not hold what they should, if that is so."""
        old, new, table = self._structure.state.identity, self._new, self._table
        contents = self._delivery.contents
        assert old is not None
        if old.rows != new.rows:
            return "its filters or custom steps have changed"
        for name, column in new.columns.items():
            if name in old.columns:
                if old.columns[name].digest != column.digest:
                    return f'"{name}" is made in another way'
            elif not self._can_fill(name):
                return f'"{name}" is new to them'
        added = (name for id_, name in new.source_columns.items() if id_ not in old.source_columns)
        is_altered = not old.source_columns.items() <= new.source_columns.items()
        if contents.is_opaque and (is_altered or any(n in table.added_defaults for n in added)):
            return "its custom steps get other columns"
        return None

    def _can_fill(self, name: str) -> bool:
        """Whether the rows that are there have null or a known constant in a new field."""
        origin = self._delivery.contents.copies.get(name)
        is_null = origin is not None and origin not in self._table.added_defaults
        return self._is_new(name) and (is_null or default_of(self._delivery, name) is not None)

    def _note_outdated(self, cause: str | None) -> None:
        subject = self._structure.subject
        if cause and self.can_refill:
            self._structure.state.needs_snapshot = True
            log.info("The mirror's rows of %s are read again, since %s.", subject, cause)
        elif cause:
            log.warning(
                "The mirror's rows of %s are out of date, since %s. They stay as they are, unless"
                " you run `rowtailor resnapshot`.",
                *(subject, cause),
            )

    def _blank(self, names: list[str]) -> None:
        structure, database = self._structure, self._structure.database
        structure.save()  # First, since MySQL commits when a table is dropped.
        for name in names:
            if structure.is_key(name):
                structure.drop_key_lists()
                database.empty(structure.keys_only)
            else:
                database.fill(structure.keys_only, name, None)
        if names:
            structure.metadata.rename_values(structure.name, dict.fromkeys(names))

    def _fill_defaults(self) -> None:
        """It is no DEFAULT of the mirror's column, where it would outlast a later mask."""
        structure, identity = self._structure, self._structure.state.identity
        assert identity is not None
        table = structure.table_for(self._rows, self._wanted)
        for name, column in identity.columns.items():
            if not column.is_unfilled:
                continue
            column.is_unfilled, value = False, None
            if default := default_of(self._delivery, name):
                with suppress(EventError):
                    parts = structure.database, table, name, default, [default.default]
                    (value,), _ = to_sql_values(*parts)
            if value is None:
                self._note_outdated(f'"{name}" is new to them')
            else:
                structure.database.fill(table, name, value, of_nulls=True)
        structure.save()
