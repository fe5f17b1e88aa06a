"""Connects to MongoDB for queries, and explains the driver's errors."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from pymongo import MongoClient, uri_parser
from pymongo.errors import ConfigurationError, ConnectionFailure, OperationFailure, PyMongoError

from rowtailor.capture.checks import to_connect_error
from rowtailor.connectors.debezium.tls import to_ssl_context
from rowtailor.connectors.mongodb.options import Members, MongoDbOptions
from rowtailor.diagnostics import Outage, RowtailorError

Client = MongoClient[dict[str, Any]]

UNAUTHORIZED = 13
CANNOT_RESUME = (280, 286)
"""ChangeStreamFatalError and ChangeStreamHistoryLost."""
_AUTHENTICATION_FAILED = 18
_NOT_READY = (
    *(6, 7, 89, 134, 262, 9001),  # What the driver retries once: a shard or a majority is away.
    *(94, 133),  # NotYetInitialized, and no member of a shard to read from.
    *(43, 175, 237, 11601),  # A cursor or a command was killed.
    *(136, 286),  # The oplog has overtaken a stream. The next check says what follows from that.
)
_TIMEOUT_MS = 5000
_SILENCE_MS = 40_000
_MISTAKES = re.compile(
    r"CERTIFICATE_VERIFY_FAILED|_ALERT_|WRONG_VERSION_NUMBER|available for replica set name"
    r"|configured to connect to a replica set named"
)
"""The driver reports a disagreement about TLS or the replica set as if no server were up."""


@contextmanager
def connect(
    options: MongoDbOptions, *, may_be_away: bool = False
) -> Iterator[tuple[Client, Members]]:
    server, is_up = f"MongoDB at {options.address}", False
    members = _look_up(options, may_be_away=may_be_away) if options.srv else options.members
    try:
        with closing(_to_client(options, members)) as client:
            client.admin.command("ping")
            is_up = True
            yield client, members
    except PyMongoError as error:
        code = error.code if isinstance(error, OperationFailure) else None
        if code == _AUTHENTICATION_FAILED:
            fix = "Check `source.user`, `source.password` and `source.auth_source`."
            raise RowtailorError(f"Cannot connect to {server}: {_cause(error)}.", fix) from error
        if not is_transient(error):
            fix = "Check `source.user`, and that it has the role `read` on the captured databases."
            raise RowtailorError(f"{server} refused: {_cause(error)}.", fix) from error
        if is_up:
            raise Outage(f"Lost the connection to {server}: {_cause(error)}.") from error
        message = f"Cannot connect to {server}: {_cause(error)}."
        if may_be_away and not _MISTAKES.search(str(error)):
            raise Outage(message) from error
        fix = (
            "Check `host`, `port`, `tls` and `replica_set` under `source`, and that it is running."
        )
        raise RowtailorError(message, fix) from error


def is_transient(error: PyMongoError) -> bool:
    return isinstance(error, ConnectionFailure) or getattr(error, "code", None) in _NOT_READY


def _look_up(options: MongoDbOptions, *, may_be_away: bool) -> Members:
    """Both drivers are given the answer, so that they cannot come to different servers."""
    try:
        found = uri_parser.parse_uri(options.connection_string, connect_timeout=_TIMEOUT_MS / 1000)
    except ConfigurationError as error:
        fix = (
            None if may_be_away else "Check `source.host`, and the SRV records that it has in DNS."
        )
        server = f"MongoDB at {options.address}"
        raise to_connect_error(server, _cause(error), fix, may_be_away=may_be_away) from error
    in_dns = {name.lower(): value for name, value in found["options"].items()}
    written = options.auth_source if "auth_source" in options.model_fields_set else None
    auth_source = written or in_dns.get("authsource", options.auth_source)
    return Members(sorted(found["nodelist"]), in_dns.get("replicaset"), auth_source, False)


def _to_client(options: MongoDbOptions, members: Members) -> Client:
    settings: dict[str, Any] = {"appname": "rowtailor", "socketTimeoutMS": _SILENCE_MS}
    settings["datetime_conversion"] = "DATETIME_AUTO"
    if options.user:
        password = options.password.reveal(("source", "password")) if options.password else ""
        settings |= {"username": options.user, "password": password}
        settings["authSource"] = members.auth_source
    # The driver wants the certificate and its key in one file, which it reads at once.
    with tempfile.TemporaryFile(buffering=0) as identity:
        if (tls := options.tls) and tls.mode != "disable":
            to_ssl_context(tls)  # For its message about a file that cannot be read.
            settings |= {"tls": True, "tlsAllowInvalidHostnames": tls.mode == "verify_ca"}
            if tls.ca_file:
                settings["tlsCAFile"] = str(tls.ca_file)
            if tls.cert and tls.key:
                identity.write(tls.cert.read_bytes() + b"\n" + tls.key.read_bytes())
                settings["tlsCertificateKeyFile"] = f"/dev/fd/{identity.fileno()}"
        return MongoClient(
            members.to_connection_string(), serverSelectionTimeoutMS=_TIMEOUT_MS, **settings
        )


def _cause(error: PyMongoError) -> str:
    text = str(error)
    for tail in (", full error:", " (configured timeouts:", ", Timeout:", " to execute command"):
        text = text.partition(tail)[0]
    return re.sub(r"^\S+:\d+: (\[Errno \d+\] )?", "", text).rstrip(".")
