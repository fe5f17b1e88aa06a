"""Keeps the wizard's draft saved, and lets its editor decide when someone else saved first."""

from collections.abc import Callable

from nicegui import ui

from rowtailor.console.core.access import Actor
from rowtailor.console.core.drafts import Draft, get_draft, save_draft
from rowtailor.console.core.errors import Conflict
from rowtailor.console.core.proposals import to_diff
from rowtailor.console.pages.code import show_diff
from rowtailor.console.pages.editor import Editor
from rowtailor.console.pages.widgets import box, button, notice, show_error, text
from rowtailor.diagnostics import RowtailorError

_INTERVAL_S = 3


class Saver:
    def __init__(
        self,
        actor: Actor,
        draft: Draft,
        editor: Editor,
        say: Callable[[str], None],
        redraw: Callable[[], None],
    ) -> None:
        self._actor, self._draft, self._editor = actor, draft, editor
        self._say, self._redraw = say, redraw
        self._refused: str | None = None
        self._trouble = box("stack")
        ui.timer(_INTERVAL_S, self.save, immediate=False)

    def save(self) -> bool:
        """Whether the draft is now what is on the screen."""
        edited = self._editor.text
        if edited == self._refused:
            return False
        self._trouble.clear()
        try:
            if edited != self._draft.text:
                self._draft = save_draft(
                    self._actor, self._draft.name, edited, self._draft.revision
                )
        except RowtailorError as error:
            self._refused = edited
            self._say("Not saved")
            with self._trouble:
                self._offer_choice(error) if isinstance(error, Conflict) else show_error(error)
            return False
        self._refused = None
        self._say("Draft saved")
        return True

    def _offer_choice(self, conflict: Conflict) -> None:
        theirs = get_draft(self._actor, self._draft.name)

        def settle(kept: str) -> None:
            self._draft, self._refused = theirs, None
            self._editor.replace(kept)
            self._redraw()
            self.save()

        with box("card"):
            notice(
                "warn", conflict.message, "Your changes are not saved yet. Choose which to keep."
            )
            text("From their draft to yours:", "small muted")
            show_diff(to_diff(theirs.text, self._editor.text))
            with box("line"):
                button("Load theirs", lambda: settle(theirs.text), "main")
                button("Save mine over theirs", lambda: settle(self._editor.text))
