"""The login page. It is plain HTML, so that nobody without a login reaches the pages' scripts."""

import re
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Form, Query, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from jinja2 import Template
from starlette.concurrency import run_in_threadpool

from rowtailor.console.core import accounts
from rowtailor.console.core.console import Console
from rowtailor.console.core.sso import Provider, log_in_by_claims
from rowtailor.console.web.middleware import COOKIE, status_of
from rowtailor.console.web.oidc import OidcClient
from rowtailor.diagnostics import RowtailorError

_PAGE = Template(Path(__file__).with_name("login.html").read_text("utf-8"), autoescape=True)
# Browsers read `//host` and `/\host` as another site.
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")
_LONGEST_PATH = 500
"""It waits in a cookie during a sign-on."""

Wanted = Annotated[str, Query(alias="next")]


def login_routes(console: Console, public_url: str | None, provider: Provider | None) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    def page(wanted: str, name: str = "", error: RowtailorError | None = None) -> Response:
        html = _PAGE.render(
            has_accounts=accounts.has_accounts(console),
            has_sso=provider is not None,
            wanted=wanted,
            name=name,
            error=error,
        )
        return HTMLResponse(html, status_of(error) if error else 200)

    def enter(token: str, wanted: str) -> Response:
        response = RedirectResponse(wanted if _OWN_PATH.fullmatch(wanted) else "/", 303)
        life_s = int(accounts.SESSION_LIFETIME.total_seconds())
        is_https = (public_url or "").startswith("https:")
        response.set_cookie(COOKIE, token, life_s, secure=is_https, httponly=True, samesite="lax")
        return response

    @router.get("/login")
    def show(wanted: Wanted = "/") -> Response:
        return page(wanted)

    @router.post("/login")
    def log_in(
        name: Annotated[str, Form()] = "",
        password: Annotated[str, Form()] = "",
        wanted: Wanted = "/",
    ) -> Response:
        try:
            return enter(accounts.log_in(console, name, password), wanted)
        except RowtailorError as error:
            return page(wanted, name, error)

    if provider is None:
        return router
    client = OidcClient(provider)

    @router.get("/login/sso")
    async def sign_on(request: Request, wanted: Wanted = "/") -> Response:
        request.session["next"] = wanted if len(wanted) < _LONGEST_PATH else "/"
        origin = str(request.base_url).rstrip("/")
        try:
            return await client.redirect(request, f"{origin}/login/callback")
        except RowtailorError as error:
            return await run_in_threadpool(page, wanted, error=error)

    @router.get("/login/callback")
    async def finish_sign_on(request: Request) -> Response:
        wanted = request.session.pop("next", "/")
        try:
            claims = await client.claims_of(request)
            token = await run_in_threadpool(log_in_by_claims, console, provider, claims)
        except RowtailorError as error:
            return await run_in_threadpool(page, wanted, error=error)
        return enter(token, wanted)

    return router
