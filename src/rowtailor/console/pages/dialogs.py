"""Dialogs, and the buttons that ask for confirmation in one."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from nicegui import ui

from rowtailor.console.pages.inputs import Handler, attempt, button, icon_button
from rowtailor.console.pages.widgets import box, heading


@contextmanager
def dialog(title: str, verb: str, submit: Handler | None, about: str = "") -> Iterator[None]:
    """A dialog around the fields created inside. If `submit` fails, it stays open and says why."""
    with ui.context.client.content, ui.dialog(value=True) as window:
        window.on("hide", window.delete).props["aria-label"] = title
        with box("card", "form") as form:
            heading(title, about)
            yield
            errors = box("stack tight")
            with box("line actions"):
                if submit:
                    button("Cancel", window.close)
                button(verb, look="main").props("type=submit")

    async def send() -> None:
        if submit is None or await attempt(submit, errors):
            window.close()

    form.on("submit.prevent", send)


def confirm(title: str, verb: str, submit: Handler, about: str) -> None:
    with dialog(title, verb, submit, about):
        pass


def reloading(change: Handler) -> Handler:
    def handle() -> None:
        change()
        ui.navigate.reload()

    return handle


def remove_button(verb: str, name: str, remove: Handler, consequence: str) -> None:
    ask = partial(confirm, f"{verb} {name}?", verb, reloading(remove), consequence)
    icon_button("delete_outline", f"{verb} {name}", ask)
