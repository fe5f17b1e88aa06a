"""A database that streams through Debezium's engine, and takes its snapshots in chunks."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, NamedTuple, TypeVar

from msgspec.structs import replace as changed

from rowtailor.capture.checks import START_OVER, source_problem
from rowtailor.capture.chunks import TableSnapshot
from rowtailor.capture.missed import Cause, Remedies, is_of_all_rows
from rowtailor.capture.snapshots import to_progress
from rowtailor.capture.source import Preflight
from rowtailor.capture.state import StoredState
from rowtailor.capture.watermarks import Position
from rowtailor.connectors.debezium.connector import Offset
from rowtailor.connectors.debezium.database import CaptureState, CatalogConnector
from rowtailor.connectors.debezium.engine import Engine, Item
from rowtailor.connectors.debezium.options import ChunkedOptions
from rowtailor.diagnostics import Code, Diagnostic, Outage
from rowtailor.events.batch import SnapshotProgress
from rowtailor.events.protocols import Source
from rowtailor.events.table import TableSchema, is_table_match

AnyChunkedOptions = TypeVar("AnyChunkedOptions", bound=ChunkedOptions)

LOST_LOG = {"lost_log": Cause("may have changes that the server's log has lost", "all")}
_MOST_SILENCE_S = 30


class Place(NamedTuple):
    """The part of `CaptureState` that the stream moves."""

    offset: Offset
    server: str | None
    history: int
    missed: dict[str, str]


class ChunkedConnector(CatalogConnector[AnyChunkedOptions]):
    """Keeps track of which tables need a snapshot. Its positions are `Position`s of a `Place`."""

    has_chunks = True
    causes: ClassVar[Mapping[str, Cause]]
    """By the names that `CaptureState.missed` has for them."""
    has_lost_position = False
    """Whether the last check has found that the stream cannot go on at the stored offset."""
    _until_caught_up = False
    _first_end: int | None = None
    _has_mended_to_first_end = False

    @cached_property
    def stored(self) -> StoredState[CaptureState]:
        return StoredState(self.pipeline.state, self._load_state(CaptureState).value, self.encrypt)

    def encrypt(self, state: CaptureState) -> CaptureState:
        return changed(state, snapshots=tuple(map(self.cipher.encrypt, state.snapshots)))

    def open(self, preflight: Preflight, *, until_caught_up: bool) -> Source:
        self._until_caught_up = until_caught_up
        return super().open(preflight, until_caught_up=until_caught_up)

    def status(self) -> dict[str, object]:
        is_done = bool(self.state.snapshotted) and all(s.request for s in self.state.snapshots)
        with self.connected():
            set_aside = self._dropped(self.read_table_ids())
        return super().status() | {"snapshot_done": is_done, "set_aside": set_aside}

    def _dropped(self, known: Collection[str]) -> dict[str, str]:
        """The listed tables that the stream has followed and that are gone, each with a message."""
        return {
            each: f"{each} is gone. It is read again if it comes back."
            for each in self.options.full_patterns
            if each in self.state.patterns and not any(is_table_match(n, each) for n in known)
        }

    def _unmatched_patterns(self, known: Collection[str]) -> Iterator[Diagnostic]:
        dropped, patterns = self._dropped(known), self.options.full_patterns
        self._set_aside = dropped.keys()
        for problem in super()._unmatched_patterns(known):
            if message := dropped.get(patterns[int(problem.path[-1])]):
                fix = "Take it out of `source.tables` if it is gone for good."
                yield Diagnostic(Code.TABLE_SET_ASIDE, problem.path, message, fix)
            else:
                yield problem

    def snapshot_progress(self) -> list[SnapshotProgress]:
        return to_progress(self.state.snapshots)

    def concerns_us(self, cause: str) -> bool:
        return self.pipeline.is_for_mirror or self.causes[cause].concerns != "mirrors"

    def missed_at_check(self) -> Mapping[str, str]:
        """The changes that no event has shown, with any that the check has found."""
        lost = dict.fromkeys(self.table_ids if self.has_lost_position else (), "lost_log")
        return self.state.missed | lost

    def check_lost_position(self, log: str, advice: str) -> Iterator[Diagnostic]:
        """A snapshot makes a mirror equal again, but cannot give other sinks the lost changes."""
        can_mend = self.pipeline.is_for_mirror and not self.pipeline.is_for_log
        if self.has_lost_position and not (can_mend and self.options.snapshot == "initial"):
            message = (
                f"{log} no longer has the stored position, so changes that were not delivered"
                " are gone."
            )
            yield source_problem(Code.UNREADABLE_SOURCE, message, f"{START_OVER} {advice}")

    def check(self, *, to_run: bool) -> tuple[list[TableSchema], list[Diagnostic]]:
        tables, found = super().check(to_run=to_run)
        state, options = self.state, self.options
        under_way = {each.table for each in state.snapshots if is_of_all_rows(each)}
        self._due = self._unbegun()
        self._remedies = Remedies(self.pipeline, options.snapshot, options.on_rewrite, under_way)
        self._still_missed, missed = {}, self.missed_at_check()
        for table in (each for each in tables if each.name in missed):
            cause = self.causes[missed[table.name]]
            if table.name in self._due:
                continue
            if options.snapshot == "only" or (cause.recurs and table.name in under_way):
                self._still_missed[table.name] = missed[table.name]
            else:
                self._remedies.choose(table, cause, can_snapshot=self.can_snapshot(table.name))
        if options.snapshot == "never":  # A table of that name may come again, and get no snapshot.
            self._still_missed |= {n: c for n, c in missed.items() if n not in self.table_ids}
        self._due |= {each.table for each in self._remedies.snapshots if not each.request}
        tables = [replace(t, is_due_for_snapshot=t.name in self._due) for t in tables]
        return tables, [*found, *self._remedies.stops]

    def _unbegun(self) -> set[str]:
        """The tables of which every row is about to be sent, to all sinks."""
        state, stored = self.state, {each.id: each for each in self.state.snapshots}
        requests = self.pipeline.state.snapshot_requests()
        asked = {each.table for each in requests if each.is_whole and not each.sinks}
        return {
            name
            for name in filter(self.can_snapshot, self.table_ids)
            if name in asked
            or name in state.requested
            or (is_unbegun(stored[name]) if name in stored else self._needs_first_snapshot(name))
        }

    def _needs_first_snapshot(self, name: str) -> bool:
        return self.options.snapshot != "never" and name not in self._snapshotted()

    def _snapshotted(self) -> dict[str, str]:
        """A table that has left the spec for a while has missed changes, and so has one that was
        read before there was a stream."""
        state = self.state
        is_followed = state.offset is not None or self.options.snapshot == "only"
        kept = (each for each in self.table_ids.items() if each in state.snapshotted.items())
        return dict(kept if is_followed else ())

    def planned(self, state: CaptureState, point: int | None) -> CaptureState:
        """The state with the snapshots that the check has found to be due. It is at this point."""
        self._remedies.log_notes()
        self.pipeline.on_tables_set_aside(self._set_aside)
        snapshotted, is_never = self._snapshotted(), self.options.snapshot == "never"
        is_restarted = state.offset is None and self.options.snapshot != "only"
        new = [*(TableSnapshot(n) for n in self.table_ids if n in self._due)]
        new += (each for each in self._remedies.snapshots if each.request)
        replaced = {each.table for each in new if not each.request}
        snapshots = []
        for stored in state.snapshots:
            each = self.cipher.decrypt(stored) or stored.rewound()
            if each.table in self.table_ids and each.id not in replaced:
                snapshots.append(each.restarted() if is_restarted else each)
        snapshots += new
        if is_never:  # Only the snapshots that were asked for go on.
            unwanted = {s.id for s in state.snapshots if not s.request} - snapshotted.keys()
            given_up = unwanted - set(state.requested)
            snapshots = [changed(s, is_scanned=True) if s.id in given_up else s for s in snapshots]
        is_past = self._first_end is not None and (point or 0) >= self._first_end
        self._has_mended_to_first_end |= is_past and not self._still_missed
        return changed(
            state,
            snapshotted=dict(self.table_ids) if is_never else snapshotted,
            snapshots=tuple(snapshots),
            requested=[],
            missed=self._still_missed,
        )

    def note_log_end(self, point: int) -> int:
        self._first_end = self._first_end or point
        return point

    def needs_remedy(self, missed: Mapping[str, str], snapshots: Sequence[TableSnapshot]) -> bool:
        """A run until caught up would never end if it mended each cascade that comes meanwhile."""
        is_done = self._until_caught_up and self._has_mended_to_first_end
        under_way = {each.table for each in snapshots if is_of_all_rows(each)}
        return any(
            not (self.causes[cause].recurs and (is_done or name in under_way))
            for name, cause in missed.items()
            if name in self.table_ids
        )

    def store(self, position: Position) -> None:
        state = self.state
        if position.place is not None:
            state = changed(state, **position.place._asdict())
        if position.snapshots is not None and position.snapshots is not state.snapshots:
            unread = {each.id for each in position.snapshots} - state.snapshotted.keys()
            read = {name: id_ for name, id_ in self._checked_ids.items() if name not in unread}
            state = changed(state, snapshots=position.snapshots, snapshotted=read)
        self.stored.save(state)


def read_items(engine: Engine, wait_s: Callable[[], float], title: str) -> Iterator[list[Item]]:
    """The engine's batches, and empty ones in between. Its heartbeats show that it is alive."""
    silent_s = 0.0
    while silent_s < _MOST_SILENCE_S:
        started_at = time.monotonic()
        items = engine.take(wait_s())
        silent_s = 0 if items else silent_s + time.monotonic() - started_at
        yield items
    raise Outage(f"{title} has stopped sending its log.")


def is_unbegun(snapshot: TableSnapshot) -> bool:
    return not (snapshot.request or snapshot.layout or snapshot.encrypted or snapshot.sinks)


def unbegun_tables(snapshots: Collection[TableSnapshot]) -> set[str]:
    return {each.table for each in snapshots if is_unbegun(each)}
