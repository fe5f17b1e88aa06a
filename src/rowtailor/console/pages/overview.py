"""How a pipeline is doing in one environment."""

import asyncio
from collections.abc import Callable
from functools import partial

from nicegui import ui
from rich.filesize import decimal

from rowtailor.console.core import deployments, environments, recovery, versions
from rowtailor.console.core.access import Actor
from rowtailor.console.core.deployments import Overview
from rowtailor.console.core.history import Deployment
from rowtailor.console.pages.alerts import show_alert
from rowtailor.console.pages.charts import MetricChart
from rowtailor.console.pages.code import show_text
from rowtailor.console.pages.dialogs import dialog
from rowtailor.console.pages.inputs import FIELD, button
from rowtailor.console.pages.labels import to_age
from rowtailor.console.pages.layout import page
from rowtailor.console.pages.loading import live
from rowtailor.console.pages.pipeline_header import environment_header
from rowtailor.console.pages.widgets import box, card, status_pill, text
from rowtailor.diagnostics import to_count


@page("/pipelines/{pipeline}", "Overview")
def overview_page(actor: Actor, pipeline: str, environment: str = "") -> None:
    def fetch() -> list[Overview]:
        found = deployments.list_overviews(actor, pipeline)
        return [each for each in found if each.deployment.environment == chosen]

    def show(found: list[Overview]) -> None:
        for overview in found:
            _show_state(actor, overview, lambda: refresh())

    def measure() -> None:
        metrics = deployments.read_metrics(actor, pipeline, str(chosen))
        for chart in charts:
            chart.show(metrics)
        about.text = "The last hour, in UTC." if metrics else "Nothing has been measured yet."

    if (chosen := environment_header(actor, pipeline, "Overview", environment)) is None:
        return
    refresh = live(
        fetch,
        show,
        key=lambda found: [(o.deployment, o.state, o.last_error, o.alerts) for o in found],
    )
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
        text(
            f"in {deployment.environment}, deployed {to_age(deployment.deployed_at)}", "muted grow"
        )
        if actor.may(versions.deploy):
            _show_actions(actor, overview, refresh)
    for alert in overview.alerts:
        show_alert(actor, alert)
    if overview.last_error:
        with card("Last error"):
            show_text(overview.last_error)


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
    button("Snapshot again", partial(_ask_for_snapshot, actor, deployment), icon="photo_camera")
    if deployment.previous_version:
        button("Roll back", f"{deploy}{deployment.previous_version}", icon="undo")
    names = [each.name for each in environments.list_environments(actor)]
    if others := [name for name in names if name != deployment.environment]:
        with button("Promote", icon="trending_up"), ui.menu():
            for name in others:
                target = f"{deploy}{deployment.version}&environment={name}"
                ui.menu_item(f"To {name}").props["href"] = target


def _ask_for_snapshot(actor: Actor, deployment: Deployment) -> None:
    async def request() -> None:
        names = await asyncio.to_thread(partial(recovery.resnapshot, *instance), table.value or "")
        ui.notify(f"Asked for a snapshot of {to_count(len(names), 'table')}.", type="positive")

    instance = (actor, deployment.pipeline, deployment.environment)
    tables = {name: name for name in recovery.list_captured_tables(*instance)}
    about = "Every row is sent again, as the live version shapes it."
    with dialog("Snapshot again", "Snapshot", request, about):
        table = ui.select(tables | {"*": "All tables"}, label="Table", with_input=True).props(FIELD)
        table.value = next(iter(table.options))


def _ask_to_undeploy(actor: Actor, deployment: Deployment) -> None:
    async def undeploy() -> None:
        instance = (actor, deployment.pipeline, deployment.environment)
        await asyncio.to_thread(partial(deployments.undeploy, *instance, keep_slot=keep_slot.value))
        ui.navigate.reload()

    about = "Its position and dead letters are deleted, and its slot and publication dropped."
    with dialog(f"Undeploy from {deployment.environment}?", "Undeploy", undeploy, about):
        keep_slot = ui.checkbox("Leave the database alone: it cannot be reached").props("dense")
