"""From columns of PostgreSQL's texts to one table's record batch, as Debezium would send it."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import msgspec

from rowtailor.connectors.postgres.native.conversion import Conversion
from rowtailor.connectors.postgres.native.converters import NewLabel
from rowtailor.connectors.postgres.native.pgoutput import UNCHANGED, Column, WithUnchanged
from rowtailor.diagnostics import ConversionError
from rowtailor.events.arrays import Array, Fields, StructArray, TextArray
from rowtailor.events.codecs import codec_for
from rowtailor.events.event import Json, Row
from rowtailor.events.table import TableSchema
from rowtailor.events.types import FieldType
from rowtailor.events.unavailable import Placeholder

DEBEZIUM_VERSION = "3.6.3.Final"
"""Consumers go by `source.version` to know the format, and this is the one that we write."""
_LIMITS = {
    "decimal": (": bytes hold no NaN or infinity", "Set `values: {decimals: text}`"),
    "timestamp": (
        ": a count of microseconds ends in the year 294247",
        "Store `infinity` or an earlier time",
    ),
}


class Transaction(msgspec.Struct, gc=False):
    xid: int | None
    micros: int
    previous_commit: int | None = None
    """Where the commit before it ended, if this stream has seen that."""
    commit_lsn: int = 0
    origin: str | None = None
    origin_lsn: int | None = None
    counts: dict[str, int] | None = None
    """How many of its records have been decoded, by table."""


@dataclass(frozen=True, slots=True)
class TableMapping:
    """How the columns that PostgreSQL sends map to a table's schema."""

    table: TableSchema
    place: Mapping[str, str]
    """The `name`, `db`, `schema` and `table` of the envelope's source block."""
    cells: Sequence[str]
    """The names of the columns that PostgreSQL sends, in order."""
    conversions: Mapping[str, Conversion | None]
    """The conversion of each column that is sent and not excluded. Other fields are unavailable."""
    placeholders: Mapping[str, Placeholder]
    """For each field of the schema, what stands for an unavailable value."""


class Decoder:
    def __init__(self, mapping: TableMapping, metadata: Collection[str] | None) -> None:
        """`metadata` names what the envelope needs beside its images. None stands for all."""
        self.mapping = mapping
        self.table = table = mapping.table
        self.key_names = list(table.key.fields) if table.key else []
        self.key_places = [n for n, name in enumerate(mapping.cells) if name in self.key_names]
        self.knows_old_key = table.key is not None and (
            table.identity is None or table.identity >= table.key.fields.keys()
        )
        self._metadata = metadata
        self._converters = {
            name: partial(
                convert_column, conversion, f"{table.name}.{name}", table.row.fields[name]
            )
            for name, conversion in mapping.conversions.items()
            if conversion
        }

    def to_rows(self, columns: Sequence[Column], count: int) -> StructArray:
        sent = dict(zip(self.mapping.cells, columns, strict=True))
        return StructArray.of(
            count,
            {
                name: self._to_array(name, sent[name])
                if name in self.mapping.conversions
                else [placeholder] * count
                for name, placeholder in self.mapping.placeholders.items()
            },
        )

    def to_keys(self, rows: StructArray) -> StructArray:
        return rows.select(self.key_names) if self.key_names else StructArray(len(rows))

    def _to_array(self, name: str, texts: Sequence[Any]) -> Array:
        conversion = self.mapping.conversions[name]
        if isinstance(texts, WithUnchanged):
            values = [None if text == UNCHANGED else text for text in texts]
            converted = self._converters[name](values) if conversion else values
            pairs = zip(texts, converted, strict=True)
            return [
                self.mapping.placeholders[name] if text == UNCHANGED else v for text, v in pairs
            ]
        if conversion is None:
            return texts
        convert = self._converters[name]
        return convert(texts) if conversion.is_eager else TextArray(texts, convert)

    def to_metadata(
        self,
        ops: Sequence[str],
        lsns: Sequence[int],
        transactions: Sequence[Transaction],
        totals: Sequence[int] | None = None,
        stages: Sequence[str] | None = None,
    ) -> StructArray:
        """`totals` count each record in its transaction. `stages` are for a snapshot."""
        count, place = len(ops), self.mapping.place

        def same(value: Json) -> Callable[[], Array]:
            return lambda: [value] * count

        # A snapshot's rows share one transaction and one LSN.
        transactions, times = (transactions[:1], count) if stages else (transactions, 1)

        def of_transactions(name: str) -> Callable[[], Array]:
            return lambda: list(map(attrgetter(name), transactions)) * times

        source: dict[str, Callable[[], Array]] = {
            "version": same(DEBEZIUM_VERSION),
            "connector": same(self.table.connector),
            "name": same(place["name"]),
            "ts_ms": lambda: [each.micros // 1000 for each in transactions] * times,
            "snapshot": lambda: stages or ["false"] * count,
            "db": same(place["db"]),
            "sequence": lambda: list(map(_to_sequence, transactions, lsns)) * times,
            "ts_us": of_transactions("micros"),
            "ts_ns": lambda: [each.micros * 1000 for each in transactions] * times,
            "schema": same(place["schema"]),
            "table": same(place["table"]),
            "txId": of_transactions("xid"),
            "lsn": lambda: lsns,
            "xmin": same(None),
            "origin": of_transactions("origin"),
            "origin_lsn": of_transactions("origin_lsn"),
        }
        wanted = {name: make() for name, make in source.items() if self._is_wanted("source", name)}
        fields: Fields = dict.fromkeys(("before", "after"), [None] * count)
        fields["source"] = StructArray.of(count, wanted)
        if self._is_wanted("transaction"):
            places = list(map(self._to_transaction_block, transactions, lsns, totals or ()))
            fields["transaction"] = places or [None] * count
        fields["op"] = ops
        now = time.time_ns()
        clock = {"ts_ms": now // 1_000_000, "ts_us": now // 1000, "ts_ns": now}
        if any(map(self._is_wanted, clock)):
            fields |= {name: [moment] * count for name, moment in clock.items()}
        return StructArray.of(count, fields)

    def _is_wanted(self, *path: str) -> bool:
        wanted = self._metadata
        if wanted is None or path[0] in wanted or ".".join(path) in wanted:
            return True
        return not path[1:] and any(name.startswith(f"{path[0]}.") for name in wanted)

    def _to_transaction_block(self, transaction: Transaction, lsn: int, total: int) -> Row | None:
        if transaction.xid is None:
            return None
        counts = transaction.counts = transaction.counts or {}
        in_table = counts[self.table.name] = counts.get(self.table.name, 0) + 1
        id_ = f"{transaction.xid}:{lsn}"
        return {"id": id_, "total_order": total, "data_collection_order": in_table}


def _to_sequence(transaction: Transaction, lsn: int) -> str:
    previous = transaction.previous_commit
    return f'[null,"{lsn}"]' if previous is None else f'["{previous}","{lsn}"]'


def convert_column(
    conversion: Conversion, column: str, type_: FieldType, texts: Sequence[Any]
) -> Sequence[Json]:
    try:
        return conversion.of_column(texts)
    except (NewLabel, MemoryError):
        raise
    except Exception as error:
        cause, fix = _LIMITS.get(codec_for(type_.items or type_).kind, ("", "Mend the row"))
        raise ConversionError(
            f"Cannot convert a value of {column}{cause}.",
            f"{fix}, or list the column under `columns.exclude`.",
        ) from error
