"""The page that lists, shows, replays and discards dead letters."""

import asyncio
from collections import Counter
from functools import partial

from nicegui import ui

from rowtailor.console.core import recovery
from rowtailor.console.core.access import Actor
from rowtailor.console.core.recovery import MAX_LISTED, DeadLetterSummary
from rowtailor.console.pages.advice import for_console
from rowtailor.console.pages.code import show_json, show_text, to_json
from rowtailor.console.pages.dialogs import confirm, dialog
from rowtailor.console.pages.inputs import button, icon_button
from rowtailor.console.pages.labels import to_age, to_words
from rowtailor.console.pages.layout import page
from rowtailor.console.pages.lists import data_table
from rowtailor.console.pages.loading import load_into
from rowtailor.console.pages.pipeline_header import environment_header
from rowtailor.console.pages.widgets import box, empty_card, notice, pill, text, tone_of
from rowtailor.diagnostics import to_count

_RECHECK_S = 2
_WIDTHS = {"set_aside": "auto", "state": "auto", "row": "1fr", "cause": "2fr", "actions": "auto"}


@page("/pipelines/{pipeline}/dead-letters", "Dead letters")
def dead_letters_page(actor: Actor, pipeline: str, environment: str = "") -> None:
    if chosen := environment_header(actor, pipeline, "Dead letters", environment):
        _DeadLetterList(actor, pipeline, chosen)


class _DeadLetterList:
    def __init__(self, actor: Actor, pipeline: str, environment: str) -> None:
        self._instance = actor, pipeline, environment
        self._may_act = actor.may(recovery.replay_dead_letters)
        self._position = {"page": 1}
        self._replayed: set[str] = set()
        self._reload = load_into(box("stack"), "Reading the dead letters", self._fetch, self._show)
        ui.timer(_RECHECK_S, partial(self._reload, is_quiet=True), immediate=False)

    def _fetch(self) -> tuple[list[DeadLetterSummary], int, set[str]]:
        # A replay is noted only once it is queued, so the letters are at least as new as this.
        replayed = self._replayed
        letters = recovery.list_dead_letters(*self._instance)
        is_all = len(letters) < MAX_LISTED
        return (
            letters,
            len(letters) if is_all else recovery.count_dead_letters(*self._instance),
            replayed,
        )

    def _show_outcome(self, left: list[DeadLetterSummary], asked: int, *, is_all: bool) -> None:
        states = Counter(letter.state for letter in left)
        if states["queued"]:
            about = "The pipeline replays them while it runs."
            notice("info", f"Replaying {to_count(asked, 'event')}.", about)
            return
        counts = {"delivered": asked - len(left)} if is_all else {}
        counts |= {
            "failed again": states["waiting"],
            "skipped, as the row has changed": states["superseded"],
        }
        outcome = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        notice("warn" if left else "good", f"Replayed: {outcome or 'all that were listed'}.")

    def _show(self, found: tuple[list[DeadLetterSummary], int, set[str]]) -> None:
        letters, total, replayed = found
        if replayed:
            left = [letter for letter in letters if letter.id in replayed]
            self._show_outcome(left, len(replayed), is_all=total == len(letters))
        if not letters:
            about = (
                "An event that fails waits here, if the wizard's Sink step says to set it aside."
            )
            empty_card("mark_email_read", "No dead letters", about)
            return
        count = to_count(len(letters), "event")
        with box("line"):
            listed = (
                f"The oldest {len(letters)} of {total:,} events" if total > len(letters) else count
            )
            text(f"{listed}. A replay uses the live version, while it runs.", "muted grow")
            if self._may_act:
                button(f"Discard {count}", partial(self._ask_to_discard, letters))
                button("Replay all", partial(self._replay, None), "main", "replay")
        data_table(letters, self._row, self._position, **_WIDTHS)

    def _row(self, letter: DeadLetterSummary) -> None:
        text(to_age(letter.at), "small muted")
        pill(to_words(letter.state, "letter"), tone_of(letter.state))
        with box(""):
            text(f"{letter.table} in {letter.sink}" if letter.sink else letter.table, "mono")
            if letter.key is not None:
                text(to_json(letter.key), "mono muted")
        with box(""):
            text(letter.reason)
            text(for_console(letter.fix), "small muted")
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
        queued = await asyncio.to_thread(recovery.replay_dead_letters, *self._instance, ids)
        self._replayed = set(queued)
        if not queued:
            why = "Each is unreadable, or its row has changed since."
            ui.notify(f"Nothing can be replayed. {why}", type="warning")
        await self._reload(is_quiet=True)

    def _ask_to_discard(self, letters: list[DeadLetterSummary]) -> None:
        async def discard() -> None:
            ids, self._replayed = [letter.id for letter in letters], set()
            await asyncio.to_thread(recovery.discard_dead_letters, *self._instance, ids)
            await self._reload(is_quiet=True)

        title = f"Discard {to_count(len(letters), 'event')}?"
        confirm(title, "Discard", discard, "The sink will never get what is discarded.")
