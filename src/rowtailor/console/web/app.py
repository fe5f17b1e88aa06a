"""The console as one ASGI application."""

from importlib.metadata import version
from secrets import token_urlsafe

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.middleware.sessions import SessionMiddleware

from rowtailor.console.core.console import Console
from rowtailor.console.core.sso import Provider
from rowtailor.console.web.api import PREFIX, api_routes, describe_responses
from rowtailor.console.web.login import login_routes
from rowtailor.console.web.middleware import AccessMiddleware, to_response
from rowtailor.diagnostics import RowtailorError, to_path_text

_SIGN_ON_S = 900


def create_app(
    console: Console, public_url: str | None = None, provider: Provider | None = None
) -> FastAPI:
    """The API, the login and `/healthz`. `server.serve` mounts the pages on it."""
    app = FastAPI(
        title="Rowtailor",
        version=version("rowtailor"),
        openapi_url=f"{PREFIX}/openapi.json",
        # FastAPI's own viewers load their scripts from other hosts.
        docs_url=None,
        redoc_url=None,
    )
    app.add_middleware(AccessMiddleware, console=console, public_url=public_url)
    app.include_router(api_routes())
    app.include_router(login_routes(console, public_url, provider))
    if provider:
        # This cookie ties the provider's answer to the browser that asked, and is for nothing else.
        app.add_middleware(
            SessionMiddleware,
            secret_key=token_urlsafe(32),
            session_cookie="rowtailor_sign_on",
            max_age=_SIGN_ON_S,
            path="/login",
            https_only=(public_url or "").startswith("https:"),
        )

    @app.get("/healthz", include_in_schema=False)
    async def report_health() -> dict[str, str]:
        return {"status": "ok"}

    @app.exception_handler(RowtailorError)
    async def refuse(request: Request, error: RowtailorError) -> Response:
        return to_response(error)

    @app.exception_handler(RequestValidationError)
    async def explain(request: Request, error: RequestValidationError) -> Response:
        # FastAPI's own answer repeats the input, which may hold a password.
        causes = (f"{to_path_text(each['loc'])}: {each['msg']}." for each in error.errors())
        return to_response(RowtailorError(" ".join(causes), f"See {PREFIX}/openapi.json."))

    describe_responses(app)
    return app
