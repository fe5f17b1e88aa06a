"""Elements that display things. Each shows its text as it is, never as markup."""

from typing import Any, Literal

from nicegui import html, ui

from rowtailor.console.core.errors import NotLoggedIn, Problem, to_problems
from rowtailor.console.pages.advice import for_console
from rowtailor.console.pages.labels import to_words
from rowtailor.diagnostics import RowtailorError, SpecError

Tone = Literal["good", "warn", "bad", "info", "plain"]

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
    "info": "starting stopping queued snapshot",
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
    """Elements that are created inside it appear on its right."""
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


def collapsible(summary: str, *, is_open: bool = False) -> ui.element:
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
    return notice(
        tone_of(problem.severity), line + for_console(problem.message), for_console(problem.fix)
    )


def show_error(error: RowtailorError, *, with_line: bool = False) -> None:
    if isinstance(error, SpecError):
        for problem in to_problems(error.diagnostics):
            show_problem(problem, with_line=with_line)
    elif isinstance(error, NotLoggedIn):
        about = "Log in again in another tab, and this page goes on."
        with notice("bad", error.message, about).props("data-logged-out"):
            ui.link("Log in", "/login", new_tab=True)
    else:
        notice("bad", for_console(error.message), for_console(error.fix))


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
