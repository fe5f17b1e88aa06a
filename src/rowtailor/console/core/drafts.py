"""Each pipeline has one draft: YAML that need not be a valid spec yet."""

from dataclasses import dataclass
from datetime import datetime
from secrets import token_hex

from rowtailor.console.core.access import Actor, Role, action, require_name
from rowtailor.console.core.connections import without_adopt
from rowtailor.console.core.console import Console
from rowtailor.console.core.errors import Conflict
from rowtailor.console.core.plaintext_secrets import refuse_plaintext_secrets
from rowtailor.console.core.spec_text import rewrite, to_data
from rowtailor.console.core.tables import now, pipelines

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
    return get_draft(actor, name)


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
    return saved
