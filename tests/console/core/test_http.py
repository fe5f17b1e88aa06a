"""Logins, cookies, origins and limits."""

import json
import re
from datetime import timedelta

import pytest
from fastapi import WebSocket
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from rowtailor.console.core import accounts, audit
from rowtailor.console.core.tables import audit as audit_table
from rowtailor.console.core.tables import credentials, now
from rowtailor.console.web.app import create_app
from rowtailor.console.web.middleware import MAX_REQUEST_BYTES, actor_of
from tests.support.console import PASSWORD, empty_console
from tests.support.pipeline import rowtailor

OWN = {"Origin": "http://testserver"}
FOREIGN = {"Origin": "http://elsewhere.invalid"}


def log_in(client, name="editor", password=PASSWORD, headers=OWN, **query):
    return client.post(
        "/login", data={"name": name, "password": password}, headers=headers, params=query
    )


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def test_without_accounts_only_health_and_a_hint_are_served_until_a_command_adds_one(tmp_path):
    with empty_console(tmp_path) as console:
        client = TestClient(create_app(console))
        assert client.get("/healthz").json() == {"status": "ok"}
        assert "rowtailor users add" in client.get("/pipelines/shop").text
        assert "<form" not in client.get("/").text
        assert client.get("/api/v1/pipelines").status_code == 401

        added = rowtailor("users", "add", "ines", "--data-dir", tmp_path, input=PASSWORD + "\n")
        assert added.returncode == 0, added.stderr
        token = rowtailor("users", "token", "ines", "--data-dir", tmp_path).stdout.strip()

        assert "<form" in client.get("/").text
        assert client.get("/api/v1/me", headers=bearer(token)).json()["role"] == "admin"
        assert accounts.authenticate(console, accounts.log_in(console, "ines", PASSWORD))
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("console.db*"))
    assert b"$argon2id$" in stored
    assert PASSWORD.encode() not in stored
    assert token.encode() not in stored
    assert {(tmp_path / name).stat().st_mode & 0o77 for name in ("console.db", "secret.key")} == {0}


def test_a_login_sets_a_safe_cookie_and_leads_back_to_the_page(client):
    assert client.get("/pipelines/shop?step=2").headers["location"] == (
        "/login?next=%2Fpipelines%2Fshop%3Fstep%3D2"
    )
    answer = log_in(client, next="/pipelines/shop?step=2")

    assert answer.headers["location"] == "/pipelines/shop?step=2"
    assert {"HttpOnly", "SameSite=lax"} <= set(answer.headers["set-cookie"].split("; "))
    assert client.get("/api/v1/me").json()["name"] == "editor"
    assert "frame-ancestors 'none'" in answer.headers["content-security-policy"]


@pytest.mark.parametrize("wanted", ["//elsewhere.invalid", "/\\x", "https://x.invalid", "/\t/x"])
def test_a_login_leads_to_no_other_site(client, wanted):
    assert log_in(client, next=wanted).headers["location"] == "/"


def test_behind_https_the_cookie_is_secure_and_only_that_origin_counts(team):
    client = TestClient(create_app(team.console, "https://cdc.invalid"), follow_redirects=False)

    assert log_in(client).status_code == 403
    answer = log_in(client, headers={"Origin": "https://cdc.invalid"})
    assert "Secure" in answer.headers["set-cookie"]


def test_a_name_is_shown_as_text_and_is_not_logged_unless_it_is_a_users(team, client):
    answer = log_in(client, name='"><script>')

    assert answer.status_code == 401
    assert "<script>" not in answer.text
    assert "script" not in repr(audit.read_audit_log(team.admin))


@pytest.mark.parametrize("name", ["editor", "nobody"])
def test_repeated_wrong_passwords_must_wait(team, client, name):
    statuses = [log_in(client, name, "wrong").status_code for _ in range(6)]

    assert statuses == [401] * 5 + [429]
    assert log_in(client, name).status_code == 429
    assert log_in(client, "viewer").status_code == 303
    team.console.store.execute(audit_table.update().values(at=now() - timedelta(seconds=6)))
    assert log_in(client, name).status_code == (303 if name == "editor" else 401)


def test_a_cookie_changes_nothing_from_another_origin(client):
    assert log_in(client, headers=FOREIGN).status_code == 403
    log_in(client)

    def create(headers):
        return client.post("/api/v1/pipelines", json={"name": "shop"}, headers=headers).status_code

    assert [create(each) for each in (FOREIGN, {"Origin": "null"}, {}, OWN)] == [403, 403, 403, 200]
    assert client.get("/api/v1/pipelines", headers=FOREIGN).status_code == 403


def test_a_websocket_needs_a_login_and_the_consoles_own_origin(client):
    @client.app.websocket("/socket")
    async def greet(socket: WebSocket):
        await socket.accept()
        await socket.send_text(actor_of(socket).name)

    def greeting(headers):
        with client.websocket_connect("/socket", headers=dict(headers)) as socket:
            return socket.receive_text()

    with pytest.raises(WebSocketDisconnect):
        greeting(OWN)
    log_in(client)
    assert greeting(OWN) == "editor"
    for headers in (FOREIGN, {}):
        with pytest.raises(WebSocketDisconnect):
            greeting(headers)


def test_a_request_past_the_limit_is_refused_even_without_a_length(team, client):
    body = json.dumps({"name": "shop", "text": "#" * MAX_REQUEST_BYTES}).encode()
    headers = bearer(team.token("editor")) | {"Content-Type": "application/json"}

    for content in (body, iter([body[:1000], body[1000:]])):
        assert client.post("/api/v1/pipelines", content=content, headers=headers).status_code == 413


def test_a_token_works_until_it_is_revoked_or_runs_out(team, client):
    first, second = (accounts.create_token(team.editor, "ci", days=1) for _ in range(2))
    url = f"/api/v1/tokens/{first.id}"

    assert client.delete(url, headers=bearer(team.token("expert"))).status_code == 404
    assert client.delete(url, headers=bearer(first.token)).status_code == 200
    assert client.get("/api/v1/me", headers=bearer(first.token)).status_code == 401
    assert client.get("/api/v1/me", headers=bearer(second.token)).status_code == 200
    team.console.store.execute(
        credentials.update().filter_by(id=second.id).values(expires_at=now())
    )
    assert client.get("/api/v1/me", headers=bearer(second.token)).status_code == 401


def test_a_new_password_ends_the_other_sessions(team, client):
    log_in(client)
    accounts.change_password(team.editor, PASSWORD, "another long password")

    assert client.get("/api/v1/me").status_code == 401
    assert accounts.get_me(team.editor).name == "editor"
    assert log_in(client).status_code == 401
    assert log_in(client, password="another long password").status_code == 303


@pytest.mark.parametrize(
    ("route", "body", "said"),
    [
        ("POST /users", {"name": "x", "password": "hunter2hunter2"}, "body.role: Field required"),
        ("POST /pipelines/shop/deploy", {"verison": 1}, "body.verison: Extra inputs"),
        ("POST /pipelines/shop/deploy", {"version": 10**30}, "out of range"),
        ("POST /pipelines", {"name": "../up"}, "cannot be a name"),
        ("POST /pipelines", {"name": "x", "text": "a: \ud800"}, "not text|valid string"),
        ("POST /pipelines", {"name": "x", "text": 'environment: "\\0"'}, "not text"),
        ("POST /pipelines", {"name": "x", "text": "- 1"}, "not a spec"),
        ("PUT /policy", {"policy": {"hosts": ["db"]}}, "Write host:port"),
        ("PUT /secrets/LD_PRELOAD", {"value": "hunter2hunter2"}, "cannot be a secret's name"),
        ("PUT /webhook", {"url": "file:///hunter2"}, "not a web address"),
    ],
)
def test_bad_input_is_explained_and_not_repeated(team, client, route, body, said):
    method, path = route.split()
    headers = bearer(team.token("admin")) | {"Content-Type": "application/json"}
    answer = client.request(method, "/api/v1" + path, content=json.dumps(body), headers=headers)

    assert answer.status_code == 422
    assert re.search(said, answer.json()["message"])
    assert "hunter2" not in answer.text + repr(audit.read_audit_log(team.admin))


def test_openapi_describes_bodies_and_answers_and_no_viewer_is_served(team, client):
    headers = bearer(team.token("viewer"))
    answer = client.get("/api/v1/openapi.json", headers=headers)
    schemas = answer.json()["components"]["schemas"]

    assert set(re.findall(r'"#/components/schemas/([^"]+)"', answer.text)) <= set(schemas)
    assert "fingerprint" in schemas["Proposal"]["properties"]
    assert "seen" in schemas["deploy_body"]["properties"]
    assert {client.get(path, headers=headers).status_code for path in ("/docs", "/redoc")} == {404}
