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
        kind = f" ({error.get('type')})" if isinstance(error, dict) else ""
        message = f"{self.address} answered with status {status}{kind}."
        if status in (408, 429) or status >= 500:
            return Outage(message, "Check that the cluster is healthy, and has room on its disks.")
        if status in (401, 403):
            fix = "Check `user` and `password`, and that the user may create and write the indexes."
            return RowtailorError(message, fix)
        return RowtailorError(message, "Check that `url` is that of OpenSearch, and read its log.")

    def close(self) -> None:
        self._client.close()
