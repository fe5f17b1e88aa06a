"""Creates one table of the mirror, and adds and widens its columns as its events need."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from uuid import uuid4

from rowtailor.connectors.mirror.database import Database
from rowtailor.connectors.mirror.hiding import HidingRules
from rowtailor.connectors.mirror.identity import TableIdentity
from rowtailor.connectors.mirror.lineage import Lineage
from rowtailor.connectors.mirror.metadata import Metadata, TableState, seen_name_of, stale_name_of
from rowtailor.connectors.mirror.naming import MirrorError, Naming
from rowtailor.connectors.mirror.own_columns import (
    add_own_columns,
    lacks_own_columns,
    mode_of,
    without_own_columns,
)
from rowtailor.connectors.mirror.ownership import Ownership
from rowtailor.connectors.mirror.rows import Rows, to_sql_values
from rowtailor.connectors.mirror.types import NUMBERS, CatalogTable, ColumnType, Table, widest
from rowtailor.connectors.mirror.values import SqlValue
from rowtailor.events.fallback_values import fallback_values_for
from rowtailor.events.types import FieldType

log = logging.getLogger(__name__)


class Structure:
    """A column whose type is not the one we gave it is the user's, and is never altered."""

    def __init__(
        self,
        database: Database,
        metadata: Metadata,
        naming: Naming,
        ownership: Ownership,
        hiding: HidingRules,
        state: TableState,
        subject: str,
    ) -> None:
        """`state` comes from `ownership.claim`. `subject` names the source's table in messages."""
        self.name, self.state, self.subject = state.name, state, subject
        self.stale_name = stale_name_of(naming.fold(state.name))
        self.seen_name = seen_name_of(naming.fold(state.name))
        self.has_seen_table = False
        """Whether the keys of written rows have to be noted in `seen_name`."""
        self.database, self.metadata, self._naming = database, metadata, naming
        self._ownership, self.hiding = ownership, hiding
        self.fold = naming.fold
        self.identity: TableIdentity | None = None
        """What the table will hold, if it has yet to be made."""
        self.mode = naming.mode
        """The table's own, if it exists. Nothing else here shows the columns that a mode adds."""
        self.lacks_own_columns = False
        self._found: CatalogTable | None = None
        self._ours: dict[str, ColumnType] = {}
        self._present: dict[str, str] = {}
        """Each column's type in the catalog. This and `_ours` go by folded name."""

    @property
    def exists(self) -> bool:
        return self._found is not None

    @property
    def source_tables(self) -> str:
        """For advice on `resnapshot`, which takes no destination."""
        return f"the tables that go to {self.subject}" if self.state.parts else self.subject

    @property
    def keys_only(self) -> Table:
        key = self.state.key or (self._found.key if self._found else ())
        return self.mode.current_rows(Table(self.name, key, {}, tag=self.state.tag))

    def load(self) -> None:
        database, fold = self.database, self.fold
        state, destination = self.metadata.state(fold(self.name)), self.state.destination
        found = database.find(self.name)
        if (
            state is None
            or not self._ownership.is_ours(state)
            or state.destination != destination
            or (found and self._ownership.is_replaced(self.name, state, found))
        ):
            # Someone may have made, replaced or adopted the table since it was granted.
            state = self._ownership.claim_as_found(self.name, None, destination, state, found)
        self.state, self.mode = state, mode_of(state, found) if found else self._naming.mode
        self.lacks_own_columns = bool(found and lacks_own_columns(self._naming, state, found))
        self._found = found = found and without_own_columns(found, self.mode)
        self.has_seen_table = bool(state.sweep and found) and database.has_table(self.seen_name)
        in_catalog = {fold(name): type_ for name, type_ in found.sql_types.items()} if found else {}
        recorded = state.to_table()
        self._present = in_catalog
        self._ours = {
            fold(name): type_
            for name, type_ in state.columns.items()
            if in_catalog.get(fold(name)) == database.sql_type(recorded, name)
        }

    def is_state_current(self) -> bool:
        return self.state == self.metadata.state(self._naming.fold(self.name))

    @contextmanager
    def changing(self) -> Iterator[None]:
        """A transaction that may change this table. Another worker may have, so it is read anew."""
        with self.database.transaction(changes_tables=True):
            self.load()
            yield

    def save(self) -> None:
        self.metadata.save(self.fold(self.name), self.state)

    def follow_mode(self) -> None:
        """Call it before a row is written or removed, in a transaction that may change tables."""
        if self.lacks_own_columns and (found := self.database.find(self.name)):
            add_own_columns(self.database, self.metadata, self._naming, self.state, found)
            self.load()

    def drop_key_lists(self) -> None:
        """End the sweep, if there is one, without removing a row."""
        if self.state.sweep:
            # MySQL commits at the drop, and this sweep must not go on with another snapshot's list.
            self.state.sweep, self.has_seen_table = None, False
            self.save()
        if self.exists or self.state.columns:
            self.database.drop(self.seen_name)
            self.database.drop(self.stale_name)

    def has_column(self, name: str) -> bool:
        return self.fold(name) in self._present

    @property
    def sql_types(self) -> Mapping[str, str]:
        """Each column's type in the catalog, by folded name."""
        return self._present

    def sql_type(self, name: str) -> str | None:
        return self._present.get(self.fold(name))

    def is_key(self, name: str) -> bool:
        return self.fold(name) in map(self.fold, self.keys_only.key)

    def refusing_null(self, names: Iterable[str]) -> set[str]:
        found = {self.fold(name) for (name,) in self.database.not_null_columns(self.name)}
        return {name for name in names if self.fold(name) in found}

    def own_type(self, name: str) -> ColumnType | None:
        """None for a column whose type the user chose."""
        return self._ours.get(self.fold(name))

    def holds_text(self, name: str) -> bool:
        return bool(re.search("char|text", self._present[self.fold(name)], re.IGNORECASE))

    def finish_widening(self) -> None:
        if self.exists and self.state.widened_from:
            self._widen_recorded()
            self.load()

    def misfits(self, wanted: Table) -> list[str]:
        """The columns whose values cannot be converted to a type that holds the wanted one."""
        return [
            name
            for name, type_ in wanted.columns.items()
            if (stored := self.own_type(name)) and not _widened(stored, type_, name in wanted.key)
        ]

    def require_no_views(self, name: str, wanted: Table) -> None:
        """Call it before a column gets its type in `wanted`."""
        if views := ", ".join(self.database.views_in_the_way(self.name, name)):
            raise MirrorError(
                f'"{name}" of {self.subject} has become {wanted.columns[name]}, and its type in the'
                f" mirror cannot change while a view uses it: {views}.",
                f"Drop {views} in the mirror, run the pipeline, and make the view again.",
            )

    def retype(self, name: str, type_: ColumnType) -> None:
        """Give another type to a column that holds no value."""
        state = self.state
        spelled = next(known for known in state.columns if self.fold(known) == self.fold(name))
        state.columns[spelled], state.widened_from[spelled] = type_, state.columns[spelled]
        self.save()
        self.finish_widening()

    def table_for(self, rows: Rows, wanted: Table) -> Table:
        """The columns that these rows write, with the types that they have by now."""
        columns = {
            name: self._ours.get(self.fold(name), type_) for name, type_ in wanted.columns.items()
        }
        # With no schema to say that a column is gone, a field that a row lacks is null.
        # The delete of a key change may have to save the value of any column.
        if rows.is_open or not rows.schema.is_typed or rows.only_removes or rows.schema.is_shared:
            absent = self._present.keys() - set(map(self.fold, columns))
            columns |= {n: t for n, t in self.state.columns.items() if self.fold(n) in absent}
        user_typed = frozenset(name for name in columns if self.fold(name) not in self._ours)
        for name in user_typed:
            columns[name] = columns[name].as_in_0_1
            if columns[name].items and not self._present[self.fold(name)].endswith("]"):
                columns[name] = ColumnType("json")  # The user keeps this array as text.
        return self.mode.current_rows(replace(wanted, columns=columns, user_typed=user_typed))

    def holds(self, wanted: Table) -> bool:
        return (
            self.exists
            and not (self.state.widened_from or self.lacks_own_columns)
            and self.has_key(wanted)
            and all(self._holds_column(name, type_) for name, type_ in wanted.columns.items())
        )

    def _holds_column(self, name: str, type_: ColumnType) -> bool:
        ours = self._ours.get(self.fold(name))
        if ours is None:
            return self.fold(name) in self._present and name in self.state.columns
        return widest(ours, type_) == ours

    def has_key(self, wanted: Table) -> bool:
        """A table that the user made for a source without a key may have one of its own."""
        found = self._found.key if self._found else self.state.key
        is_free = not wanted.key and not self.state.key
        return is_free or set(map(self.fold, found)) == set(map(self.fold, wanted.key))

    def predates_rebuild(self, wanted: Table) -> bool:
        """Whether these events fit the table that the user dropped after a schema change."""
        if self.exists or not self.state.is_outgrown or not self.has_key(wanted):
            return False
        old = self.state.columns
        return all(
            _widened(old[name], type_, name in wanted.key)
            for name, type_ in wanted.columns.items()
            if name in old
        )

    def fit(self, rows: Rows, wanted: Table) -> MirrorError | None:
        """Make the table hold these rows, or say why it cannot. The caller commits either way."""
        self.follow_mode()
        # The table may still have a column that the spec no longer asks for.
        replace(self._naming, mode=self.mode).require_columns(rows.schema, wanted.columns)
        self.finish_widening()
        if self._found is None:
            self._create(wanted)
        elif error := self._incompatibility(wanted):
            self.state.is_outgrown = True
            self.save()
            return error
        else:
            chosen = {n: self._ours.get(self.fold(n), t) for n, t in wanted.columns.items()}
            self._ownership.require_distinct_keys(
                self._found, replace(wanted, columns=chosen), rows.schema
            )
            self._alter(rows, wanted)
        if not rows.schema.is_partial:
            self.state.lineage = self.hiding.traced(self.state, rows.schema, is_hidden=True)
            self.save()
        self.load()
        return None

    def _create(self, wanted: Table) -> None:
        state = self.state
        self.drop_key_lists()
        state.truncates = {} if state.columns else state.truncates
        state.key, state.columns = wanted.key, dict(wanted.columns)
        state.mode, state.has_synced_at = self.mode.name, self.mode.has_synced_at
        state.is_outgrown, state.widened_from, state.lineage = False, {}, Lineage()
        state.identity = deepcopy(self.identity)
        state.tag = f"made by rowtailor {uuid4().hex[:12]}"
        self._ownership.record_owner(state)
        if not state.snapshot:  # A snapshot has renewed the epoch, and has a mark in it.
            state.epoch = uuid4().hex
        # MySQL commits each change to a table, so a column is recorded before it is made.
        self.save()
        self.database.create(self.mode.all_rows(replace(wanted, tag=state.tag)))

    def _alter(self, rows: Rows, wanted: Table) -> None:
        state, fold = self.state, self.fold
        state.key = state.key or wanted.key
        # A default is not meant for the rows of other tables either.
        may_be_renamed = bool(self._ours.keys() - set(map(fold, wanted.columns)) or state.parts)
        for name, type_ in wanted.columns.items():
            spelled = next((known for known in state.columns if fold(known) == fold(name)), name)
            if fold(name) not in self._present:
                is_followed = state.identity or (state.parts and rows.schema.database_types)
                state.has_lost_column |= bool(is_followed) and state.is_filling(spelled)
                state.columns[spelled] = type_
                self.save()
                # The migration fills in the default that the rows have, or else a snapshot does.
                if is_followed:
                    self.database.add_column(wanted, name, None)
                else:
                    self._add(wanted, name, rows.fields[name], may_be_renamed and not rows.is_open)
            elif (ours := self._ours.get(fold(name))) is None:
                state.columns.setdefault(name, type_)
            elif (wider := widest(ours, type_)) and wider != ours:
                state.columns[spelled], state.widened_from[spelled] = wider, ours
                self.save()
                self._widen_recorded()
        self.save()

    def _add(self, wanted: Table, name: str, field: FieldType, may_be_renamed: bool) -> None:
        """The source sends no event for the rows that a new column's default has filled."""
        default = None if may_be_renamed else self._default_of(wanted, name, field)
        if (may_be_renamed or field.default is not None or not field.optional) and (
            self.database.has_rows(self.name)
        ):
            log.warning(
                'Added "%s" to the mirror of %s, as %s in the rows it has. If the source has other'
                " values there, run `rowtailor resnapshot` for that table.",
                *(name, self.subject, "null" if default is None else "its default"),
            )
        self.database.add_column(wanted, name, default)

    def _default_of(self, wanted: Table, name: str, field: FieldType) -> SqlValue:
        kind = wanted.columns[name].kind
        if field.default is None or kind in ("bytes", "bits", "array"):
            return None
        if "\0" in str(field.default):  # It would end the statement.
            return None
        # For now() and the like, Debezium gives the type's zero.
        zeros = fallback_values_for(replace(field, optional=False, default=None))
        is_zero = field.default in zeros or str(field.default).strip("0-") == ""
        if is_zero and kind not in (*NUMBERS, "boolean", "text"):
            return None
        return to_sql_values(self.database, wanted, name, field, [field.default])[0][0]

    def _widen_recorded(self) -> None:
        database, state = self.database, self.state
        for name, before in state.widened_from.items():
            after = state.columns[name]
            old, new = (replace(self.keys_only, columns={name: each}) for each in (before, after))
            is_respelled = after.kind == "json" and before.kind not in ("json", "unknown")
            if is_respelled or database.sql_type(old, name) != database.sql_type(new, name):
                self.require_no_views(name, new)
                log.info('Widening "%s" in the mirror of %s.', name, self.subject)
                database.drop_row_indexes(self.name)
                database.widen(new, name, before)
                if self.has_seen_table and name in new.key:
                    database.widen(replace(new, name=self.seen_name), name, before)
        state.widened_from = {}
        self.save()

    def _incompatibility(self, wanted: Table) -> MirrorError | None:
        start_again = (
            f'Drop or rename the mirror\'s table "{self.name}", run the pipeline again, and then'
            f" run `rowtailor resnapshot` for {self.source_tables}."
        )
        if self._found and not self.has_key(wanted):
            theirs, ours = (", ".join(key) or "nothing" for key in (wanted.key, self._found.key))
            return MirrorError(
                f"{self.subject} is keyed by {theirs}, and its mirror by {ours}, so rows would"
                " overwrite each other or be left behind.",
                f"Keep the mirror's key with `keys`, or start the table afresh. {start_again}",
            )
        for name in self.misfits(wanted):
            stored, type_ = self.own_type(name), wanted.columns[name]
            return MirrorError(
                f'"{name}" of {self.subject} has changed from {stored} to {type_}, and the mirror'
                " cannot convert what it holds without losing data.",
                "Keep the old type with a CastFields step, or change the column's type in the"
                f" mirror yourself, or start the table afresh. {start_again}",
            )
        return None


def _widened(stored: ColumnType, wanted: ColumnType, is_key: bool) -> ColumnType | None:
    """A key must stay spelled as it is: where a decimal is text, 1.5 would not find 1.50."""
    wider = widest(stored, wanted)
    if not is_key or wider is None or wider == stored:
        return wider
    if wider.kind == "json":
        return wider if stored.kind in ("integer", "text") else None
    return wider if (wider.scale or 0) == (stored.scale or 0) else None
