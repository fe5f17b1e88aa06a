"""Updates the preview, the pickers and the problems after each edit."""

import asyncio
from collections.abc import Awaitable, Callable

from nicegui import background_tasks, ui

from rowtailor.console.core.catalog import check_text, preview_text
from rowtailor.console.core.errors import Problem
from rowtailor.console.core.unfinished import without_unfinished
from rowtailor.console.pages.inputs import attempt
from rowtailor.console.pages.preview import PreviewPane
from rowtailor.console.pages.sheet import Sheet
from rowtailor.diagnostics import RowtailorError, to_path_text

_PAUSE_S = 0.25


class _CoalescingTask:
    """Runs in the background when woken. Wakes that come during a run cause just one more run."""

    def __init__(self, work: Callable[[], Awaitable[None]]) -> None:
        self._work, self._client = work, ui.context.client
        self.is_stale = self._is_busy = False

    def wake(self) -> None:
        self.is_stale = True
        if not self._is_busy:
            self._is_busy = True
            background_tasks.create(self._catch_up())

    async def _catch_up(self) -> None:
        try:
            with self._client:
                while self.is_stale:
                    self.is_stale = False
                    await attempt(self._work)
        finally:
            self._is_busy = False


class Checker:
    """Previews and checks separately, because a check of many tables is slow."""

    def __init__(
        self, sheet: Sheet, pipeline: str, report: Callable[[list[Problem]], None]
    ) -> None:
        self._sheet, self._pipeline, self._report = sheet, pipeline, report
        self._previews, self._checks = _CoalescingTask(self._preview), _CoalescingTask(self._check)
        self.pane: PreviewPane | None = None
        self.may_connect = False
        """False while the source is being typed: a half-typed host name may be another server."""

    def wake(self) -> None:
        self._previews.wake()
        self._checks.wake()

    async def _check(self) -> None:
        sheet = self._sheet
        if sheet.checked.tables:
            await asyncio.sleep(_PAUSE_S)
        if self._checks.is_stale:
            return
        usable, unfinished = await asyncio.to_thread(without_unfinished, sheet.editor.text)
        if not self.may_connect:
            self._report(unfinished)
            return
        checked = await asyncio.to_thread(check_text, sheet.actor, self._pipeline, usable)
        if self._checks.is_stale:
            return
        sheet.offer(checked)
        places = {each.path for each in unfinished}
        self._report([*unfinished, *(each for each in checked.problems if each.path not in places)])
        if self.pane:
            self.pane.offer(checked.tables)
            if not checked.tables:
                why = " ".join(f"{each.message} {each.fix}" for each in checked.problems[:1])
                self.pane.explain("There is no table to preview yet.", why)

    async def _preview(self) -> None:
        if not ((pane := self.pane) and pane.table.value):
            return
        usable, unfinished = await asyncio.to_thread(without_unfinished, self._sheet.editor.text)
        arguments = (self._pipeline, usable, pane.table.value, pane.op.value, pane.values)
        try:
            preview = await asyncio.to_thread(preview_text, self._sheet.actor, *arguments)
        except RowtailorError as error:
            if pane is self.pane:
                pane.explain(error.message, error.fix)
            return
        if pane is self.pane:
            steps = (each.path[:2] for each in unfinished if each.path[:1] == ("transforms",))
            pane.show(preview, {*map(to_path_text, steps)})
