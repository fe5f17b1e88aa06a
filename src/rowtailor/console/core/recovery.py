"""Actions that replay dead letters, or snapshot a table again.

They only queue a request. The pipeline's own process shapes and delivers the events.
"""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

from rowtailor.analysis.schemas import captured_by, discover_schemas
from rowtailor.console.core.access import Actor, Role, action
from rowtailor.console.core.console import Instance
from rowtailor.console.core.deployments import load_live_spec, own_dead_letters
from rowtailor.console.core.errors import NotFound
from rowtailor.console.core.history import load_live_version, load_schemas_of
from rowtailor.diagnostics import RowtailorError
from rowtailor.runtime.dead_letters import commands as dead_letters
from rowtailor.runtime.dead_letters.codec import DeadLetterCodec
from rowtailor.runtime.dead_letters.record import Cause, DeadLetter, State
from rowtailor.runtime.resnapshot import request_resnapshot
from rowtailor.spec.model import Spec

MAX_LISTED = 200


@dataclass(frozen=True, slots=True)
class DeadLetterSummary:
    """Why an event was set aside. Of its row, it holds at most the key."""

    id: str
    at: datetime
    state: State
    cause: Cause
    table: str
    reason: str
    fix: str
    can_be_replayed: bool
    sink: str | None
    key: Any
    """With masks applied. Only those who may open the dead letter get it."""


@dataclass(frozen=True, slots=True)
class DeadLetterDetail:
    letter: DeadLetterSummary
    event: dict[str, Any] | None
    """As the source sent it, with masks and exclusions applied."""
    record: str | None
    """The raw record that could not be parsed. None if it may hold a hidden column."""


@action(Role.VIEWER)
def list_dead_letters(
    actor: Actor, pipeline: str, environment: str, skip: int = 0
) -> list[DeadLetterSummary]:
    """Up to 200 dead letters, oldest first."""
    spec, state = _spec_and_state(actor, pipeline, environment)
    letters = list(islice(own_dead_letters(spec, state), skip, skip + MAX_LISTED))
    if not (letters and actor.may(show_dead_letter)):
        return [*map(_describe, letters)]
    codecs = {each.sink_name: DeadLetterCodec(each, state) for each in spec.for_each_sink()}
    return [_describe(each, _key_of(each, codecs[each.sink])) for each in letters]


@action(Role.VIEWER)
def count_dead_letters(actor: Actor, pipeline: str, environment: str) -> int:
    """How many dead letters there are."""
    return sum(1 for _ in own_dead_letters(*_spec_and_state(actor, pipeline, environment)))


@action(Role.EDITOR)
def show_dead_letter(
    actor: Actor, pipeline: str, environment: str, letter: str
) -> DeadLetterDetail:
    """A dead letter with its event, which still has the fields that steps would remove."""
    live = _spec_and_state(actor, pipeline, environment)
    if letter not in {each.id for each in own_dead_letters(*live)}:
        raise NotFound("There is no such dead letter.", "It may have been delivered or discarded.")
    # Unlike the list, this also hides the columns that were hidden after the event failed.
    found = dead_letters.find_dead_letter(*live, letter)
    parts = ("destination", "key", "value")
    event = {name: getattr(found.event, name) for name in parts} if found.event else None
    record = found.record.decode(errors="replace") if found.record else None
    return DeadLetterDetail(_describe(found, found.event and found.event.key), event, record)


@action(Role.EDITOR, changes=True)
def replay_dead_letters(
    actor: Actor, pipeline: str, environment: str, ids: list[str] | None = None
) -> list[str]:
    """Queue these dead letters, or all, for the live version. Returns the queued ids.

    A dead letter that is delivered is removed. One that fails again stays, with its new reason.
    """
    live = _spec_and_state(actor, pipeline, environment)
    chosen = [each.id for each in own_dead_letters(*live)] if ids is None else ids
    queued = dead_letters.request_replay(*live, chosen)
    return [letter.id for letter in queued]


@action(Role.EDITOR, changes=True)
def discard_dead_letters(actor: Actor, pipeline: str, environment: str, ids: list[str]) -> int:
    """Remove these dead letters for good. Returns their count."""
    return dead_letters.discard_dead_letters(*_spec_and_state(actor, pipeline, environment), ids)


@action(Role.EDITOR)
def list_captured_tables(actor: Actor, pipeline: str, environment: str) -> list[str]:
    """The tables that the live version captures, or else those that it did when it was made."""
    console, instance = actor.console, Instance(pipeline, environment)
    spec = load_live_spec(console, instance)
    try:
        tables = captured_by(spec, discover_schemas(spec))
    except RowtailorError:
        tables = captured_by(spec, load_schemas_of(console, load_live_version(console, instance)))
    return [table.name for table in tables]


@action(Role.EDITOR, changes=True)
def resnapshot(
    actor: Actor, pipeline: str, environment: str, table: str, sink: str | None = None
) -> list[str]:
    """Have every row of a table sent again, to one sink or to all. Gives the tables' names.

    Globs work.
    """
    spec, state = _spec_and_state(actor, pipeline, environment)
    return request_resnapshot(spec.narrowed_to(sink), state, table)


def _spec_and_state(actor: Actor, pipeline: str, environment: str) -> tuple[Spec, Path]:
    instance = Instance(pipeline, environment)
    return load_live_spec(actor.console, instance), actor.console.state(instance)


def _key_of(letter: DeadLetter, codec: DeadLetterCodec) -> Any:
    """Its column may have been hidden after the event failed."""
    with suppress(RowtailorError):
        event = codec.with_current_hiding(letter).event
        return event and event.key
    return None


def _describe(letter: DeadLetter, key: Any = None) -> DeadLetterSummary:
    return DeadLetterSummary(
        id=letter.id,
        at=letter.at,
        state=letter.state,
        cause=letter.cause,
        table=letter.table,
        reason=letter.reason,
        fix=letter.fix,
        can_be_replayed=letter.event is not None and letter.state == "waiting",
        sink=letter.sink,
        key=key,
    )
