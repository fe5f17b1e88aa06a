"""Actions that replay dead letters, or snapshot a table again.

They only queue a request. The pipeline's own process shapes and delivers the events.
"""

from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

from rowtailor.analysis.schemas import captured_by
from rowtailor.console.core.access import Actor, Role, action
from rowtailor.console.core.console import Instance
from rowtailor.console.core.deployments import load_live_spec, own_dead_letters
from rowtailor.console.core.errors import NotFound
from rowtailor.console.core.history import load_live_version, load_schemas_of
from rowtailor.runtime.dead_letters import commands as dead_letters
from rowtailor.runtime.dead_letters.record import Cause, DeadLetter, State
from rowtailor.runtime.resnapshot import request_resnapshot
from rowtailor.spec.model import Spec

MAX_LISTED = 200


@dataclass(frozen=True, slots=True)
class DeadLetterSummary:
    """Why an event was set aside. It holds no value of the row."""

    id: str
    at: datetime
    state: State
    cause: Cause
    table: str
    reason: str
    fix: str
    can_be_replayed: bool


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
    letters = own_dead_letters(*_spec_and_state(actor, pipeline, environment))
    return [*map(_describe, islice(letters, skip, skip + MAX_LISTED))]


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
    return DeadLetterDetail(_describe(found), event, record)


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
    """The tables that the live version captured when it was made."""
    console, instance = actor.console, Instance(pipeline, environment)
    version = load_live_version(console, instance)
    tables = captured_by(load_live_spec(console, instance), load_schemas_of(console, version))
    return [table.name for table in tables]


@action(Role.EDITOR, changes=True)
def resnapshot(actor: Actor, pipeline: str, environment: str, table: str) -> list[str]:
    """Have every row of a table sent again. Globs work. Returns the tables' names."""
    return request_resnapshot(*_spec_and_state(actor, pipeline, environment), table)


def _spec_and_state(actor: Actor, pipeline: str, environment: str) -> tuple[Spec, Path]:
    instance = Instance(pipeline, environment)
    return load_live_spec(actor.console, instance), actor.console.state(instance)


def _describe(letter: DeadLetter) -> DeadLetterSummary:
    return DeadLetterSummary(
        id=letter.id,
        at=letter.at,
        state=letter.state,
        cause=letter.cause,
        table=letter.table,
        reason=letter.reason,
        fix=letter.fix,
        can_be_replayed=letter.event is not None and letter.state == "waiting",
    )
