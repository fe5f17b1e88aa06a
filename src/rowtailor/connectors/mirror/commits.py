"""When each change was committed, in which transaction, and where it is in the source's log."""

import re
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache

import msgspec

from rowtailor.connectors.mirror.database import Database
from rowtailor.connectors.mirror.modes import TIME
from rowtailor.connectors.mirror.values import SqlValue
from rowtailor.events.arrays import to_struct, to_values
from rowtailor.events.batch import RecordBatch
from rowtailor.events.event import Json

METADATA_READ = frozenset(
    f"source.{name}" for name in ("ts_us", "wallTime", "txId", "gtid", "vgtid", "ord", "table")
)
"""Beside what every sink gets."""
WITH_POSITIONS = ("postgresql", "mysql", "mariadb", "mongodb")
TIME_DIGITS = 17
_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)

_Field = Callable[[str], Sequence[Json]]


class Commit(msgspec.Struct, gc=False):
    time: int
    """In microseconds. Where the event does not say, it is when the mirror got it."""
    transaction: str
    """Empty where the event does not say."""
    position: int | None
    """It grows with each change to a row. None unless the event has both a time and a position."""


def commits_of(records: RecordBatch) -> list[Commit]:
    source = to_struct(records.metadata.field("source"))

    def field(name: str) -> Sequence[Json]:
        return to_values(source.field(name))

    times, arrival = _times(field), now()
    positions = _positions(field, len(records))
    if any(field("file")) or any(field("vgtid")):
        # In a binary log, the statements of one transaction may have different times.
        blocks = to_values(to_struct(records.metadata.field("transaction")).field("id"))
        names = zip(field("gtid"), field("vgtid"), blocks, positions, strict=True)
        transactions = [str(next(filter(None, each), "")) for each in names]
    else:
        triples = zip(field("txId"), positions, times, strict=True)
        transactions = [f"{id_ or at}@{t}" if t and (id_ or at) else "" for id_, at, t in triples]
    if None not in times:
        return list(map(Commit, times, transactions, positions))  # type: ignore[arg-type]
    return [
        Commit(moment, transaction, position) if moment else Commit(arrival, transaction, None)
        for moment, transaction, position in zip(times, transactions, positions, strict=True)
    ]


def _times(field: _Field) -> list[int | None]:
    """MongoDB's `wallTime` has milliseconds, where its other times have whole seconds."""
    times: list[int | None] = []
    for name, unit in (("wallTime", 1000), ("ts_us", 1), ("ts_ms", 1000)):
        if any(counts := field(name)) or not times:
            most = 10**TIME_DIGITS // unit
            found = [n * unit if type(n) is int and 0 < n < most else None for n in counts]
            times = [a or b for a, b in zip(times, found, strict=True)] if any(times) else found
        if None not in times:
            break
    return times


def _positions(field: _Field, count: int) -> list[int | None]:
    if any(lsns := field("lsn")):
        return [lsn if type(lsn) is int else None for lsn in lsns]
    if any(files := field("file")):
        return list(map(_in_binlog, files, field("pos"), field("gtid")))
    if any(ordinals := field("ord")):
        return list(map(_joined, field("ts_ms"), ordinals))
    return [None] * count


def _in_binlog(file: Json, offset: Json, gtid: Json) -> int | None:
    """MariaDB's GTIDs are numbered in commit order, and stay the same after a failover."""
    if isinstance(gtid, str) and (match := re.fullmatch(r"\d+-\d+-(\d{1,20})", gtid)):
        return int(match[1])
    match = re.search(r"\.(\d{1,20})$", str(file))
    return _joined(int(match[1]), offset) if match else None


def _joined(high: Json, low: Json) -> int | None:
    return (high << 48) + low if type(high) is int and type(low) is int else None


def now() -> int:
    return time.time_ns() // 1000


def time_writer(database: Database) -> Callable[[int], SqlValue]:
    """From microseconds to a value for one of the mode's columns. Most times come repeatedly."""
    if database.dialect == "postgresql":  # Its encoder spells a time much faster.
        return lambda micros: _EPOCH + _MICROSECOND * micros
    write = database.writer(TIME)
    return lru_cache(maxsize=None)(lambda micros: write(_EPOCH + _MICROSECOND * micros))


def parse_time(text: str) -> int:
    moment = datetime.fromisoformat(text)
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // _MICROSECOND
