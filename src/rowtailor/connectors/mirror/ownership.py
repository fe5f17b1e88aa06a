"""Decides whether a table of the mirror is this pipeline's to write."""

from collections.abc import Iterator
from contextlib import suppress
from uuid import uuid4

from rowtailor.connectors.mirror.database import Database
from rowtailor.connectors.mirror.lineage import Lineage
from rowtailor.connectors.mirror.metadata import (
    MARKS,
    TABLES,
    Metadata,
    Owner,
    TableState,
    seen_name_of,
)
from rowtailor.connectors.mirror.naming import MirrorError, Naming, name_clash
from rowtailor.connectors.mirror.own_columns import mode_of, without_own_columns
from rowtailor.connectors.mirror.rows import Rows
from rowtailor.connectors.mirror.safety import TableProblem, merges_rows
from rowtailor.connectors.mirror.types import CatalogTable, Table
from rowtailor.connectors.sink import SinkContext
from rowtailor.diagnostics import Code, EventError, RowtailorError
from rowtailor.events.source_identity import SourceIdentity
from rowtailor.events.table import TableSchema, is_table_match

_SOURCE_TYPES = {"postgresql": "postgres", "mysql": "mysql"}
_ADOPT = (
    "Choose another table under `sink.names`, or another database or `sink.schema`. To let the"
    " mirror overwrite and delete this table's rows, write `adopt: true` under `sink`."
)


class Ownership:
    """Its methods write nothing. All but `identify_source` run inside a transaction."""

    def __init__(
        self,
        database: Database,
        metadata: Metadata,
        naming: Naming,
        context: SinkContext,
        adopts: bool,
    ) -> None:
        self._database, self._metadata, self._naming = database, metadata, naming
        self._context, self._adopts = context, adopts
        self._source = None if context.source else SourceIdentity("none")
        self._source_failure: RowtailorError | None = None

    def identify_source(self) -> None:
        """Ask the source anew: after an outage, its address may lead to another server."""
        if self._context.source:
            self._source, self._source_failure = self._context.source.identify(), None

    @property
    def source(self) -> SourceIdentity | None:
        """None if it cannot be asked, as may happen while dead letters are replayed."""
        if self._source is None and self._source_failure is None:
            try:
                self.identify_source()
            except RowtailorError as failure:
                self._source_failure = failure
        return self._source

    def is_ours(self, state: TableState | None) -> bool:
        owner, ours = state.owner if state else None, self._owner()
        former = self.source.former_labels if self.source else ()
        return (
            owner is not None
            and (owner.pipeline, owner.environment) == (ours.pipeline, ours.environment)
            and (owner.source in (ours.source, None, *former) or ours.source is None)
        )

    def claim(self, name: str, schema: TableSchema | None, destination: str) -> TableState:
        """The table's state, if this pipeline may write the table. Otherwise it raises."""
        stored, found = self._metadata.state(self._naming.fold(name)), self._database.find(name)
        return self.claim_as_found(name, schema, destination, stored, found)

    def claim_as_found(
        self,
        name: str,
        schema: TableSchema | None,
        destination: str,
        stored: TableState | None,
        found: CatalogTable | None,
    ) -> TableState:
        database = self._database
        if (
            stored
            and stored.name
            and len({*map(database.fold_table_name, (stored.name, name))}) > 1
        ):
            # The sink's own table ignores the case of names, and this server does not.
            if database.find(stored.name):
                raise self._refusal(
                    name, TableProblem(f'differs only in case from "{stored.name}"')
                )
            stored = None
        if database.is_shadowed(name):
            raise self._refusal(
                name, TableProblem("would have the name of one of PostgreSQL's own")
            )
        is_beside_source = self.require_not_captured(name, stored)
        if found is None:
            is_continued = stored and stored.destination == destination
            is_ours = stored and (stored.owner is None or self.is_ours(stored))
            state = (
                stored
                if stored and is_continued and is_ours
                else TableState(destination, uuid4().hex)
            )
        else:
            state = self._claim_existing(name, found, stored, destination)
            # A key that the source has renamed or replaced is judged once the table follows it.
            key = set(schema.key.fields if schema and schema.key else ())
            if schema is not None and not (state.identity and key != set(state.key)):
                self._require_keys_fit(name, found, schema, state)
        state.name, state.is_beside_source = name, is_beside_source
        if found is not None:
            self.record_owner(state)
        return state

    def record_owner(self, state: TableState) -> None:
        """Call it only once the table exists: until then anyone may make it."""
        if self.source is not None or state.owner is None:
            state.owner = self._owner()

    def is_replaced(self, name: str, state: TableState, found: CatalogTable) -> bool:
        """Whether another table has taken the name of the one that was recorded."""
        # After a stop at a change of type, the user may have rebuilt the table without its tag.
        if state.tag and not state.is_outgrown:
            return not self._database.has_tag(name, state.tag)
        fold = self._naming.fold
        key = set(map(fold, state.key))
        recorded = set(map(fold, state.columns)) - key
        present = set(map(fold, found.sql_types)) - key
        return bool(recorded and present) and recorded.isdisjoint(present)

    def require_distinct_keys(
        self, found: CatalogTable, wanted: Table, schema: TableSchema
    ) -> None:
        """Refuse a table that would take two of the source's rows for one."""
        database, fold = self._database, self._naming.fold
        for problem in database.merging_constraints(wanted):
            raise self._refusal(wanted.name, problem)
        collations = database.loose_collations(wanted.name) if wanted.key else {}
        for column in wanted.key:
            own = next((n for n in found.sql_types if fold(n) == fold(column)), None)
            if own is None:
                continue
            type_, sql_type = wanted.columns[column], found.sql_types[own]
            # A text may have another collation than in the source, or may be hashed.
            is_as_in_source = type_.kind != "text" and schema.database_types.get(column) == sql_type
            is_ours = sql_type == database.sql_type(wanted, column)
            if own in collations and type_.kind in ("text", "bytes", "json"):
                cause = f'compares its key "{own}" by the collation {collations[own]}'
            elif not (is_ours or is_as_in_source or database.keeps_apart(sql_type, type_)):
                cause = f'has the type {sql_type} for its key "{own}", which is {type_}'
            else:
                continue
            exact = f'Give "{own}" the type {database.exact_type(wanted, column)}'
            fix = f"{exact}, or drop the table and let the mirror make it."
            raise self._refusal(wanted.name, merges_rows(cause, fix))

    def _owner(self) -> Owner:
        context, source = self._context, self.source
        return Owner(context.pipeline, context.environment, source.label if source else None)

    def require_not_captured(self, name: str, stored: TableState | None) -> bool:
        """Gives whether the mirror is in the source's own database."""
        database, info = self._database, self._context.source
        if info is None or info.type != _SOURCE_TYPES.get(database.dialect):
            return False
        if source := self.source:
            is_beside_source = any(map(database.read_id().may_be, source.databases))
        elif stored and self.is_ours(stored):
            is_beside_source = stored.is_beside_source
        else:
            raise self._source_needed(name)
        for table, captured in self._written_by(name) if is_beside_source else ():
            for pattern in source.patterns if source else info.patterns:
                if is_table_match(*map(database.fold_table_name, (captured, pattern))):
                    verb = "captures" if database.find(table) else "would capture"
                    raise MirrorError(
                        f'The mirror is in the source\'s own database, where writing "{table}"'
                        f" would change {captured}. The source {verb} that table, by"
                        f' "{pattern}".',
                        "Mirror into another database, or into a `sink.schema` that no pattern of"
                        " `source.tables` matches.",
                        Code.SINK_NOT_OWNED,
                    )
        return is_beside_source

    def _written_by(self, name: str) -> Iterator[tuple[str, str]]:
        """Each table that the sink writes for this one, and a full name that shows those writes."""
        schema = self._database.current_schema()
        for table in (name, TABLES.name, MARKS.name, seen_name_of(self._naming.fold(name))):
            yield table, f"{schema}.{table}"
        for relative in self._database.relatives_of(name):
            yield name, relative

    def _claim_existing(
        self, name: str, found: CatalogTable, stored: TableState | None, destination: str
    ) -> TableState:
        if stored and not (stored.owner or stored.columns):
            stored = None  # A snapshot was recorded for it, but the mirror never made the table.
        if stored and self.is_replaced(name, stored, found):
            stored = None
        # Format 1 records no owner, but a destination begins with its pipeline's name.
        is_ours = stored is not None and (
            self.is_ours(stored) if stored.owner else self._is_our_destination(stored, destination)
        )
        for problem in self._database.side_effects(name):
            if not (problem.is_adoptable and is_ours):
                self._refuse_unless_adopted(name, problem)
        if stored and is_ours:
            if stored.destination != destination:
                raise self._clash(name, stored.destination, destination)
            return stored
        has_rows = self._database.has_rows(name)
        if stored:
            owner = stored.owner or f"the pipeline that writes {stored.destination}"
            cause = f"belongs to {owner}, and this is {self._owner()}"
            self._refuse_unless_adopted(name, TableProblem(cause, is_adoptable=True))
        elif has_rows:
            cause = "holds rows that this pipeline did not write"
            self._refuse_unless_adopted(name, TableProblem(cause, is_adoptable=True))
        state = TableState(destination, uuid4().hex)
        if stored:
            state.key, state.columns = stored.key, stored.columns
            state.widened_from = stored.widened_from
            state.mode, state.has_synced_at = stored.mode, stored.has_synced_at
            state.tag = "" if stored.is_outgrown else stored.tag
        columns = without_own_columns(found, mode_of(state, found)).sql_types
        state.lineage = Lineage(adopted=list(columns) if has_rows else [])
        return state

    def _is_our_destination(self, stored: TableState, destination: str) -> bool:
        pipelines = {each.rsplit(".", 2)[0] for each in (stored.destination, destination)}
        return len(pipelines) == 1

    def _require_keys_fit(
        self, name: str, found: CatalogTable, schema: TableSchema, state: TableState
    ) -> None:
        # What is wrong with the schema itself is reported when it is written.
        wanted = None
        with suppress(MirrorError, EventError):
            wanted = Rows(schema).to_table(name)
        if wanted is None:
            return
        # A column whose type the mirror chose follows the source, or stops it with its own message.
        recorded = state.to_table()
        columns = dict(wanted.columns)
        for column in state.columns.keys() & wanted.key:
            is_ours = found.sql_types.get(column) == self._database.sql_type(recorded, column)
            if is_ours or columns[column].kind == "unknown":
                columns[column] = state.columns[column]
            elif column in state.widened_from:
                columns[column] = state.widened_from[column]
        self.require_distinct_keys(found, Table(name, wanted.key, columns), schema)

    def _refuse_unless_adopted(self, name: str, problem: TableProblem) -> None:
        if not (problem.is_adoptable and self._adopts):
            raise self._refusal(name, problem)
        if self.source is None:
            raise self._source_needed(name)

    def _refusal(self, name: str, problem: TableProblem) -> MirrorError:
        return MirrorError(
            f'The table "{name}" in {self._database.title} {problem.cause}.',
            _ADOPT if problem.is_adoptable else problem.fix,
            Code.SINK_NOT_OWNED,
        )

    def _source_needed(self, name: str) -> MirrorError:
        assert self._source_failure is not None
        return MirrorError(
            f'The table "{name}" is not yet this pipeline\'s, and the mirror takes no table before'
            f" it has asked the source who it is. {self._source_failure.message}",
            self._source_failure.fix or "Try again once the source is back.",
            Code.SINK_NOT_OWNED,
        )

    def _clash(self, name: str, theirs: str, ours: str) -> MirrorError:
        entry = self._database.literal(self._naming.fold(name))
        otherwise = (
            "\n  If they are one table, write `adopt: true` under `sink`, and run in the mirror:"
            f" DELETE FROM {TABLES.name} WHERE name = {entry};"
        )
        return name_clash(name, theirs, ours, otherwise)
