"""One table's changes from the stream, kept as they came until they are decoded together."""

from collections.abc import Sequence
from typing import NamedTuple

from rowtailor.connectors.postgres.native import pgoutput
from rowtailor.connectors.postgres.native.decoder import Decoder, Transaction
from rowtailor.events.arrays import StructArray, combine, to_struct, to_values
from rowtailor.events.batch import RecordBatch
from rowtailor.events.event import (
    DELETE,
    INSERT,
    NEW_KEY_HEADER,
    OLD_KEY_HEADER,
    TOMBSTONE,
    UPDATE,
    Row,
)

Tuple = memoryview | bytes
"""A row as pgoutput sends it."""


class OldRow(NamedTuple):
    """The tuples of a change that came with its old row."""

    before: Tuple | None
    key: Tuple | None = None
    """For a record without a new row: the row whose key it has."""
    other_key: Tuple | None = None
    """The row whose key is in its header, if the key has changed."""


RawRecord = tuple[str, Tuple | None, OldRow]
"""A record's operation, new row and old row."""
RawChange = tuple[int, int, Transaction, int, str, Tuple | None, OldRow | None]
"""A change's number in the stream, its number in its transaction, the transaction, its LSN, its
operation, and its new and old rows. A plain tuple is the cheapest to make."""


def to_records(decoder: Decoder, changes: Sequence[RawChange]) -> RecordBatch:
    numbers, totals, transactions, lsns, ops, new, old = zip(*changes, strict=True)
    table, after = decoder.table, _to_rows(decoder, new)
    before, keys, headers = StructArray(len(ops)), decoder.to_keys(after), None
    if any(old):
        before = _to_rows(decoder, [each and each.before for each in old])
        old_keys = decoder.to_keys(_to_rows(decoder, [each and each.key for each in old]))
        keys = StructArray(len(ops), [*keys.groups, *old_keys.groups])
        others = decoder.to_keys(_to_rows(decoder, [each and each.other_key for each in old]))
        headers = list(map(_to_headers, ops, to_values(others))) if others.groups else None
    parts = ops, lsns, transactions, totals
    if TOMBSTONE in ops:
        rows = [row for row, op in enumerate(ops) if op != TOMBSTONE]
        sent = decoder.to_metadata(*([part[row] for row in rows] for part in parts))
        metadata = to_struct(combine(len(ops), [(rows, sent)]))
    else:
        metadata = decoder.to_metadata(*parts)
    columns = numbers, ops, keys, before, after, metadata
    return RecordBatch(table, table.destination, *columns, headers=headers)


def _to_rows(decoder: Decoder, tuples: Sequence[Tuple | None]) -> StructArray:
    sent = [each for each in tuples if each is not None]
    if not sent:
        return StructArray(len(tuples))
    dense = decoder.to_rows(pgoutput.read_columns(sent), len(sent))
    if len(sent) == len(tuples):
        return dense
    rows = [row for row, each in enumerate(tuples) if each is not None]
    return to_struct(combine(len(tuples), [(rows, dense)]))


def _to_headers(op: str, other_key: Row | None) -> Row | None:
    return other_key and {OLD_KEY_HEADER if op == INSERT else NEW_KEY_HEADER: other_key}


def records_of_update(decoder: Decoder, old: Tuple, new: Tuple) -> list[RawRecord]:
    """An update that changes the key is a delete, its tombstone and an insert, as in Debezium."""
    was, now = pgoutput.read_row(old), pgoutput.read_row(new)
    if pgoutput.UNCHANGED in now:
        # A large value that an update left alone is in the old row, if the identity covers it.
        now = [
            earlier if cell == pgoutput.UNCHANGED and earlier != pgoutput.NULL else cell
            for earlier, cell in zip(was, now, strict=True)
        ]
        new = pgoutput.to_tuple(now)
    if not decoder.knows_old_key or all(was[n] == now[n] for n in decoder.key_places):
        return [(UPDATE, new, OldRow(old))]
    return [*records_of_delete(old, new), (INSERT, new, OldRow(None, None, old))]


def records_of_delete(old: Tuple, new: Tuple | None = None) -> list[RawRecord]:
    return [(DELETE, None, OldRow(old, old, new)), (TOMBSTONE, None, OldRow(None, old, new))]
