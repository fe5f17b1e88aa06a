"""Requests to the server. Its own words about an error are never shown, since they quote values."""

from typing import Any
from urllib.parse import urlsplit

import httpx
import msgspec

from rowtailor.connectors.opensearch.settings import OpenSearchSettings
from rowtailor.connectors.tls import to_connection_failure, to_ssl_context
from rowtailor.diagnostics import Outage, RowtailorError
from rowtailor.events.jsontext import ENCODER
from rowtailor.options.tls import Tls

_PASSING = (
    *("index_closed_exception", "cluster_block_exception", "index_not_found_exception"),
    "version_conflict_engine_exception",
)
"""Someone is working on the index. If it was deleted, the next attempt makes it again."""


def is_rejection(result: dict[str, Any]) -> bool:
    """Whether an item of a bulk request has failed because of its document."""
    return bool(result["status"] == 400 and result["error"].get("type") not in _PASSING)


class Client:
    def __init__(self, settings: OpenSearchSettings) -> None:
        password = settings.password.reveal(("sink", "password")) if settings.password else ""
        self.address = urlsplit(settings.url).netloc
        self._client = httpx.Client(
            base_url=settings.url,
            auth=(settings.user, password) if settings.user else None,
            verify=to_ssl_context(settings.tls or Tls()),
            timeout=settings.timeout.total_seconds(),
            # A login over plain HTTP is meant for this network, so it must not go through a proxy.
            trust_env=settings.url.startswith("https"),
        )

    def send(self, method: str, path: str, body: object = None, *, allows: int = 0) -> Any:
        """Gives the answer, or None if it has the status that the caller `allows`."""
        is_bulk = isinstance(body, bytes)
        content = body if isinstance(body, bytes) or body is None else ENCODER.encode(body)
        headers = {"Content-Type": "application/x-ndjson" if is_bulk else "application/json"}
        try:
            response = self._client.request(method, path, content=content, headers=headers)
        except httpx.HTTPError as error:
            raise to_connection_failure(error, self.address) from None
        if response.status_code == allows:
            return None
        try:
            answer = msgspec.json.decode(response.content, type=dict[str, Any])
        except msgspec.DecodeError:
            answer = None
        if not response.is_success or answer is None:
            raise self.failure(response.status_code, (answer or {}).get("error"))
        return answer

    def failure(self, status: int, error: object) -> RowtailorError:
        kind = error.get("type") if isinstance(error, dict) else None
        message = f"{self.address} answered with status {status}{f' ({kind})' if kind else ''}."
        if status in (408, 429) or status >= 500 or kind in _PASSING:
            fix = "Check that the cluster is healthy and has room, and that the index takes writes."
            return Outage(message, fix)
        if status in (401, 403):
            fix = "Check `user` and `password`, and that the user may create and write the indexes."
            return RowtailorError(message, fix)
        fix = "The server's log says why." if kind else "Check that `url` is that of OpenSearch."
        return RowtailorError(message, fix)

    def close(self) -> None:
        self._client.close()
