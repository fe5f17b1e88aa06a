"""The list of pipelines, the ways to start one, and the templates."""

from functools import partial

from nicegui import html, ui

from rowtailor.console.core import deployments, drafts, templates
from rowtailor.console.core.access import Actor
from rowtailor.console.core.deployments import PipelineSummary
from rowtailor.console.pages.code import show_text
from rowtailor.console.pages.dialogs import dialog, remove_button
from rowtailor.console.pages.inputs import button, dropdown, file_button, leave, text_input
from rowtailor.console.pages.labels import to_age
from rowtailor.console.pages.layout import page
from rowtailor.console.pages.lists import data_table
from rowtailor.console.pages.loading import live
from rowtailor.console.pages.widgets import (
    box,
    collapsible,
    empty_card,
    heading,
    pill,
    text,
    tone_of,
)
from rowtailor.diagnostics import to_count
from rowtailor.spec.document import MAX_SPEC_BYTES

_WIDTHS = {"name": "2fr", "environments": "3fr", "needs_attention": "3fr", "edited": "2fr"}


@page("/", "Pipelines")
def list_page(actor: Actor) -> None:
    def show(found: list[PipelineSummary]) -> None:
        if found:
            data_table(found, _row, position, **_WIDTHS)
        elif search.value:
            empty_card("search_off", "Nothing found", "No pipeline has this in its name.")
        else:
            about = "Connect a database, shape its events while you watch the preview, and deploy."
            empty_card("account_tree", "No pipelines yet", about)

    def fetch() -> list[PipelineSummary]:
        query = (search.value or "").lower()
        return [each for each in deployments.list_pipelines(actor) if query in each.name.lower()]

    position = {"page": 1}
    with heading("Pipelines", level=html.h1):
        search = text_input("Search").props("type=search")
        if actor.may(drafts.create_pipeline):
            button("Import YAML", partial(_ask_for_yaml, actor), icon="upload")
            button("New pipeline", partial(_ask_for_name, actor), "main", "add")
    search.on_value_change(live(fetch, show, key=lambda found: [*map(_visible_state, found)]))


def _visible_state(summary: PipelineSummary) -> object:
    states = [(each.deployment, each.state, each.alerts) for each in summary.overviews]
    return summary.name, to_age(summary.updated_at), summary.pending_approvals, states


def _row(summary: PipelineSummary) -> None:
    ui.link(summary.name, f"/pipelines/{summary.name}")
    with box("line"):
        for each in summary.overviews:
            pill(f"{each.deployment.environment}: {each.state}", tone_of(each.state))
        if not summary.overviews:
            pill("Draft")
    with box("line"):
        for title in dict.fromkeys(a.title for each in summary.overviews for a in each.alerts):
            pill(title, "bad")
        if summary.pending_approvals:
            pill(f"{to_count(summary.pending_approvals, 'approval')} waiting", "warn")
    text(f"{to_age(summary.updated_at)} by {summary.author}", "small muted")


def _ask_for_name(actor: Actor, template: str = "") -> None:
    def create() -> None:
        if start.value:
            templates.start_from_template(actor, start.value, name.value)
        else:
            drafts.create_pipeline(actor, name.value)
        leave(f"/pipelines/{name.value}/edit")

    with dialog("New pipeline", "Create", create, "Its name starts each of its destinations."):
        name = text_input("Name").props("autofocus")
        known = {each.name: each.name for each in templates.list_templates(actor)}
        start = dropdown("Start from", {"": "Nothing", **known}, template)
        start.set_visibility(bool(known))


def _ask_for_yaml(actor: Actor) -> None:
    def create() -> None:
        drafts.create_pipeline(actor, name.value, spec.value)
        leave(f"/pipelines/{name.value}/edit")

    def read(file: str, content: str) -> None:
        spec.value, name.value = content, name.value or file.rpartition(".")[0]

    with dialog("Import YAML", "Import", create, "Paste a spec, or choose its file."):
        name = text_input("Name").props("autofocus")
        spec = ui.textarea("Spec").props("outlined rows=10 input-class=mono")
        file_button("Choose a file", MAX_SPEC_BYTES, read)


@page("/templates", "Templates")
def templates_page(actor: Actor) -> None:
    about = "Pipelines without their connections. A relative path leads to each one's own folder."
    heading("Templates", about, html.h1)
    found = templates.list_templates(actor)
    for each in found:
        with box("card"):
            with heading(each.name, each.description):
                text(f"{to_age(each.updated_at)} by {each.author}", "small muted")
                if actor.may(templates.start_from_template):
                    button("Use", partial(_ask_for_name, actor, each.name))
                    delete = partial(templates.delete_template, actor, each.name)
                    remove_button(
                        "Delete", each.name, delete, "Pipelines started from it stay as they are."
                    )
            with collapsible("YAML"):
                show_text(each.text)
    if not found:
        empty_card(
            "content_copy", "No templates yet", "Open a pipeline, and choose Save as template."
        )
