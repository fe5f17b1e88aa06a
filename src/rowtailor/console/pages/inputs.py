"""Buttons and input fields."""

import json
import logging
from collections.abc import Callable, Mapping
from inspect import iscoroutine
from typing import Any, Literal

from nicegui import events, ui

from rowtailor.console.core.errors import NotLoggedIn
from rowtailor.console.pages.advice import for_console
from rowtailor.console.pages.widgets import show_error
from rowtailor.diagnostics import RowtailorError

log = logging.getLogger(__name__)

Look = Literal["main", "plain", "quiet"]
Handler = Callable[[], Any]

FIELD = "outlined dense"


def to_shown_error(error: Exception) -> RowtailorError:
    """A fault of the console's own is logged. Its text is not shown, since it may hold a secret."""
    if isinstance(error, RowtailorError):
        return error
    log.error("A page has failed.", exc_info=error)
    return RowtailorError("The console has failed.", "Try again. Its log has the details.")


async def attempt(handler: Handler, errors: ui.element | None = None) -> bool:
    """Run a handler and return whether it worked. An error goes in `errors`, or in a toast."""
    client = ui.context.client
    if errors is not None:
        errors.clear()
    try:
        # The handler may redraw the part of the page that its own button is in.
        with client:
            # An element may be awaitable too, as a dialog is, so only a coroutine is waited for.
            if iscoroutine(result := handler()):
                await result
    except Exception as failure:
        error = to_shown_error(failure)
        if errors is None or errors.is_deleted:
            is_logged_out = isinstance(error, NotLoggedIn)
            fix = "Log in again in another tab." if is_logged_out else for_console(error.fix)
            with client:
                ui.notify(f"{error.message}\n{fix}".strip(), type="negative", timeout=8000)
        else:
            with errors:
                show_error(error)
        return False
    return True


def leave(address: str | None = None) -> None:
    """Go to another page, or reload this one, without asking about what was typed."""
    ui.run_javascript(f"leave({json.dumps(address)})")


def ask_before_leaving(element: ui.element, is_unsaved: bool = True) -> None:
    element.props["data-unsaved"] = "" if is_unsaved else None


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


def chips(label: str, value: list[str]) -> ui.input_chips:
    element = ui.input_chips(label, value=value, new_value_mode="add-unique").props(FIELD)
    keep_typed_entry(element)
    return element


def on_commit(field: ui.element, handler: Callable[[str], object]) -> None:
    """Call `handler` with the text that is in a field when the user leaves it. See `page.js`."""
    field.props["data-commits"] = field.id
    field.on("commit", lambda event: handler(str(event.args)))


def keep_typed_entry(select: ui.select | ui.input_chips) -> None:
    """Have what is typed in a list count without Enter, where Quasar would drop it."""

    def take(typed: str) -> None:
        if isinstance(select, ui.select) and typed not in select.options:
            if not select.props.get("new-value-mode"):
                return  # The text only searches the options.
            select.set_options([*select.options, typed])
        select.value = list(dict.fromkeys([*select.value, typed])) if is_list else typed

    on_commit(select, take)
    if is_list := isinstance(select.value, list):
        # Otherwise the text that found an option would stay, and become an entry too.
        clear = f"() => runMethod({select.id}, 'updateInputValue', ['', true])"
        select.on("add", js_handler=clear).on("blur", js_handler=clear)


def file_button(label: str, max_bytes: int, read: Callable[[str, str], object]) -> None:
    """`read` is given the name and the text of the chosen file."""

    async def receive(upload: events.UploadEventArguments) -> None:
        content = await upload.file.read()
        picker.reset()
        try:
            text = content.decode("utf-8-sig")
        except UnicodeError:
            ui.notify("This file is not UTF-8. Save it as UTF-8.", type="negative")
        else:
            await attempt(lambda: read(upload.file.name, text))

    too_large = f"This file has more than {max_bytes // 1000:,} kB."
    picker = ui.upload(on_upload=receive, auto_upload=True, max_file_size=max_bytes)
    picker.on_rejected(lambda: ui.notify(too_large, type="negative")).classes("hidden")
    choose = button(label, look="quiet", icon="attach_file")
    choose.on("click", js_handler=f"() => runMethod({picker.id}, 'pickFiles', [])")
