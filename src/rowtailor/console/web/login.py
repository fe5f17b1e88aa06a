"""The login page. It is plain HTML, so that nobody without a login reaches the pages' scripts."""

import re
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Form, Query
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from jinja2 import Template

from rowtailor.console.core import accounts
from rowtailor.console.core.console import Console
from rowtailor.console.web.middleware import COOKIE, status_of
from rowtailor.diagnostics import RowtailorError

_PAGE = Template(Path(__file__).with_name("login.html").read_text("utf-8"), autoescape=True)
# Browsers read `//host` and `/\host` as another site.
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")


def login_routes(console: Console, *, is_https: bool) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    def page(name: str = "", error: RowtailorError | None = None) -> Response:
        html = _PAGE.render(has_accounts=accounts.has_accounts(console), name=name, error=error)
        return HTMLResponse(html, status_of(error) if error else 200)

    @router.get("/login")
    def show() -> Response:
        return page()

    @router.post("/login")
    def log_in(
        name: Annotated[str, Form()] = "",
        password: Annotated[str, Form()] = "",
        wanted: Annotated[str, Query(alias="next")] = "/",
    ) -> Response:
        try:
            token = accounts.log_in(console, name, password)
        except RowtailorError as error:
            return page(name, error)
        response = RedirectResponse(wanted if _OWN_PATH.fullmatch(wanted) else "/", 303)
        life_s = int(accounts.SESSION_LIFETIME.total_seconds())
        response.set_cookie(COOKIE, token, life_s, secure=is_https, httponly=True, samesite="lax")
        return response

    return router
