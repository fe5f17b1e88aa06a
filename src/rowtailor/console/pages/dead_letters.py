"""The page that lists, shows, replays and discards dead letters."""

import asyncio
from functools import partial

from nicegui import ui

from rowtailor.console.core import recovery
from rowtailor.console.core.access import Actor
from rowtailor.console.core.recovery import MAX_LISTED, DeadLetterSummary
from rowtailor.console.pages.code import show_json, show_text
from rowtailor.console.pages.dialogs import confirm, dialog
from rowtailor.console.pages.inputs import button, icon_button
from rowtailor.console.pages.labels import to_age, to_words
from rowtailor.console.pages.layout import page
from rowtailor.console.pages.lists import data_table
from rowtailor.console.pages.loading import load_into
from rowtailor.console.pages.pipeline_header import environment_header
from rowtailor.console.pages.widgets import box, empty_card, pill, text, tone_of
from rowtailor.diagnostics import to_count

_RECHECK_S = 2
_WIDTHS = {"set_aside": "auto", "state": "auto", "cause": "1fr", "actions": "auto"}


@page("/pipelines/{pipeline}/dead-letters", "Dead letters")
def dead_letters_page(actor: Actor, pipeline: str, environment: str = "") -> None:
    if chosen := environment_header(actor, pipeline, "Dead letters", environment):
        _DeadLetterList(actor, pipeline, chosen)


class _DeadLetterList:
    def __init__(self, actor: Actor, pipeline: str, environment: str) -> None:
        self._instance = actor, pipeline, environment
        self._may_act = actor.may(recovery.replay_dead_letters)
        self._letters: list[DeadLetterSummary] = []
        self._position = {"page": 1}
        fetch = partial(recovery.list_dead_letters, *self._instance)
        self._reload = load_into(box("stack"), "Reading the dead letters", fetch, self._show)
        ui.timer(_RECHECK_S, self._follow_replay, immediate=False)

    async def _follow_replay(self) -> None:
        if any(letter.state == "queued" for letter in self._letters):
            await self._reload(is_quiet=True)

    def _show(self, letters: list[DeadLetterSummary]) -> None:
        self._letters = letters
        if not letters:
            about = (
                "An event that fails waits here, if the wizard's Sink step says to set it aside."
            )
            empty_card("mark_email_read", "No dead letters", about)
            return
        count = to_count(len(letters), "event")
        with box("line"):
            listed = f"The oldest {count}" if len(letters) == MAX_LISTED else count
            text(f"{listed}. A replay uses the live version, while it runs.", "muted grow")
            if self._may_act:
                button(f"Discard {count}", partial(self._ask_to_discard, letters))
                button("Replay all", partial(self._replay, None), "main", "replay")
        data_table(letters, self._row, self._position, **_WIDTHS)

    def _row(self, letter: DeadLetterSummary) -> None:
        text(to_age(letter.at), "small muted")
        pill(to_words(letter.state, "letter"), tone_of(letter.state))
        with box(""):
            text(letter.reason)
            text(letter.fix, "small muted")
        with box("line single"):
            if self._may_act:
                icon_button("visibility", "Show", partial(self._open, letter))
                replay = icon_button("replay", "Replay", partial(self._replay, [letter.id]))
                replay.set_enabled(letter.can_be_replayed)
                icon_button("delete_outline", "Discard", partial(self._ask_to_discard, [letter]))

    async def _open(self, letter: DeadLetterSummary) -> None:
        opened = await asyncio.to_thread(recovery.show_dead_letter, *self._instance, letter.id)
        about = "As the source sent it, with masks and exclusions applied."
        with dialog(letter.table or "Unreadable record", "Close", None, about):
            if opened.event:
                show_json(opened.event)
            else:
                show_text(opened.record or "Withheld, since it may hold a hidden column.")

    async def _replay(self, ids: list[str] | None) -> None:
        await asyncio.to_thread(recovery.replay_dead_letters, *self._instance, ids)
        await self._reload(is_quiet=True)

    def _ask_to_discard(self, letters: list[DeadLetterSummary]) -> None:
        async def discard() -> None:
            ids = [letter.id for letter in letters]
            await asyncio.to_thread(recovery.discard_dead_letters, *self._instance, ids)
            await self._reload(is_quiet=True)

        title = f"Discard {to_count(len(letters), 'event')}?"
        confirm(title, "Discard", discard, "The sink will never get what is discarded.")
