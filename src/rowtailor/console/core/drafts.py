"""Each pipeline has one draft: YAML that need not be a valid spec yet."""

from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from secrets import token_hex

from sqlalchemy import select

from rowtailor.console.core.access import Actor, Role, action, require_name
from rowtailor.console.core.connections import without_adopt
from rowtailor.console.core.console import Console
from rowtailor.console.core.errors import Conflict
from rowtailor.console.core.plaintext_secrets import refuse_plaintext_secrets
from rowtailor.console.core.spec_text import rewrite, to_data
from rowtailor.console.core.tables import known_drafts, now, pipelines

_STARTER = "source:\n  type: postgres\nsink:\n  type: file\n"


@dataclass(frozen=True, slots=True)
class Draft:
    name: str
    text: str
    revision: int
    """Goes up by one with each save."""
    author: str
    updated_at: datetime
    id: str
    """Tells this pipeline from a deleted one of the same name."""


def load_draft(console: Console, pipeline: str, draft_id: str | None = None) -> Draft:
    draft = console.store.named(Draft, pipelines, pipeline)
    if draft_id not in (None, draft.id):
        cause = f'"{pipeline}" was deleted while you were editing it, and another has its name.'
        raise Conflict(cause, "Copy what you need from the YAML, and open the new one.")
    return draft


def note_known(console: Console, user: str, draft: Draft) -> Draft:
    """Remember that this is the draft which the user has written, or run preflight on."""
    console.store.put(known_drafts, pipeline=draft.name, user=user, digest=_digest_of(draft))
    return draft


def require_known(console: Console, user: str, draft: Draft) -> None:
    """Refuse a draft that someone else has changed since `note_known`."""
    query = select(known_drafts.c.digest).filter_by(pipeline=draft.name, user=user)
    if console.store.scalar(query) not in (None, _digest_of(draft)):
        cause = f"{draft.author} has changed the draft since your last save or preflight."
        raise Conflict(cause, "Run preflight again, and read what it would deploy.")


def forget_known(console: Console, user: str, pipeline: str) -> None:
    console.store.execute(known_drafts.delete().filter_by(pipeline=pipeline, user=user))


def _digest_of(draft: Draft) -> str:
    return sha256(draft.text.encode()).hexdigest()


@action(Role.EDITOR, changes=True)
def create_pipeline(actor: Actor, name: str, text: str = "") -> Draft:
    """Start a pipeline: empty, or by importing YAML, which is given this name."""
    require_name(name)
    text = text or rewrite("", {("name",): name}) + _STARTER
    old_name = to_data(text).get("name")
    if old_name not in (None, name):
        text = without_adopt(text)
    if old_name != name:
        text = rewrite(text, {("name",): name})
    refuse_plaintext_secrets(text)
    row = {"text": text, "revision": 1, "author": actor.name, "id": token_hex(8)}
    actor.console.store.add_named(pipelines, name, **row)
    return note_known(actor.console, actor.name, get_draft(actor, name))


@action(Role.VIEWER)
def get_draft(actor: Actor, pipeline: str, draft_id: str | None = None) -> Draft:
    """The draft. Its text refers to secrets by name, so it is safe to export."""
    return load_draft(actor.console, pipeline, draft_id)


@action(Role.EDITOR, changes=True, is_frequent=True)
def save_draft(
    actor: Actor, pipeline: str, text: str, revision: int, draft_id: str | None = None
) -> Draft:
    """Replace the draft, unless someone has saved since the `revision` that was edited.

    With the draft's `id` as `draft_id`, a new pipeline of the same name is not overwritten either.
    """
    refuse_plaintext_secrets(text)
    own_id = load_draft(actor.console, pipeline, draft_id).id
    saved = Draft(pipeline, text, revision + 1, actor.name, now(), own_id)
    change = pipelines.update().filter_by(name=pipeline, revision=revision, id=own_id)
    values = {"text": text, "revision": saved.revision, "author": saved.author}
    if not actor.console.store.execute(change.values(**values, updated_at=saved.updated_at)):
        theirs = get_draft(actor, pipeline)
        cause = f'{theirs.author} saved "{pipeline}" while you were editing it.'
        raise Conflict(cause, f"Load revision {theirs.revision}, and make your change to that.")
    return note_known(actor.console, actor.name, saved)
