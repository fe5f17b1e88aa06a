"""Each pipeline has one draft: YAML that need not be a valid spec yet."""

from dataclasses import dataclass
from datetime import datetime

from rowtailor.console.core.access import Actor, Role, action, require_name
from rowtailor.console.core.connections import without_adopt
from rowtailor.console.core.console import Console
from rowtailor.console.core.errors import Conflict
from rowtailor.console.core.plaintext_secrets import refuse_plaintext_secrets
from rowtailor.console.core.spec_text import rewrite, to_data
from rowtailor.console.core.tables import now, pipelines


@dataclass(frozen=True, slots=True)
class Draft:
    name: str
    text: str
    revision: int
    """Goes up by one with each save."""
    author: str
    updated_at: datetime


def load_draft(console: Console, pipeline: str) -> Draft:
    return console.store.named(Draft, pipelines, pipeline)


@action(Role.EDITOR, changes=True)
def create_pipeline(actor: Actor, name: str, text: str = "") -> Draft:
    """Start a pipeline: empty, or by importing YAML, which is given this name."""
    require_name(name)
    old_name = to_data(text).get("name") if text else None
    if old_name not in (None, name):
        text = without_adopt(text)
    if old_name != name:
        text = rewrite(text, {("name",): name})
    refuse_plaintext_secrets(text)
    actor.console.store.add_named(pipelines, name, text=text, revision=1, author=actor.name)
    return get_draft(actor, name)


@action(Role.VIEWER)
def get_draft(actor: Actor, pipeline: str) -> Draft:
    """The draft. Its text refers to secrets by name, so it is safe to export."""
    return load_draft(actor.console, pipeline)


@action(Role.EDITOR, changes=True)
def save_draft(actor: Actor, pipeline: str, text: str, revision: int) -> Draft:
    """Replace the draft, unless someone has saved since the `revision` that was edited."""
    refuse_plaintext_secrets(text)
    saved = Draft(pipeline, text, revision + 1, actor.name, now())
    change = pipelines.update().filter_by(name=pipeline, revision=revision)
    values = {"text": text, "revision": saved.revision, "author": saved.author}
    if not actor.console.store.execute(change.values(**values, updated_at=saved.updated_at)):
        theirs = get_draft(actor, pipeline)
        cause = f'{theirs.author} saved "{pipeline}" while you were editing it.'
        raise Conflict(cause, f"Load revision {theirs.revision}, and make your change to that.")
    return saved
