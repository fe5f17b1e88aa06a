"""Single sign-on with a real Keycloak, in a real browser."""

import json
import os
import signal
import subprocess
import tarfile
from contextlib import contextmanager, suppress

import httpx
import pytest
from playwright.sync_api import expect

from rowtailor.demo.postgres import free_port
from rowtailor.programs import cache_dir
from tests.support.browser import PATIENCE_MS, launched, served
from tests.support.jdk import ensure_jdk
from tests.support.pipeline import wait_until

VERSION, SECRET = "26.7.3", "only-for-this-test"
GROUPS = {"claim.name": "groups", "full.path": "false", "id.token.claim": "true"}
MAPPER = {"protocol": "openid-connect", "protocolMapper": "oidc-group-membership-mapper"}


def user(name, *groups):
    about = {"email": f"{name}@example.com", "firstName": name, "lastName": "Test"}
    login = {"enabled": True, "credentials": [{"type": "password", "value": SECRET}]}
    return {"username": name, "groups": groups, **about, **login}


@contextmanager
def keycloak(folder, port, console_url):
    archive = cache_dir() / "peers" / f"keycloak-quarkus-dist-{VERSION}.tar.gz"
    if not archive.exists():
        goal = "org.apache.maven.plugins:maven-dependency-plugin:2.8:copy"
        wanted = f"-Dartifact=org.keycloak:keycloak-quarkus-dist:{VERSION}:tar.gz"
        command = ["mvn", "--batch-mode", "--quiet", goal, wanted]
        subprocess.run([*command, f"-DoutputDirectory={archive.parent}"], cwd=folder, check=True)
    with tarfile.open(archive) as opened:
        opened.extractall(folder, filter="data")
    home = folder / f"keycloak-{VERSION}"
    client = {"clientId": "rowtailor", "secret": SECRET, "publicClient": False}
    client |= {"redirectUris": [f"{console_url}/login/callback"]}
    client |= {"protocolMappers": [{"name": "groups", "config": GROUPS, **MAPPER}]}
    people = {"groups": [{"name": "platform"}], "users": [user("lead", "platform"), user("guest")]}
    (home / "data/import").mkdir(parents=True)
    realm = {"realm": "shop", "enabled": True, "clients": [client], **people}
    (home / "data/import/shop-realm.json").write_text(json.dumps(realm))
    listen = ["--http-host=127.0.0.1", f"--http-port={port}"]
    command = [home / "bin/kc.sh", "start-dev", "--import-realm", *listen]
    variables = {"JAVA_HOME": str(ensure_jdk()), "JAVA_OPTS_APPEND": "-XX:TieredStopAtLevel=1"}

    def is_up():
        assert server.poll() is None, (folder / "keycloak.log").read_text()
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/realms/shop", timeout=60).is_success

    with (
        (folder / "keycloak.log").open("w") as log,
        subprocess.Popen(
            command, env=os.environ | variables, stdout=log, stderr=log, start_new_session=True
        ) as server,
    ):
        try:
            wait_until(is_up, timeout_s=900, step_s=1)
            yield
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


@pytest.mark.proof
@pytest.mark.timeout(1500)
def test_a_group_in_keycloak_gives_a_role(tmp_path, monkeypatch):
    monkeypatch.setenv("ROWTAILOR_OIDC_CLIENT_SECRET", SECRET)
    port = free_port()
    options = [f"--oidc-issuer=http://127.0.0.1:{port}/realms/shop", "--oidc-role=admin=platform"]
    with (
        served(tmp_path, more_options=options) as url,
        keycloak(tmp_path, port, url),
        launched() as browser,
    ):

        def sign_on(name):
            page = browser.new_context().new_page()
            page.set_default_timeout(PATIENCE_MS)
            page.goto(f"{url}/settings/users")
            page.get_by_role("link", name="Use single sign-on").click()
            page.fill("#username", name)
            page.fill("#password", SECRET)
            page.keyboard.press("Enter")
            return page

        expect(sign_on("guest").get_by_role("alert")).to_contain_text("gives you no role")
        page = sign_on("lead")
        expect(page.get_by_text("Single sign-on", exact=True)).to_be_visible()
        assert page.url == f"{url}/settings/users"
        expect(page.get_by_role("button", name="Add user")).to_be_visible()
    assert SECRET not in (tmp_path / "serve.log").read_text()
