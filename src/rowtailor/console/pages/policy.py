"""The page for the policy and the alert webhook."""

from dataclasses import replace

from nicegui import ui
from pydantic import ValidationError

from rowtailor.console.core import alerts
from rowtailor.console.core.access import Actor
from rowtailor.console.core.errors import to_problems
from rowtailor.console.core.policy import Policy, get_policy, set_policy
from rowtailor.console.core.spec_text import rewrite
from rowtailor.console.pages.dialogs import reloading
from rowtailor.console.pages.editor import Editor
from rowtailor.console.pages.form_state import FormState
from rowtailor.console.pages.forms import model_form
from rowtailor.console.pages.inputs import button, text_input
from rowtailor.console.pages.layout import page
from rowtailor.console.pages.settings import settings_header
from rowtailor.console.pages.widgets import box, card
from rowtailor.spec.validation_errors import explain


@page("/settings/policy", "Policy")
def policy_page(actor: Actor) -> None:
    def save() -> None:
        data = form.editor.get_mapping(("policy",))
        try:
            set_policy(actor, Policy.model_validate(data))
        except ValidationError as failure:
            found = to_problems(explain(failure, Policy, data))
            form.show(replace(each, path=("policy", *each.path)) for each in found)
        else:
            form.show([])
            ui.notify("The policy is saved.", type="positive")

    with settings_header(actor, "Policy", "By default, a spec reaches nothing but its own folder."):
        form = FormState(actor, Editor(rewrite("", {("policy",): get_policy(actor).model_dump()})))
    with box("stack readable"):
        with card("What specs may reach", "Press Enter after each entry."):
            model_form(form, Policy, ("policy",))
            with box("line"):
                button("Save policy", save, "main")
        _show_webhook(actor)


def _show_webhook(actor: Actor) -> None:
    host = alerts.get_webhook(actor).host
    with card("Webhook", f"Each alert is posted once to {host}." if host else "None is set."):
        url = text_input("New URL")
        errors = box("stack tight")
        with box("line"):
            save = button(
                "Set webhook",
                reloading(lambda: alerts.set_webhook(actor, url.value)),
                errors=errors,
            )
            save.bind_enabled_from(url, "value", bool)
            if host:
                button("Remove", reloading(lambda: alerts.set_webhook(actor)))
