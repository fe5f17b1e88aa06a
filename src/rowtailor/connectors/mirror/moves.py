"""Carries a row's unavailable values from its old key to its new one.

A key change is a delete and an insert, which a batch's end or a crash may part. So the delete
leaves the row's values in the ledger, and the insert takes them from there. Both leave a mark:
when they come again the old key may hold another row, and must not be asked a second time.
"""

from collections.abc import Callable
from dataclasses import dataclass

from rowtailor.connectors.mirror.cells import Cells
from rowtailor.connectors.mirror.database import Database, Table
from rowtailor.connectors.mirror.ledger import Ledger, Values, position_of, to_mark
from rowtailor.connectors.mirror.runs import REMOVALS, Run
from rowtailor.events.event import NEW_KEY_HEADER, OLD_KEY_HEADER, TOMBSTONE, Event, Json
from rowtailor.events.unavailable import UNAVAILABLE

_SEND_EVERY_VALUE = ("mysql", "mongodb", "vitess", "cockroachdb", "spanner")


@dataclass(frozen=True, slots=True)
class _Half:
    event: Event
    parcel: str
    """The mark under which the values travel."""
    mark: str | None
    """This event's own, if it can be told from others like it."""


class Moves:
    def __init__(
        self,
        database: Database,
        ledger: Ledger,
        table: Table,
        run: Run,
        keys: list[Cells],
        images: list[Cells],
        epoch: str,
    ) -> None:
        self.departures: dict[int, _Half] = {}
        """By index in the run, the deletes whose values may be needed."""
        self.arrivals: dict[int, _Half] = {}
        self._ledger, self._keys, self._epoch = ledger, keys, epoch
        self._table_name = table.name
        self._others = list(table.columns)[len(table.key) :]
        if run.schema.connector not in _SEND_EVERY_VALUE and self._others:
            self._find(run, images)

        old_keys = [_header(half.event, OLD_KEY_HEADER) for half in self.arrivals.values()]
        self._old_keys = dict(
            zip(self.arrivals, run.key_cells(database, table, old_keys), strict=True)
        )
        halves = self.departures | self.arrivals
        involved = dict.fromkeys([*(keys[index] for index in halves), *self._old_keys.values()])
        self.stored = database.fetch(table, self._others, list(involved))
        marks = (mark for half in halves.values() for mark in (half.parcel, half.mark) if mark)
        self._known = ledger.recall(marks)
        self._new: dict[str, Values] = {}

    def _find(self, run: Run, images: list[Cells]) -> None:
        next_image = iter(images).__next__
        waiting: dict[str, int] = {}
        for index, event in enumerate(run.events):
            if event.op in REMOVALS:
                if new_key := _header(event, NEW_KEY_HEADER):
                    half = self._half(event, event.key, new_key)
                    if event.op != TOMBSTONE or half.parcel not in waiting:
                        waiting[half.parcel], self.departures[index] = index, half
                continue
            image = next_image()
            if old_key := _header(event, OLD_KEY_HEADER):
                half = self._half(event, old_key, event.key)
                departure = waiting.pop(half.parcel, None)
                if UNAVAILABLE in image:
                    self.arrivals[index] = half
                elif departure is not None:
                    del self.departures[departure]

    def _half(self, event: Event, old_key: Json, new_key: Json) -> _Half:
        parcel, position = to_mark(self._epoch, old_key, new_key), position_of(event)
        return _Half(event, parcel, position and to_mark(parcel, event.op, position))

    def depart(self, index: int, row: Cells | None) -> None:
        half = self.departures[index]
        if half.mark in self._known or (row is None and half.event.op == TOMBSTONE):
            return
        self._note(half.parcel, self._named(row))
        self._note(half.mark, {})

    def arrive(self, index: int, image: Cells, current: Callable[[Cells], Cells | None]) -> Cells:
        half = self.arrivals[index]
        if half.mark is not None and half.mark in self._known:
            values = self._known[half.mark]
        elif (row := current(self._keys[index])) is not None:
            values = self._named(row)  # A snapshot has already brought the row under its new key.
        elif half.parcel in self._known:
            values = self._known[half.parcel]
        else:
            values = self._named(current(self._old_keys[index]))  # From another partition, first.
        lacking = (
            name for name, cell in zip(self._others, image, strict=True) if cell is UNAVAILABLE
        )
        taken = {name: values[name] for name in lacking if name in values}
        self._note(half.mark, taken)
        return tuple(map(taken.get, self._others, image))

    def save(self) -> None:
        self._ledger.remember(self._new, self._table_name)

    def _note(self, mark: str | None, values: Values) -> None:
        if mark is not None:
            self._known[mark] = self._new[mark] = values

    def _named(self, row: Cells | None) -> Values:
        cells = zip(self._others, row or (), strict=False)
        return {name: cell for name, cell in cells if cell is not UNAVAILABLE}


def filled(image: Cells, earlier: Cells | None) -> Cells:
    """An image, with the row's earlier values in place of the unavailable ones."""
    if earlier is None:
        return image
    return tuple(
        old if new is UNAVAILABLE else new for new, old in zip(image, earlier, strict=True)
    )


def _header(event: Event, name: str) -> Json:
    key = event.headers.get(name) if event.headers else None
    return key if isinstance(key, dict) else None
