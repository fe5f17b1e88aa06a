"""The schemas that the engine will send, from the catalog alone."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from psycopg.rows import class_row

from rowtailor.capture.source import Pipeline
from rowtailor.connectors.postgres import catalog
from rowtailor.connectors.postgres.catalog import Table
from rowtailor.connectors.postgres.connection import Connection, fetch_value
from rowtailor.connectors.postgres.history import History
from rowtailor.connectors.postgres.mapping import (
    EXACT_VALUE_PROPERTIES,
    CatalogColumn,
    to_debezium_types,
    to_exact_type,
    to_field_type,
)
from rowtailor.connectors.postgres.native.converters import NewLabel, conversion_for
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.connectors.postgres.published import UNRESTRICTED, Restriction, read_restrictions
from rowtailor.connectors.postgres.replication import POSTGRES_18, replayed_lsn
from rowtailor.connectors.postgres.state import new_state
from rowtailor.events.envelopes import to_enveloped
from rowtailor.events.table import Caveat, TableSchema, to_destination
from rowtailor.events.types import FieldType
from rowtailor.steps.values import Values

_COLUMNS = Path(__file__).with_name("columns.sql").read_bytes()
# A partitioned table holds no rows, so its partitions have these values.
_ADDED_DEFAULTS = """
    SELECT c.oid, attname::text, array_agg(DISTINCT array_to_string(attmissingval, ''))
    FROM pg_class c JOIN pg_attribute ON atthasmissing AND NOT attisdropped
        AND attrelid = ANY (c.oid || ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid)))
    WHERE c.oid = ANY (%s::oid[]) GROUP BY 1, 2
"""


def read_schemas(
    connection: Connection,
    options: PostgresOptions,
    pipeline: Pipeline,
    tables: Sequence[Table],
    history: History,
) -> list[TableSchema]:
    """The tables' published columns, with decimals as bytes, whatever the spec says."""
    position = replayed_lsn(connection)
    columns = read_columns(connection, tables)
    history.note_types(chain.from_iterable(columns.values()))
    rows = connection.execute(_ADDED_DEFAULTS, [[table.oid for table in tables]])
    defaults = {(oid, name): texts for oid, name, texts in rows}
    is_unsent = unsent_test(connection, options, pipeline)
    restrictions = read_restrictions(connection, new_state(options, pipeline).publication)
    to_type: Callable[[CatalogColumn], tuple[FieldType | None, Caveat | None]]
    unsent: Caveat
    formats = None
    if options.runs_debezium(pipeline):
        settings = EXACT_VALUE_PROPERTIES | options.advanced
        to_type, unsent = partial(to_field_type, settings=settings), "snapshot_only"
    else:
        digits = catalog.read_money_digits(connection)
        formats = pipeline.values if pipeline.is_for_mirror else None
        to_type, unsent = partial(to_exact_type, money_digits=digits, in_mirror=formats), "unsent"

    def to_schema(table: Table) -> TableSchema:
        fields: dict[str, FieldType] = {}
        caveats: dict[str, Caveat] = {}
        restriction = restrictions.get(table.oid, UNRESTRICTED)
        hiding = pipeline.hiding_in(table.name)
        for column in (each for each in columns[table.oid] if restriction.lists(each.name)):
            type_, caveat = to_type(column)
            if type_ is not None:
                fields[column.name] = type_
                caveat = unsent if is_unsent(restriction, column) else caveat
            if caveat is not None:
                caveats[column.name] = caveat
        key = table.key if all(map(restriction.lists, table.key)) else []
        return replace(
            to_table_schema(table.name, pipeline.name, fields, key),
            identity=frozenset(fields if table.identity is None else table.identity),
            database_types={column.name: column.database_type for column in columns[table.oid]},
            caveats=caveats,
            computed_from={
                column.name: _names_in(column.default_sql or "")
                for column in columns[table.oid]
                if column.generated
            },
            debezium_types=(
                to_debezium_types(columns[table.oid], digits, fields)
                if formats and pipeline.is_for_log
                else {}
            ),
            as_of_lsn=position,
            estimated_rows=table.estimated_rows,
            added_defaults={
                column.name: None if hiding(column.name) else _with_default(column, texts, formats)
                for column in columns[table.oid]
                if (texts := defaults.get((table.oid, column.name)))
            },
            keeps_removed_rows=table.is_partitioned and options.removed_partitions == "keep",
        )

    return history.of_catalog({table.oid: to_schema(table) for table in tables})


def _with_default(
    column: CatalogColumn, texts: Sequence[str], in_mirror: Values | None
) -> FieldType | None:
    """None if the value is not known. This connection spells money in the server's own way."""
    if len(texts) > 1 or column.type_name == "money":
        return None
    type_, _ = to_exact_type(column, 2, in_mirror)
    try:
        conversion = conversion_for(column, type_, 2, (), in_mirror is not None)
        return replace(type_, default=conversion.one(texts[0]) if conversion else texts[0])
    except (ArithmeticError, ValueError, NewLabel):
        return None


def to_table_schema(
    name: str, pipeline: str, fields: Mapping[str, FieldType], key: Sequence[str]
) -> TableSchema:
    return to_enveloped(name, to_destination(pipeline, name), "postgresql", fields, key)


def read_columns(connection: Connection, tables: Sequence[Table]) -> dict[int, list[CatalogColumn]]:
    query = """
        SELECT attrelid, attname::text, atttypid, atttypmod, attnum FROM pg_attribute
        WHERE attrelid = ANY (%s::oid[]) AND attnum > 0 AND NOT attisdropped
    """
    columns: dict[int, list[CatalogColumn]] = defaultdict(list)
    for column in _describe(connection, query, [table.oid for table in tables]):
        columns[column.table_oid].append(column)
    return columns


def read_past_columns(
    connection: Connection, table_oid: int, columns: Sequence[tuple[str, int, int]]
) -> list[CatalogColumn]:
    """Describe columns that the table had at some time, given as name, type and modifier."""
    query = "SELECT %s::oid, * FROM unnest(%s::text[], %s::oid[], %s::int[]) WITH ORDINALITY"
    lists = ([column[part] for column in columns] for part in range(3))
    return _describe(connection, query, table_oid, *lists)


def _describe(connection: Connection, query: str, *parameters: object) -> list[CatalogColumn]:
    with connection.cursor(row_factory=class_row(CatalogColumn)) as cursor:
        return cursor.execute(_COLUMNS.replace(b"{}", query.encode()), parameters).fetchall()


def unsent_test(
    connection: Connection, options: PostgresOptions, pipeline: Pipeline
) -> Callable[[Restriction, CatalogColumn], bool]:
    """Give a test for the generated columns that a snapshot has but the stream does not send."""
    if options.snapshot == "only":
        return lambda restriction, column: False
    version, publication = connection.info.server_version, new_state(options, pipeline).publication
    query = "SELECT pubgencols = 'n' FROM pg_publication WHERE pubname = %s"
    skips_stored = version < POSTGRES_18 or fetch_value(connection, query, publication)
    kinds = ("s", "v") if skips_stored else ("v",)
    return lambda restriction, column: restriction.columns is None and column.generated in kinds


def _names_in(sql: str) -> list[str]:
    """The names in an expression as the server prints it, less those of functions and casts."""
    found = re.findall(r"""'[^']*'|::[a-z_ ]+|"((?:[^"]|"")+)"|([a-z_][a-z_\d]*+)(?!\()""", sql)
    return [bare or quoted.replace('""', '"') for quoted, bare in found if bare or quoted]
