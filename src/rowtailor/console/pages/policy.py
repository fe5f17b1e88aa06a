"""The page for the policy and the alert webhook."""

from dataclasses import replace
from functools import partial

from nicegui import ui
from pydantic import ValidationError

from rowtailor.console.core import alerts
from rowtailor.console.core.access import Actor
from rowtailor.console.core.errors import Conflict, to_problems
from rowtailor.console.core.merge import merge_data
from rowtailor.console.core.policy import Policy, get_policy, set_policy
from rowtailor.console.core.spec_text import rewrite
from rowtailor.console.pages.dialogs import confirm, require_unchanged
from rowtailor.console.pages.editor import Editor
from rowtailor.console.pages.form_state import FormState
from rowtailor.console.pages.forms import Redraw, model_form, redrawable
from rowtailor.console.pages.inputs import ask_before_leaving, button, text_input
from rowtailor.console.pages.labels import to_words
from rowtailor.console.pages.layout import page
from rowtailor.console.pages.loading import live
from rowtailor.console.pages.settings import settings_header
from rowtailor.console.pages.widgets import box, card, notice, text
from rowtailor.console.pages.yaml_values import to_typed
from rowtailor.spec.validation_errors import explain


@page("/settings/policy", "Policy")
def policy_page(actor: Actor) -> None:
    with settings_header(actor, "Policy", "By default, a spec reaches nothing but its own folder."):
        pass
    with box("stack readable"):
        redrawable(partial(_PolicyForm, actor))
        redrawable(partial(_show_webhook, actor))


class _PolicyForm:
    def __init__(self, actor: Actor, redraw: Redraw) -> None:
        self._actor, self._redraw = actor, redraw
        self._shown = get_policy(actor).model_dump()
        self._form = FormState(actor, Editor(rewrite("", {("policy",): self._shown}), self._edited))
        with card("What specs may reach"):
            model_form(self._form, Policy, ("policy",))
            errors = box("stack tight")
            with box("line"):
                button("Save policy", self._save, "main", errors=errors)
                self._status = text("", "small muted").props("role=status")

    def _edited(self) -> None:
        self._status.text = "Not saved yet"
        ask_before_leaving(self._status)

    def _save(self) -> None:
        data = self._form.editor.get_mapping(("policy",))
        try:
            mine = Policy.model_validate(data).model_dump()
        except ValidationError as failure:
            found = to_problems(explain(failure, Policy, data))
            self._form.show(replace(each, path=("policy", *each.path)) for each in found)
            return
        self._form.show([])
        theirs = get_policy(self._actor).model_dump()
        merged, clashes = merge_data(self._shown, mine, theirs, "mine")
        if names := dict.fromkeys(str(path[0]) for path in clashes):
            self._shown |= {name: theirs[name] for name in names}
            changes = "; ".join(f"{to_words(name)} to {to_typed(theirs[name])}" for name in names)
            cause = f"Since this page was opened, someone has changed {changes}."
            raise Conflict(cause, "Save again to replace that, or reload the page to keep it.")
        set_policy(self._actor, Policy.model_validate(merged))
        ui.notify("The policy is saved.", type="positive")
        self._redraw()


def _show_webhook(actor: Actor, redraw: Redraw) -> None:
    def change(url: str | None) -> None:
        require_unchanged(shown.updated_at, lambda: [alerts.get_webhook(actor).updated_at])
        alerts.set_webhook(actor, url)
        redraw()

    def show_failure(error: str | None) -> None:
        if error:
            notice("bad", "The webhook has not taken an alert, which is sent again.", error)

    shown = alerts.get_webhook(actor)
    about = f"Each alert is posted once to {shown.host}." if shown.host else "None is set."
    with card("Webhook", about):
        live(lambda: alerts.get_webhook(actor).error, show_failure)
        url = text_input("New URL")
        errors = box("stack tight")
        with box("line"):
            save = button("Set webhook", lambda: change(url.value), errors=errors)
            save.bind_enabled_from(url, "value", bool)
            url.on_value_change(lambda event: ask_before_leaving(errors, bool(event.value)))
            if shown.host:
                remove, about = partial(change, None), "Alerts are then sent nowhere."
                button("Remove", partial(confirm, "Remove the webhook?", "Remove", remove, about))
