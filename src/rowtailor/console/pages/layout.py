"""The layout that every page shares: the theme, the navigation and the error page."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from fastapi import Request, Response
from nicegui import APIRouter, Client, html, ui

from rowtailor.console.core import accounts, alerts, versions
from rowtailor.console.core.access import REQUIRED_ROLES, Actor
from rowtailor.console.core.errors import Denied, NotFound, NotLoggedIn
from rowtailor.console.pages.inputs import button, leave
from rowtailor.console.pages.widgets import box, empty_card, pill, text
from rowtailor.console.web.middleware import actor_of, is_page, to_response
from rowtailor.diagnostics import RowtailorError

View = Callable[..., None]

router = APIRouter()
_THEME = Path(__file__).with_name("theme.css").read_text("utf-8")
_SCRIPT = Path(__file__).with_name("page.js").read_text("utf-8")


def page(path: str, title: str) -> Callable[[View], View]:
    """Register a page. Its function takes the acting user, and then the URL's parameters."""

    def register(view: View) -> View:
        def draw(**parameters: Any) -> None:
            actor = actor_of(ui.context.client.request)
            with _layout(actor, path) as body:
                try:
                    view(actor, **parameters)
                except RowtailorError as error:
                    with body.clear():
                        _error_card(error)

        signature = inspect.signature(view)
        own = list(signature.parameters.values())[1:]
        draw.__signature__ = signature.replace(parameters=own)  # type: ignore[attr-defined]
        router.page(path, title=f"{title} · Rowtailor")(draw)
        return view

    return register


@router.post("/resume/{client_id}", include_in_schema=False)
async def resume_page(request: Request, client_id: str) -> None:
    """Let a page that is open go on with the session that its own user now has."""
    if page := Client.instances.get(client_id):
        earlier, current = actor_of(page.request), actor_of(request)
        if earlier.name == current.name:
            earlier.credential = current.credential


async def handle_not_found(request: Request, _: Exception) -> Response:
    """Also for a parameter of the wrong type, such as a version that is no number."""
    error = NotFound("There is nothing at this address.", "Check the address.")
    if not is_page(request):
        return to_response(error)
    client = Client(ui.page("", title="Rowtailor"), request=request)
    with client, _layout(actor_of(request), request.url.path):
        _error_card(error)
    return client.build_response(request, 404)


def require(actor: Actor, action: Callable[..., Any]) -> None:
    """Refuse a page to a user who may not call its action."""
    if not actor.may(action):
        raise Denied(f"This page needs the role {REQUIRED_ROLES[action]}.", "Ask an admin.")


def tabs(links: Mapping[str, str], current: str, counts: Mapping[str, int] | None = None) -> None:
    with box("tabs", "nav"):
        for label, address in links.items():
            with ui.link(target=address).props("aria-current=page" if label == current else ""):
                html.span(label)
                if number := (counts or {}).get(label):
                    pill(str(number), "warn")


def _layout(actor: Actor, path: str) -> ui.element:
    ui.add_head_html(f"<style>{_THEME}</style><script>{_SCRIPT}</script>")
    _bar(actor, path)
    return box("page")


def _bar(actor: Actor, path: str) -> None:
    def log_out() -> None:
        with suppress(NotLoggedIn):
            accounts.log_out(actor)
        leave("/login")

    section = path.split("/")[1].title() or "Pipelines"
    links = {"Pipelines": "/", "Approvals": "/approvals", "Alerts": "/alerts"}
    links |= {"Templates": "/templates", "Settings": "/settings/tokens"}
    counts = {
        "Approvals": len(versions.list_approvals(actor)),
        "Alerts": len(alerts.list_alerts(actor)),
    }
    with box("bar", "header"):
        with box("brand"):
            ui.icon("content_cut")
            text("Rowtailor")
        tabs(links, section, counts)
        with box("line single"):
            text(f"{actor.name} · {actor.role}", "small muted")
            button("Log out", log_out, "quiet")


def _error_card(error: RowtailorError) -> None:
    icon = {Denied: "lock", NotFound: "search_off"}.get(type(error), "error_outline")
    with empty_card(icon, error.message, error.fix):
        button("All pipelines", "/")
