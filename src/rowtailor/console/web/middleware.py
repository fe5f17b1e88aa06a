"""Checks the login, the origin and the size of every request and websocket."""

from urllib.parse import quote

from pydantic_core import to_jsonable_python
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from rowtailor.console.core import accounts
from rowtailor.console.core.access import Actor, record_once
from rowtailor.console.core.console import Console
from rowtailor.console.core.errors import (
    Conflict,
    Denied,
    NotFound,
    NotLoggedIn,
    RateLimited,
    to_problems,
)
from rowtailor.diagnostics import RowtailorError, SpecError

COOKIE = "rowtailor_session"
MAX_REQUEST_BYTES = 2 * 2**20
PUBLIC_PATHS = ("/healthz", "/login", "/login/sso", "/login/callback")

_STATUSES = {NotLoggedIn: 401, Denied: 403, NotFound: 404, Conflict: 409, RateLimited: 429}
_HEADERS = {
    # Vue compiles its templates in the browser, and NiceGUI's scripts are inline.
    "Content-Security-Policy": (
        "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:;"
        " frame-ancestors 'none'; form-action 'self'; base-uri 'self'; object-src 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def actor_of(request: HTTPConnection) -> Actor:
    """The user who made a request. A page passes `ui.context.client.request`."""
    actor: Actor = request.state.actor
    return actor


def is_page(request: HTTPConnection) -> bool:
    scope = request.scope
    return scope["method"] == "GET" and not scope["path"].startswith(("/api/", "/_nicegui"))


def status_of(error: RowtailorError) -> int:
    return _STATUSES.get(type(error), 422)


def to_response(error: RowtailorError) -> Response:
    problems = to_problems(error.diagnostics) if isinstance(error, SpecError) else []
    body = {"message": error.message, "fix": error.fix, "problems": to_jsonable_python(problems)}
    challenge = {"WWW-Authenticate": "Bearer"} if isinstance(error, NotLoggedIn) else None
    return JSONResponse(body, status_of(error), challenge)


class AccessMiddleware:
    def __init__(self, app: ASGIApp, console: Console, public_url: str | None) -> None:
        self._app, self._console, self._public_url = app, console, public_url

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        if self._public_url:
            scope = _as_public(scope, self._public_url)
        request = HTTPConnection(scope)
        answer = self._app
        try:
            if scope["path"] not in PUBLIC_PATHS:
                request.state.actor = await run_in_threadpool(self._authenticate, request)
            self._require_own_origin(request)
        except RowtailorError as error:
            answer = _refusal(request, error)
        await answer(scope, _limited(receive), _with_headers(send))

    def _authenticate(self, request: HTTPConnection) -> Actor:
        token = _bearer_of(request)
        try:
            return accounts.authenticate(self._console, token or request.cookies.get(COOKIE, ""))
        except NotLoggedIn:
            if token:
                details = {"address": request.client and request.client.host}
                record_once(self._console, "(unknown)", "use_token", "denied", details)
            raise

    def _require_own_origin(self, request: HTTPConnection) -> None:
        """Protects against CSRF, by the Origin header that browsers send and pages cannot forge."""
        if (origin := request.headers.get("origin")) is None:
            # Browsers attach cookies by themselves, but never a bearer token.
            is_own = request.scope.get("method") in ("GET", "HEAD") or bool(_bearer_of(request))
        elif self._public_url:
            is_own = origin == self._public_url
        else:
            is_own = origin.partition("://")[2] == request.headers.get("host")
        if not is_own:
            fix = "Open the console at its own address. Behind a proxy, set --public-url."
            raise Denied("This request does not come from the console's own pages.", fix)


def _as_public(scope: Scope, public_url: str) -> Scope:
    """The request as it was before the proxy, so that a redirect leads to the public address."""
    scheme, _, host = public_url.partition("://")
    headers = [(name, value) for name, value in scope["headers"] if name != b"host"]
    scheme = scheme if scope["type"] == "http" else scheme.replace("http", "ws")
    return {**scope, "scheme": scheme, "headers": [*headers, (b"host", host.encode())]}


def _bearer_of(request: HTTPConnection) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _refusal(request: HTTPConnection, error: RowtailorError) -> ASGIApp:
    if request.scope["type"] == "websocket":
        return WebSocketClose(1008)
    path, query = request.scope["path"], request.scope["query_string"].decode("latin-1")
    if is_page(request) and isinstance(error, NotLoggedIn):
        wanted = quote(f"{path}?{query}" if query else path, safe="")
        return RedirectResponse("/login" if path == "/" else f"/login?next={wanted}", 303)
    return to_response(error)


def _limited(receive: Receive) -> Receive:
    """Counts the bytes as they arrive, because a chunked body has no Content-Length."""
    size = 0

    async def receive_within_limit() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > MAX_REQUEST_BYTES:
            raise HTTPException(413, f"A request may have {MAX_REQUEST_BYTES // 2**20} MiB.")
        return message

    return receive_within_limit


def _with_headers(send: Send) -> Send:
    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            for name, value in _HEADERS.items():
                headers.setdefault(name, value)
        await send(message)

    return send_with_headers
