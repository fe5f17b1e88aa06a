"""Dead letters during a run: setting bad events aside, watching their rows, and replaying them.

Only the process that delivers a row's events replays its letters, so the two cannot race.
"""

import logging
import sys
import time
from collections.abc import Callable, Collection, Sequence
from itertools import count

from msgspec.structs import replace

from rowtailor.diagnostics import EventError, Outage
from rowtailor.events.bundles import unbundle
from rowtailor.events.event import Event, Refusal, Sink, Source
from rowtailor.events.table import TableSchema
from rowtailor.plan import Shaper, StepFailure
from rowtailor.plan.plan import describe
from rowtailor.plan.shaper import Misfit, in_bundle
from rowtailor.runtime.dead_letters.box import Box
from rowtailor.runtime.dead_letters.clerk import Clerk, Origin, to_origin
from rowtailor.runtime.dead_letters.letter import Cause, DeadLetter
from rowtailor.runtime.dead_letters.rows import WatchedRows
from rowtailor.spec import Spec
from rowtailor.steps.columns.copies import BareKey

log = logging.getLogger(__name__)

OnDeadLetters = Callable[[Sequence[DeadLetter]], None]

_LOOK_INTERVAL_S = 1


class Desk:
    """Under `on_error: stop` it only looks after the letters of earlier runs."""

    def __init__(self, spec: Spec, box: Box, listeners: Sequence[OnDeadLetters] = ()) -> None:
        self._box = box
        self._listeners = listeners
        self._takes_letters = spec.on_error == "dead_letter"
        self.clerk = Clerk(spec, box.state_dir)
        self._with_later_names: Callable[[TableSchema], TableSchema] = lambda table: table
        self._has_hidden_again = self.clerk.hidden_by is None
        self._rows = WatchedRows()
        self._numbers = count(1)
        self._origins: dict[int, Origin] = {}
        """Of the batch at hand, by the identity of each shaped event."""
        self._unreadable: list[DeadLetter] = []
        self._next_look_s = 0.0

    def open(self, source: Source | None) -> None:
        """Call it once no other process can deliver."""
        if source is not None:
            self._box.attach(source)
        if not self._box.sees_newer_rows:
            for letter in self._box.letters():
                self._numbers = count(letter.number + 1)
                self._watch(letter)

    def set_aside(self, place: str, content: bytes, error: EventError) -> None:
        self._unreadable.append(self.clerk.of_record(next(self._numbers), place, content, error))

    def shape(self, shaper: Shaper, events: Sequence[Event], emit: Callable[[Event], None]) -> None:
        if not (self._takes_letters or self._rows):
            shaper.shape(events, emit)
            return
        origins: dict[int, Origin] = {}
        self._origins, self._with_later_names = origins, shaper.with_later_names
        letters, self._unreadable = self._unreadable, []

        def shape_row(event: Event) -> None:
            def emit_traced(shaped: Event) -> None:
                origins[id(shaped)] = origin
                emit(shaped)

            origin = to_origin(next(self._numbers), event)
            try:
                shaper.shape((event,), emit_traced)
            except StepFailure as failure:
                if not (self._takes_letters and _is_about_the_event(failure)):
                    raise
                letters.append(self._of_event(origin, "step", failure))
                self._watch(letters[-1])

        try:
            for event in events:
                if event.count == 1:
                    shape_row(event)
                # While a letter waits, each row may be a newer one of its own.
                elif self._rows or not shaper.shape_whole(event, emit):
                    with in_bundle(event):
                        for row in unbundle(event):
                            shape_row(row)
        finally:
            self._store(letters)

    def begin_snapshot(self, tables: Sequence[TableSchema]) -> None:
        ids = [id_ for table in tables for id_ in self._rows.of_destination(table.destination)]
        self._box.restate(ids, "superseded")
        self._rows.forget(ids)

    def write(self, events: list[Event], sink: Sink) -> list[Event]:
        """Give the events that the sink took."""
        # Before the write, so that no crash leaves a newer row under a letter that still waits.
        doomed = self._rows.overtaken_by(events, self._number_of)
        self._box.restate(doomed, "superseded")
        refusals = _write_around_refusals(events, sink, self._takes_letters)
        if not refusals:
            self._rows.forget(doomed)
            return events
        letters = {self._number_of(each.event): self._of_refusal(each) for each in refusals}
        for letter in letters.values():
            self._watch(letter)
        refused = {id(each.event) for each in refusals}
        taken = [event for event in events if id(event) not in refused]
        overtaken = self._rows.overtaken_by(taken, self._number_of)
        self._box.restate(doomed - overtaken, "waiting")
        self._store([_unless_overtaken(letter, overtaken) for letter in letters.values()])
        self._rows.forget(overtaken)
        return taken

    def replay_queued(self, sink: Sink) -> list[Event]:
        """Replay some of the letters that were asked for, and give what the sink took."""
        has_work = self._rows or self._box.sees_newer_rows or not self._has_hidden_again
        if not has_work or time.monotonic() < self._next_look_s:
            return []
        letters: Sequence[DeadLetter] = ()
        try:
            self._hide_stored_letters()
            if not (letters := self._box.queued()):
                self.clerk.forget_catalog()  # A column may be renamed before the next replay.
            return self._replay_each(letters, sink) if letters else []
        except Outage as outage:
            log.warning("%s Dead letters are replayed later.", outage.message)
            return []
        finally:
            self._next_look_s = time.monotonic() + (0 if letters else _LOOK_INTERVAL_S)

    def replay_all_queued(self, sink: Sink) -> None:
        self._hide_stored_letters()
        while letters := self._box.queued():
            self._replay_each(letters, sink)

    def _hide_stored_letters(self) -> None:
        """Once, and only after the spec has passed its checks, since it cannot be undone."""
        if self._has_hidden_again:
            return
        outdated = list(filter(self.clerk.is_outdated, self._box.letters()))
        own = [letter for letter in outdated if not self.clerk.is_foreign(letter)]
        self._has_hidden_again = not own or self.clerk.catalog is not None
        if own and self._has_hidden_again:
            self._box.add(list(map(self.clerk.hidden_again, own)))
            self._box.settle()
        self.clerk.forget_catalog()

    def _replay_each(self, letters: Sequence[DeadLetter], sink: Sink) -> list[Event]:
        taken = [event for letter in letters for event in self._replay(letter, sink)]
        self._box.settle()
        return taken

    def _replay(self, letter: DeadLetter, sink: Sink) -> list[Event]:
        if letter.event is None:  # Hiding has taken its event away since it was queued.
            self._box.update(replace(letter, state="waiting"))
            return []
        doomed: set[str] = set()
        events: list[Event] = []
        try:
            events = self.clerk.reshape(letter)
            doomed = self._rows.overtaken_by(events, lambda event: letter.number)
            self._box.restate(doomed, "superseded")
            sink.write(events)
        except EventError as error:
            if not isinstance(error, Refusal) or error.event is events[0]:
                self._box.restate(doomed, "waiting")
            again = replace(letter, state="waiting", reason=error.message, fix=error.fix)
            self._box.update(replace(again, cause="sink" if isinstance(error, Refusal) else "step"))
            return []
        self._box.remove([letter.id])
        self._rows.forget([letter.id, *doomed])
        return events

    def _number_of(self, event: Event) -> int:
        if not self._takes_letters:
            return sys.maxsize
        # A bundle is shaped whole only while no letter waits, so its rows are older than all.
        origin = self._origins.get(id(event))
        return origin.number if origin else 0

    def _of_refusal(self, refusal: Refusal) -> DeadLetter:
        origin = self._origins[id(refusal.event)]
        error = EventError(f"{describe(origin.event)}: {refusal.message}", refusal.fix)
        return self._of_event(origin, "sink", error)

    def _of_event(self, origin: Origin, cause: Cause, error: EventError) -> DeadLetter:
        return self.clerk.of_event(origin, self._with_later_names(origin.event.table), cause, error)

    def _watch(self, letter: DeadLetter) -> None:
        if letter.event and letter.state != "superseded" and not self._box.sees_newer_rows:
            keys = self.clerk.keys_of(letter.event)
            self._rows.watch(letter.id, letter.number, letter.event, keys)

    def _store(self, letters: Sequence[DeadLetter]) -> None:
        if letters:
            self._box.add(letters)
            more = f" (and {len(letters) - 1:,} more)" if len(letters) > 1 else ""
            log.warning("Dead letter %s%s: %s", letters[0].id, more, letters[0].reason)
            for tell in self._listeners:
                tell(letters)


def _write_around_refusals(events: list[Event], sink: Sink, may_skip: bool) -> list[Refusal]:
    refusals: list[Refusal] = []
    while True:
        try:
            sink.write(events)
            return refusals
        except Refusal as refusal:
            if not may_skip:
                message = f"{describe(refusal.event)}: {refusal.message}"
                fix = f"{refusal.fix} To set such events aside, write `on_error: dead_letter`."
                raise Refusal(refusal.event, message, fix.strip()) from refusal
            refusals.append(refusal.with_traceback(None))
            done = next(index for index, event in enumerate(events) if event is refusal.event)
            events = events[done + 1 :]


def _is_about_the_event(failure: StepFailure) -> bool:
    """Drift is not, nor is what a custom step says of a service or a disk that it uses."""
    cause: BaseException | None = failure
    while cause is not None:
        if isinstance(cause, Misfit | BareKey | Outage | OSError | MemoryError):
            return False
        cause = cause.__cause__
    return True


def _unless_overtaken(letter: DeadLetter, overtaken: Collection[str]) -> DeadLetter:
    return replace(letter, state="superseded") if letter.id in overtaken else letter
