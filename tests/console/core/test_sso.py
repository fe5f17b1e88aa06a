"""Single sign-on, against a provider that can be made to misbehave. Keycloak has its own proof."""

import json
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
import typer
from fastapi.testclient import TestClient
from joserfc import jwt
from joserfc.jwk import ECKey

from rowtailor.cli.sso import to_provider
from rowtailor.console.core import accounts
from rowtailor.console.core.access import Role, host_admin
from rowtailor.console.web.app import create_app
from rowtailor.console.web.middleware import COOKIE
from rowtailor.diagnostics import RowtailorError
from tests.support.console import empty_console

KEY, OTHER_KEY = (ECKey.generate_key("P-256", {"kid": "1"}) for _ in range(2))
ROLES = ["editor=data", "admin=platform"]


class Issuer(BaseHTTPRequestHandler):
    def do_GET(self):
        url = self.server.url
        endpoints = {"authorization_endpoint": url, "token_endpoint": url, "jwks_uri": url}
        keys = {"keys": [KEY.as_dict()], "id_token_signing_alg_values_supported": ["ES256"]}
        self._answer({"issuer": url, **endpoints, **keys})

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self._answer({"access_token": "a", "token_type": "Bearer", **self.server.answer})

    def _answer(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def console(tmp_path):
    with empty_console(tmp_path) as console:
        yield console


@pytest.fixture
def sign_on(console):
    with HTTPServer(("127.0.0.1", 0), Issuer) as issuer:
        issuer.url = f"http://127.0.0.1:{issuer.server_port}"
        threading.Thread(target=issuer.serve_forever, args=[0.01], daemon=True).start()
        app = create_app(console, None, to_provider(issuer.url, "rt", "a.groups", ROLES, ""))

        def sign_on(groups=("data",), key=KEY, in_another_browser=False, wanted="/x", **claims):
            browser = TestClient(app, follow_redirects=False)
            sent_to = browser.get("/login/sso", params={"next": wanted}).headers["location"]
            asked = {name: value for name, (value,) in parse_qs(urlsplit(sent_to).query).items()}
            assert asked["code_challenge_method"] == "S256"
            times = {"iat": int(time.time()), "exp": int(time.time()) + 60}
            usual = {"iss": issuer.url, "aud": "rt", "nonce": asked["nonce"], **times}
            claims = usual | {"sub": "7", "email": "kim@example.com", **claims}
            claims["a"] = {"groups": groups}
            signed = key and jwt.encode({"alg": "ES256", "kid": "1"}, claims, key)
            issuer.answer = {"id_token": signed} if key else {"userinfo": claims}
            if in_another_browser:
                browser.cookies.clear()
            return browser.get("/login/callback", params={"code": "c", "state": asked["state"]})

        sign_on.issuer = issuer
        yield sign_on
        issuer.shutdown()


def actor_of(console, answer):
    return accounts.authenticate(console, answer.cookies[COOKIE])


def test_the_role_follows_the_claim_and_the_account_its_subject(console, sign_on):
    assert sign_on().headers["location"] == "/x"
    first = sign_on(wanted="//elsewhere.example")
    assert (first.headers["location"], actor_of(console, first).role) == ("/", Role.EDITOR)
    renamed = actor_of(console, sign_on(["data", "platform"], preferred_username="other"))
    assert (renamed.name, renamed.role) == ("kim@example.com", Role.ADMIN)
    assert actor_of(console, sign_on("data")).role == Role.EDITOR

    refused = sign_on("big-data")
    assert (refused.status_code, "gives you no role" in refused.text) == (403, True)
    with pytest.raises(RowtailorError, match="not logged in"):
        actor_of(console, first)
    assert [user.role for user in accounts.list_users(host_admin(console))] == [Role.VIEWER]


def test_a_name_that_the_console_cannot_use_keeps_nobody_out(console, sign_on):
    by_email = sign_on(preferred_username="Kim Ødegård")
    by_subject = sign_on(sub="auth0|8", email="o'neil@example.com")
    names = [actor_of(console, each).name for each in (by_email, by_subject)]
    assert names == ["kim@example.com", "auth0_8"]


def test_accounts_can_be_changed_before_an_admin_has_signed_on(console, sign_on):
    admin, kim = host_admin(console), actor_of(console, sign_on())
    accounts.remove_user(admin, kim.name)
    assert not accounts.has_accounts(console)


@pytest.mark.parametrize(
    "flaw",
    [
        {"key": OTHER_KEY},
        {"key": None},
        {"aud": "another-client", "azp": "rt"},
        {"iss": "https://other.example"},
        {"nonce": "earlier"},
        {"exp": 1},
        {"in_another_browser": True},
    ],
    ids=lambda flaw: next(iter(flaw)),
)
def test_a_flawed_answer_lets_nobody_in(console, sign_on, flaw):
    answer = sign_on(**flaw)
    assert (answer.status_code, accounts.has_accounts(console)) == (401, False)
    assert "refused" in answer.text


def test_it_takes_over_no_account_and_gets_no_password_or_lasting_token(console, sign_on):
    admin = host_admin(console)
    accounts.add_user(admin, "root", "a long password", Role.ADMIN)
    assert "Another account" in sign_on(preferred_username="root").text
    kim = actor_of(console, sign_on())
    assert "Another account" in sign_on(sub="8").text
    with pytest.raises(RowtailorError, match="wrong"):
        accounts.log_in(console, kim.name, "")
    with pytest.raises(RowtailorError, match="identity provider"):
        accounts.reset_password(admin, kim.name, "a long password")
    by_token = accounts.authenticate(console, accounts.create_token(kim, "ci").token)
    accounts.create_token(replace(admin, name=kim.name), "made on the host")
    assert [bool(token.expires_at) for token in accounts.list_tokens(kim)] == [True, True]
    for actor, days in ((kim, 31), (by_token, 1)):
        with pytest.raises(RowtailorError, match="30 days"):
            accounts.create_token(actor, "longer", days)


def test_a_provider_that_is_away_is_named(console):
    with HTTPServer(("127.0.0.1", 0), Issuer) as closed:
        url = f"http://127.0.0.1:{closed.server_port}"
    app = create_app(console, None, to_provider(url, "rt", "groups", ROLES, ""))
    assert f"{url} gave no usable answer" in TestClient(app).get("/login/sso").text


@pytest.mark.parametrize(
    ("issuer", "roles"),
    [("http://id.example", ROLES), ("https://id.example", []), ("https://id.example", ["boss=a"])],
)
def test_unsafe_or_mistyped_options_are_refused(issuer, roles):
    with pytest.raises(typer.BadParameter):
        to_provider(issuer, "rt", "groups", roles, "")
