"""The user's own password and tokens, and the header of every settings page."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from nicegui import html, ui

from rowtailor.console.core import accounts, audit, environments, policy, secrets
from rowtailor.console.core.access import Actor
from rowtailor.console.pages.code import show_text
from rowtailor.console.pages.dialogs import dialog, remove_button
from rowtailor.console.pages.inputs import FIELD, button, text_input
from rowtailor.console.pages.labels import to_age, to_time
from rowtailor.console.pages.layout import page, require, tabs
from rowtailor.console.pages.lists import data_table
from rowtailor.console.pages.widgets import box, empty_card, heading, notice, text

_WIDTHS = {"label": "2fr", "user": "1fr", "made": "1fr", "ends": "2fr", "actions": "auto"}
_TABS: dict[str, Callable[..., object]] = {
    "Tokens": accounts.list_tokens,
    "Secrets": secrets.list_secrets,
    "Users": accounts.list_users,
    "Environments": environments.put_environment,
    "Policy": policy.set_policy,
    "Audit": audit.read_audit_log,
}


@contextmanager
def settings_header(actor: Actor, tab: str, about: str) -> Iterator[None]:
    """Elements that are created inside it appear on its right."""
    require(actor, _TABS[tab])
    with heading("Settings", level=html.h1):
        if not accounts.get_me(actor).subject:
            button("Change my password", partial(_ask_for_password, actor), "quiet")
    tabs({name: f"/settings/{name.lower()}" for name in _TABS if actor.may(_TABS[name])}, tab)
    with box("line"):
        text(about, "muted grow")
        yield


def _ask_for_password(actor: Actor) -> None:
    def change() -> None:
        accounts.change_password(actor, old.value, new.value)
        ui.notify("Your password is changed.", type="positive")

    with dialog("Change my password", "Change", change, "Your other sessions end."):
        old = text_input("Current password", is_secret=True).props("autofocus")
        new = text_input("New password", is_secret=True)


@page("/settings/tokens", "Tokens")
def tokens_page(actor: Actor) -> None:
    def ask() -> None:
        def create() -> None:
            life = None if days.value is None else int(days.value)
            new = accounts.create_token(actor, label.value, life)
            with fresh.clear():
                notice("good", "Copy this token now.", "It is not shown again.")
                show_text(new.token)
            show()

        with dialog("New token", "Create", create, "It can do all that you can."):
            label = text_input("What it is for").props("autofocus")
            most = accounts.MOST_SSO_TOKEN_DAYS if accounts.get_me(actor).subject else None
            hint = f"at most {most}" if most else "empty for never"
            days = ui.number(f"Days until it ends ({hint})", value=most or 90).props(FIELD)

    def show() -> None:
        with listed.clear():
            if found := accounts.list_tokens(actor):
                data_table(found, partial(_row, actor), **_WIDTHS)
            else:
                empty_card("vpn_key", "No tokens", "A script needs one to call the API.")

    with settings_header(actor, "Tokens", "For the API, which /api/v1/openapi.json describes."):
        button("New token", ask, "main", "add")
    fresh, listed = box("stack tight"), box("stack")
    show()


def _row(actor: Actor, token: accounts.Token) -> None:
    with box(""):
        text(token.label, "strong")
        text(token.id, "mono muted")
    text(token.user)
    text(to_age(token.created_at), "small muted")
    text(to_time(token.expires_at) if token.expires_at else "Never", "small muted")
    revoke = partial(accounts.revoke_token, actor, token.id)
    remove_button("Revoke", token.label, revoke, "Whatever uses it is refused from now on.")
