"""One run of the engine: its marks become positions, and its statements change the history."""

import json
from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from contextlib import closing
from typing import Any

from rowtailor.capture.pending import Pending
from rowtailor.capture.watermarks import Position
from rowtailor.connectors.debezium.batcher import Batcher
from rowtailor.connectors.debezium.chunked import Place, read_items
from rowtailor.connectors.debezium.connector import Offset
from rowtailor.connectors.debezium.engine import MARK, Engine
from rowtailor.connectors.mysql import binlog
from rowtailor.connectors.mysql.causes import combined
from rowtailor.connectors.mysql.context import Context
from rowtailor.connectors.mysql.definitions import Definitions
from rowtailor.connectors.mysql.properties import stream_properties
from rowtailor.events.batch import Batch

_MOST_HELD_BYTES = 4 << 20


def read_log(
    context: Context,
    on_mark: Callable[[Offset, Mapping[str, Any]], object | None],
    pending: Pending[Any],
    cascades: Sequence[object],
    wait_s: Callable[[], float] = lambda: 0.1,
) -> Generator[Batch, None, None]:
    """`on_mark` is given each place between transactions, with what the one before it has done."""
    assert context.route is not None

    def to_position(kind: int, note: Any) -> object | None:
        return on_mark(*note) if kind == MARK and note else None

    batcher = Batcher(context.describe, to_position, pending)
    start = {name: context.route.start[name] for name in ("file", "pos")}
    with (
        context.configured(stream_properties(context, cascades)) as properties,
        closing(Engine(properties, start, context.recent)) as engine,
    ):
        sent_bytes = 0
        for items in read_items(engine, wait_s, context.options.title):
            may_hold = engine.bytes_taken - sent_bytes < _MOST_HELD_BYTES
            batch = batcher.to_batch(items, may_hold=may_hold)
            if batch.records or batch.position:
                sent_bytes = engine.bytes_taken
            yield batch


class Follower:
    """Follows the marks. It halts at one after which the tables must be checked again."""

    def __init__(
        self,
        context: Context,
        place: Place,
        checked_at: int,
        undefined: Collection[str],
        save_history: Callable[[int], None],
        to_cause: Callable[[str, Sequence[str]], Mapping[str, str]],
        unbegun: Callable[[], Collection[str]],
    ) -> None:
        """`checked_at` is a point up to which the check has seen every statement. `to_cause` takes
        a table and what was done to it, and gives the tables that have missed changes."""
        self._context, self._history, self._checked_at = context, context.history, checked_at
        self._save_history, self._to_cause, self._unbegun = save_history, to_cause, unbegun
        self.place = place
        self.is_halted = self.has_marked = False
        self._undefined = set(undefined)
        self._live: Definitions | None = None
        self._is_altered = False

    @property
    def lacks_definitions(self) -> bool:
        return bool(self._undefined or self._history.unconfirmed)

    def read_definitions(self) -> None:
        """Ask the server for those that the history lacks or may have wrong."""
        if self._live is None and self.lacks_definitions:
            names = self._undefined | self._history.unconfirmed
            self._live = Definitions.read(self._context.connection, names)

    def on_mark(self, offset: Offset, news: Mapping[str, Any]) -> Position | None:
        place = self.place
        if self.is_halted:
            return None
        self.has_marked = True
        if news or self._live:
            self._take(offset, news)
        if offset == place.offset and self.place is place:
            return None
        _, _, history, missed = self.place
        self.place = Place(offset, self._context.connection.server, history, missed)
        return Position(self.place)

    def _take(self, offset: Offset, news: Mapping[str, Any]) -> None:
        point, self._is_altered = binlog.to_point(offset), False
        for name, cause in news.get("missed", {}).items():
            self._miss(self._to_cause(name, [cause]))
        altered = self._alter(offset, news)
        if self._live and point > binlog.to_point(self._live.offset):
            for name in altered:  # What was read is from before this statement.
                self._live.statements.pop(name, None)
        if self._live and point >= binlog.to_point(self._live.offset):
            self._adopt(self._live)
        # The log may not define the table that takes the name of one that is gone.
        self._undefined |= altered.intersection(self._context.tables) - self._history.tables.keys()
        if captured := self._context.options.select(altered):
            self.is_halted |= point > self._checked_at
            self.is_halted |= any(name in self.place.missed for name in captured)
        if self._is_altered:
            self.place = self.place._replace(history=self.place.history + 1)
            self._save_history(self.place.history)

    def _alter(self, offset: Offset, news: Mapping[str, Any]) -> set[str]:
        history, effects = self._history, dict[str, list[str]]()
        for record in map(json.loads, news.get("history", ())):
            self._is_altered = True
            for name, causes in history.apply(record | {"position": offset}).items():
                effects.setdefault(name, []).extend(causes)
            # A foreign key of any table may lead to a captured one.
            is_new = binlog.to_point(offset) > self._checked_at
            self.is_halted |= is_new and "REFERENCES" in record.get("ddl", "").upper()
        for name, ddl in news.get("undefined", {}).items():
            history.undefine(name, binlog.to_text(offset), ddl)
            effects[name] = ["undefined"]
            self._is_altered = self.is_halted = True
        if self._is_altered:
            history.keep_databases(self._context.options.captures_in)
            history.unconfirmed &= set(self._context.options.select(history.tables))
        for name, causes in effects.items():
            missed = self._to_cause(name, causes)
            # A chunk that was read under an older definition is read again anyway.
            is_covered = name in self._unbegun() and name in self._context.tables
            self._miss({n: cause for n, cause in missed.items() if n != name or not is_covered})
        return set(effects)

    def _adopt(self, live: Definitions) -> None:
        self._live, self._is_altered = None, True
        self._undefined -= live.statements.keys()
        has_changed, misread = live.adopt(self._context)
        self.is_halted |= has_changed  # The engine learns definitions only as it starts.
        for name in misread:
            self._miss(self._to_cause(name, ["undefined"]))

    def _miss(self, missed: Mapping[str, str]) -> None:
        known = self.place.missed
        new = {name: combined(known.get(name, cause), cause) for name, cause in missed.items()}
        if new.items() - known.items():
            self.place = self.place._replace(missed=known | new)
