"""Converts a spec's `tls` to an SSL context for Python's drivers, or to Java's key stores."""

import secrets
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from rowtailor.connectors.debezium.tls_properties import KeyStores
from rowtailor.diagnostics import RowtailorError
from rowtailor.options.tls import Tls


def to_ssl_context(tls: Tls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = tls.mode == "verify_full"
    with _readable(tls.ca):
        if not tls.effective_mode.startswith("verify"):
            context.verify_mode = ssl.CERT_NONE
        elif tls.ca_file:
            context.load_verify_locations(tls.ca_file)
        else:
            context.load_default_certs()
    if tls.cert:
        with _readable(f"{tls.cert} and {tls.key}"):
            context.load_cert_chain(tls.cert, tls.key, password="")
    return context


@contextmanager
def key_stores(tls: Tls | None, names: KeyStores) -> Iterator[dict[str, str]]:
    """The properties that give a connector PKCS #12 stores. The JVM must be running."""
    secret, stores = secrets.token_hex(16), {}
    if names.trust and tls and tls.effective_mode.startswith("verify"):
        system = ssl.get_default_verify_paths().cafile
        if authorities := tls.ca_file or (system and Path(system)):
            stores[names.trust] = _to_trust_store(authorities, secret)
    if names.key and tls and tls.cert and tls.key:
        stores[names.key] = _to_key_store(tls.cert, tls.key, secret)
    with ExitStack() as stack:
        properties: dict[str, str] = {}
        for name, content in stores.items():
            # The file has no name, so no copy of the key is left even if the process is killed.
            file = stack.enter_context(tempfile.TemporaryFile(buffering=0))
            file.write(content)
            properties |= {name: f"/dev/fd/{file.fileno()}", name + names.password_suffix: secret}
        yield properties


def _to_trust_store(authorities: Path, password: str) -> bytes:
    """Java trusts only the certificates that its own writer has marked."""
    import jpype

    with _readable(authorities, jpype.JException):
        pem = jpype.JClass("java.io.ByteArrayInputStream")(authorities.read_bytes())
        factory = jpype.JClass("java.security.cert.CertificateFactory").getInstance("X.509")
        certificates = factory.generateCertificates(pem)
    store = jpype.JClass("java.security.KeyStore").getInstance("PKCS12")
    store.load(None, None)
    for number, certificate in enumerate(certificates):
        store.setCertificateEntry(str(number), certificate)
    output = jpype.JClass("java.io.ByteArrayOutputStream")()
    store.store(output, password)
    return bytes(output.toByteArray())


def _to_key_store(cert: Path, key: Path, password: str) -> bytes:
    from cryptography import x509
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.serialization import pkcs12

    with _readable(f"{cert} and {key}", TypeError, ValueError):
        own, *chain = x509.load_pem_x509_certificates(cert.read_bytes())
        private: Any = serialization.load_pem_private_key(key.read_bytes(), password=None)
        lock = serialization.BestAvailableEncryption(password.encode())
        return pkcs12.serialize_key_and_certificates(b"client", private, own, chain, lock)


@contextmanager
def _readable(files: object, *errors: type[Exception]) -> Iterator[None]:
    caught: tuple[type[Exception], ...] = (OSError, *errors)
    try:
        yield
    except caught as error:
        raise RowtailorError(
            f"Cannot read {files} as PEM.",
            "Check the files of `source.tls`. A key must have no passphrase.",
        ) from error
