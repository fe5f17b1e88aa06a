"""Alerts, open and past."""

from functools import partial

from nicegui import html, ui

from rowtailor.console.core import alerts, drafts
from rowtailor.console.core.access import Actor
from rowtailor.console.core.alerts import Alert
from rowtailor.console.core.console import Instance
from rowtailor.console.pages.advice import for_console
from rowtailor.console.pages.inputs import button
from rowtailor.console.pages.labels import to_age, to_time
from rowtailor.console.pages.layout import page
from rowtailor.console.pages.lists import data_table
from rowtailor.console.pages.loading import live
from rowtailor.console.pages.remedies import edit_button, offer_remedies
from rowtailor.console.pages.widgets import Tone, box, empty_card, heading, notice, text


@page("/alerts", "Alerts")
def alerts_page(actor: Actor) -> None:
    def show(found: list[Alert]) -> None:
        for alert in (open_ones := [each for each in found if not each.cleared_at]):
            with box("stack tight"):
                with box("line"):
                    _link(alert)
                    text(to_age(alert.raised_at), "small muted")
                show_alert(actor, alert)
        if not open_ones:
            empty_card("notifications_none", "All is well", "No alert is open.")
        if past := [each for each in found if each.cleared_at]:
            html.h2("Cleared")
            data_table(past, _row, pipeline="1fr", alert="3fr", raised="auto")

    heading("Alerts", "Each clears by itself once its cause has gone.", html.h1)
    live(partial(alerts.list_alerts, actor, with_cleared=True), show)


def show_alert(actor: Actor, alert: Alert) -> None:
    details = "\n".join(f"{each.message} {each.fix}" for each in alert.problems)
    tone: Tone = "bad" if alert.kind in ("transform", "stopped") else "warn"
    with notice(tone, alert.title, for_console(details or alert.message)):
        if alert.problems and actor.may(drafts.save_draft):
            button("Fix", f"/pipelines/{alert.pipeline}/edit?fix={alert.id}", "main", "build")
        elif alert.kind == "dead_letters":
            query = f"?environment={alert.environment}"
            button("Show them", f"/pipelines/{alert.pipeline}/dead-letters{query}")
        else:
            instance = Instance(alert.pipeline, alert.environment)
            offer_remedies(actor, instance, alert.message)
            if alert.kind == "set_aside" and actor.may(drafts.save_draft):
                edit_button(instance, "Choose the tables", "tables")
    if alert.send_error:
        text(f"The webhook has not taken this alert. {alert.send_error}", "small muted")


def _link(alert: Alert) -> None:
    address = f"/pipelines/{alert.pipeline}?environment={alert.environment}"
    ui.link(f"{alert.pipeline} in {alert.environment}", address)


def _row(alert: Alert) -> None:
    _link(alert)
    with box(""):
        text(alert.title, "strong")
        text(for_console(alert.message), "small muted")
    text(to_time(alert.raised_at), "small muted")
