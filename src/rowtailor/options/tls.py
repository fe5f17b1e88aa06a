"""The `tls` option, and the rules that every connection shares."""

from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, ValidatorFunctionWrapHandler, field_validator, model_validator

from rowtailor.diagnostics import Code
from rowtailor.options import LocalPath, Options

Mode = Literal["disable", "prefer", "require", "verify_ca", "verify_full"]
MODES: tuple[Mode, ...] = get_args(Mode)
"""From the weakest to the strongest."""

_Preference = Literal["disable", "prefer", "require"]
_Version = Literal["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"]
_Method = Literal[
    "password", "md5", "gss", "sspi", "scram-sha-256", "oauth", "none",
    "!password", "!md5", "!gss", "!sspi", "!scram-sha-256", "!oauth", "!none",
]  # fmt: skip


def _split_at_commas(value: Any) -> Any:
    return value.split(",") if isinstance(value, str) else value


class LibpqSettings(Options):
    """Further settings for PostgreSQL, with the names and meanings that libpq gives them."""

    channel_binding: _Preference | None = None
    require_auth: Annotated[list[_Method], BeforeValidator(_split_at_commas)] | None = None
    sslcrl: LocalPath | None = None
    sslcrldir: LocalPath | None = None
    sslnegotiation: Literal["postgres", "direct"] | None = None
    ssl_min_protocol_version: _Version | None = None
    ssl_max_protocol_version: _Version | None = None
    gssencmode: _Preference | None = None
    target_session_attrs: Literal["any", "read-write", "primary"] | None = None

    def to_texts(self) -> dict[str, str]:
        return {
            name: ",".join(value) if isinstance(value, list) else str(value)
            for name, value in self
            if value
        }


class Tls(Options):
    """How a connection is encrypted."""

    mode: Mode = "verify_full"
    """`verify_ca` checks the server's certificate, and `verify_full` its host name too."""
    ca: LocalPath | Literal["system"] | None = None
    """The authority's certificate, as PEM. The word `system` stands for the system's own."""
    cert: LocalPath | None = None
    """The client's certificate, as PEM."""
    key: LocalPath | None = None
    """The client's private key, as PEM."""
    libpq: LibpqSettings | None = None
    """For PostgreSQL only."""

    @field_validator("ca", mode="wrap")
    @classmethod
    def _keep_the_word_system(cls, ca: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        return "system" if ca == "system" else handler(ca)

    @model_validator(mode="after")
    def _require_a_pair(self) -> Self:
        if (self.cert is None) != (self.key is None):
            raise ValueError("`cert` and `key` go together.", "Give both, or neither.")
        return self

    @model_validator(mode="after")
    def _require_a_check_for_system(self) -> Self:
        if self.ca == "system" and not self.mode.startswith("verify"):
            raise ValueError(
                f"With the mode `{self.mode}`, the system's authorities would not be asked.",
                "Choose `verify_full`.",
                Code.INSECURE_CONNECTION,
            )
        return self

    @property
    def effective_mode(self) -> Mode:
        """As in libpq, `require` checks the certificate once an authority is named."""
        return "verify_ca" if self.mode == "require" and self.ca else self.mode

    @property
    def ca_file(self) -> Path | None:
        return self.ca if isinstance(self.ca, Path) else None


def check_without_libpq(tls: Tls | None) -> Tls | None:
    """Validates the `tls` of a connection that libpq does not make."""
    if tls and tls.libpq:
        names = ", ".join(f"`{name}`" for name in tls.libpq.to_texts()) or "`libpq`"
        raise ValueError(f"Only a connection to PostgreSQL heeds {names}.", "Take it out.")
    # libpq needs no such rule, because without `ca` it uses the user's root certificate or fails.
    if tls and tls.mode == "verify_ca" and tls.ca is None:
        raise ValueError(
            "`verify_ca` without `ca` would accept a public certificate for any host.",
            "Name your authority's file as `ca`, or choose `verify_full`."
            " If you do mean any public certificate, write `ca: system`.",
            Code.INSECURE_CONNECTION,
        )
    return tls


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def plain_text_error(what: str, how_to_encrypt: str) -> ValueError:
    """The error for a spec that would send a password unencrypted and does not mention TLS."""
    return ValueError(
        f"{what} would cross the network in plain text.",
        f"{how_to_encrypt} If the network is safe, allow it with `tls: {{mode: disable}}`.",
        Code.INSECURE_CONNECTION,
    )
