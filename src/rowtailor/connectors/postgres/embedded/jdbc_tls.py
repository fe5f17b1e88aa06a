"""The TLS settings that libpq resolves, for the JDBC driver, which reads no PG* variable."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from rowtailor.capture.checks import source_problem
from rowtailor.connectors.debezium.tls_properties import to_jdbc_properties, unsupported_by_jdbc
from rowtailor.connectors.postgres.libpq import default_settings, tls_settings, user_file
from rowtailor.diagnostics import Code, Diagnostic, RowtailorError, SpecError
from rowtailor.options.tls import Tls


def check_jdbc_tls(tls: Tls | None) -> list[Diagnostic]:
    """Errors for the settings that libpq would apply and Debezium's driver would ignore."""
    message = "Debezium's engine cannot heed `{}`, which the spec or the environment sets."
    fix = "Take it out, or use the native engine, which heeds it."
    names = unsupported_by_jdbc(_resolve(tls))
    return [source_problem(Code.INSECURE_CONNECTION, message.format(name), fix) for name in names]


@contextmanager
def jdbc_tls_properties(tls: Tls | None) -> Iterator[dict[str, str]]:
    if errors := check_jdbc_tls(tls):
        raise SpecError(errors)
    settings = _resolve(tls)
    # The file has no name, so no copy of the key is left even if the process is killed.
    with tempfile.TemporaryFile(buffering=0) as key_file:
        if "sslkey" in settings:
            key_file.write(_to_pkcs8(settings))
            key_file.seek(0)
            settings["sslkey"] = f"/dev/fd/{key_file.fileno()}"
        yield to_jdbc_properties(settings)


def _resolve(tls: Tls | None) -> dict[str, str]:
    """The settings in effect, including those that libpq infers from files in ~/.postgresql."""
    settings = {"sslmode": "prefer"} | default_settings() | tls_settings(tls)
    if settings["sslmode"] == "disable":
        others = {name: text for name, text in settings.items() if not name.startswith("ssl")}
        return others | {"sslmode": "disable"}
    root = settings.pop("sslrootcert", None) or user_file("root.crt")
    if root and os.access(root, os.F_OK):
        settings["sslrootcert"] = root
        if settings["sslmode"] == "require":
            settings["sslmode"] = "verify-ca"
        if revoked := user_file("root.crl"):
            settings.setdefault("sslcrl", revoked)
    cert = settings.pop("sslcert", None) or user_file("postgresql.crt")
    key = settings.pop("sslkey", None) or user_file("postgresql.key")
    if cert and key and os.access(cert, os.F_OK) and settings.get("sslcertmode") != "disable":
        settings |= {"sslcert": cert, "sslkey": key}
    return settings


def _to_pkcs8(settings: Mapping[str, str]) -> bytes:
    """The JDBC driver reads keys of every algorithm only as PKCS #8 in DER."""
    from cryptography.hazmat.primitives import serialization as keys

    file, passphrase = Path(settings["sslkey"]), settings.get("sslpassword", "").encode()
    try:
        key = keys.load_pem_private_key(file.read_bytes(), password=passphrase or None)
    except (OSError, TypeError, ValueError) as error:
        raise RowtailorError(
            f"Cannot read a private key from {file}.", "Give a PEM key with no passphrase."
        ) from error
    return key.private_bytes(keys.Encoding.DER, keys.PrivateFormat.PKCS8, keys.NoEncryption())
