"""Changes in columns: what every source makes, every step works on, and every sink takes."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, count, islice, repeat
from typing import Any, NamedTuple, Self, TypeVar

from msgspec.structs import astuple

from rowtailor.events.arrays import (
    Array,
    Fields,
    StructArray,
    concat,
    copy_values,
    take,
    taker,
    to_struct,
    to_values,
)
from rowtailor.events.event import INSERT, Event, Json, Row
from rowtailor.events.table import TableSchema

T = TypeVar("T")

Change = tuple[str, Json, Row | None, Row | None]
"""One record's operation, key, envelope and headers."""

_IMAGES = ("before", "after")
_COLUMNS = (
    "numbers",
    "ops",
    "keys",
    "before",
    "after",
    "metadata",
    "rows",
    "headers",
    "places",
    "true_values",
    "targets",
)


@dataclass(slots=True, eq=False)
class RecordBatch:
    """Changes to one table, in commit order, of any transactions and operations.

    Values are in Debezium's JSON encoding. A step changes a copy, by giving it other arrays.
    """

    table: TableSchema
    destination: str
    numbers: Sequence[int]
    """Each record's place in its batch's commit order. Records made from one change share it."""
    ops: Sequence[str]
    """Each record's operation. A delete that is delivered with a null value is still a DELETE."""
    keys: Array
    before: Array
    after: Array
    metadata: StructArray
    """The envelope, with nulls in place of its images. It is null for a tombstone."""
    rows: "Array | None" = None
    """In the row shape, the values. They are delivered in place of the envelopes."""
    headers: Sequence[Row | None] | None = None
    places: Sequence[str | None] | None = None
    """The file and line of each saved event, or its topic, partition and offset."""
    true_values: Sequence[Any] | None = None
    """The Python values that a custom step left in each row, if one has run."""
    superseded: Collection[int] = ()
    """The numbers of the updates whose large value could not be read again, because a later change
    had replaced it. That later change carries everything that the update changed."""
    skipped: int = 0
    """How many superseded updates a filter has left out, because it could not judge them."""
    targets: Sequence[Any] | None = None
    """Inside a plan that routes by the row: each record's destination, or that and its value's
    schema block. The plan's output has a record batch for each."""

    def __len__(self) -> int:
        return len(self.ops)

    @classmethod
    def from_events(cls, events: Sequence[Event], numbers: Sequence[int]) -> "RecordBatch":
        """All events must have the same table and destination."""
        table, destination = events[0].table, events[0].destination
        _, keys, values, headers, ops, _, envelopes, places, *_ = zip(
            *map(astuple, events), strict=True
        )
        rows, envelopes = (values, envelopes) if table.shape == "row" else (None, values)
        parts = (*split_envelopes(envelopes), rows, _unless_null(headers), _unless_null(places))
        return cls(table, destination, numbers, ops, keys, *parts)

    def to_events(self) -> list[Event]:
        """The records as objects of their own, which a caller may change."""
        envelopes = repeat(None) if self.rows is None else to_values(self.metadata)
        headers = copy_values(self.headers) if self.headers else repeat(None)
        parts = copy_values(self.keys), copy_values(self.values), headers
        rest = self.ops, repeat(self.table), envelopes, self.places or repeat(None)
        return list(map(Event, repeat(self.destination), *parts, *rest))

    def position_at(self, index: int) -> Event:
        """A record without its key and images, which is enough to name it in a message."""
        one = self.take([index])
        (event,) = replace(one, keys=[None], before=[None], after=[None], rows=None).to_events()
        return event

    @property
    def values(self) -> Array:
        """What is delivered beside each key."""
        return self.envelopes if self.rows is None else self.rows

    @property
    def envelopes(self) -> StructArray:
        def with_images(rows: Sequence[int], fields: Fields) -> Fields:
            images = {name: getattr(self, name) for name in _IMAGES if name in fields}
            if len(rows) < len(self):
                images = {name: take(image, rows) for name, image in images.items()}
            return fields | images

        return self.metadata.map_groups(with_images)

    def take(self, indices: Sequence[int]) -> "RecordBatch":
        taken, take_from = copy(self), taker(indices)
        for name in _COLUMNS:
            if (array := getattr(self, name)) is not None:
                setattr(taken, name, take_from(array))
        return taken

    def without(self, indices: Collection[int]) -> "RecordBatch":
        return self.take([n for n in range(len(self)) if n not in indices]) if indices else self

    def split(self, number: int) -> tuple["RecordBatch | None", "RecordBatch | None"]:
        """The records before this number, and the rest. None stands for no records."""
        cut = bisect_left(self.numbers, number)
        if cut in (0, len(self)):
            return (self, None) if cut else (None, self)
        return self.take(range(cut)), self.take(range(cut, len(self)))

    def rewrite(
        self, indices: Sequence[int], change: Callable[[int, Change], Iterable[Change]]
    ) -> "RecordBatch":
        """Replace each of some records by any number of others. It is not for the row shape."""
        if not indices:
            return self
        old = self.take(indices)
        whole = copy_values(old.keys), copy_values(old.envelopes), old.headers or repeat(None)
        made = [
            (index, *new)
            for index, record in zip(indices, zip(old.ops, *whole, strict=False), strict=True)
            for new in change(index, record)
        ]
        kept = sorted(set(range(len(self))).difference(indices))
        if not made:
            return self.take(kept)
        origins, ops, keys, envelopes, headers = zip(*made, strict=True)
        new = replace(self.take(origins), ops=ops, keys=keys, headers=_unless_null(headers))
        new.before, new.after, new.metadata = split_envelopes(envelopes)
        if not kept:
            return new
        order = [*kept, *origins]
        joined = join([self.take(kept), new])
        return joined.take(sorted(range(len(order)), key=order.__getitem__))


def split_envelopes(envelopes: Array) -> tuple[Array, Array, StructArray]:
    """Gives `before`, `after` and `metadata`."""
    struct = to_struct(envelopes)
    metadata = struct.map_groups(
        lambda rows, fields: fields | {n: [None] * len(rows) for n in _IMAGES if n in fields}
    )
    return struct.field("before"), struct.field("after"), metadata


def _unless_null(values: Sequence[T]) -> Sequence[T] | None:
    return values if any(values) else None


def join(parts: Sequence[RecordBatch]) -> RecordBatch:
    """Put record batches of one table end to end."""
    joined = copy(parts[0])
    for name in _COLUMNS:
        arrays = [getattr(part, name) for part in parts]
        if any(array is not None for array in arrays):
            filled = (
                [None] * len(p) if a is None else a for p, a in zip(parts, arrays, strict=True)
            )
            setattr(joined, name, concat(list(filled)))
    joined.superseded = {number for part in parts for number in part.superseded}
    return joined


def coalesce(parts: Iterable[RecordBatch]) -> list[RecordBatch]:
    """Join each destination's record batches, as long as its schema stays the same."""
    runs: list[list[RecordBatch]] = []
    latest: dict[str, list[RecordBatch]] = {}
    for part in filter(None, parts):
        run = latest.get(part.destination)
        if run is None or run[0].table is not part.table:
            runs.append(run := [])
            latest[part.destination] = run
        run.append(part)
    return [join(run) if run[1:] else run[0] for run in runs]


class SnapshotProgress(NamedTuple):
    table: str
    """The source's name for it."""
    rows: int
    """How many rows have been sent, by earlier runs too."""
    estimated_rows: int | None
    is_done: bool = False


@dataclass(frozen=True, eq=False)
class Batch:
    records: Sequence[RecordBatch]
    """One record batch for each table, and another wherever its schema changes. None is empty, and
    those of one table are in commit order for each destination."""
    position: object | None = None
    """Where the source resumes without a gap once these records are durable, if anywhere."""
    checkpoints: Sequence[tuple[int, object]] = ()
    """Resume points inside the batch: a record's number, and the position before that record."""
    snapshots_begun: Sequence[TableSchema] = ()
    """The tables whose every row is about to be sent, starting with this batch."""
    snapshots_ended: Sequence[TableSchema] = ()
    """The tables whose every row has been sent, with this batch. Its position records that."""
    snapshot_progress: Sequence[SnapshotProgress] = ()
    """The tables whose snapshots were planned, went on or ended, with this batch."""
    position_before: Callable[[Event, str], object] | None = None
    """Replaces `checkpoints` for a source that can resume at any record.

    It takes the event to resume at, and a note on why the run stopped there. Such a source has no
    state directory, so it stores the note with its position.
    """
    notes: Collection[str] = ()
    """The notes that are stored with the source's position."""
    is_rewound: bool = False
    """Whether the source starts again from its stored position, with this batch."""
    passed_over: Mapping[str, int] = field(default_factory=dict)
    """How many records, such as Debezium's heartbeats, were read and left out, by kind."""
    has_more: bool = False
    """Whether the source has the next batch at hand, and may be asked for it before this one is
    acknowledged."""
    is_awaited: bool = False
    """Whether the source needs the latest position acknowledged now, even if a sink would rather
    gather more."""
    sinks: tuple[str, ...] = ()
    """If only some of several sinks get these snapshot rows, their names."""

    @classmethod
    def from_events(cls, events: Sequence[Event], *args: Any, **options: Any) -> Self:
        """Number the events from 0. The other arguments are the fields after `records`."""
        batch = cls(to_records(events), *args, **options)
        vars(batch)["events"] = events
        return batch

    @cached_property
    def events(self) -> Sequence[Event]:
        """The records one by one, in commit order, for code that needs whole rows."""
        return self.in_commit_order([each.to_events() for each in self.records])

    @cached_property
    def numbers(self) -> Sequence[int]:
        """The record number of each of `events`."""
        return self.in_commit_order([each.numbers for each in self.records])

    @cached_property
    def size(self) -> int:
        return sum(map(len, self.records))

    def in_commit_order(self, parts: Sequence[Iterable[T]]) -> list[T]:
        """Interleave values, of which there is a part for each record batch."""
        values = list(chain.from_iterable(parts))
        return list(map(values.__getitem__, self._commit_order)) if parts[1:] else values

    @cached_property
    def _commit_order(self) -> list[int]:
        numbers: list[Any] = list(chain.from_iterable(each.numbers for each in self.records))
        if any(each.table.routing and each.table.routing.is_open for each in self.records):
            # A row that moves leaves its old destination before it comes to the new one.
            ties = ((op == INSERT, each.destination) for each in self.records for op in each.ops)
            numbers = list(zip(numbers, ties, strict=True))
        return sorted(range(len(numbers)), key=numbers.__getitem__)

    @cached_property
    def _locations(self) -> list[tuple[int, int]]:
        rows = (zip(repeat(n), range(len(each))) for n, each in enumerate(self.records))
        return self.in_commit_order(list(rows))

    def renumbered(self) -> list[RecordBatch]:
        """The record batches, with each record numbered by its own place in commit order."""
        places = iter(sorted(range(self.size), key=self._commit_order.__getitem__))
        return [replace(each, numbers=list(islice(places, len(each)))) for each in self.records]

    def without(self, indices: Iterable[int]) -> "Batch":
        """Leave out the records that have these indices in commit order."""
        gone: list[set[int]] = [set() for _ in self.records]
        for part, row in map(self._locations.__getitem__, indices):
            gone[part].add(row)
        kept = map(RecordBatch.without, self.records, gone)
        return replace(self, records=list(filter(None, kept)))

    def slice(self, start: int, stop: int | None = None) -> "Batch":
        """A stretch of the records in commit order, without a position."""
        spans: dict[int, range] = {}
        for part, row in self._locations[start:stop]:
            spans[part] = range(spans[part].start if part in spans else row, row + 1)
        sliced = Batch([self.records[part].take(spans[part]) for part in sorted(spans)])
        # A refusal names its event by identity, so the slice must share the same objects.
        if "events" in vars(self):
            vars(sliced)["events"] = self.events[start:stop]
        return sliced


def to_records(
    events: Sequence[Event],
    numbers: Iterable[int] = (),
    build: Callable[[list[Event], list[int]], RecordBatch] = RecordBatch.from_events,
) -> list[RecordBatch]:
    runs: list[tuple[list[Event], list[int]]] = []
    latest: dict[str, tuple[list[Event], list[int]]] = {}
    for number, event in zip(numbers or count(), events, strict=False):
        run = latest.get(event.destination)
        if run is None or run[0][0].table is not event.table:
            runs.append(run := ([], []))
            latest[event.destination] = run
        run[0].append(event)
        run[1].append(number)
    return [build(*run) for run in runs]
