"""Builds each table's mapping: from the catalog for a snapshot, and from the stream for changes."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rowtailor.capture.chunks import TableChanged
from rowtailor.capture.source import Pipeline
from rowtailor.connectors.postgres import catalog, discovery
from rowtailor.connectors.postgres.catalog import Table
from rowtailor.connectors.postgres.connection import Connection
from rowtailor.connectors.postgres.history import History
from rowtailor.connectors.postgres.mapping import CatalogColumn, to_debezium_types, to_exact_type
from rowtailor.connectors.postgres.native.converters import conversion_for, unavailable_for
from rowtailor.connectors.postgres.native.decoder import TableMapping
from rowtailor.connectors.postgres.native.pgoutput import Relation
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.connectors.postgres.published import UNRESTRICTED, Restriction, read_restrictions
from rowtailor.connectors.postgres.state import new_state
from rowtailor.events.envelopes import to_enveloped
from rowtailor.events.table import TableSchema
from rowtailor.events.types import TEXT, FieldType

Identity = frozenset[str] | None
"""The columns that a before image carries, or None where that is not known."""


class TableMappings:
    def __init__(
        self,
        connection: Connection,
        options: PostgresOptions,
        pipeline: Pipeline,
        history: History,
        identity_at: Callable[[Table, int], Identity],
        last_key: Callable[[int], list[str]] = lambda oid: [],
    ) -> None:
        self._connection = connection
        self._options = options
        self._pipeline = pipeline
        self._history = history
        self._restrictions = read_restrictions(connection, new_state(options, pipeline).publication)
        self._identity_at = identity_at
        self._last_key = last_key
        self._money_digits = catalog.read_money_digits(connection)
        self._latest: dict[str, tuple[object, TableMapping]] = {}

    def restriction_of(self, table: Table) -> Restriction:
        return self._restrictions.get(table.oid, UNRESTRICTED)

    def restrict(self, table: Table, restriction: Restriction) -> None:
        self._restrictions[table.oid] = restriction

    def of_tables(
        self, connection: Connection, tables: Sequence[Table], lsn: int
    ) -> dict[str, TableMapping]:
        """Map tables as that connection's snapshot sees them, with only the needed columns."""
        columns = discovery.read_columns(connection, tables)
        self._history.refresh([table.oid for table in tables])
        return {table.name: self._of_table(table, columns[table.oid], lsn) for table in tables}

    def _of_table(self, table: Table, columns: list[CatalogColumn], lsn: int) -> TableMapping:
        is_listed = self.restriction_of(table).lists
        if [column.name for column in columns] != table.columns:
            raise TableChanged(table.name)
        unlisted = [column.name for column in columns if not is_listed(column.name)]
        columns = [column for column in columns if is_listed(column.name)]
        identity = frozenset(table.columns if table.identity is None else table.identity)
        cells = [column.name for column in columns]
        key = table.key if all(map(is_listed, table.key)) else []
        ids = self._history.of_events(
            table.oid, table.name, cells, lsn, unsent=unlisted, is_refreshed=True
        )
        mapping = self._mapping(table.schema, table.relation, columns, cells, key, identity, ids)
        return replace(mapping, cells=list(mapping.conversions))

    def of_relation(
        self, relation: Relation, lsn: int, xid: int | None, labels: Collection[str]
    ) -> TableMapping | None:
        """Map a table as the stream describes it, or give None if it is not captured.

        `labels` are enum labels that the stream has shown and the catalog no longer has.
        """
        connection = self._connection
        if not self._is_captured(relation.name) and not self._history.name_of(relation.oid):
            return None
        self._history.wait_for_commit(relation.oid, xid)
        # A table that has been dropped since still has events on their way.
        tables = catalog.read_tables(connection, [relation.oid])
        if not self._is_captured(relation.name):
            if not tables or not self._is_captured(tables[0].name):
                return None
            # It has been renamed since, and the spec knows it by its new name only.
            relation = replace(relation, schema=tables[0].schema, relation=tables[0].relation)
        sent = [(each.name, each.type_oid, each.modifier) for each in relation.columns]
        past = discovery.read_past_columns(connection, relation.oid, sent)
        columns = list(map(self._history.with_known_type, past))
        cells = [column.name for column in columns]
        flagged = [column.name for column in relation.columns if column.is_in_identity]
        key = flagged if relation.identity_kind in "di" else []
        # Without a replica identity the server takes no update or delete, so none lacks a column.
        identity: Identity = frozenset(flagged or cells)

        usual = tables[0].key if tables else self._last_key(relation.oid)
        had_another_key = relation.identity_kind == "d" and flagged and set(flagged) != set(usual)
        if (tables or usual) and set(usual) <= set(cells) and not had_another_key:
            key = usual  # Only the catalog has the order of its columns.
        for table in tables:
            # The replica identities of its partitions apply, and the stream does not send them.
            if table.is_partitioned:
                identity = self._identity_at(table, lsn) or None
            if not set(table.columns) <= set(cells):
                columns = self._with_unsent(table, columns)
        unlisted = [n for t in tables for n in t.columns if not self.restriction_of(t).lists(n)]
        ids = self._history.of_events(relation.oid, relation.name, cells, lsn, xid, unlisted)
        return self._mapping(
            relation.schema, relation.relation, columns, cells, key, identity, ids, labels
        )

    def _is_captured(self, name: str) -> bool:
        return catalog.is_selected(name, self._options.tables, self._options.exclude_tables)

    def of_messages(self) -> TableMapping | None:
        if not self._options.messages:
            return None
        table = _message_schema(f"{self._pipeline.name}.message")
        return TableMapping(table, self._source_fields("", ""), (), {}, {})

    def _with_unsent(self, table: Table, sent: list[CatalogColumn]) -> list[CatalogColumn]:
        """Add the columns that the stream never has, each after the one that it follows."""
        current = discovery.read_columns(self._connection, [table])[table.oid]
        is_unsent = discovery.unsent_test(self._connection, self._options, self._pipeline)
        columns, place = list(sent), 0
        for column in current:
            names = [each.name for each in columns]
            if column.name in names:
                place = names.index(column.name) + 1
            elif is_unsent(self.restriction_of(table), column):
                columns.insert(place, column)
                place += 1
        return columns

    def _mapping(
        self,
        schema: str,
        relation: str,
        columns: Sequence[CatalogColumn],
        cells: Sequence[str],
        key: Sequence[str],
        identity: Identity,
        ids: Mapping[str, Any],
        labels: Collection[str] = (),
    ) -> TableMapping:
        """Reuse the last mapping if nothing has changed, since plans are cached on its schema."""
        name, facts = f"{schema}.{relation}", (columns, cells, key, identity, ids, set(labels))
        if name in self._latest and self._latest[name][0] == facts:
            return self._latest[name][1]

        kept = [column for column in columns if not self._is_omitted(name, key, column.name, ids)]
        digits, pipeline = self._money_digits, self._pipeline
        is_for_mirror = pipeline.is_for_mirror and not self._options.runs_debezium(pipeline)
        formats = pipeline.values if is_for_mirror else None
        fields = {each.name: to_exact_type(each, digits, formats)[0] for each in kept}
        table = replace(
            discovery.to_table_schema(name, self._pipeline.name, fields, key),
            identity=identity,
            database_types={column.name: column.database_type for column in kept},
            omitted=frozenset(column.name for column in columns) - fields.keys(),
            caveats={name: "unsent" for name in fields if name not in cells},
            debezium_types=(
                to_debezium_types(kept, digits, fields) if formats and pipeline.is_for_log else {}
            ),
            **ids,
        )
        (table,) = self._options.as_sent([table], self._pipeline.values)
        conversions = {
            c.name: conversion_for(c, table.row.fields[c.name], digits, labels, is_for_mirror)
            for c in kept
            if c.name in cells
        }
        placeholders = {c.name: unavailable_for(c, table.row.fields[c.name]) for c in kept}
        place = self._source_fields(schema, relation)
        mapping = TableMapping(table, place, cells, conversions, placeholders)
        self._latest[name] = (facts, mapping)
        return mapping

    def _is_omitted(
        self, table: str, key: Sequence[str], column: str, ids: Mapping[str, Any]
    ) -> bool:
        """Whether to leave a column out. One that was renamed since is kept, for the plan to
        decide."""
        is_renamed = column in ids.get("later_column_names", ())
        return not (is_renamed or column in key) and self._pipeline.columns.excludes(table, column)

    def _source_fields(self, schema: str, table: str) -> dict[str, str]:
        pipeline, database = self._pipeline.name, self._options.database
        return {"name": pipeline, "db": database, "schema": schema, "table": table}


def _message_schema(destination: str) -> TableSchema:
    def struct(name: str, **fields: FieldType) -> FieldType:
        full_name = f"io.debezium.connector.postgresql.{name}"
        return FieldType("struct", full_name, optional=False, fields=fields, version=1)

    envelope = to_enveloped("", destination, "postgresql", {}, ()).value.fields
    value = struct(
        "MessageValue",
        **{name: envelope[name] for name in ("op", "ts_ms", "source", "transaction")},
        message=struct("Message", prefix=TEXT, content=FieldType("bytes")),
    )
    key = struct("MessageKey", prefix=TEXT)
    return TableSchema("", destination, key, value, "message", "postgresql")
