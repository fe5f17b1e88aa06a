"""The functions that make one table's events, compiled for its columns and its plan's needs."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from rowtailor.compiler.writer import Writer
from rowtailor.connectors.postgres.native.columns import Column, Conversion
from rowtailor.connectors.postgres.native.pgoutput import NULL, UNCHANGED, Cell
from rowtailor.connectors.postgres.state import to_lsn_text
from rowtailor.diagnostics import EventError
from rowtailor.events.bundles import Cells, for_each_row, unbundle
from rowtailor.events.event import Event, Json, Row
from rowtailor.events.table import TableSchema

DEBEZIUM_VERSION = "3.6.3.Final"
"""Consumers go by `source.version` to know the format, and this is the one that we write."""


@dataclass(slots=True)
class Transaction:
    """Where the events that are being made come from. One object serves a whole stream."""

    xid: int | None = None
    micros: int = 0
    millis: int = 0
    previous_commit: str = "null"
    """Where the commit before it ended, as JSON."""
    origin: str | None = None
    origin_lsn: int | None = None
    counts: dict[str | None, int] | None = None
    """Its events so far, by table, and under None all. There is none outside a transaction."""
    is_snapshot: bool = field(default=False, kw_only=True)

    def next_place(self, table: str, lsn: int) -> Row | None:
        if (counts := self.counts) is None:
            return None
        total = counts[None] = counts.get(None, 0) + 1
        in_table = counts[table] = counts.get(table, 0) + 1
        return {"id": f"{self.xid}:{lsn}", "total_order": total, "data_collection_order": in_table}

    def next_places(self, table: str, lsns: Cells) -> Row | None:
        if (counts := self.counts) is None:
            return None
        places: Row = {"id": Cells([f"{self.xid}:{lsn}" for lsn in lsns.values])}
        for name, counted in (("total_order", None), ("data_collection_order", table)):
            done = counts.get(counted, 0)
            counts[counted] = done + len(lsns.values)
            places[name] = Cells(range(done + 1, counts[counted] + 1))
        return places


@dataclass(frozen=True, slots=True)
class Layout:
    """A table's schema, and how its cells come."""

    table: TableSchema
    place: Mapping[str, str]
    """Its `name`, `db`, `schema` and `table`, as the source block gives them."""
    cells: Sequence[str]
    """The column of each cell."""
    conversions: Mapping[str, Conversion | None]
    """Of the columns that are sent and needed. Any other field of the schema is unavailable."""
    markers: Mapping[str, Json]
    """What stands for an unavailable value."""
    takes_bundles: bool = False


class Decoder:
    to_row: Callable[[Sequence[Cell]], Row]
    to_key: Callable[[Row], Row | None]
    to_event: Callable[[str, Row | None, Row | None, int], Event]
    """From the op, the images before and after, and the LSN."""

    def __init__(
        self, layout: Layout, transaction: Transaction, metadata: Collection[str] | None
    ) -> None:
        """`metadata` names what the envelope needs beside its images. None stands for all."""
        self.layout = layout
        self.table = table = layout.table
        self.knows_old_key = table.key is not None and (
            table.identity is None or table.identity >= table.key.fields.keys()
        )
        self.to_row = _compile_row(layout)
        code = Writer("to_key", "row")
        code.line(f"return {_key(code, table)}")
        self.to_key = code.load()

        code = Writer("to_event", "op", "before", "after", "lsn")
        code.line("row = before if after is None else after")
        code.line(f"return {_write_event(code, layout, transaction, metadata)}")
        self.to_event = code.load()

        code = Writer("to_bundle", "op", "columns", "lsn", "count")
        code.line("before = None", f"row = after = {_write_cells(code, layout)}")
        code.line(f"return {_write_event(code, layout, transaction, metadata, is_bundle=True)}")
        self._to_bundle = code.load()

    def to_events(
        self, op: str, columns: Sequence[Column], lsn: int | Cells, count: int
    ) -> list[Event]:
        """Rows that have no before image. They stay together where the pipeline takes that."""
        bundle = self._to_bundle(op, columns, lsn, count)
        return [bundle] if self.layout.takes_bundles and count > 1 else unbundle(bundle)

    def blame(self, cells: Sequence[Cell | None], lsn: int) -> EventError | None:
        """Name the column whose value cannot be converted, if that is what is wrong."""
        for name, cell in zip(self.layout.cells, cells, strict=False):
            conversion = self.layout.conversions.get(name)
            try:
                if conversion and isinstance(cell, str):
                    conversion.one(cell)
            except Exception:
                column = f"{self.table.name}.{name}"
                return EventError(
                    f"Cannot convert a value of {column} at LSN {to_lsn_text(lsn)}.",
                    "For NaN or Infinity in a numeric, set `values: {decimals: text}`."
                    " Otherwise list the column under `columns.exclude`.",
                )
        return None


def _compile_row(layout: Layout) -> Callable[..., Row]:
    code = Writer("to_row", "cells")
    variables = {name: code.variable(name) for name in layout.cells}
    members = {name: _unavailable(code, marker) for name, marker in layout.markers.items()}
    for name, conversion in layout.conversions.items():
        cell = variables[name]
        value = f"{code.bind(conversion.one, f'convert_{name}')}({cell})" if conversion else cell
        missing = f"None if {cell} == {NULL} else {members[name]}"
        members[name] = f"{value} if type({cell}) is str else {missing}"
    code.line(f"[{', '.join(variables.values())}] = cells", f"return {_dict(code, members)}")
    return code.load()


def _write_cells(code: Writer, layout: Layout) -> str:
    """Gives an expression for a bundle's row, from `columns`."""
    columns = {name: code.variable(name) for name in layout.cells}
    code.line(f"[{', '.join(columns.values())}] = columns")
    members = {name: _unavailable(code, marker) for name, marker in layout.markers.items()}
    for name, conversion in layout.conversions.items():
        column = columns[name]
        values = f"{code.bind(conversion, name)}.of_column({column})" if conversion else column
        members[name] = f"{code.bind(Cells)}({values})"
    return _dict(code, members)


def _unavailable(code: Writer, marker: Json) -> str:
    return code.literal(marker) + ("" if isinstance(marker, str) else ".copy()")


def _key(code: Writer, table: TableSchema) -> str:
    """Steps change keys and rows in place, so the two share nothing."""
    if table.key is None:
        return "None"
    members = {}
    for name, type_ in table.key.fields.items():
        cell = f"row[{code.literal(name)}]"
        members[name] = f"{code.bind(deepcopy)}({cell})" if type_.fields or type_.items else cell
    return _dict(code, members)


def _write_event(
    code: Writer,
    layout: Layout,
    transaction: Transaction,
    metadata: Collection[str] | None,
    is_bundle: bool = False,
) -> str:
    """Gives an expression for the event."""

    def is_wanted(*path: str) -> bool:
        return metadata is None or any(
            all(a == b for a, b in zip(path, wanted.split("."), strict=False))
            for wanted in metadata
        )

    table, txn = layout.table, code.bind(transaction, "transaction")
    sequence = f"""f'[{{{txn}.previous_commit}},"{{lsn}}"]'"""
    if is_bundle:
        sequence = f"{code.bind(for_each_row)}(lambda lsn: {sequence}, lsn)"
    source = {
        "version": code.literal(DEBEZIUM_VERSION),
        "connector": code.literal(table.connector),
        "name": code.literal(layout.place["name"]),
        "ts_ms": f"{txn}.millis",
        "snapshot": code.literal("true" if transaction.is_snapshot else "false"),
        "db": code.literal(layout.place["db"]),
        "sequence": sequence,
        "ts_us": f"{txn}.micros",
        "ts_ns": f"{txn}.micros * 1000",
        "schema": code.literal(layout.place["schema"]),
        "table": code.literal(layout.place["table"]),
        "txId": f"{txn}.xid",
        "lsn": "lsn",
        "xmin": "None",
        "origin": f"{txn}.origin",
        "origin_lsn": f"{txn}.origin_lsn",
    }
    clock = {"ts_ms": "now // 1_000_000", "ts_us": "now // 1000", "ts_ns": "now"}
    envelope = {
        "before": "before",
        "after": "after",
        "source": _dict(code, {n: each for n, each in source.items() if is_wanted("source", n)}),
    }
    if is_wanted("transaction"):
        count = "next_places" if is_bundle else "next_place"
        envelope["transaction"] = f"{txn}.{count}({code.literal(table.name)}, lsn)"
    envelope["op"] = "op"
    if any(map(is_wanted, clock)):
        code.line(f"now = {code.bind(time.time_ns)}()")
        envelope |= clock
    arguments = [code.literal(table.destination), "key", "value", "None", "op", code.bind(table)]
    if is_bundle:
        arguments.append("count=count")
    code.line(
        f"key = None if row is None else {_key(code, table)}",
        f"value = {_dict(code, envelope)}",
    )
    return f"{code.bind(Event)}({', '.join(arguments)})"


def _dict(code: Writer, members: Mapping[str, Any]) -> str:
    return f"{{{', '.join(f'{code.literal(name)}: {each}' for name, each in members.items())}}}"


def with_old_values(new: list[Cell], old: list[Cell]) -> list[Cell]:
    """A large value that an update left alone is in the old tuple, if the identity covers it."""
    return [
        was if cell == UNCHANGED and was != NULL else cell
        for cell, was in zip(new, old, strict=True)
    ]
