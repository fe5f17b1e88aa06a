"""The header of a pipeline's pages: its name, its actions and its tabs."""

from functools import partial
from urllib.parse import quote

from nicegui import html, ui

from rowtailor.console.core import deployments, drafts, templates
from rowtailor.console.core.access import Actor
from rowtailor.console.pages.dialogs import confirm, dialog
from rowtailor.console.pages.inputs import button, icon_button, leave, text_input
from rowtailor.console.pages.layout import tabs
from rowtailor.console.pages.widgets import box, empty_card, heading


def pipeline_header(actor: Actor, pipeline: str, tab: str, environment: str = "") -> None:
    def export() -> None:
        ui.download.content(drafts.get_draft(actor, pipeline).text, f"{pipeline}.yaml")

    def delete() -> None:
        deployments.delete_pipeline(actor, pipeline)
        leave("/")

    drafts.get_draft(actor, pipeline)
    base, query = (
        f"/pipelines/{pipeline}",
        f"?environment={quote(environment)}" if environment else "",
    )
    with heading(pipeline, level=html.h1):
        if may_edit := actor.may(drafts.save_draft):
            button("Edit", f"{base}/edit", icon="edit")
        with icon_button("more_horiz", "More actions"), ui.menu().props("role=menu"):
            ui.menu_item("Export YAML", export)
            if may_edit:
                ui.menu_item("Save as template", partial(_ask_for_template, actor, pipeline))
                about = "Its draft and all its versions are deleted."
                ui.menu_item(
                    "Delete", partial(confirm, f"Delete {pipeline}?", "Delete", delete, about)
                )
    links = {"Overview": base + query, "Events": f"{base}/events{query}"}
    links |= {"Dead letters": f"{base}/dead-letters{query}", "Verify": f"{base}/verify{query}"}
    links["Versions"] = f"{base}/versions"
    tabs(links, tab)


def environment_header(actor: Actor, pipeline: str, tab: str, wanted: str) -> str | None:
    """Draw the header and the environment tabs. Returns the chosen one, if any is deployed."""
    names = [each.deployment.environment for each in deployments.list_overviews(actor, pipeline)]
    asked = wanted or next(iter(names), "")
    chosen = asked if asked in names else None
    pipeline_header(actor, pipeline, tab, asked)
    if names and names != [chosen]:
        with box("steps", "nav").props("aria-label=Environments"):
            for name in names:
                link = button(name, f"?environment={name}", "quiet")
                link.props("aria-current=page" if name == chosen else "")
    if names and chosen is None:
        about = "Promote a version to it. A version that awaits approval is under Versions."
        empty_card("rocket_launch", f"Not deployed in {asked}", about)
    elif chosen is None:
        about = "Finish the wizard and deploy it. A version that awaits approval is under Versions."
        with empty_card("rocket_launch", "Not deployed yet", about):
            if actor.may(drafts.save_draft):
                button("Open the wizard", f"/pipelines/{pipeline}/edit", "main")
    return chosen


def _ask_for_template(actor: Actor, pipeline: str) -> None:
    def save() -> None:
        templates.save_template(actor, name.value, pipeline, description.value)
        leave("/templates")

    about = "The draft is kept without its connections. A sink keeps only a relative path."
    with dialog("Save as template", "Save", save, about):
        name = text_input("Name", pipeline).props("autofocus")
        description = text_input("Description")
