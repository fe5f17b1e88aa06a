"""Runs the whole console: the supervisor, the API and the pages."""

import logging
import signal
import socket
import sys

import uvicorn

from rowtailor.console.core.accounts import has_accounts
from rowtailor.console.core.console import Console
from rowtailor.console.core.service import POLL_INTERVAL_S, supervising
from rowtailor.console.core.sso import Provider
from rowtailor.console.pages import mount_pages
from rowtailor.console.web.app import create_app
from rowtailor.console.web.middleware import MAX_REQUEST_BYTES
from rowtailor.diagnostics import RowtailorError

log = logging.getLogger(__name__)


def serve(
    console: Console,
    host: str = "127.0.0.1",
    port: int = 8080,
    public_url: str | None = None,
    poll_interval_s: float = POLL_INTERVAL_S,
    provider: Provider | None = None,
) -> None:
    """Serve until SIGINT or SIGTERM, then stop the pipelines."""
    app = create_app(console, public_url, provider)
    mount_pages(app)
    config = uvicorn.Config(
        app,
        log_level="warning",
        server_header=False,
        ws_max_size=MAX_REQUEST_BYTES,
        timeout_graceful_shutdown=5,
    )
    # Uvicorn raises the signal again when it is done, which would skip stopping the pipelines.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(0))
    with _listen(host, port) as listener, supervising(console, poll_interval_s):
        own_host = f"[{host}]" if ":" in host else host
        log.info(
            "The console is at %s", public_url or f"http://{own_host}:{listener.getsockname()[1]}"
        )
        if not (provider or has_accounts(console)):
            log.info("It has no accounts yet. Make the first admin: rowtailor users add NAME")
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        cause = f"Cannot listen on {host}:{port}: {(error.strerror or '').partition(' (')[0]}."
        raise RowtailorError(cause, "Choose another --port or --host.") from error
