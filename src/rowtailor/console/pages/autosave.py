"""Saves the wizard's draft automatically, and asks the user to resolve a conflicting save."""

from collections.abc import Callable

from nicegui import ui

from rowtailor.console.core.access import Actor
from rowtailor.console.core.drafts import Draft, get_draft, save_draft
from rowtailor.console.core.errors import Conflict
from rowtailor.console.core.spec_text import to_diff
from rowtailor.console.pages.code import show_diff
from rowtailor.console.pages.editor import Editor
from rowtailor.console.pages.inputs import button
from rowtailor.console.pages.widgets import box, notice, show_error, text
from rowtailor.diagnostics import RowtailorError

_INTERVAL_S = 3


class Autosaver:
    def __init__(
        self,
        actor: Actor,
        draft: Draft,
        editor: Editor,
        set_status: Callable[[str], None],
        redraw: Callable[[], None],
    ) -> None:
        self._actor, self._draft, self._editor = actor, draft, editor
        self._set_status, self._redraw = set_status, redraw
        self._refused: str | None = None
        self._errors = box("stack")
        ui.timer(_INTERVAL_S, self.save, immediate=False)

    def save(self) -> bool:
        """Returns whether the stored draft now matches the screen."""
        edited = self._editor.text
        if edited == self._refused:
            return False
        self._errors.clear()
        try:
            if edited != self._draft.text:
                self._draft = save_draft(
                    self._actor, self._draft.name, edited, self._draft.revision
                )
        except RowtailorError as error:
            self._refused = edited
            self._set_status("Not saved")
            with self._errors:
                self._offer_choice(error) if isinstance(error, Conflict) else show_error(error)
            return False
        self._refused = None
        self._set_status("Draft saved")
        return True

    def _offer_choice(self, conflict: Conflict) -> None:
        theirs = get_draft(self._actor, self._draft.name)

        def resolve(kept: str) -> None:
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
                button("Load theirs", lambda: resolve(theirs.text), "main")
                button("Save mine over theirs", lambda: resolve(self._editor.text))
