"""Users, environments, secrets and the audit log."""

import json
from functools import partial

from nicegui import ui

from rowtailor.console.core import accounts, audit, environments, secrets
from rowtailor.console.core.access import Actor, Role
from rowtailor.console.core.errors import Conflict
from rowtailor.console.pages.dialogs import (
    confirm,
    dialog,
    reloading,
    remove_button,
    require_unchanged,
)
from rowtailor.console.pages.inputs import button, chips, dropdown, icon_button, text_input
from rowtailor.console.pages.labels import to_age, to_time, to_words
from rowtailor.console.pages.layout import page
from rowtailor.console.pages.lists import data_table
from rowtailor.console.pages.settings import settings_header
from rowtailor.console.pages.widgets import box, empty_card, pill, status_pill, text

_ROLES = {
    Role.VIEWER: "Viewer: sees pipelines and events",
    Role.EDITOR: "Editor: also edits, deploys and approves",
    Role.EXPERT: "Expert: also deploys custom code",
    Role.ADMIN: "Admin: also manages these settings",
}


@page("/settings/users", "Users")
def users_page(actor: Actor) -> None:
    with settings_header(actor, "Users", "A change of role counts at once, on open pages too."):
        button("Add user", partial(_ask_for_user, actor), "main", "add")

    def row(user: accounts.User) -> None:
        text(user.name, "strong")
        pill(user.role.title(), "info" if user.role is Role.ADMIN else "plain")
        text(to_age(user.created_at), "small muted")
        with box("line single"):
            if user.subject:
                pill("Single sign-on", "plain")
            else:
                icon_button("edit", f"Change {user.name}", partial(_ask_to_change, actor, user))
            remove = partial(accounts.remove_user, actor, user.name)
            remove_button("Remove", user.name, remove, "Their sessions and tokens end too.")

    data_table(accounts.list_users(actor), row, name="2fr", role="1fr", added="1fr", actions="auto")


def _ask_for_user(actor: Actor) -> None:
    add = reloading(lambda: accounts.add_user(actor, name.value, password.value, role.value))
    with dialog("Add user", "Add", add):
        name = text_input("Name").props("autofocus")
        password = text_input("Password", is_secret=True)
        role = dropdown("Role", _ROLES, Role.VIEWER)


def _ask_to_change(actor: Actor, user: accounts.User) -> None:
    def change() -> None:
        require_unchanged(user, partial(accounts.list_users, actor))
        if password.value:
            accounts.reset_password(actor, user.name, password.value)
        if role.value != user.role:
            accounts.set_role(actor, user.name, role.value)

    with dialog(f"Change {user.name}", "Save", reloading(change)):
        role = dropdown("Role", _ROLES, user.role)
        password = text_input("New password (empty to keep it)", is_secret=True)
        text("A new password also ends their sessions, and revokes their tokens.", "small muted")


@page("/settings/environments", "Environments")
def environments_page(actor: Actor) -> None:
    def ask(shown: environments.Environment | None = None) -> None:
        def save() -> None:
            if shown:
                require_unchanged(shown, partial(environments.list_environments, actor))
            store = environments.put_environment if shown else environments.add_environment
            store(actor, typed.value, approval.value)

        name, needs_approval = (shown.name, shown.needs_approval) if shown else ("", False)
        with dialog(f"Change {name}" if name else "Add environment", "Save", reloading(save)):
            typed = text_input("Name", name).props("readonly" if name else "autofocus")
            approval = ui.switch("Someone other than the author must approve", value=needs_approval)

    about = "In each, a pipeline has its own connection, slot and state."
    with settings_header(actor, "Environments", about):
        button("Add environment", ask, "main", "add")

    def row(each: environments.Environment) -> None:
        text(each.name, "strong")
        pill("Need approval", "warn") if each.needs_approval else pill("Go live at once")
        with box("line single"):
            icon_button("edit", f"Change {each.name}", partial(ask, each))
            delete = partial(environments.delete_environment, actor, each.name)
            about = "Nothing may be deployed in it. Versions that await approval are rejected."
            remove_button("Delete", each.name, delete, about)

    data_table(
        environments.list_environments(actor), row, name="1fr", deploys="1fr", actions="auto"
    )


@page("/settings/secrets", "Secrets")
def secrets_page(actor: Actor) -> None:
    ask = partial(_ask_for_secret, actor)
    with settings_header(actor, "Secrets", "Encrypted at rest. No page shows a secret's value."):
        button("Store a secret", ask, "main", "add")
    if not (found := secrets.list_secrets(actor)):
        empty_card("key", "No secrets", "A password that is typed in the wizard is stored here.")
        return

    def row(each: secrets.StoredSecret) -> None:
        text(each.name, "mono")
        text(", ".join(each.hosts) or "No host")
        text(f"{to_age(each.updated_at)} by {each.author}", "small muted")
        with box("line single"):
            icon_button("edit", f"Replace {each.name}", partial(ask, each))
            if actor.may(secrets.delete_secret):
                delete = partial(secrets.delete_secret, actor, each.name)
                remove_button("Delete", each.name, delete, "Pipelines that use it cannot start.")

    data_table(found, row, name="2fr", may_be_sent_to="2fr", stored="1fr", actions="auto")


def _ask_for_secret(actor: Actor, shown: secrets.StoredSecret | None = None) -> None:
    def store() -> None:
        listed = partial(secrets.list_secrets, actor)
        put = reloading(partial(secrets.put_secret, actor, name.value, value.value, [*sent.value]))
        if shown:
            require_unchanged(shown, listed)
        elif taken := next((each for each in listed() if each.name == name.value), None):
            about = (
                f"{taken.author} stored it for {', '.join(taken.hosts) or 'no host'}. Its value and"
                " its hosts are replaced, and pipelines that use it may stop."
            )
            confirm(f"Replace {taken.name}?", "Replace", put, about)
            raise Conflict(f"{taken.name} already exists.", "Replace it, or choose another name.")
        put()

    title = f"Replace {shown.name}" if shown else "Store a secret"
    with dialog(title, "Store", store, "A spec names it as {env: ITS_NAME}."):
        name = text_input("Name", shown.name if shown else secrets.PREFIX)
        value = text_input("Value", is_secret=True)
        (value if shown else name).props("autofocus")
        name.props("readonly" if shown else "")
        sent = chips("May be sent to (host:port)", [*shown.hosts] if shown else [])


@page("/settings/audit", "Audit log")
def audit_page(actor: Actor, before: int | None = None) -> None:
    def row(line: audit.AuditEntry) -> None:
        text(to_time(line.at), "small muted")
        text(line.user, "strong")
        text(to_words(line.action))
        status_pill(line.outcome)
        details = (f"{name}: {json.dumps(value)}" for name, value in line.details.items())
        text(", ".join(details), "mono muted")

    with settings_header(actor, "Audit", "Every change, login and refusal, newest first."):
        found = audit.read_audit_log(actor, before)
        if found and found[-1].id > 1:
            button("Older", f"?before={found[-1].id}")
    widths = dict.fromkeys(("time", "user", "action", "outcome"), "auto")
    data_table(found, row, **widths, details="1fr")
