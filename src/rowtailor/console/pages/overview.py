"""How a pipeline is doing in one environment."""

import asyncio
from collections.abc import Callable
from functools import partial

from nicegui import ui
from rich.filesize import decimal

from rowtailor.console.core import deployments, environments, versions
from rowtailor.console.core.access import Actor
from rowtailor.console.core.console import Capture, TableProgress
from rowtailor.console.core.deployments import Overview
from rowtailor.console.core.history import Deployment
from rowtailor.console.pages.advice import for_console
from rowtailor.console.pages.alerts import show_alert
from rowtailor.console.pages.charts import MetricChart
from rowtailor.console.pages.code import show_text
from rowtailor.console.pages.dialogs import dialog
from rowtailor.console.pages.inputs import button, leave
from rowtailor.console.pages.labels import to_time
from rowtailor.console.pages.layout import page
from rowtailor.console.pages.lists import paged
from rowtailor.console.pages.loading import live
from rowtailor.console.pages.pipeline_header import environment_header
from rowtailor.console.pages.remedies import (
    edit_button,
    offer_remedies,
    snapshot_button,
    start_over_button,
)
from rowtailor.console.pages.widgets import box, card, empty_card, notice, status_pill, text
from rowtailor.runtime.progress import describe_rows


@page("/pipelines/{pipeline}", "Overview")
def overview_page(actor: Actor, pipeline: str, environment: str = "") -> None:
    def fetch() -> list[Overview]:
        found = deployments.list_overviews(actor, pipeline)
        return [each for each in found if each.deployment.environment == chosen]

    def show(found: list[Overview]) -> None:
        for overview in found:
            _show_state(actor, overview, lambda: refresh())
        if not found:
            empty_card("rocket_launch", f"Not deployed in {chosen}", "It has been undeployed.")

    def show_trouble(found: list[Overview]) -> None:
        for overview in found:
            for alert in overview.alerts:
                show_alert(actor, alert)
            if overview.last_error:
                _show_error(actor, overview, overview.last_error)

    def measure() -> None:
        metrics = deployments.read_metrics(actor, pipeline, str(chosen))
        for chart in charts:
            chart.show(metrics)
        about.text = "The last hour, in UTC." if metrics else "Nothing has been measured yet."

    if (chosen := environment_header(actor, pipeline, "Overview", environment)) is None:
        return
    # The buttons are drawn apart, or an error that comes at each poll would close their menu.
    refresh = live(fetch, show, key=lambda found: [(o.deployment, o.state) for o in found])
    live(
        fetch,
        show_trouble,
        key=lambda found: [(o.state, o.last_error, o.alerts, o.last_error_at) for o in found],
    )
    live(lambda: [each.capture for each in fetch()], lambda found: [*map(_show_capture, found)])
    with box("charts"):
        charts = [
            MetricChart("Throughput", "events_per_s", "{:,.1f} events/s".format, "#6366f1"),
            MetricChart("Lag", "lag_bytes", decimal, "#d98a1f"),
            MetricChart("Lag", "lag_offsets", "{:,} records".format, "#d98a1f"),
            MetricChart("Lag", "lag_seconds", "{:,} s".format, "#d98a1f"),
            MetricChart("Retained WAL", "retained_wal_bytes", decimal, "#14a38b"),
        ]
    about = text("", "small muted")
    live(lambda: [each.latest for each in fetch()], lambda found: measure() if found else None)


def _show_state(actor: Actor, overview: Overview, refresh: Callable[[], None]) -> None:
    deployment = overview.deployment
    address = f"/pipelines/{deployment.pipeline}/versions/{deployment.version}"
    with box("card"), box("line"):
        status_pill(overview.state).props("role=status")
        ui.link(f"Version {deployment.version}", address)
        text(f"in {deployment.environment}, since {to_time(deployment.deployed_at)}", "muted grow")
        if actor.may(versions.deploy):
            _show_actions(actor, overview, refresh)


def _show_error(actor: Actor, overview: Overview, error: str) -> None:
    at, instance = overview.last_error_at, overview.deployment.instance
    is_stopped = any(alert.kind == "stopped" for alert in overview.alerts)
    is_over = overview.state in ("running", "finished") and not is_stopped
    when = f"At {to_time(at)}." if at else ""
    with card("Last error", when + " The pipeline has gone on since." * is_over):
        show_text(for_console(error))
        if actor.may(versions.deploy) and not is_over:
            with box("line"):
                offer_remedies(actor, instance, error)
                edit_button(instance)


def _show_capture(capture: Capture) -> None:
    def row(each: TableProgress) -> None:
        with box("line"):
            text(each.table, "mono grow")
            text(describe_rows(each.rows, each.estimated_rows), "small muted")
        if each.estimated_rows:
            done = min(each.rows / each.estimated_rows, 1)
            ui.linear_progress(done, show_value=False).props("rounded instant-feedback")

    if capture.snapshot:
        with card("Snapshot", capture.snapshot):
            paged(capture.in_snapshot, lambda: box("stack tight"), row)
    if capture.to_read_again:
        with card("To be read again", "The pipeline starts on these tables as soon as it can."):
            text(", ".join(capture.to_read_again), "mono")
    if capture.set_aside:
        with card("Tables that are set aside", "They are not captured, while the others go on."):
            for table, cause in capture.set_aside.items():
                notice("warn", table, for_console(cause))


def _show_actions(actor: Actor, overview: Overview, refresh: Callable[[], None]) -> None:
    def switch() -> None:
        change = deployments.resume if deployment.is_paused else deployments.pause
        change(actor, deployment.pipeline, deployment.environment)
        refresh()

    deployment = overview.deployment
    deploy = f"/pipelines/{deployment.pipeline}/deploy?version="
    label, icon = ("Resume", "play_arrow") if deployment.is_paused else ("Pause", "pause")
    button(label, switch, icon=icon)
    if overview.state == "paused" and actor.may(deployments.undeploy):
        button("Undeploy", partial(_ask_to_undeploy, actor, deployment), icon="delete_outline")
    snapshot_button(actor, deployment.instance)
    start_over_button(actor, deployment.instance)
    if deployment.previous_version:
        button("Roll back", f"{deploy}{deployment.previous_version}", icon="undo")
    names = [each.name for each in environments.list_environments(actor)]
    if others := [name for name in names if name != deployment.environment]:
        with button("Promote", icon="trending_up"), ui.menu():
            for name in others:
                target = f"{deploy}{deployment.version}&environment={name}"
                ui.menu_item(f"To {name}").props["href"] = target


def _ask_to_undeploy(actor: Actor, deployment: Deployment) -> None:
    async def undeploy() -> None:
        instance = (actor, deployment.pipeline, deployment.environment)
        await asyncio.to_thread(partial(deployments.undeploy, *instance, keep_slot=keep_slot.value))
        leave(f"/pipelines/{deployment.pipeline}")

    about = "Its position and dead letters are deleted, and its slot and publication dropped."
    with dialog(f"Undeploy from {deployment.environment}?", "Undeploy", undeploy, about):
        keep_slot = ui.checkbox("Leave the database alone: it cannot be reached").props("dense")
