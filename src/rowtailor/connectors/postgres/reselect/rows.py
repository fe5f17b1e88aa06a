"""Reads the current values of some rows, by key."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import psycopg
from psycopg import sql

from rowtailor.connectors.postgres import catalog, discovery
from rowtailor.connectors.postgres.connection import Connection
from rowtailor.connectors.postgres.libpq import first_line
from rowtailor.connectors.postgres.mapping import CatalogColumn, to_exact_type
from rowtailor.connectors.postgres.native.converters import NewLabel, conversion_for
from rowtailor.connectors.postgres.published import from_name
from rowtailor.diagnostics import EventError
from rowtailor.events.codecs import decoder_for
from rowtailor.events.event import Json, Row
from rowtailor.events.table import TableSchema
from rowtailor.events.types import FieldType

log = logging.getLogger(__name__)

_NUMBERS = "SELECT attname::text, attnum FROM pg_attribute WHERE attrelid = %s"
_RUNNING = """
    SELECT transactionid::text::int8 FROM pg_locks
    WHERE transactionid::text::int8 = ANY (%s::int8[])
"""
_ROWS_PER_FETCH = 16


class Reading(NamedTuple):
    values: Row
    xid: int
    """The transaction that wrote this version of the row."""
    is_from_first_command: bool
    """Whether that transaction's first write made it. If so, it changed the row only once."""


def running_among(connection: Connection, xids: Collection[int]) -> set[int]:
    """The transactions that queries cannot see yet, though the stream has shown their commit."""
    return {xid for (xid,) in connection.execute(_RUNNING, [list(xids)])}


def read_rows(
    connection: Connection,
    schema: TableSchema,
    names: Collection[str],
    keys: Sequence[Row],
    most_bytes: int,
) -> list[Reading | None] | None:
    """A reading for each key, or None where no row has it. None if the table cannot be read.

    The list ends early once it holds about `most_bytes`. `schema` is that of the events, whose
    names and encodings the keys and the values have.
    """
    oids = [int(schema.table_id.rpartition(".")[2])] if schema.table_id else []
    tables = catalog.read_tables(connection, oids)
    if not tables or schema.key is None:
        return None
    (table,), key_types = tables, schema.key.fields
    columns = _current_columns(connection, table, schema)
    digits = catalog.read_money_digits(connection)
    wanted = [
        name
        for name in names
        if name in columns
        and _is_alike(to_exact_type(columns[name], digits)[0], schema.row.fields[name])
    ]
    if not wanted or not key_types.keys() <= columns.keys():
        return None
    query = _to_query(table, [columns[n] for n in wanted], [columns[n] for n in key_types])
    conversions = [conversion_for(columns[n], schema.row.fields[n], digits, ()) for n in wanted]
    readings: list[Reading | None] = []
    try:
        texts = [
            [_to_text(value) for value in map(decoder_for(type_), (key[name] for key in keys))]
            for name, type_ in key_types.items()
        ]
        for xid, is_from_first_command, *cells in _fetch(connection, query, texts, most_bytes):
            try:
                # Skip nulls, which come as the empty text. A TOASTed value is never null or empty.
                values = {
                    name: conversion.one(cell) if conversion else cell
                    for name, conversion, cell in zip(wanted, conversions, cells, strict=True)
                    if cell
                }
            except (NewLabel, EventError, ValueError, ArithmeticError):
                values = {}
            readings.append(None if xid is None else Reading(values, xid, is_from_first_command))
    except psycopg.ProgrammingError as error:
        log.warning("Cannot read large values of %s again: %s.", table.name, first_line(error))
        return None
    except (psycopg.DataError, EventError):  # Their text may quote a key.
        log.warning("Cannot read large values of %s again by its key.", table.name)
        return None
    return readings


def _fetch(
    connection: Connection, query: sql.Composed, parameters: Sequence[Any], most_bytes: int
) -> Iterator[tuple[Any, ...]]:
    with connection.transaction(), psycopg.RawServerCursor(connection, "reselect") as cursor:
        cursor.execute(query, parameters)
        size = 0
        while size < most_bytes and (rows := cursor.fetchmany(_ROWS_PER_FETCH)):
            size += sum(len(cell) for row in rows for cell in row[2:])
            yield from rows


def _to_query(
    table: catalog.Table, wanted: Sequence[CatalogColumn], key: Sequence[CatalogColumn]
) -> sql.Composed:
    parts = [sql.Identifier(f"part_{number}") for number in range(len(key))]
    matches = [
        # The type is as the catalog spells it, with any quotes that it needs.
        sql.SQL("t.{} = k.{}::{}").format(
            sql.Identifier(each.name), part, sql.SQL(each.database_type)
        )
        for each, part in zip(key, parts, strict=True)
    ]
    # A later writer overwrites cmin, even if it rolls back. It then also sets xmax.
    # Unlike a cast, format gives the text that the stream has.
    return sql.SQL(
        "SELECT t.xmin::text::int8, t.cmin::text = '0' AND t.xmax::text = '0', {}"
        " FROM unnest({}) WITH ORDINALITY AS k ({}, place)"
        " LEFT JOIN {} AS t ON {} ORDER BY k.place"
    ).format(
        sql.SQL(", ").join(
            sql.SQL("format('%s', t.{})").format(sql.Identifier(column.name)) for column in wanted
        ),
        sql.SQL(", ".join(f"${number}::text[]" for number in range(1, len(key) + 1))),
        sql.SQL(", ").join(parts),
        sql.SQL(from_name(table)),
        sql.SQL(" AND ").join(matches),
    )


def _current_columns(
    connection: Connection, table: catalog.Table, schema: TableSchema
) -> Mapping[str, CatalogColumn]:
    """The columns of the events that still exist, by the names that they had then."""
    numbers: dict[str, int] = dict(connection.execute(_NUMBERS, [table.oid]).fetchall())
    columns = discovery.read_columns(connection, [table])[table.oid]
    by_id = {f"{schema.table_id}.{numbers.get(column.name)}": column for column in columns}
    # Several ids mean that it is not known which column the events had.
    return {
        name: by_id[ids[0]]
        for name, ids in schema.column_ids.items()
        if len(set(ids)) == 1 and ids[0] in by_id
    }


def _is_alike(ours: FieldType, theirs: FieldType) -> bool:
    """Whether two types have one encoding. Debezium's differs for a few, and types can change."""
    return (ours.wire, ours.name) == (theirs.wire, theirs.name)


def _to_text(value: Json) -> str:
    if isinstance(value, bytes):
        return f"\\x{value.hex()}"
    if isinstance(value, timedelta):
        return f"{value // timedelta(microseconds=1)} microseconds"
    return str(value)
