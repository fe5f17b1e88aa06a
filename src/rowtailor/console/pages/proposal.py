"""Shows what a deploy, promotion or rollback would do, with the button that starts it."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from nicegui import ui

from rowtailor.analysis.changes import NO_CHANGES, Change
from rowtailor.console.core import versions
from rowtailor.console.core.access import Actor
from rowtailor.console.core.console import Instance
from rowtailor.console.core.errors import Problem
from rowtailor.console.core.history import Proposal
from rowtailor.console.pages.code import show_diff, show_text
from rowtailor.console.pages.inputs import button, leave, text_input
from rowtailor.console.pages.lists import paged
from rowtailor.console.pages.loading import load_into
from rowtailor.console.pages.remedies import allow_button, offer_remedies
from rowtailor.console.pages.widgets import (
    box,
    card,
    collapsible,
    notice,
    show_problem,
    status_pill,
    text,
)
from rowtailor.diagnostics import to_path_text

Locate = Callable[[Problem], None]
_VERBS = {"draft": "Deploy", "promotion": "Promote", "rollback": "Roll back"}


def show_proposal(proposal: Proposal, locate: Locate | None = None) -> None:
    with card("Preflight", "Every step, checked against the tables."):
        for problem in proposal.problems:
            with show_problem(problem):
                text(to_path_text(problem.path), "mono muted")
                if locate:
                    locate(problem)
        if not proposal.problems:
            notice("good", "No problems found.")
    if not proposal.is_blocked:
        with card("What changes for consumers"):
            if proposal.changes:
                paged(proposal.changes, lambda: box("changes"), _show_change)
            else:
                text(NO_CHANGES, "muted")
    since = f"Since version {proposal.replaces}." if proposal.replaces else ""
    with card("Spec", since or f"The first version in {proposal.environment}."):
        if proposal.replaces:
            show_diff(proposal.diff) if proposal.diff else text("Nothing differs.", "muted")
        with collapsible("The whole spec", is_open=not proposal.replaces):
            show_text(proposal.text)


def _show_change(change: Change) -> None:
    status_pill(change.kind)
    with box(""):
        text(change.message)
        text(change.subject or "The whole pipeline", "mono muted")


def deploy_panel(actor: Actor, pipeline: str, locate: Locate | None = None, **which: Any) -> None:
    """`which` are the arguments that `preflight` and `deploy` share."""

    def show(proposal: Proposal) -> None:
        async def deploy() -> None:
            seen: dict[str, Any] = {"seen": proposal.fingerprint, "note": typed["note"]}
            version = await asyncio.to_thread(versions.deploy, actor, pipeline, **which, **seen)
            is_live = version.status == "deployed"
            rest = (
                f"?environment={version.environment}" if is_live else f"/versions/{version.number}"
            )
            go.disable()  # Or another Enter, while the next page loads, would ask twice.
            leave(f"/pipelines/{pipeline}{rest}")

        def offer(problem: Problem) -> None:
            allow_button(actor, problem.message, reload)
            if proposal.replaces:
                offer_remedies(actor, Instance(pipeline, proposal.environment), problem.fix)
            if locate:
                locate(problem)

        show_proposal(proposal, offer)
        verb = "Request approval" if proposal.needs_approval else _VERBS[proposal.origin]
        about = "Someone else must approve this exact version." if proposal.needs_approval else ""
        with card(f"{_VERBS[proposal.origin]}: {proposal.environment}", about):
            if proposal.is_blocked:
                notice("bad", "Blocked by preflight.", "Fix the errors above, then check again.")
            note = text_input("Note for the history", typed["note"])
            note.on_value_change(lambda event: typed.update(note=event.value))
            has_read = ui.checkbox("I have read the warnings", value=not proposal.problems)
            has_read.props("dense").set_visibility(
                bool(proposal.problems) and not proposal.is_blocked
            )
            errors = box("stack tight")
            with box("line"):
                go = button(verb, deploy, "main", "rocket_launch", errors)
                go.set_enabled(has_read.value)
                has_read.on_value_change(lambda event: go.set_enabled(event.value))
                button("Check again", reload, icon="refresh")

    typed = {"note": ""}  # It outlasts a new check.
    fetch = partial(versions.preflight, actor, pipeline, **which)
    reload = load_into(box("stack"), "Running preflight", fetch, show)
