"""Saves each edit of the wizard at once, and shows others' edits and what is not saved."""

import asyncio
from collections.abc import Callable
from functools import partial

from nicegui import ui

from rowtailor.console.core.errors import to_error
from rowtailor.console.core.merge import Side
from rowtailor.console.core.spec_text import to_diff
from rowtailor.console.pages.code import show_diff
from rowtailor.console.pages.dialogs import confirm
from rowtailor.console.pages.edit_targets import Clash, Target
from rowtailor.console.pages.form_state import FormState
from rowtailor.console.pages.inputs import button
from rowtailor.console.pages.widgets import box, collapsible, notice, show_error, text
from rowtailor.diagnostics import RowtailorError

_INTERVAL_S = 2


class SaveStatus(ui.element, component="save_status.js"):
    def __init__(self) -> None:
        super().__init__()
        self.is_typing = False
        """Whether the user is in a field, where a redraw would cost keystrokes."""
        self.classes("small muted").props.update(label="", seen=0)
        self.on("edit", lambda event: self.props.update(seen=event.args))
        self.on("typing", lambda event: setattr(self, "is_typing", event.args))


class Autosaver:
    def __init__(
        self, target: Target, form: FormState, status: SaveStatus, redraw: Callable[[], None]
    ) -> None:
        self._target, self._form, self._editor = target, form, form.editor
        self._status, self._redraw = status, redraw
        self.may_redraw = True
        """False during a review, which must stay as the user has read it."""
        self._stored = target.base
        self._news: tuple[str, str] | None = None
        """Who else has changed the draft, and the diff."""
        self._shown: object = None
        self._is_due = False
        self._place = box("stack tight pinned")
        ui.timer(_INTERVAL_S, self._poll, immediate=False)

    def save_soon(self) -> None:
        """Save once the current handler is done, and so before the browser's next message."""

        def run() -> None:
            if not self._place.is_deleted:
                self.save()
            self._is_due = False

        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_soon(run)

    def save(self, winner: Side | None = None) -> bool:
        """Gives whether all that is on the screen is now in the draft."""
        editor, refusal, is_kept = self._editor, None, True
        try:
            if editor.syntax_problems:
                raise to_error(editor.syntax_problems)
            self._form.secrets.store()
            self._stored = self._target.store(editor.text, winner)
        except RowtailorError as error:
            refusal = error
            try:
                self._target.keep(editor.typed)
            except RowtailorError as failure:
                refusal, is_kept = failure, False
        is_lost = self._form.secrets.is_pending or (
            not is_kept and editor.typed != self._target.base
        )
        self._show(refusal, is_lost=is_lost)
        return refusal is None

    def catch_up(self, winner: Side | None = None) -> bool:
        """Save, and take in what others have saved. Gives whether the forms must be redrawn."""
        if not self.save(winner) or self._stored == self._editor.text:
            return False
        if (author := self._target.other_author) != self._target.actor.name:
            self._news = author, to_diff(self._editor.text, self._stored)
        self._target.base = self._stored
        self._editor.replace(self._stored)
        self._form.secrets.forget_moved()
        self.save()
        return True

    def _poll(self) -> None:
        if self._status.is_typing or not self.may_redraw:
            self.save()
        else:
            self._refresh()

    def _refresh(self, winner: Side | None = None) -> None:
        if self.catch_up(winner) or winner:
            self._redraw()

    def _show(self, refusal: RowtailorError | None, *, is_lost: bool) -> None:
        saved = "Saved for you" if self._target.environment else "Draft saved"
        props = {"label": "Not saved" if refusal else saved}
        self._status.props.update(props, isUnsaved=is_lost or isinstance(refusal, Clash))
        is_behind = not refusal and self._stored != self._editor.text
        state = str(refusal), getattr(refusal, "outcomes", None), is_lost, is_behind, self._news
        if state == self._shown:
            return
        self._shown = state
        with self._place.clear():
            if isinstance(refusal, Clash):
                self._show_clash(refusal)
            elif refusal:
                self._show_refusal(refusal, is_lost=is_lost)
            elif is_behind:
                with notice("warn", f"{self._target.other_author} has changed this spec too."):
                    button("Show the changes", self._refresh)
            elif self._news:
                self._show_news(*self._news)

    def _show_clash(self, clash: Clash) -> None:
        with box("card tight"):
            notice("warn", clash.message, clash.fix)
            text("From their spec to yours:", "small muted")
            show_diff(to_diff(*clash.outcomes))
            with box("line"):
                button("Load theirs", partial(self._refresh, "theirs"), "main")
                button("Save mine over theirs", partial(self._refresh, "mine"))

    def _show_refusal(self, refusal: RowtailorError, *, is_lost: bool) -> None:
        def discard() -> None:
            self._editor.replace(self._target.base)
            self._redraw()

        with box("card tight"):
            show_error(refusal, with_line=True)
            if is_lost:
                text("What you changed is only on this page. Do not leave it yet.", "strong")
            elif self._editor.typed != self._target.base:
                with box("line"):
                    text("Your text is kept for you alone until it can be saved.", "muted grow")
                    about = "The spec goes back to how it was last saved."
                    ask = partial(confirm, "Discard your text?", "Discard", discard, about)
                    button("Discard my text", ask, "quiet")

    def _show_news(self, author: str, diff: str) -> None:
        def dismiss() -> None:
            self._news = None
            self.save()

        with box("card tight"):
            with notice("info", f"This page now has the changes that {author} made."):
                button("Dismiss", dismiss)
            with collapsible("What changed"):
                show_diff(diff)
