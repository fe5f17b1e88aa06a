"""The pieces that pages are made of. Each takes its words as text, never as markup."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from inspect import isawaitable
from typing import Any, Literal

from nicegui import html, ui

from rowtailor.console.core.texts import Problem, to_problems
from rowtailor.console.pages.wording import to_words
from rowtailor.diagnostics import RowtailorError, SpecError

Tone = Literal["good", "warn", "bad", "info", "plain"]
Look = Literal["main", "plain", "quiet"]
Handler = Callable[[], Any]

FIELD = "outlined dense"
_ICONS = {
    "good": "check_circle",
    "warn": "warning",
    "bad": "error",
    "info": "info",
    "plain": "help",
}
_STATUSES: dict[Tone, str] = {
    "good": "running deployed done additive match",
    "warn": "warning pending key_change denied waiting",
    "bad": "error failed rejected breaking different missing unexpected",
    "info": "starting stopping queued",
}


def tone_of(status: str) -> Tone:
    return next((tone for tone, words in _STATUSES.items() if status in words.split()), "plain")


def box(classes: str, tag: str = "div") -> ui.element:
    return ui.element(tag).classes(classes)


def text(words: object, classes: str = "") -> ui.label:
    return ui.label(str(words)).classes(classes)


def pill(words: str, tone: Tone = "plain") -> ui.label:
    return text(words, "pill").props(f"data-tone={tone}")


def status_pill(status: str) -> ui.label:
    return pill(to_words(status), tone_of(status))


def heading(title: str, about: str = "", level: Any = html.h2) -> ui.element:
    """What is made inside stands at the right."""
    with box("line") as element, box("grow"):
        level(title)
        if about:
            text(about, "muted")
    return element


def card(title: str, about: str = "") -> ui.element:
    with box("card", "section") as section:
        heading(title, about)
        section.props["aria-label"] = title
    return section


def folded(summary: str, *, is_open: bool = False) -> ui.element:
    with box("wide", "details").props("open" if is_open else ""):
        html.summary(summary)
        return box("stack")


def notice(tone: Tone, message: str, detail: str = "") -> ui.element:
    with box("notice").props(f"data-tone={tone} role=status") as element:
        ui.icon(_ICONS[tone])
        with box("grow"):
            text(message, "strong" if detail else "")
            if detail:
                text(detail)
    return element


def show_problem(problem: Problem, *, with_line: bool = False) -> ui.element:
    line = f"Line {problem.line}: " if with_line and problem.line else ""
    return notice(tone_of(problem.severity), line + problem.message, problem.fix)


def show_error(error: RowtailorError) -> None:
    if isinstance(error, SpecError):
        for problem in to_problems(error.diagnostics):
            show_problem(problem)
    else:
        notice("bad", error.message, error.fix)


def empty(icon: str, title: str, about: str) -> ui.element:
    with box("empty") as element:
        ui.icon(icon)
        html.h2(title)
        text(about, "muted")
    return element


def empty_card(icon: str, title: str, about: str) -> ui.element:
    with box("card"):
        return empty(icon, title, about)


def loading(what: str) -> None:
    with box("empty").props("role=status"):
        ui.spinner(size="28px")
        text(what, "muted")


async def attempt(handler: Handler, errors: ui.element | None = None) -> bool:
    """Run a handler, and show why it was refused: inside `errors`, or else as a toast."""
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
    """`handler` may be an address, which makes this a link. It spins while its handler runs."""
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


def symbol(icon: str, label: str, handler: Handler | None = None) -> ui.button:
    """A button that shows only its icon."""
    element = button("", handler, "quiet", icon).classes("symbol")
    element.props.update({"aria-label": label, "title": label})
    return element


def entry(label: str, value: str = "", *, is_secret: bool = False) -> ui.input:
    element = ui.input(label, value=value, password=is_secret).props(FIELD)
    return element.props("autocomplete=new-password" if is_secret else "autocomplete=off")


def choice(label: str, options: Mapping[Any, str] | list[str], value: Any = None) -> ui.select:
    listed = dict(options) if isinstance(options, Mapping) else options
    return ui.select(listed, label=label, value=value).props(f"{FIELD} options-dense")


@contextmanager
def dialog(title: str, verb: str, submit: Handler | None, about: str = "") -> Iterator[None]:
    """Ask for what is made inside. It stays open, and says why, if `submit` is refused."""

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


def records(**widths: str) -> ui.element:
    """A table that becomes a list on a phone. Each keyword is a heading, with its grid width."""
    table = box("records").style(f"grid-template-columns: {' '.join(widths.values())}")
    with table.props("role=list"), box("record").props("aria-hidden=true"):
        for name in widths:
            text("" if name == "actions" else to_words(name))
    return table


def record() -> ui.element:
    return box("record").props("role=listitem")


def reloading(change: Handler) -> Handler:
    def handle() -> None:
        change()
        ui.navigate.reload()

    return handle


def remover(verb: str, name: str, remove: Handler, consequence: str) -> None:
    ask = partial(confirm, f"{verb} {name}?", verb, reloading(remove), consequence)
    symbol("delete_outline", f"{verb} {name}", ask)
