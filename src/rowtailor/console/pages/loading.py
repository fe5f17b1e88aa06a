"""Content that is slow to load, or that refreshes itself."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from nicegui import background_tasks, ui

from rowtailor.console.pages.inputs import button, to_shown_error
from rowtailor.console.pages.widgets import box, loading, show_error
from rowtailor.diagnostics import RowtailorError

Item = TypeVar("Item")

_INTERVAL_S = 2


def load_into(
    place: ui.element, what: str, fetch: Callable[[], Any], show: Callable[[Any], object]
) -> Callable[..., Awaitable[None]]:
    """Fetch something slow off the event loop, with its loading and error states.

    Gives the function that loads it again. With `is_quiet`, that redraws only what has changed.
    """
    drawn: list[object] = []

    async def load(*, is_quiet: bool = False) -> None:
        if not is_quiet:
            with place.clear():
                loading(what)
        try:
            result = await asyncio.to_thread(fetch)
        except Exception as error:
            result = to_shown_error(error)
        if not place.is_deleted and not (is_quiet and drawn == [result]):
            drawn[:] = [result]
            with place.clear():
                if isinstance(result, RowtailorError):
                    show_error(result)
                    with box("line"):
                        button("Try again", load, icon="refresh")
                else:
                    show(result)

    background_tasks.create(load())
    return load


def live(
    fetch: Callable[[], Item],
    show: Callable[[Item], object],
    key: Callable[[Item], object] = lambda found: found,
    is_on: Callable[[], bool] = lambda: True,
) -> Callable[[], None]:
    """Draw now, and again whenever `key` of what is fetched has changed. Returns the refresh."""
    place = box("stack")
    drawn: list[object] = []

    def refresh() -> None:
        try:
            found = fetch()
        except RowtailorError as error:
            drawn.clear()
            with place.clear():
                show_error(error)
            return
        if drawn != [key(found)]:
            drawn[:] = [key(found)]
            with place.clear():
                show(found)

    refresh()
    ui.timer(_INTERVAL_S, lambda: refresh() if is_on() else None, immediate=False)
    return refresh
