"""Dialogs, and the buttons that ask for confirmation in one."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial

from nicegui import ui

from rowtailor.console.core.errors import Conflict
from rowtailor.console.pages.inputs import Handler, attempt, button, icon_button, leave
from rowtailor.console.pages.widgets import box, heading


@contextmanager
def dialog(title: str, verb: str, submit: Handler | None, about: str = "") -> Iterator[None]:
    """A dialog around the fields created inside. If `submit` fails, it stays open and says why."""
    with ui.context.client.content, ui.dialog(value=True) as window:
        window.on("hide", window.delete).props("no-backdrop-dismiss").props["aria-label"] = title
        with box("card", "form") as form:
            heading(title, about)
            yield
            errors = box("stack tight")
            with box("line actions"):
                cancel = button("Cancel", window.close)
                cancel.set_visibility(submit is not None)
                go = button(verb, look="main").props("type=submit")

    async def send() -> None:
        if go.props.get("loading"):
            return
        # What has begun cannot be called off, so neither Cancel nor Escape may seem to do that.
        go.props("loading")
        cancel.disable()
        window.props("no-esc-dismiss")
        if submit is None or await attempt(submit, errors):
            window.close()
        else:
            go.props(remove="loading")
            cancel.enable()
            window.props(remove="no-esc-dismiss")

    form.on("submit.prevent", send)
    form.on("input", js_handler="event => event.currentTarget.dataset.unsaved = ''")


def confirm(title: str, verb: str, submit: Handler, about: str) -> None:
    with dialog(title, verb, submit, about):
        pass


def reloading(change: Handler) -> Handler:
    def handle() -> None:
        change()
        leave()

    return handle


def require_unchanged(shown: object, fetch_all: Callable[[], Collection[object]]) -> None:
    """Refuse a form's change to a shared setting that is no longer as the page shows it."""
    if shown not in fetch_all():
        fix = "Reload the page to see how it is now, and make your change again."
        raise Conflict("Someone has changed this since the page was opened.", fix)


def remove_button(verb: str, name: str, remove: Handler, consequence: str) -> None:
    ask = partial(confirm, f"{verb} {name}?", verb, reloading(remove), consequence)
    icon_button("delete_outline", f"{verb} {name}", ask)
