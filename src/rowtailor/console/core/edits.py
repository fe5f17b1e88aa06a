"""A user's own edits that are in no draft, so that a reload loses none of them.

An edit of the draft waits here while it is invalid YAML, or conflicts with someone else's. An edit
of one environment's live version stays here until it is deployed.
"""

from dataclasses import dataclass

from sqlalchemy import select

from rowtailor.console.core.access import Actor, Role, action
from rowtailor.console.core.console import Console
from rowtailor.console.core.drafts import load_draft
from rowtailor.console.core.history import Version
from rowtailor.console.core.tables import edits


@dataclass(frozen=True, slots=True)
class Edit:
    base: str
    """The text that it started from."""
    text: str


@action(Role.EDITOR)
def get_edit(actor: Actor, pipeline: str, environment: str = "") -> Edit | None:
    """One's own kept edit of the draft, or of the version that is live in `environment`."""
    return _load(actor.console, pipeline=pipeline, user=actor.name, environment=environment)


@action(Role.EDITOR, is_frequent=True)
def keep_edit(actor: Actor, pipeline: str, base: str, text: str, environment: str = "") -> None:
    """Keep any text for oneself. It is encrypted, since it may hold a password."""
    load_draft(actor.console, pipeline)
    key = {"pipeline": pipeline, "user": actor.name, "environment": environment}
    actor.console.store.put(edits, **key, base=base, encrypted=actor.console.encrypt(text))


@action(Role.EDITOR)
def discard_edit(actor: Actor, pipeline: str, environment: str = "") -> None:
    """Remove one's own kept edit."""
    key = {"pipeline": pipeline, "user": actor.name, "environment": environment}
    actor.console.store.execute(edits.delete().filter_by(**key))


def discard_deployed(console: Console, live: Version) -> None:
    """Remove the edit that has become this version."""
    key = {"pipeline": live.pipeline, "user": live.author, "environment": live.environment}
    if (kept := _load(console, **key)) and kept.text == live.proposal.text:
        console.store.execute(edits.delete().filter_by(**key))


def _load(console: Console, **key: str) -> Edit | None:
    with console.store.transaction() as transaction:
        found = transaction.execute(select(edits).filter_by(**key)).first()
    return Edit(found.base, console.decrypt(found.encrypted)) if found else None
