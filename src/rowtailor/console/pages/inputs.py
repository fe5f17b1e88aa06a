"""Buttons and input fields."""

from collections.abc import Callable, Mapping
from inspect import isawaitable
from typing import Any, Literal

from nicegui import ui

from rowtailor.console.pages.widgets import show_error
from rowtailor.diagnostics import RowtailorError

Look = Literal["main", "plain", "quiet"]
Handler = Callable[[], Any]

FIELD = "outlined dense"


async def attempt(handler: Handler, errors: ui.element | None = None) -> bool:
    """Run a handler and return whether it worked. An error goes in `errors`, or in a toast."""
    client = ui.context.client
    if errors is not None:
        errors.clear()
    try:
        if isawaitable(result := handler()):
            await result
    except RowtailorError as error:
        if errors is None:
            with client:
                ui.notify(f"{error.message}\n{error.fix}".strip(), type="negative", timeout=8000)
        elif not errors.is_deleted:
            with errors:
                show_error(error)
        return False
    return True


def button(
    label: str,
    handler: Handler | str | None = None,
    look: Look = "plain",
    icon: str | None = None,
    errors: ui.element | None = None,
) -> ui.button:
    """A button that shows a spinner while its handler runs. A URL as handler makes it a link."""
    element = ui.button(label, icon=icon, color=None).props("unelevated no-caps no-wrap")
    element.classes(look).props("flat dense" if look == "quiet" else "")
    if isinstance(handler, str):
        element.props["href"] = handler
    elif handler is not None:

        async def run() -> None:
            if not element.props.get("loading"):
                element.props("loading")
                try:
                    await attempt(handler, errors)
                finally:
                    if not element.is_deleted:
                        element.props(remove="loading")

        element.on_click(run)
    return element


def icon_button(icon: str, label: str, handler: Handler | None = None) -> ui.button:
    """A button that shows only its icon."""
    element = button("", handler, "quiet", icon).classes("symbol")
    element.props.update({"aria-label": label, "title": label})
    return element


def text_input(label: str, value: str = "", *, is_secret: bool = False) -> ui.input:
    element = ui.input(label, value=value, password=is_secret).props(FIELD)
    return element.props("autocomplete=new-password" if is_secret else "autocomplete=off")


def dropdown(label: str, options: Mapping[Any, str] | list[str], value: Any = None) -> ui.select:
    listed = dict(options) if isinstance(options, Mapping) else options
    return ui.select(listed, label=label, value=value).props(f"{FIELD} options-dense")
