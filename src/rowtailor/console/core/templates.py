"""Templates: saved drafts that new pipelines can start from."""

from dataclasses import dataclass
from datetime import datetime

from rowtailor.console.core.access import Actor, Role, action, require_name
from rowtailor.console.core.connections import Connection, for_environment
from rowtailor.console.core.drafts import Draft, create_pipeline, get_draft
from rowtailor.console.core.tables import templates


@dataclass(frozen=True, slots=True)
class Template:
    name: str
    description: str
    text: str
    author: str
    updated_at: datetime


@action(Role.VIEWER)
def list_templates(actor: Actor) -> list[Template]:
    """Every template."""
    return actor.console.store.all(Template, templates.select().order_by(templates.c.name))


@action(Role.EDITOR, changes=True)
def save_template(actor: Actor, name: str, pipeline: str, description: str = "") -> Template:
    """Keep a pipeline's draft as a template, without its environment, connection and sink."""
    require_name(name)
    text = for_environment(get_draft(actor, pipeline).text, None, Connection({}))
    store = actor.console.store
    store.add_named(templates, name, description=description, text=text, author=actor.name)
    return store.named(Template, templates, name)


@action(Role.EDITOR)
def start_from_template(actor: Actor, template: str, name: str) -> Draft:
    """Start a pipeline from a template."""
    text = actor.console.store.named(Template, templates, template).text
    # A template that 0.1.0 stored still has its sink.
    return create_pipeline(actor, name, for_environment(text, None, Connection({})))


@action(Role.EDITOR, changes=True)
def delete_template(actor: Actor, name: str) -> None:
    """Delete a template. Pipelines that were started from it stay as they are."""
    actor.console.store.remove(templates, name)
