"""Follows the rows whose updates lack a large value through the changes that come after."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field

from rowtailor.connectors.postgres.reselect.rows import Reading
from rowtailor.events.event import (
    DELETE,
    INSERT,
    NEW_KEY_HEADER,
    OLD_KEY_HEADER,
    TRUNCATE,
    UPDATE,
    Event,
    Row,
)
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.table import TableSchema
from rowtailor.events.unavailable import Placeholder

NeededColumns = Callable[[TableSchema], frozenset[str]]


@dataclass(slots=True, eq=False)
class Update:
    """An event that waits for some of its values."""

    event: Event
    row: "TrackedRow"
    missing: set[str]
    is_superseded: bool = False


@dataclass(slots=True, eq=False)
class TrackedRow:
    """A row as of the last event that was seen for it."""

    schema: TableSchema
    key: Row
    xid: int = 0
    known: Row = field(default_factory=dict)
    """The values of judged columns that those events have carried."""
    waiting: list[Update] = field(default_factory=list)
    lacking: set[str] = field(default_factory=set)
    """The columns that any of the waiting updates lacks."""
    reading: Reading | None = None
    read_before_lsn: int | None = None
    """After the row is read: an LSN later than every change that the read could have seen."""

    def resolve(self, values: Row) -> None:
        """Give the waiting updates these values. Any other missing value stays unavailable."""
        for update in self.waiting:
            found = {name: values[name] for name in update.missing if name in values}
            _after(update.event).update(deepcopy(found))
            update.missing.clear()
        self.waiting, self.lacking = [], set()
        self.reading = self.read_before_lsn = None


class Tracker:
    def __init__(self, needed_columns: NeededColumns) -> None:
        self._needed_columns = needed_columns
        self._rows: dict[tuple[str, bytes], TrackedRow] = {}
        self.has_merged = False
        """Whether the last events took values from earlier updates, which a filter may now skip."""

    @property
    def waiting_rows(self) -> list[TrackedRow]:
        return [row for row in self._rows.values() if row.waiting]

    def follow(self, events: Sequence[Event]) -> list[Update]:
        """Take the next events. Gives those that must wait."""
        self._rows = {id_: row for id_, row in self._rows.items() if row.waiting}
        self.has_merged = False
        return [update for event in events for update in self._follow(event)]

    def _follow(self, event: Event) -> Iterator[Update]:
        name, rows = event.table.table_id or event.table.name, self._rows
        if event.op == TRUNCATE:
            for id_ in [id_ for id_ in rows if id_[0] == name]:
                truncated = rows.pop(id_)
                self._supersede(truncated, None, truncated.lacking)
        if event.key is None or event.table.shape != "envelope":
            return
        id_, headers = (name, ENCODER.encode(event.key)), event.headers or {}
        if event.op == DELETE and (row := rows.pop(id_, None)):
            if (new_key := headers.get(NEW_KEY_HEADER)) is None:
                self._supersede(row, None, row.lacking)
            else:
                row.reading = row.read_before_lsn = None
                rows[name, ENCODER.encode(new_key)] = row
        elif event.op in (INSERT, UPDATE) and (id_ in rows or self._needed_columns(event.table)):
            row = rows.setdefault(id_, TrackedRow(event.table, event.key))
            yield from self._change(row, event, event.op == UPDATE or OLD_KEY_HEADER in headers)

    def _change(self, row: TrackedRow, event: Event, is_update: bool) -> Iterator[Update]:
        after, needed = _after(event), self._needed_columns(event.table)
        types, earlier = event.table.row.fields, list(row.schema.row.fields)
        if list(types)[: len(earlier)] != earlier:
            # Columns were renamed or dropped, so names no longer tell which value has changed.
            row.resolve({})
            row.known = {}
        row.schema, row.key = event.table, dict(event.key)
        row.xid = ((event.value or {}).get("source", {}).get("txId") or 0) % 2**32
        watched = row.lacking.union(needed)
        sent = {name: after[name] for name in watched if type(after[name]) is not Placeholder}
        if lost := row.lacking.intersection(sent):
            self._supersede(row, event, lost)
        row.known = (row.known if is_update else {}) | sent
        after.update(deepcopy({n: cell for n, cell in row.known.items() if n not in sent}))
        if is_update and (missing := set(needed - row.known.keys())):
            row.lacking |= missing
            row.waiting.append(Update(event, row, missing))
            yield row.waiting[-1]

    def _supersede(self, row: TrackedRow, later: Event | None, lost: set[str]) -> None:
        """The `later` event has replaced these columns' values. None means the row was deleted."""
        for update in reversed(row.waiting):
            if update.missing & lost:
                update.missing -= lost
                # A mirror needs the insert of a key change to find the row's other large values.
                update.is_superseded = later is None or update.event.op == UPDATE
                if later is not None:
                    self.has_merged |= _pass_on(_after(update.event), later)
        row.waiting = [update for update in row.waiting if update.missing]
        row.lacking = row.lacking - lost


def _after(event: Event) -> Row:
    after: Row = (event.value or {})["after"]
    return after


def _pass_on(earlier: Row, later: Event) -> bool:
    """Give an event the large values that it lacks and an earlier one has. False if none."""
    after = _after(later)
    passed = {
        name: deepcopy(earlier[name])
        for name in later.table.row.fields
        if name in earlier
        and type(after.get(name)) is Placeholder
        and type(earlier[name]) is not Placeholder
    }
    after.update(passed)
    return bool(passed)
