"""OpenID Connect's authorization code flow, with PKCE. Authlib checks each answer."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from authlib.integrations.starlette_client import OAuth, OAuthError
from starlette.requests import Request
from starlette.responses import Response

from rowtailor.console.core.errors import NotLoggedIn
from rowtailor.console.core.sso import Provider

log = logging.getLogger(__name__)

_TIMEOUT_S = 10


class OidcClient:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._client: Any = OAuth().register(
            "provider",
            client_id=provider.client_id,
            client_secret=provider.client_secret,
            server_metadata_url=f"{provider.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={
                "scope": f"openid {provider.scope}",
                "code_challenge_method": "S256",
                "timeout": _TIMEOUT_S,
                # The secret may go in plain text only to this machine, and so through no proxy.
                "trust_env": provider.issuer.startswith("https:"),
            },
        )

    async def redirect(self, request: Request, callback: str) -> Response:
        with self._explained():
            response: Response = await self._client.authorize_redirect(request, callback)
            return response

    async def claims_of(self, request: Request) -> Mapping[str, Any]:
        issuer = self._provider.issuer.rstrip("/")
        expected = {
            "iss": {"essential": True, "values": [issuer, f"{issuer}/"]},
            "aud": {"essential": True, "value": self._provider.client_id},
        }
        with self._explained():
            token = await self._client.authorize_access_token(request, claims_options=expected)
            # Authlib sets this only after it has checked an ID token, but keeps one that was sent.
            if not token.get("id_token"):
                raise OAuthError("no_id_token")
            claims: Mapping[str, Any] = token["userinfo"]
            return claims

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OAuthError as error:
            # Anyone can put a text in the callback's address, so the page does not repeat it.
            log.warning("A single sign-on failed: %.300r", f"{error.error}: {error.description}")
            fix = "Try again. If it still fails, the console's log has the cause."
            raise NotLoggedIn("The sign-on was refused, or took too long.", fix) from None
        except Exception as error:
            issuer = self._provider.issuer
            log.warning("Cannot use the identity provider at %s: %.300r", issuer, error)
            fix = "Try again, or log in with a password. The console's log has the cause."
            raise NotLoggedIn(
                f"The identity provider at {issuer} gave no usable answer.", fix
            ) from None
