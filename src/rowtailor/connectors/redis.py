"""The `redis` sink."""

import logging
import re
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, ModelWrapValidatorHandler, field_validator, model_validator

from rowtailor.connectors.sink import Delivery, SinkContext, SinkOptions
from rowtailor.connectors.tls import to_connection_failure, to_ssl_context
from rowtailor.diagnostics import Code, Diagnostic, Outage, RowtailorError, missing_extra
from rowtailor.events.batch import Batch
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.protocols import Sink
from rowtailor.formats.writer import to_line_objects
from rowtailor.options import ConnectionName, Credential, DataName, Duration, Name, OptionKind, Port
from rowtailor.options.tls import Tls, is_loopback, plain_text_error
from rowtailor.options.urls import UrlOptions

if TYPE_CHECKING:
    import redis

log = logging.getLogger(__name__)

_TRANSIENT_ERRORS = {
    "OOM": "is out of memory",
    "READONLY": "is a replica",
    "LOADING": "is loading its data",
    "MISCONF": "cannot write to its disk",
    "BUSY": "is busy with a script",
    "NOREPLICAS": "has too few replicas",
    "MASTERDOWN": "has lost its primary",
}
_LOGIN_FIX = "Check the sink's `user` and `password`."
_CLUSTER = ("is part of a cluster", "Use a server that is not in cluster mode.")
_PERMANENT_ERRORS = {
    "NOAUTH": ("refused the login", _LOGIN_FIX),
    "DENIED": ("is in protected mode", "Give the server a password, and the sink too."),
    "NOPERM": ("forbids the write", "Allow the user MULTI, XADD and EXEC on the streams' keys."),
    "WRONGTYPE": ("has a key of a stream's name that is no stream", "Rename or delete that key."),
    "MOVED": _CLUSTER,
    "CROSSSLOT": _CLUSTER,
    "CLUSTERDOWN": _CLUSTER,
}
_OTHER_ERROR = ("refused the write", f"{_LOGIN_FIX[:-1]}, and that `database` exists.")
# Other words in braces are left alone, since Redis keys have them as hash tags.
_PLACEHOLDER = re.compile(
    r"\{\{.*\}\}|\$\{.*\}|\{\s*(source\.)?(table|destination|topic|schema|collection|db|database|op)"
    r"(_?name)?\s*\}",
    re.IGNORECASE,
)


class RedisSinkOptions(SinkOptions, UrlOptions):
    """Adds each event to a Redis stream."""

    url_schemes: ClassVar[tuple[str, ...]] = ("redis", "rediss")
    url_parameters: ClassVar[Mapping[str, str]] = {"db": "database"}

    type: Literal["redis"]
    host: Annotated[Name, OptionKind.HOST] = "localhost"
    port: Port = 6379
    database: Annotated[int, Field(ge=0), OptionKind.CONNECTION] = 0
    user: ConnectionName | None = None
    password: Credential | None = None
    tls: Tls | None = None
    stream: DataName | None = None
    """One stream for all events. By default each destination is a stream."""
    max_length: Annotated[int, Field(ge=1)] | None = None
    """Trim each stream to about this many entries, whether or not they have been read."""
    timeout: Duration = timedelta(seconds=30)
    """How long to wait for the connection, and for an answer."""

    @field_validator("stream")
    @classmethod
    def _refuse_a_placeholder(cls, stream: str | None) -> str | None:
        if found := _PLACEHOLDER.search(stream or ""):
            raise ValueError(
                f'Nothing is filled in for "{found[0]}": every event would go to one stream.',
                "Take `stream` out to give each table a stream of its own, or give a plain name.",
            )
        return stream

    @field_validator("tls")
    @classmethod
    def _require_a_decision(cls, tls: Tls | None) -> Tls | None:
        if tls and tls.mode == "prefer":
            raise ValueError("A Redis port has TLS or has not.", "Choose another `mode`.")
        return tls

    @model_validator(mode="wrap")
    @classmethod
    def _settle_tls(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        options = handler(data)
        url = data.get("url") if isinstance(data, dict) else None
        if isinstance(url, str) and "rediss" in url.partition("://")[0].lower():
            if options.tls and options.tls.mode == "disable":
                cause = "rediss:// asks for TLS, and the mode `disable` turns it off."
                raise ValueError(cause, "Keep one of the two.", Code.INSECURE_CONNECTION)
            return options.model_copy(update={"tls": options.tls or Tls()})
        if options.password and options.tls is None and not is_loopback(options.host):
            raise plain_text_error("The password", "Use rediss://, or `tls: {mode: verify_full}`.")
        return options

    def open(self, context: SinkContext) -> Sink:
        return RedisSink(self.with_url_read(("sink",)))

    def inspect(self, context: SinkContext, deliveries: Sequence[Delivery]) -> list[Diagnostic]:
        with suppress(RowtailorError), closing(RedisSink(self.with_url_read(("sink",)))) as sink:
            return [Diagnostic(Code.SINK_NOTE, ("sink",), *risk) for risk in sink.find_risks()]
        return []


class RedisSink(Sink):
    def __init__(self, options: RedisSinkOptions) -> None:
        self._options = options
        self._address = f"Redis at {options.host}:{options.port}"
        self._trimming = ("MAXLEN", "~", options.max_length) if options.max_length else ()
        self._client = _to_client(options)
        self._has_warned = False

    def find_risks(self) -> Iterator[tuple[str, str]]:
        """The settings under which the server loses entries. Some servers do not tell theirs."""
        import redis

        settings: Any = {}
        with suppress(redis.RedisError, UnicodeError):
            settings = self._client.config_get("append*") | self._client.config_get("maxmemory*")
        if settings.get("appendonly") == "no" or settings.get("appendfsync", "always") != "always":
            message = (
                f"{self._address} answers before an entry is on its disk, so a crash loses some."
            )
            yield message, "Set `appendonly yes` and `appendfsync always`."
        is_limited = settings.get("maxmemory", "0") != "0"
        if is_limited and settings.get("maxmemory-policy", "").startswith("allkeys"):
            message = f"{self._address} deletes whole streams when its memory is full."
            yield message, "Set `maxmemory-policy noeviction`."

    def ping(self) -> None:
        """Connect and log in."""
        import redis

        try:
            # A user who may only add entries has logged in by the time that PING is refused.
            with suppress(redis.exceptions.NoPermissionError):
                self._client.ping()
        except UnicodeError:
            raise RowtailorError("The sink's `host` is not valid.", "Check its dots.") from None
        except redis.RedisError as error:
            raise self._explain(error) from None

    def write(self, batch: Batch) -> None:
        import redis

        # One transaction, so that a server which fills up takes none of the batch, not some.
        transaction: Any = self._client.pipeline(transaction=True)
        for line in to_line_objects(batch, with_schemas=self._options.schemas):
            fields: list[str | bytes] = ["destination", line.destination]
            fields += "key", ENCODER.encode(line.key), "value", ENCODER.encode(line.value)
            if line.headers:
                fields += "headers", ENCODER.encode(line.headers)
            stream = self._options.stream or line.destination
            transaction.execute_command("XADD", stream, *self._trimming, "*", *fields)
        try:
            transaction.execute()
        except UnicodeError:
            raise RowtailorError("The sink's `host` is not valid.", "Check its dots.") from None
        except redis.RedisError as error:
            self.close()  # After a failover, only a new connection finds the new primary.
            raise self._explain(error) from None  # Its text quotes the command, and so a row.
        if batch.records and not self._has_warned:
            self._has_warned = True
            for risk in self.find_risks():
                log.warning("%s %s", *risk)

    def close(self) -> None:
        self._client.connection_pool.disconnect()

    def _explain(self, error: "redis.RedisError") -> RowtailorError:
        import redis

        code = _code_of(error)
        if code in _TRANSIENT_ERRORS:
            return Outage(f"{self._address} {_TRANSIENT_ERRORS[code]} ({code}).")
        if isinstance(error, redis.InvalidResponse):
            return RowtailorError(f"{self._address} answers as no Redis does.", "Check its `port`.")
        if not code and isinstance(error, redis.ConnectionError | redis.TimeoutError):
            return to_connection_failure(error, self._address)
        cause, fix = _PERMANENT_ERRORS.get(code, _OTHER_ERROR)
        return RowtailorError(f"{self._address} {cause}.", fix)


def _code_of(error: "redis.RedisError") -> str:
    """The first word of the server's error. The driver drops it where it has a class for it."""
    from redis import exceptions

    classes = {
        exceptions.OutOfMemoryError: "OOM",
        exceptions.ReadOnlyError: "READONLY",
        exceptions.BusyLoadingError: "LOADING",
        exceptions.MasterDownError: "MASTERDOWN",
        exceptions.AuthenticationError: "NOAUTH",
        exceptions.NoPermissionError: "NOPERM",
        exceptions.MovedError: "MOVED",
        exceptions.ClusterCrossSlotError: "CROSSSLOT",
        exceptions.ClusterDownError: "CLUSTERDOWN",
    }
    # EXEC uses the second wording, for an error that began after the last XADD was queued.
    reply = re.split("caused error: |discarded because of: ", str(error))[-1]
    word = re.match(r"[A-Z]+(?= )", reply)
    is_reply = word and isinstance(error, exceptions.ResponseError)
    return classes.get(type(error)) or (word[0] if word and is_reply else "")


def _to_client(options: RedisSinkOptions) -> "redis.Redis":
    try:
        import redis
    except ImportError as error:
        raise missing_extra("redis", "The redis sink") from error

    tls = options.tls
    context = to_ssl_context(tls) if tls and tls.mode != "disable" else None

    class Connection(redis.Connection):
        """The driver's own TLS would trust the system's authorities beside `ca`."""

        def _connect(self) -> socket.socket:
            plain: socket.socket = super()._connect()  # type: ignore[no-untyped-call]
            return context.wrap_socket(plain, server_hostname=options.host) if context else plain

    pool = redis.ConnectionPool(
        connection_class=Connection,
        host=options.host,
        port=options.port,
        db=options.database,
        username=options.user,
        password=options.password and options.password.reveal(("sink", "password")),
        socket_timeout=options.timeout.total_seconds(),
        socket_connect_timeout=options.timeout.total_seconds(),
    )
    return redis.Redis(connection_pool=pool)
