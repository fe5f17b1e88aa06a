"""Every action and every route, against every role."""

import inspect
import pkgutil
import re
from importlib import import_module

import pytest

import rowtailor.console.core
from rowtailor.console.core import accounts, audit
from rowtailor.console.core.access import REQUIRED_ROLES, Actor, Role
from rowtailor.console.core.errors import Denied, NotLoggedIn
from rowtailor.console.web.api import PREFIX, ROUTES
from rowtailor.console.web.app import create_app
from rowtailor.console.web.middleware import PUBLIC_PATHS
from rowtailor.diagnostics import RowtailorError
from tests.support.console import PASSWORD

LEAST_ROLES = {
    "viewer": """
        get_me change_password log_out create_token list_tokens revoke_token get_policy
        list_environments list_pipelines get_draft list_templates list_versions get_version
        diff_versions list_approvals list_overviews get_connection read_metrics list_events
        list_alerts list_dead_letters count_dead_letters get_schema_file get_verification""",
    "editor": """
        create_pipeline save_draft delete_pipeline test_connection check_text preview_text
        preflight deploy approve reject pause resume save_template start_from_template
        delete_template list_secrets put_secret show_dead_letter replay_dead_letters
        discard_dead_letters list_captured_tables resnapshot get_edit keep_edit discard_edit
        put_schema_file delete_schema_file start_over verify stop_verification add_secret""",
    "admin": """
        list_users add_user set_role reset_password remove_user set_policy put_environment
        delete_environment delete_secret undeploy get_webhook set_webhook read_audit_log
        allow_hosts add_environment""",
}
LEAST_ROLE = {name: Role(role) for role, names in LEAST_ROLES.items() for name in names.split()}
ARGUMENTS = {
    **dict.fromkeys(["version", "revision", "since"], 1),
    "role": "viewer",
    "needs_approval": False,
    "policy": {},
    "hosts": [],
    "ids": [],
    "old_password": PASSWORD,
}


def arguments_for(action):
    _, *parameters = inspect.signature(action).parameters.values()
    needed = [each.name for each in parameters if each.default is each.empty]
    return {name: ARGUMENTS.get(name, "x") for name in needed}


def call(client, route, token):
    method, path = route.split()
    arguments = arguments_for(ROUTES[route])
    url = PREFIX + re.sub(r"{(\w+)}", lambda match: str(arguments.pop(match[1])), path)
    place = {"params" if method in ("GET", "DELETE") else "json": arguments}
    return client.request(method, url, headers={"Authorization": f"Bearer {token}"}, **place)


def test_every_function_that_takes_an_actor_has_a_rule_and_a_route():
    package = rowtailor.console.core
    names = [each.name for each in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")]
    taking_an_actor = {
        function
        for module in map(import_module, names)
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if not name.startswith("_")
        and any(
            each.annotation is Actor for each in inspect.signature(function).parameters.values()
        )
    }

    assert taking_an_actor == set(REQUIRED_ROLES) == set(ROUTES.values())
    assert {action.__name__: role for action, role in REQUIRED_ROLES.items()} == LEAST_ROLE


def test_the_api_has_no_route_beyond_the_table_and_only_the_login_is_public(team):
    app = create_app(team.console)
    listed = {f"{m.upper()} {path}" for path, ms in app.openapi()["paths"].items() for m in ms}

    assert listed == {route.replace(" ", f" {PREFIX}") for route in ROUTES}
    assert PUBLIC_PATHS == ("/healthz", "/login", "/login/sso", "/login/callback")


@pytest.mark.parametrize("role", Role)
def test_each_route_serves_its_roles_and_refuses_the_others(team, client, role):
    for route, action in ROUTES.items():
        status = call(client, route, team.token(role)).status_code

        is_allowed = role.includes(LEAST_ROLE[action.__name__])
        assert status in ((200, 404, 409, 422) if is_allowed else (403,)), route


@pytest.mark.parametrize("role", [Role.VIEWER, Role.EDITOR, Role.EXPERT])
def test_each_action_refuses_a_lesser_role_itself_and_that_is_audited(team, role):
    beyond = [action for action in REQUIRED_ROLES if not role.includes(LEAST_ROLE[action.__name__])]
    for action in beyond:
        assert not getattr(team, role).may(action)
        with pytest.raises(Denied):
            action(getattr(team, role), **arguments_for(action))

    denied = [each.action for each in audit.read_audit_log(team.admin) if each.outcome == "denied"]
    assert denied[::-1] == [action.__name__ for action in beyond]


def test_without_a_login_every_route_answers_401_whatever_its_body(client):
    for route in [*ROUTES, "GET /openapi.json", "POST /nothing"]:
        method, path = route.split()
        url = PREFIX + re.sub(r"{\w+}", "x", path)
        for headers in ({}, {"Authorization": "Bearer rt_wrong"}):
            answer = client.request(method, url, content=b"{not json", headers=headers)
            assert answer.status_code == 401, route


def test_an_actor_that_a_page_kept_loses_its_rights_with_its_role_or_its_session(team):
    accounts.set_role(team.admin, "editor", Role.VIEWER)
    with pytest.raises(Denied):
        ROUTES["POST /pipelines"](team.editor, "shop")

    accounts.log_out(team.editor)
    for action in REQUIRED_ROLES:
        with pytest.raises(NotLoggedIn):
            action(team.editor, **arguments_for(action))


def test_the_last_admin_stays(any_team):
    for change in (
        lambda: accounts.set_role(any_team.admin, "admin", Role.EXPERT),
        lambda: accounts.remove_user(any_team.admin, "admin"),
    ):
        with pytest.raises(RowtailorError, match="no admin"):
            change()
    assert accounts.get_me(any_team.admin).role is Role.ADMIN
