"""Dead letters, for the command and the console. All of it works beside a running pipeline."""

import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from rowtailor.connectors.sink import BufferingSink, StoringSink
from rowtailor.diagnostics import RowtailorError, SpecError
from rowtailor.plan.preflight import ABOUT_HIDING, check_tables
from rowtailor.runtime.dead_letters.codec import DeadLetterCodec
from rowtailor.runtime.dead_letters.handler import DeadLetterHandler
from rowtailor.runtime.dead_letters.record import DeadLetter
from rowtailor.runtime.dead_letters.store import DeadLetterStore
from rowtailor.runtime.dead_letters.stores import open_store
from rowtailor.spec.model import Spec
from rowtailor.spec.pipeline import pipeline_of, sink_context_of

_POLL_INTERVAL_S = 0.3


@dataclass(frozen=True, slots=True)
class Replay:
    """What became of the letters that were asked for."""

    delivered: list[DeadLetter] = field(default_factory=list)
    superseded: list[DeadLetter] = field(default_factory=list)
    """Not sent, since their rows have changed. They stay until they are discarded."""
    failed: list[DeadLetter] = field(default_factory=list)
    """The letters that failed again, each with its latest reason."""
    queued: list[DeadLetter] = field(default_factory=list)
    """The running pipeline has not come to them yet. It will, or its next run will."""


class _Chosen(NamedTuple):
    spec: Spec
    """That of the letters' sink."""
    store: DeadLetterStore
    letters: list[DeadLetter]


def list_dead_letters(spec: Spec, state_dir: Path | None = None) -> Iterator[DeadLetter]:
    """Sink by sink, and oldest first."""
    for each in spec.for_each_sink():
        with closing(open_store(each, state_dir)) as store:
            yield from (replace(letter, sink=each.sink_name) for letter in store.letters())


def find_dead_letter(spec: Spec, state_dir: Path | None, letter_id: str) -> DeadLetter:
    with _choosing(spec, state_dir, [letter_id]) as found:
        own, _, (letter,) = found[0]
    return DeadLetterCodec(own, state_dir).with_current_hiding(letter)


def discard_dead_letters(spec: Spec, state_dir: Path | None, ids: Collection[str] | None) -> int:
    """Remove these letters for good, or all of them. Gives their count."""
    with _choosing(spec, state_dir, ids) as found:
        for _, store, letters in found:
            store.remove([letter.id for letter in letters])
        return sum(len(each.letters) for each in found)


def request_replay(
    spec: Spec, state_dir: Path | None, ids: Collection[str] | None
) -> list[DeadLetter]:
    """Queue these letters, or all, for the running pipeline or its next run. Gives those queued."""
    with _choosing(spec, state_dir, ids) as found:
        return [letter for _, store, letters in found for letter in _queue(store, letters)]


def replay_dead_letters(
    spec: Spec, state_dir: Path | None, ids: Collection[str] | None, *, wait_s: float = 60
) -> Replay:
    """Shape and deliver these letters, or all of them.

    A running pipeline does that itself, by the spec that it started with, and is waited for.
    """
    outcome, deadline_s = Replay(), time.monotonic() + wait_s
    kinds = {"waiting": outcome.failed, "queued": outcome.queued, "superseded": outcome.superseded}
    with _choosing(spec, state_dir, ids) as found:
        for own, store, letters in found:
            _wait_for_replay(own, store, {each.id for each in _queue(store, letters)}, deadline_s)
            left = {letter.id: letter for letter in store.letters()}
            for letter in letters:
                now = left.get(letter.id)
                (kinds[now.state] if now else outcome.delivered).append(now or letter)
    return outcome


def _wait_for_replay(
    spec: Spec, store: DeadLetterStore, ids: Collection[str], deadline_s: float
) -> None:
    while _any_queued(store, ids):
        with store.try_lock() as is_locked:
            if is_locked:
                _replay_queued(spec, store)
                return
        if time.monotonic() >= deadline_s:
            return
        time.sleep(_POLL_INTERVAL_S)


def _queue(store: DeadLetterStore, chosen: list[DeadLetter]) -> list[DeadLetter]:
    able = [letter for letter in chosen if letter.event and letter.state != "superseded"]
    store.set_state([letter.id for letter in able], "queued")
    return able


def _any_queued(store: DeadLetterStore, ids: Collection[str]) -> bool:
    return any(letter.state == "queued" and letter.id in ids for letter in store.letters())


def _replay_queued(spec: Spec, store: DeadLetterStore) -> None:
    handler = DeadLetterHandler(spec, store)
    _require_sound_hiding(spec, handler.codec, store.state_dir)
    handler.open(None)
    source, pipeline = pipeline_of(spec, store.state_dir)
    state = pipeline.state
    with closing(spec.sink.open(sink_context_of(spec, state))) as sink:
        if isinstance(sink, BufferingSink) and not source.is_shared:
            # What the last run left unpublished is older than the letters, so it must go first.
            sink.recover(state.stored_sink_progress())
        if isinstance(sink, StoringSink):
            sink.resume(state.stored_sink_progress(), lambda table, keys: False)
            state.sink_progress = lambda: sink.progress
            handler.around_replay = state.storing_sink_progress
        handler.replay_all_queued(sink)


def _require_sound_hiding(spec: Spec, codec: DeadLetterCodec, state_dir: Path | None) -> None:
    """Check the spec's hiding as a run would, since a typo in it could show a hidden value."""
    if codec.hidden_by is not None and codec.catalog:
        latest = {(each.destination, each.name): each for each in codec.catalog}.values()
        state = pipeline_of(spec, state_dir)[1].state
        found = check_tables(spec, list(latest), (), state, lambda: codec.catalog or ())
        if errors := [each for each in found if each.code in ABOUT_HIDING]:
            raise SpecError(errors)


@contextmanager
def _choosing(
    spec: Spec, state_dir: Path | None, ids: Collection[str] | None
) -> Iterator[list[_Chosen]]:
    """Find these letters, or all. A sink that has none of them is left out."""
    wanted, found = set(ids or ()), list[_Chosen]()
    with ExitStack() as stores:
        for each in spec.for_each_sink():
            store = stores.enter_context(closing(open_store(each, state_dir)))
            letters = (letter for letter in store.letters() if ids is None or letter.id in wanted)
            if chosen := [replace(letter, sink=each.sink_name) for letter in letters]:
                found.append(_Chosen(each, store, chosen))
        if unknown := wanted - {letter.id for each in found for letter in each.letters}:
            raise RowtailorError(
                f'There is no dead letter "{min(unknown)}".',
                "Take its id from `rowtailor dead-letters list`.",
            )
        yield found
