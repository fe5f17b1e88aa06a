"""The buttons that an error's advice names, and their dialogs."""

import asyncio
import re
from functools import partial

from nicegui import ui

from rowtailor.console.core import deployments, policy, recovery
from rowtailor.console.core.access import Actor
from rowtailor.console.core.console import Instance
from rowtailor.console.pages.advice import SNAPSHOT_AGAIN, START_OVER, for_console
from rowtailor.console.pages.dialogs import confirm, dialog
from rowtailor.console.pages.inputs import FIELD, Handler, button, dropdown
from rowtailor.diagnostics import to_count


def offer_remedies(actor: Actor, instance: Instance, advice: str) -> None:
    words = for_console(advice)
    if SNAPSHOT_AGAIN in words and actor.may(recovery.resnapshot):
        snapshot_button(actor, instance, words)
    if START_OVER in words and actor.may(deployments.start_over):
        start_over_button(actor, instance)


def allow_button(actor: Actor, message: str, then: Handler) -> None:
    """If the problem is a server that the policy lacks, let an admin add it on the spot."""

    def allow() -> object:
        policy.allow_hosts(actor, hosts)
        return then()

    named = re.findall(r"^(?:For the sink \S+: )?The policy does not list (\S+)\.$", message)
    hosts = [each for each in named if policy.ADDRESS.fullmatch(each)]
    if hosts and actor.may(policy.allow_hosts):
        button("Allow it", allow)


def edit_button(instance: Instance, label: str = "Edit the spec", step: str = "source") -> None:
    query = f"step={step}&environment={instance.environment}"
    button(label, f"/pipelines/{instance.pipeline}/edit?{query}", icon="edit")


def snapshot_button(actor: Actor, instance: Instance, advice: str = "") -> None:
    """A table that `advice` names is chosen at first."""
    ask = partial(_ask_for_snapshot, actor, instance, advice)
    button("Snapshot again", ask, icon="photo_camera")


def start_over_button(actor: Actor, instance: Instance) -> None:
    async def start_over() -> None:
        arguments = actor, instance.pipeline, instance.environment
        await asyncio.to_thread(deployments.start_over, *arguments)
        ui.notify("The pipeline starts afresh.", type="positive")

    about = (
        "Its position is forgotten, and its slot is dropped with the changes that are not yet"
        " delivered. It then starts as after its first deploy, with a snapshot if it takes one."
    )
    ask = partial(
        confirm, f"Start over in {instance.environment}?", "Start over", start_over, about
    )
    button("Start over", ask, icon="restart_alt")


async def _ask_for_snapshot(actor: Actor, instance: Instance, advice: str) -> None:
    async def request() -> None:
        wanted = table.value or "", sink.value or None
        names = await asyncio.to_thread(partial(recovery.resnapshot, *arguments), *wanted)
        ui.notify(f"Asked for a snapshot of {to_count(len(names), 'table')}.", type="positive")

    arguments = actor, instance.pipeline, instance.environment
    captured = await asyncio.to_thread(recovery.list_captured_tables, *arguments)
    sinks = deployments.get_connection(*arguments).sinks or {}
    options = {name: name for name in captured} | {"*": "All tables"}
    named = max((name for name in captured if name in advice), key=len, default=None)
    about = "Every row is sent again, as the live version shapes it."
    with dialog("Snapshot again", "Snapshot", request, about):
        table = ui.select(
            options, label="Table", value=named or next(iter(options)), with_input=True
        ).props(FIELD)
        sink = dropdown("For", {"": "All sinks"} | {name: name for name in sinks}, "")
        sink.set_visibility(bool(sinks))
