"""Versions and approvals."""

import asyncio
from collections.abc import Callable
from functools import partial

from nicegui import html, ui

from rowtailor.console.core import deployments, environments, versions
from rowtailor.console.core.access import Actor
from rowtailor.console.core.history import Version
from rowtailor.console.pages.code import show_diff
from rowtailor.console.pages.inputs import attempt, button, dropdown, leave, text_input
from rowtailor.console.pages.labels import to_age, to_time
from rowtailor.console.pages.layout import page
from rowtailor.console.pages.lists import data_table
from rowtailor.console.pages.pipeline_header import pipeline_header
from rowtailor.console.pages.proposal import show_proposal
from rowtailor.console.pages.widgets import (
    box,
    card,
    empty_card,
    heading,
    notice,
    pill,
    status_pill,
    text,
)

_version_table = partial(
    data_table, version="auto", environment="auto", status="auto", change="1fr", made="auto"
)


@page("/approvals", "Approvals")
def approvals_page(actor: Actor) -> None:
    heading("Approvals", "Versions that wait for someone other than their author.", html.h1)
    if waiting := versions.list_approvals(actor):
        _version_table(waiting, lambda each: _row(each, each.pipeline, set()))
    else:
        empty_card("task_alt", "Nothing to approve", "No version is waiting.")


@page("/pipelines/{pipeline}/versions", "Versions")
def versions_page(actor: Actor, pipeline: str) -> None:
    pipeline_header(actor, pipeline, "Versions")
    if found := versions.list_versions(actor, pipeline):
        live = _live_numbers(actor, pipeline)
        _version_table(found, lambda each: _row(each, "", live))
    else:
        empty_card("history", "No versions yet", "Each deploy makes one, and it never changes.")


@page("/pipelines/{pipeline}/versions/{number}", "Version")
def version_page(actor: Actor, pipeline: str, number: int) -> None:
    pipeline_header(actor, pipeline, "Versions")
    version, live = versions.get_version(actor, pipeline, number), _live_numbers(actor, pipeline)
    with box("stack readable"):
        with box("card"):
            about = f"For {version.environment}, by {version.author}, {to_time(version.created_at)}"
            with heading(f"Version {number}", about):
                _show_status(version, live)
            if summary := _summary(version):
                text(summary)
            if version.reviewer:
                verb = "Rejected" if version.status == "rejected" else "Approved"
                notice("plain", f"{verb} by {version.reviewer}.", version.comment or "")
            _show_actions(actor, version, live)
        show_proposal(version.proposal)
        if version.status == "pending" and actor.may(versions.approve):
            _ask_for_decision(actor, version)
        _offer_comparison(actor, version)


def _live_numbers(actor: Actor, pipeline: str) -> set[int]:
    return {each.deployment.version for each in deployments.list_overviews(actor, pipeline)}


def _summary(version: Version) -> str:
    source = version.proposal.from_version
    origins = {
        "promotion": f"Promoted from version {source}.",
        "rollback": f"Back to version {source}.",
    }
    return f"{origins.get(version.proposal.origin, '')} {version.note}".strip()


def _show_status(version: Version, live: set[int]) -> None:
    if version.status != "deployed":
        status_pill(version.status)
    else:
        pill("Live", "good") if version.number in live else pill("Replaced")


def _row(version: Version, pipeline: str, live: set[int]) -> None:
    address = f"/pipelines/{version.pipeline}/versions/{version.number}"
    label = f"{pipeline}, version" if pipeline else "Version"
    ui.link(f"{label} {version.number}", address)
    text(version.environment)
    _show_status(version, live)
    with box("line"):
        for kind in dict.fromkeys(change.kind for change in version.proposal.changes):
            status_pill(kind)
        text(_summary(version), "muted")
    text(f"{to_age(version.created_at)} by {version.author}", "small muted")


def _show_actions(actor: Actor, version: Version, live: set[int]) -> None:
    deploy = f"/pipelines/{version.pipeline}/deploy?version={version.number}"
    with box("line"):
        if version.status == "deployed" and actor.may(versions.deploy):
            if version.number not in live:
                button("Roll back to this", deploy, icon="undo")
            for name in (each.name for each in environments.list_environments(actor)):
                if name != version.environment:
                    button(f"Promote to {name}", f"{deploy}&environment={name}", icon="trending_up")
        file = f"{version.pipeline}-{version.number}.yaml"
        download = partial(ui.download.content, version.proposal.text, file)
        button("Export YAML", download, icon="download")


def _ask_for_decision(actor: Actor, version: Version) -> None:
    async def decide(decision: Callable[..., Version]) -> None:
        which, seen = (actor, version.pipeline, version.number), version.proposal.fingerprint
        await asyncio.to_thread(decision, *which, comment.value, seen)
        leave()

    is_own = version.author == actor.name
    about = "Someone else must approve it." if is_own else "Approving deploys exactly this version."
    with card("Approval", about):
        comment = text_input("Comment")
        errors = box("stack tight")
        with box("line"):
            if not is_own:
                button("Approve", partial(decide, versions.approve), "main", "check", errors)
            verb = "Withdraw" if is_own else "Reject"
            button(verb, partial(decide, versions.reject), errors=errors)


def _offer_comparison(actor: Actor, version: Version) -> None:
    def compare(since: int) -> None:
        diff = versions.diff_versions(actor, version.pipeline, version.number, since)
        with place.clear():
            show_diff(diff) if diff else text("Nothing differs.", "muted")

    found = versions.list_versions(actor, version.pipeline)
    if others := {v.number: f"Version {v.number}, {v.environment}" for v in found if v != version}:
        with card("Compare"):
            dropdown("With", others).on_value_change(
                lambda event: attempt(partial(compare, event.value))
            )
            place = box("stack")
