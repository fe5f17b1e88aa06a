"""Dead letters, for the command and the console. All of it works beside a running pipeline."""

import time
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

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


def list_dead_letters(spec: Spec, state_dir: Path | None = None) -> Iterator[DeadLetter]:
    """Oldest first."""
    with closing(open_store(spec, state_dir)) as store:
        yield from store.letters()


def find_dead_letter(spec: Spec, state_dir: Path | None, letter_id: str) -> DeadLetter:
    with closing(open_store(spec, state_dir)) as store:
        (letter,) = _choose(store, [letter_id])
    return DeadLetterCodec(spec, state_dir).with_current_hiding(letter)


def discard_dead_letters(spec: Spec, state_dir: Path | None, ids: Collection[str] | None) -> int:
    """Remove these letters for good, or all of them. Gives their count."""
    with closing(open_store(spec, state_dir)) as store:
        chosen = _choose(store, ids)
        store.remove([letter.id for letter in chosen])
        return len(chosen)


def request_replay(
    spec: Spec, state_dir: Path | None, ids: Collection[str] | None
) -> list[DeadLetter]:
    """Queue these letters, or all, for the running pipeline or its next run. Gives those queued."""
    with closing(open_store(spec, state_dir)) as store:
        return _queue(store, _choose(store, ids))


def replay_dead_letters(
    spec: Spec, state_dir: Path | None, ids: Collection[str] | None, *, wait_s: float = 60
) -> Replay:
    """Shape and deliver these letters, or all of them.

    A running pipeline does that itself, by the spec that it started with, and is waited for.
    """
    with closing(open_store(spec, state_dir)) as store:
        chosen = _choose(store, ids)
        asked = {letter.id for letter in _queue(store, chosen)}
        deadline_s = time.monotonic() + wait_s
        while _any_queued(store, asked):
            with store.try_lock() as is_locked:
                if is_locked:
                    _replay_queued(spec, store)
                    break
            if time.monotonic() >= deadline_s:
                break
            time.sleep(_POLL_INTERVAL_S)
        left = {letter.id: letter for letter in store.letters()}
    outcome = Replay()
    kinds = {"waiting": outcome.failed, "queued": outcome.queued, "superseded": outcome.superseded}
    for letter in chosen:
        now = left.get(letter.id)
        (kinds[now.state] if now else outcome.delivered).append(now or letter)
    return outcome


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
    with closing(spec.sink.open(sink_context_of(spec))) as sink:
        handler.replay_all_queued(sink)


def _require_sound_hiding(spec: Spec, codec: DeadLetterCodec, state_dir: Path | None) -> None:
    """Check the spec's hiding as a run would, since a typo in it could show a hidden value."""
    if codec.hidden_by is not None and codec.catalog:
        latest = {(each.destination, each.name): each for each in codec.catalog}.values()
        state = pipeline_of(spec, state_dir)[1].state
        found = check_tables(spec, list(latest), (), state, lambda: codec.catalog or ())
        if errors := [each for each in found if each.code in ABOUT_HIDING]:
            raise SpecError(errors)


def _choose(store: DeadLetterStore, ids: Collection[str] | None) -> list[DeadLetter]:
    if ids is None:
        return list(store.letters())
    wanted = set(ids)
    chosen = [letter for letter in store.letters() if letter.id in wanted]
    if unknown := wanted - {letter.id for letter in chosen}:
        raise RowtailorError(
            f'There is no dead letter "{min(unknown)}".',
            "Take its id from `rowtailor dead-letters list`.",
        )
    return chosen
