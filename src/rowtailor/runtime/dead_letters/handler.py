"""Dead letters during a run: setting bad events aside, watching their rows, and replaying them.

Only the process that delivers a row's events replays its letters, so the two cannot race.
"""

import logging
import math
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from rowtailor.connectors.mirror.options import TableSinkOptions
from rowtailor.diagnostics import ConversionError, EventError, Outage
from rowtailor.events.batch import Batch, RecordBatch
from rowtailor.events.protocols import Refusal, Sink, Source
from rowtailor.events.table import TableSchema
from rowtailor.plan.known_destinations import KnownDestinations
from rowtailor.plan.plan import StepFailure, describe
from rowtailor.plan.shaper import Shaper
from rowtailor.runtime.dead_letters.codec import DeadLetterCodec
from rowtailor.runtime.dead_letters.decimals import unconvertible_in, with_special_decimals_as_text
from rowtailor.runtime.dead_letters.key_index import KeyIndex
from rowtailor.runtime.dead_letters.record import Cause, DeadLetter
from rowtailor.runtime.dead_letters.store import DeadLetterStore
from rowtailor.spec.model import Spec

log = logging.getLogger(__name__)

OnDeadLetters = Callable[[Sequence[DeadLetter]], None]

_POLL_INTERVAL_S = 1


class DeadLetterHandler:
    """Handles dead letters. Under `on_error: stop` it only tracks those of earlier runs."""

    def __init__(
        self,
        spec: Spec,
        store: DeadLetterStore,
        listeners: Sequence[OnDeadLetters] = (),
        known: KnownDestinations | None = None,
    ) -> None:
        self._store = store
        self._listeners = listeners
        self._takes_letters = spec.on_error == "dead_letter"
        # A mirror converts only what its database cannot read, and refuses that row itself.
        self._converts_first = self._takes_letters and not isinstance(spec.sink, TableSinkOptions)
        self.codec = DeadLetterCodec(spec, store.state_dir, known)
        self._with_later_names: Callable[[TableSchema], TableSchema] = lambda table: table
        self._is_hiding_current = self.codec.hidden_by is None
        self._rows = KeyIndex()
        self._next_number = 1
        self._first_unwritten: float = math.inf
        """The first number of a batch that is shaped, and not yet given to the sink."""
        self._origins = WeakKeyDictionary[Batch, tuple[Batch, int]]()
        """For each shaped batch: its source batch, and the offset from record to letter number."""
        self._superseded: set[str] = set()
        """The letters that the batch being written supersedes, unless the sink refuses it."""
        self._unreadable: list[DeadLetter] = []
        self._next_poll_s = 0.0
        self.around_replay: Callable[[], AbstractContextManager[None]] = nullcontext

    def open(self, source: Source | None) -> None:
        """Load the waiting letters. Call it only when no other process can deliver."""
        if source is not None:
            self._store.attach(source)
        if not self._store.detects_superseded:
            for letter in self._store.letters():
                self._next_number = letter.number + 1
                self._watch(letter)

    def set_aside(self, place: str, content: bytes, error: EventError) -> None:
        self._unreadable.append(self.codec.of_record(self._next_number, place, content, error))
        self._next_number += 1

    def shape(self, shaper: Shaper, batch: Batch) -> Iterator[Batch]:
        """As `Shaper.shape`, but an event that fails becomes a dead letter if the spec says so."""
        self._with_later_names = shaper.with_later_names
        letters, self._unreadable = self._unreadable, []
        self._first_unwritten = self._next_number
        offset = self._next_number - min((each.numbers[0] for each in batch.records), default=0)
        ends = (each.numbers[-1] + 1 for each in batch.records)
        self._next_number = offset + max(ends, default=0)

        def on_failure(failure: StepFailure) -> None:
            letters.append(self._of_record(failure.record, offset, "step", failure))
            self._watch(letters[-1])

        for shaped in shaper.shape(batch, on_failure if self._takes_letters else None):
            if self._converts_first:
                shaped = _without_unconvertible(shaped, batch, on_failure)
            self._add(letters.copy())
            letters.clear()
            self._origins[shaped] = batch, offset
            yield shaped

    def begin_snapshot(self, tables: Sequence[TableSchema]) -> None:
        # An outbox's rows may have been deleted since, so its snapshot replaces no message.
        whole = (t for t in tables if not (t.snapshot_scope or (t.routing and t.routing.is_outbox)))
        ids = [id_ for t in whole for id_ in self._rows.of_destination(t.source_destination)]
        self._store.set_state(ids, "superseded")
        self._rows.forget(ids)

    def supersede(self, batch: Batch) -> None:
        """Mark the letters whose rows this batch changes again.

        Call it before the write, so that no crash leaves a newer row under a letter that waits.
        """
        self._superseded, self._first_unwritten = set(), math.inf
        if self._rows and batch.records:
            self._superseded = self._rows.superseded_by(batch.records, self._origins[batch][1])
            self._store.set_state(self._superseded, "superseded")

    def write_around(self, batch: Batch, first: Refusal, sink: Sink) -> Batch:
        """Write the rest of a batch, and set aside what the sink refuses. Gives what it took."""
        (source, offset), letters = self._origins[batch], {}
        if not self._takes_letters:
            index = next(n for n, event in enumerate(batch.events) if event is first.event)
            error = _located(first, _record_of(source, batch.numbers[index]))
            fix = f"{first.fix} To set such events aside, write `on_error: dead_letter`."
            raise Refusal(first.event, error.message, fix.strip()) from first
        refusals = _write_around_refusals(batch, first, sink)
        parts_refused = Counter(batch.numbers[index] for index in refusals)
        for index, refusal in refusals.items():
            record = _record_of(source, batch.numbers[index])
            if parts_refused[batch.numbers[index]] == 1:
                record = self.codec.refused_part(record, refusal.event)
            error = _located(refusal, record)
            letters[record.numbers[0]] = self._of_record(record, offset, "sink", error)
        for letter in letters.values():
            self._watch(letter)
        taken = batch.without(refusals)
        superseded = self._rows.superseded_by(taken.records, offset)
        self._store.set_state(self._superseded - superseded, "waiting")
        self._add([_unless_superseded(letter, superseded) for letter in letters.values()])
        self._superseded = superseded
        return taken

    def forget_superseded(self) -> None:
        """Forget superseded letters. Call it once the batch given to `supersede` is durable."""
        self._rows.forget(self._superseded)

    def replay_queued(self, sink: Sink) -> list[RecordBatch]:
        """Replay some of the letters that were asked for, and give what the sink took."""
        has_work = self._rows or self._store.detects_superseded or not self._is_hiding_current
        if not has_work or time.monotonic() < self._next_poll_s:
            return []
        letters: Sequence[DeadLetter] = ()
        try:
            self._hide_stored_letters()
            # A letter must not get ahead of the older changes in its own batch.
            letters = [each for each in self._store.queued() if each.number < self._first_unwritten]
            if not letters:
                self.codec.forget_catalog()  # A column may be renamed before the next replay.
            return self._replay_each(letters, sink) if letters else []
        except Outage as outage:
            log.warning("%s Dead letters are replayed later.", outage.message)
            return []
        finally:
            self._next_poll_s = time.monotonic() + (0 if letters else _POLL_INTERVAL_S)

    def replay_all_queued(self, sink: Sink) -> None:
        self._hide_stored_letters()
        while letters := self._store.queued():
            self._replay_each(letters, sink)

    def _hide_stored_letters(self) -> None:
        """Apply the spec's hiding to the stored letters, once.

        This cannot be undone, so it must run only after the spec has passed its checks.
        """
        if self._is_hiding_current:
            return
        outdated = list(filter(self.codec.is_outdated, self._store.letters()))
        own = [letter for letter in outdated if not self.codec.is_foreign(letter)]
        self._is_hiding_current = not own or self.codec.catalog is not None
        if own and self._is_hiding_current:
            self._store.add(list(map(self.codec.with_current_hiding, own)))
            self._store.commit()
        self.codec.forget_catalog()

    def _replay_each(self, letters: Sequence[DeadLetter], sink: Sink) -> list[RecordBatch]:
        with self.around_replay():
            taken = [event for letter in letters for event in self._replay(letter, sink)]
        self._store.commit()
        return taken

    def _replay(self, letter: DeadLetter, sink: Sink) -> list[RecordBatch]:
        if letter.event is None:  # Hiding removed the letter's event after it was queued.
            self._store.update(replace(letter, state="waiting"))
            return []
        superseded: set[str] = set()
        batch = Batch([])
        try:
            batch = self.codec.reshape(letter)
            superseded = self._rows.superseded_by(batch.records, letter.number)
            self._store.set_state(superseded, "superseded")
            sink.write(batch)
            sink.flush()
        except EventError as error:
            if not isinstance(error, Refusal) or error.event is batch.events[0]:
                self._store.set_state(superseded, "waiting")
            again = replace(letter, state="waiting", reason=error.message, fix=error.fix)
            self._store.update(
                replace(again, cause="sink" if isinstance(error, Refusal) else "step")
            )
            return []
        self._store.remove([letter.id])
        self._rows.forget([letter.id, *superseded])
        return list(batch.records)

    def _of_record(
        self, record: RecordBatch, offset: int, cause: Cause, error: EventError
    ) -> DeadLetter:
        try:
            storable = with_special_decimals_as_text(record)
            (event,) = storable.to_events()
        except ConversionError as failure:
            raise _located(failure, record) from failure
        event.table = self._with_later_names(event.table)
        letter = self.codec.of_event(offset + record.numbers[0], event, cause, error)
        return replace(letter, has_special_decimal=storable is not record)

    def _watch(self, letter: DeadLetter) -> None:
        if letter.event and letter.state != "superseded" and not self._store.detects_superseded:
            keys = self.codec.keys_of(letter.event)
            self._rows.watch(letter.id, letter.number, letter.event, keys)

    def _add(self, letters: Sequence[DeadLetter]) -> None:
        if letters:
            self._store.add(letters)
            more = f" (and {len(letters) - 1:,} more)" if len(letters) > 1 else ""
            sink = f", for {letters[0].sink}" if letters[0].sink else ""
            log.warning("Dead letter %s%s%s: %s", letters[0].id, more, sink, letters[0].reason)
            for listener in self._listeners:
                listener(letters)


def _write_around_refusals(batch: Batch, first: Refusal, sink: Sink) -> dict[int, Refusal]:
    """Write the events after the first refusal, and give all refusals by their events' indices.

    A sink finds a bad event by halving what it is given. So the closer refusals follow each other,
    the fewer events it is given at once.
    """
    indices = {id(event): index for index, event in enumerate(batch.events)}
    start = size = indices[id(first.event)] + 1
    refusals = {start - 1: first}
    while start < batch.size:
        try:
            sink.write(batch.slice(start, start + size))
            sink.flush()
            start, size = start + size, 4 * size
        except Refusal as refusal:
            index = indices[id(refusal.event)]
            start, size = index + 1, index - next(reversed(refusals))
            refusals[index] = refusal.with_traceback(None)
    return refusals


def _without_unconvertible(
    shaped: Batch, source: Batch, set_aside: Callable[[StepFailure], None]
) -> Batch:
    """A column that no step has read is still PostgreSQL's text, and may fail to convert."""
    errors = dict(pair for records in shaped.records for pair in unconvertible_in(records))
    if not errors:
        return shaped
    for number, error in sorted(errors.items()):
        record = _record_of(source, number)
        failure = StepFailure(_located(error, record).message, error.fix)
        failure.record = record
        set_aside(failure)
    return shaped.without(n for n, number in enumerate(shaped.numbers) if number in errors)


def _located(error: EventError, record: RecordBatch) -> EventError:
    return EventError(f"{describe(record.position_at(0))}: {error.message}", error.fix)


def _record_of(batch: Batch, number: int) -> RecordBatch:
    index = bisect_left(batch.numbers, number)
    return batch.slice(index, index + 1).records[0]


def _unless_superseded(letter: DeadLetter, superseded: Collection[str]) -> DeadLetter:
    return replace(letter, state="superseded") if letter.id in superseded else letter
