"""Finds what keeps one table from being captured. It only reads."""

from collections.abc import Iterator
from functools import partial

from rowtailor.capture.checks import (
    check_chosen_key,
    chosen_key,
    no_replica_identity,
    source_problem,
)
from rowtailor.capture.source import Pipeline
from rowtailor.connectors.postgres import catalog
from rowtailor.connectors.postgres.catalog import Table
from rowtailor.connectors.postgres.connection import Connection
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.connectors.postgres.replication import POSTGRES_18, Publication
from rowtailor.connectors.postgres.state import REQUESTED, PostgresState
from rowtailor.connectors.postgres.watch import CatalogWatch
from rowtailor.diagnostics import Code, Diagnostic

NOT_OWNED = ("source",)
"""The path of the problem that this user may not publish a table."""
_MOST_NAMED = 5


class TableChecker:
    def __init__(
        self,
        connection: Connection,
        options: PostgresOptions,
        pipeline: Pipeline,
        state: PostgresState,
        watch: CatalogWatch,
        publication: Publication | None,
        role: str,
        known: catalog.TableNames,
    ) -> None:
        self._connection, self._options, self._pipeline = connection, options, pipeline
        self._state, self._watch, self._role = state, watch, role
        self._publication = publication
        self._published = set(publication.tables if publication else ())
        self._names = {oid: name for oid, name, _ in known}
        self._requested = {each.table for each in pipeline.state.snapshot_requests()}
        self._requested |= {each.table for each in state.snapshots}

    def check(self, table: Table) -> Iterator[Diagnostic]:
        is_streamed = self._options.snapshot != "only"
        if self._needs_snapshot(table):
            yield from self._check_readable(table)
        yield from self._check_key(table)
        yield from self._check_children(table)
        if is_streamed:
            yield from self._check_streamable(table)
        if self._publication and not self._state.owns_publication:
            if is_streamed or self._options.publication:
                yield from self._check_covered(table, self._publication)
        elif is_streamed and not (table.is_owned or table.name in self._published):
            name = self._state.publication
            message = f"{self._role} cannot publish {table.name}, since only its owner can."
            fix = f"Have a superuser run: ALTER PUBLICATION {name} ADD TABLE {table.sql_name};"
            yield Diagnostic(Code.MISSING_PRIVILEGE, NOT_OWNED, message, fix)

    def _needs_snapshot(self, table: Table) -> bool:
        if table.name in self._requested or self._watch.is_new(table.oid, table.name):
            return True
        done = self._state.snapshotted.get(table.name)
        return done == REQUESTED if self._options.snapshot == "never" else done != table.oid

    def _check_readable(self, table: Table) -> Iterator[Diagnostic]:
        role = self._role
        if not table.is_readable:
            schema = table.sql_name.rpartition(".")[0]
            yield source_problem(
                Code.MISSING_PRIVILEGE,
                f"{role} lacks the privilege to read {table.name} for the snapshot.",
                f"Run: GRANT USAGE ON SCHEMA {schema} TO {role};"
                f" GRANT SELECT ON {table.sql_name} TO {role};",
                "user",
            )
        elif table.hides_rows:
            yield source_problem(
                Code.MISSING_PRIVILEGE,
                f"Row security would keep rows of {table.name} out of the snapshot.",
                f"Run: ALTER ROLE {role} BYPASSRLS;",
                "user",
            )

    def _check_key(self, table: Table) -> Iterator[Diagnostic]:
        pipeline = self._pipeline
        has_repeats = partial(catalog.has_repeats, self._connection, table)
        yield from check_chosen_key(pipeline, table.name, table.unique_keys, has_repeats)
        if table.key_flaw and chosen_key(pipeline, table.name) is None:
            key = ", ".join((table.unique_keys or [table.key])[0])
            yield source_problem(
                Code.SINK_MISFIT if pipeline.is_for_mirror else Code.SOURCE_NOTE,
                f"The key of {table.name} ({', '.join(table.key)}) {table.key_flaw}, so two rows"
                " can share it, and a mirror or a compacted topic then loses one of them.",
                "Give the table a primary key that is not deferrable, or name columns that no two"
                f" rows ever share: keys: {{{table.name}: [{key}]}}",
                "tables",
            )

    def _check_children(self, table: Table) -> Iterator[Diagnostic]:
        """A query of the table shows its children's rows too, and their keys may collide."""
        definition, options = self._watch.now.tables.get(table.oid), self._options
        children = (self._names.get(oid) for oid in (definition.children if definition else ()))
        decided = [*options.tables, *options.exclude_tables]
        if names := [name for name in children if name and not catalog.is_selected(name, decided)]:
            listed = ", ".join(names[:_MOST_NAMED])
            if names[_MOST_NAMED:]:
                listed += f" and its {len(names) - _MOST_NAMED} other children"
            yield source_problem(
                Code.SINK_MISFIT if self._pipeline.is_for_mirror else Code.SOURCE_NOTE,
                f"The rows that {table.name} shows of its child tables are not captured with it.",
                f"List {listed} under `source.tables`, best by a glob that fits later ones too."
                " Each is then a table of its own, unless a Merge step with"
                ' `value: "{{ source.table }}"` joins them. To do without their rows, list them'
                " under `source.exclude_tables`.",
                "tables",
            )

    def _check_streamable(self, table: Table) -> Iterator[Diagnostic]:
        is_18 = self._connection.info.server_version >= POSTGRES_18
        if table.unlogged:
            subject = f"A partition of {table.name}" if table.is_partitioned else table.name
            message = f"{subject} is unlogged, so its changes are not in the WAL."
            lacking = table.unlogged if table.is_partitioned else [table.sql_name]
            fix = "Run:" + "".join(f" ALTER TABLE {name} SET LOGGED;" for name in lacking)
            yield source_problem(Code.NOT_CAPTURABLE, message, fix, "tables")
        elif table.without_identity:
            lacking = table.without_identity if table.is_partitioned else [table.sql_name]
            yield no_replica_identity(table.name, lacking)
        elif is_18 and table.identity is None and table.virtual_columns:
            yield source_problem(
                Code.NO_REPLICA_IDENTITY,
                f"The replica identity of {table.name} has a virtual column. Once it is"
                " published, the application's UPDATEs and DELETEs on it fail.",
                f"Give it a primary key, and run: ALTER TABLE {table.sql_name}"
                " REPLICA IDENTITY DEFAULT;",
                "tables",
            )

    def _check_covered(self, table: Table, publication: Publication) -> Iterator[Diagnostic]:
        name = self._state.publication
        alter = f"Have its owner run: ALTER PUBLICATION {name}"
        if table.is_partitioned and not publication.is_via_root:
            message = f'"{name}" publishes {table.name} under the names of its partitions.'
            fix = f"{alter} SET (publish_via_partition_root = true);"
            yield source_problem(Code.PUBLICATION, message, fix, "publication")
        elif table.name not in self._published:
            message = f'The publication "{name}" does not cover {table.name}.'
            fix = f"{alter} ADD TABLE {table.sql_name};"
            yield source_problem(Code.PUBLICATION, message, fix, "publication")
