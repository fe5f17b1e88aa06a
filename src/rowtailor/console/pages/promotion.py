"""Deploying an earlier version: to another environment, or back in its own."""

from typing import Any

from nicegui import html

from rowtailor.console.core import deployments, versions
from rowtailor.console.core.access import Actor
from rowtailor.console.core.connections import (
    SOURCE_KEYS,
    Connection,
    connection_in,
    for_environment,
)
from rowtailor.console.core.history import Version
from rowtailor.console.core.sink_paths import sinks_in
from rowtailor.console.core.spec_text import to_data
from rowtailor.console.pages.editor import Editor
from rowtailor.console.pages.form_schema import by_type, schema_of
from rowtailor.console.pages.form_state import FormState
from rowtailor.console.pages.forms import model_form, typed_form
from rowtailor.console.pages.inputs import ask_before_leaving, button
from rowtailor.console.pages.layout import page, require
from rowtailor.console.pages.pipeline_header import pipeline_header
from rowtailor.console.pages.proposal import deploy_panel
from rowtailor.console.pages.widgets import box, card, collapsible
from rowtailor.spec.registry import SINKS, SOURCES


@page("/pipelines/{pipeline}/deploy", "Deploy")
def deploy_page(actor: Actor, pipeline: str, version: int, environment: str = "") -> None:
    require(actor, versions.deploy)
    pipeline_header(actor, pipeline, "Versions")
    chosen = versions.get_version(actor, pipeline, version)
    with box("stack readable"):
        if environment in ("", chosen.environment):
            html.h2(f"Roll {chosen.environment} back to version {version}")
            deploy_panel(actor, pipeline, version=version)
        else:
            html.h2(f"Promote version {version} to {environment}")
            _promote(actor, chosen, environment)


def _promote(actor: Actor, version: Version, environment: str) -> None:
    def review() -> None:
        form.secrets.confirm()
        with panel.clear():
            which: dict[str, Any] = {"version": version.number, "environment": environment}
            which["connection"] = connection_in(editor.text)
            deploy_panel(actor, pipeline, **which)

    def edited() -> None:
        panel.clear()  # What was reviewed is no longer what the form says.
        ask_before_leaving(panel)

    pipeline = version.pipeline
    instances = [
        each.deployment.environment for each in deployments.list_overviews(actor, pipeline)
    ]
    is_known = environment in instances
    known = deployments.get_connection(actor, pipeline, environment) if is_known else Connection({})
    panel = box("stack")
    editor = Editor(for_environment(version.proposal.text, environment, known), edited)
    form = FormState(actor, editor)
    with card(
        f"Connection in {environment}", "Each environment has its own source, sink and state."
    ) as connection_card:
        model = by_type(SOURCES)[editor.get(("source", "type"))]
        with collapsible("Source", is_open=not is_known):
            model_form(
                form, model, ("source",), schema_of(model)["properties"].keys() - SOURCE_KEYS
            )
        for path in sinks_in(to_data(editor.text)) or [("sink",)]:
            with collapsible(" ".join(("Sink", *map(str, path[1:]))), is_open=not is_known):
                typed_form(form, by_type(SINKS), path, "stdout")
        errors = box("stack tight")
        with box("line"):
            button("Review", review, "plain" if is_known else "main", errors=errors)
    connection_card.move(target_index=1)
    if is_known:
        review()
