"""A connection URL's query string. Each parameter is applied, known to be harmless, or refused."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl

from rowtailor.diagnostics import Code
from rowtailor.options.tls import MODES, LibpqSettings


def _normalize(name: str) -> str:
    """Drivers differ in how they spell one parameter: ssl-mode, ssl_mode, sslMode."""
    return re.sub("[-_]", "", name.lower())


_FILES = {
    **dict.fromkeys(("sslrootcert", "sslca", "sslcacerts", "tlscafile"), "ca"),
    **dict.fromkeys(("sslcert", "sslcertfile"), "cert"),
    **dict.fromkeys(("sslkey", "sslkeyfile"), "key"),
}
_LIBPQ = {_normalize(name): name for name in LibpqSettings.model_fields}
_SWITCHES = ("ssl", "tls", "usessl")
# The weakest mode that satisfies each of these when it is true.
_AT_LEAST = {
    **dict.fromkeys((*_SWITCHES, "requiressl"), "require"),
    **dict.fromkeys(("sslverifycert", "verifyservercertificate"), "verify_ca"),
    **dict.fromkeys(("sslverifyidentity", "sslcheckhostname"), "verify_full"),
}
_MODE_NAMES = {
    **{mode: mode for mode in MODES},
    **dict.fromkeys(("disabled", "false", "0"), "disable"),
    **dict.fromkeys(("preferred", "allow"), "prefer"),
    "required": "require",
    "verify_identity": "verify_full",
}
# Applications often have these in a URL that they share with Rowtailor. They are ignored, because
# none affects where data goes or how securely.
_HARMLESS = {
    *("applicationname", "fallbackapplicationname", "appname", "charset", "connecttimeout"),
    *("connectionlimit", "pooltimeout", "maxpoolsize", "retrywrites", "w"),
}
# An error may name these. Any other name could be the rest of a password that holds a ?.
_WELL_KNOWN = {
    *(*_FILES, *_LIBPQ, *_AT_LEAST, *_HARMLESS, "sslmode", "user", "password", "db"),
    *("schema", "currentschema", "searchpath", "options", "host", "hostaddr", "port", "dbname"),
    *("service", "passfile", "pgbouncer", "sslpassword", "sslsni", "sslcertmode", "sslaccept"),
    *("sslcertreqs", "sslcipher", "tlsversion", "unixsocket", "authmechanism", "authsource"),
    *("tlsinsecure", "tlsallowinvalidcertificates", "tlsallowinvalidhostnames", "replicaset"),
    *("tlscertificatekeyfile", "directconnection", "readpreference", "encrypt"),
}


def parse_query(query: str, own: Mapping[str, str]) -> dict[str, Any]:
    """The options that a query sets. `own` maps a connector's extra parameters to options."""
    options = {"user": "user", "password": "password", **own}
    parts: dict[str, Any] = {}
    tls: dict[str, Any] = {}
    libpq: dict[str, str] = {}
    at_least: list[str] = []
    # Unlike a form, a connection URL does not write a space as a plus.
    pairs = parse_qsl(query.replace("+", "%2B"), keep_blank_values=True)
    for number, (written, value) in enumerate(pairs, 1):
        name, word = _normalize(written), value.lower().replace("-", "_")
        label = f"parameter {number} after the ? of `url`"
        label += f" (`{written}`)" if name in _WELL_KNOWN else ""
        if name in _HARMLESS and not re.search(r"[?;]\w+=", value):
            continue
        if name in options and (value or name == "password"):
            _set_once(parts, options[name], value)
        elif name in _FILES and value:
            _set_once(tls, _FILES[name], value)
        elif name in _LIBPQ and value:
            _set_once(libpq, _LIBPQ[name], value)
        elif name in _AT_LEAST and word in ("true", "1"):
            at_least.append(_AT_LEAST[name])
        elif name in ("sslmode", *_SWITCHES) and word in _MODE_NAMES:
            _set_once(tls, "mode", _MODE_NAMES[word])
        elif name in (*options, *_FILES, *_LIBPQ, *_AT_LEAST, *_HARMLESS, "sslmode"):
            fix = "Mend it or take it out. Put & between parameters."
            if name == "sslmode" or name in _AT_LEAST:
                fix = "Write sslmode= with one of disable, prefer, require, verify-ca, verify-full."
            raise ValueError(f"Rowtailor would not heed the value of {label}.", fix)
        else:
            heeded = ", ".join((*options, "sslmode", "sslrootcert", "sslcert", "sslkey"))
            fix = f"Take it out. Rowtailor heeds {heeded} and those in docs/connections.md."
            raise ValueError(f"Rowtailor would not heed {label}.", fix)
    if tls or libpq or at_least:
        parts["tls"] = _to_tls(tls, libpq, at_least)
    return parts


def _set_once(parts: dict[str, Any], option: str, value: str) -> None:
    if parts.setdefault(option, value) != value:
        raise ValueError(f"`url` gives two different values for `{option}`.", "Keep one of them.")


def _to_tls(tls: dict[str, Any], libpq: dict[str, str], at_least: list[str]) -> dict[str, Any]:
    if tls.get("ca") == "system":  # libpq requires verify_full with the system's authorities.
        at_least = [*at_least, "verify_full"]
    weakest = max(at_least, key=MODES.index, default="disable")
    if "mode" in tls:
        mode = tls["mode"]
    elif weakest == "verify_ca":
        mode = weakest
    elif tls or at_least:
        mode = "verify_full"
    else:
        mode = "prefer"
    if MODES.index(mode) < MODES.index(weakest):
        raise ValueError(
            f"`url` sets the mode `{mode}`, and has a parameter that needs at least `{weakest}`.",
            "Choose the stronger mode, or take that parameter out.",
            Code.INSECURE_CONNECTION,
        )
    return {"mode": mode, **tls} | ({"libpq": libpq} if libpq else {})
