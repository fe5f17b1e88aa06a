"""How connectors name their TLS settings."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from rowtailor.compiler.equivalent import Properties
from rowtailor.connectors.postgres.libpq import written_settings
from rowtailor.diagnostics import Code, Diagnostic, SpecError
from rowtailor.options.tls import Tls

_FILES = {"ca": "sslrootcert", "cert": "sslcert", "key": "sslkey"}
# libpq's settings that PostgreSQL's JDBC driver has under another name.
_RENAMED = {
    "channel_binding": "driver.channelBinding",
    "require_auth": "driver.requireAuth",
    "sslnegotiation": "driver.sslNegotiation",
    "gssencmode": "driver.gssEncMode",
}
# libpq's settings that the JDBC driver lacks, each with the values that it satisfies anyway.
_MISSING = {
    "hostaddr": (),
    "sslcrl": (),
    "sslcrldir": (),
    "sslsni": ("1",),
    "ssl_min_protocol_version": ("TLSv1", "TLSv1.1", "TLSv1.2"),
    "ssl_max_protocol_version": ("TLSv1.3",),
}
_JAVA_TRUST = {"database.sslfactory": "org.postgresql.ssl.DefaultJavaSSLFactory"}


class KeyStores(NamedTuple):
    """The properties that name a connector's two stores. Each one's password adds the suffix."""

    trust: str | None = None
    key: str | None = None
    password_suffix: str = ".password"


def unsupported_by_jdbc(settings: Mapping[str, str]) -> list[str]:
    """The names of the given libpq settings that PostgreSQL's JDBC driver cannot apply."""
    return [name for name, met in _MISSING.items() if settings.get(name) not in (None, *met)]


def to_jdbc_properties(settings: Mapping[str, str]) -> dict[str, str]:
    """libpq's settings as a connector hands them to PostgreSQL's JDBC driver."""
    names = {name: f"database.{name}" for name in ("sslmode", *_FILES.values())} | _RENAMED
    return {theirs: settings[ours] for ours, theirs in names.items() if ours in settings}


def to_libpq_properties(tls: Tls) -> Properties:
    """For a connector that uses PostgreSQL's JDBC driver. The PG* variables are not consulted."""
    settings = written_settings(tls)
    unsupported = unsupported_by_jdbc(settings)
    if tls.ca == "system":
        del settings["sslrootcert"]
        unsupported += ["cert"] if tls.cert else []  # Java's own factory presents no certificate.
    if unsupported:
        cause = f"Debezium's driver cannot heed `{unsupported[0]}` here."
        problem = Diagnostic(Code.INSECURE_CONNECTION, ("source", "tls"), cause, "Take it out.")
        raise SpecError([problem])
    return {**to_jdbc_properties(settings), **(_JAVA_TRUST if tls.ca == "system" else {})}


def take_libpq_tls(properties: Properties) -> dict[str, Any] | None:
    """For `import`: remove what `to_libpq_properties` writes, and give it as a `tls` option."""
    tls: dict[str, Any] = {
        option: properties.pop(f"database.{name}", None) for option, name in _FILES.items()
    }
    if _JAVA_TRUST.items() <= properties.items():
        tls["ca"] = "system"
        del properties["database.sslfactory"]
    taken = {ours: properties.pop(name) for ours, name in _RENAMED.items() if name in properties}
    tls["libpq"] = taken or None
    mode = str(properties.pop("database.sslmode", "prefer")).strip().lower().replace("-", "_")
    mode = "prefer" if mode == "allow" else mode
    return {"mode": mode, **tls} if mode != "prefer" or any(tls.values()) else None
