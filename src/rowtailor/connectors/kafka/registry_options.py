"""How a schema registry is reached."""

from datetime import timedelta
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from rowtailor.diagnostics import SpecPath, missing_extra
from rowtailor.options import (
    ConnectionName,
    Credential,
    Duration,
    OptionKind,
    Options,
    require_host_name,
)
from rowtailor.options.tls import Tls, check_without_libpq, is_loopback, plain_text_error

if TYPE_CHECKING:
    from rowtailor.connectors.kafka.registry import Registry

_MODULES = ("confluent_kafka", "authlib", "cachetools", "fastavro", "numpy")


def _require_one_address(url: str) -> str:
    if "@" in url:
        raise ValueError("The registry's `url` takes no login.", "Give `user` and `password`.")
    try:
        parts = urlsplit(url)
        is_valid = url.startswith(("http://", "https://")) and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not url.isprintable() or set(url) & set(",?# "):
        raise ValueError("This is not the URL of one registry.", "Write https://host:8081.")
    require_host_name(parts.hostname or "")
    return url


class RegistryOptions(Options):
    """A schema registry that speaks Confluent's protocol."""

    url: Annotated[str, AfterValidator(_require_one_address), Field(repr=False), OptionKind.URL]
    """Such as `https://registry:8081`. It may have a path."""
    user: ConnectionName | None = None
    """For HTTP's basic login. On Confluent Cloud it is an API key."""
    password: Credential | None = None
    tls: Annotated[Tls | None, AfterValidator(check_without_libpq)] = None
    timeout: Duration = timedelta(seconds=30)
    """How long a request may take before it counts as an outage."""

    @model_validator(mode="after")
    def _require_a_safe_login(self) -> Self:
        if (self.user is None) != (self.password is None):
            raise ValueError("A login needs `user` and `password`.", "Give both, or neither.")
        url = urlsplit(self.url)
        is_https = url.scheme == "https"
        if self.tls and (self.tls.mode == "prefer" or is_https == (self.tls.mode == "disable")):
            raise ValueError(
                "`tls` and `url` disagree on whether to encrypt.",
                "Start `url` with https:// and use a mode from `require` up, or leave `tls` out.",
            )
        if self.user and not (is_https or self.tls or is_loopback(url.hostname or "")):
            raise plain_text_error("The registry's password", "Start `url` with https://.")
        return self

    def connect(self, side: SpecPath) -> "Registry":
        """It connects on first use. `side` is where the source or the sink is in the spec."""
        if not all(map(find_spec, _MODULES)):
            raise missing_extra("avro", "`format: avro`")
        from rowtailor.connectors.kafka.registry import Registry

        password = self.password and self.password.reveal((*side, "registry", "password"))
        login = f"{self.user}:{password}" if self.user else None
        return Registry(self.url, login, self.tls, self.timeout.total_seconds())


def require_registry_for(is_avro: bool, registry: RegistryOptions | None) -> None:
    if is_avro and registry is None:
        raise ValueError("Avro needs a schema registry.", "Add `registry: {url: ...}`.")
    if registry and not is_avro:
        raise ValueError("Only Avro uses `registry`.", "Add `format: avro`, or take it out.")
