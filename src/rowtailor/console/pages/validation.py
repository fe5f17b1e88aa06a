"""Updates the preview, the pickers and the problems after each edit."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from nicegui import background_tasks, ui

from rowtailor.console.core.catalog import check_text, preview_text
from rowtailor.console.core.errors import Problem
from rowtailor.console.core.incomplete_specs import without_invalid_parts
from rowtailor.console.pages.form_state import FormState
from rowtailor.console.pages.preview import PreviewPane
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
                    # Saving meets the same error, such as an ended session, and shows it.
                    with suppress(RowtailorError):
                        await self._work()
        finally:
            self._is_busy = False


class LiveValidator:
    """Previews and checks separately, because a check of many tables is slow."""

    def __init__(
        self, form: FormState, pipeline: str, report: Callable[[list[Problem]], None]
    ) -> None:
        self._form, self._pipeline, self._report = form, pipeline, report
        self._previews, self._checks = _CoalescingTask(self._preview), _CoalescingTask(self._check)
        self.pane: PreviewPane | None = None
        self.may_connect = False
        """False while the source is being typed: a half-typed host name may be another server."""

    def wake(self) -> None:
        self._previews.wake()
        self._checks.wake()

    async def _check(self) -> None:
        form = self._form
        if form.checked.tables:
            await asyncio.sleep(_PAUSE_S)
        if self._checks.is_stale:
            return
        usable, incomplete = await asyncio.to_thread(without_invalid_parts, form.editor.text)
        if not self.may_connect:
            self._report(incomplete)
            return
        checked = await asyncio.to_thread(check_text, form.actor, self._pipeline, usable)
        if self._checks.is_stale:
            return
        form.offer(checked)
        places = {each.path for each in incomplete}
        self._report([*incomplete, *(each for each in checked.problems if each.path not in places)])
        if self.pane:
            self.pane.offer(checked.tables)
            if not checked.tables:
                why = " ".join(f"{each.message} {each.fix}" for each in checked.problems[:1])
                self.pane.explain("There is no table to preview yet.", why)

    async def _preview(self) -> None:
        if not ((pane := self.pane) and pane.table.value):
            return
        usable, incomplete = await asyncio.to_thread(without_invalid_parts, self._form.editor.text)
        arguments = (
            self._pipeline,
            usable,
            pane.table.value,
            pane.op.value,
            pane.values,
            pane.sink.value,
        )
        try:
            preview = await asyncio.to_thread(preview_text, self._form.actor, *arguments)
        except RowtailorError as error:
            if pane is self.pane:
                pane.explain(error.message, error.fix)
            return
        if pane is self.pane:
            own = ("sinks", pane.sink.value, "transforms")
            path = own if self._form.editor.get(own) is not None else own[2:]
            found = (
                each.path[len(path) - 1 :] for each in incomplete if each.path[: len(path)] == path
            )
            steps = (each[:2] for each in found)
            pane.show(preview, {*map(to_path_text, steps)})
