"""What a source and a mirror in PostgreSQL share: how to connect, and what a refusal means."""

import os
import re
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rowtailor.options.tls import Tls

TIMEOUTS = (
    *("statement_timeout", "transaction_timeout"),
    *("idle_session_timeout", "idle_in_transaction_session_timeout"),
)
"""We turn these off, because work that they cancel would be retried for ever."""

_WEAKEST_FIRST = {
    "sslmode": ("disable", "allow", "prefer", "require", "verify-ca", "verify-full"),
    "channel_binding": ("disable", "prefer", "require"),
    "gssencmode": ("disable", "prefer", "require"),
    "ssl_min_protocol_version": ("tlsv1", "tlsv1.1", "tlsv1.2", "tlsv1.3"),
}
_SECURITY_SETTINGS = (
    "channel_binding",
    "require_auth",
    "sslcrl",
    "sslcrldir",
    "ssl_min_protocol_version",
)
_SETTINGS_FIX = "Check `{0}.tls`, and the PG* variables in the environment."

# libpq gives no SQLSTATE for a refused connection, so we match its text. The first match wins.
_PERMANENT_FAILURES = {
    "root certificate file": "Name the authority's file as `ca` in `{0}.tls`, or in PGSSLROOTCERT.",
    "certificate": "Check `{0}.tls`: its `ca` must have signed a certificate for this host.",
    "channel binding": "The server needs TLS and a SCRAM password for that. " + _SETTINGS_FIX,
    "authentication method requirement": "Check `require_auth` in the URL, or PGREQUIREAUTH.",
    "private key": "Check `{0}.tls.key`, and that only its owner can read it.",
    "password": "Check `{0}.user` and `{0}.password`.",
    "pg_hba.conf": "Allow this host and user in the server's pg_hba.conf, or check `{0}.tls`.",
    "does not exist": "Check `{0}.database` and `{0}.user`.",
    "not permitted to log in": "Run: ALTER ROLE ... LOGIN;",
    "permission denied": "Run: GRANT CONNECT ON DATABASE ... TO ...;",
    "does not support SSL": "Turn `ssl` on in the server, or change `{0}.tls.mode` or PGSSLMODE.",
    "service file": "Check PGSERVICE and PGSERVICEFILE.",
    "definition of service": "Check PGSERVICE and PGSERVICEFILE.",
    # libpq's messages for an invalid setting, or an invalid combination of settings.
    **dict.fromkeys(("is bad: invalid ", "weak sslmode", "protocol version"), _SETTINGS_FIX),
    **dict.fromkeys(("gssencmode", "require_auth"), _SETTINGS_FIX),
}


def to_parameters(tls: Tls | None) -> dict[str, Any]:
    """The arguments of `psycopg.connect`, except the login. `tls` is None if the spec has none."""
    return {
        "autocommit": True,
        "client_encoding": "UTF8",
        "connect_timeout": 10,
        # With these, a server that disappears without closing the socket is noticed in a minute.
        "keepalives_idle": 30,
        "tcp_user_timeout": 60_000,
        **tls_settings(tls),
    }


def default_settings() -> dict[str, str]:
    """What the service file and the PG* variables change in libpq's defaults."""
    from psycopg import pq

    defaults = pq.Conninfo.get_defaults()
    return {
        each.keyword.decode(): os.fsdecode(each.val)
        for each in defaults
        if each.val and each.val != each.compiled
    }


def tls_settings(tls: Tls | None) -> dict[str, str]:
    """The settings to pass to libpq. For all others, it goes by its environment."""
    defaults, settings = default_settings(), written_settings(tls) if tls else {}
    # Where the spec and the environment differ, the stricter wins, unless the spec disables TLS.
    if tls and tls.mode != "disable":
        for name, order in _WEAKEST_FIRST.items():
            # A value that libpq does not know is left for libpq to refuse.
            ours, theirs = settings.get(name), defaults.get(name)
            if ours and theirs and theirs.lower() not in order[: order.index(ours.lower())]:
                settings[name] = theirs
    mode, root = map((defaults | settings).get, ("sslmode", "sslrootcert"))
    if tls and tls.ca == "system":
        wants_system = True
    elif tls and root is None:
        wants_system = mode == "verify-full" and not user_file("root.crt")
    else:
        wants_system = mode == "verify-full" and root == "system"
    if wants_system:
        # The OpenSSL in psycopg's wheel looks for the system's certificates in its build machine's
        # folder, so we pass the real file.
        settings["sslmode"] = str(mode)
        settings["sslrootcert"] = ssl.get_default_verify_paths().cafile or "system"
    return settings


def written_settings(tls: Tls) -> dict[str, str]:
    """A spec's `tls` in libpq's words."""
    files = {"sslrootcert": tls.ca, "sslcert": tls.cert, "sslkey": tls.key}
    return {
        "sslmode": tls.effective_mode.replace("_", "-"),
        **{name: str(path) for name, path in files.items() if path},
        **(tls.libpq.to_texts() if tls.libpq else {}),
    }


def to_explicit_tls(tls: Tls | None) -> dict[str, Any]:
    """A `tls` option that spells out what the PG* variables require now, for use without them."""
    defaults = default_settings()
    written = tls.model_dump(mode="json", exclude_none=True) if tls else {}
    settings = defaults | tls_settings(tls)
    mode = settings.get("sslmode", "prefer").replace("allow", "prefer")
    if mode == "disable":
        return written
    root, files = defaults.get("sslrootcert"), {}
    if root == "system":
        files["ca"] = root
    elif root and Path(root).exists():
        files["ca"] = str(Path(root).absolute())
    if "sslcert" in defaults and "sslkey" in defaults:
        files |= {name: str(Path(defaults[f"ssl{name}"]).absolute()) for name in ("cert", "key")}
    libpq = {name: settings[name] for name in _SECURITY_SETTINGS if name in settings}
    libpq |= {n: str(Path(libpq[n]).absolute()) for n in ("sslcrl", "sslcrldir") if n in libpq}
    if version := libpq.get("ssl_min_protocol_version"):  # libpq takes it in any letter case.
        libpq["ssl_min_protocol_version"] = f"TLSv{version[4:]}"
    if mode == "prefer" and not (written or files or libpq):
        return {}
    explicit = {"mode": mode} | files | written | {"mode": mode.replace("-", "_")}
    return explicit | ({"libpq": written.get("libpq", {}) | libpq} if libpq else {})


def user_file(name: str) -> str | None:
    """The file that libpq uses where no setting names one, if it exists."""
    # Unlike pathlib, these do not fail for a user who has no home folder, or cannot enter it.
    path = os.path.expanduser(f"~/.postgresql/{name}")  # noqa: PTH111
    return path if os.access(path, os.F_OK) else None


def to_set_query(settings: Mapping[str, str]) -> bytes:
    """A query that applies these settings to the session, skipping any that the server lacks."""
    pairs = ", ".join(f"('{name}', '{text}')" for name, text in settings.items())
    return (
        "SELECT set_config(name, wanted, false)"
        f" FROM (VALUES {pairs}) AS ours (name, wanted) WHERE current_setting(name, true) <> wanted"
    ).encode()


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")


def explain_refusal(error: Exception, section: str) -> tuple[str, str | None]:
    """Why a connection failed, and the fix in this section of the spec, or None to retry."""
    cause = re.sub(r".*(port \d+|connection) failed: ", "", first_line(error)).removeprefix(
        "connection is bad:"
    )
    cause = cause.removeprefix("FATAL:").strip()
    fixes = (
        fix.format(section) for words, fix in _PERMANENT_FAILURES.items() if words in str(error)
    )
    return cause, next(fixes, None)
