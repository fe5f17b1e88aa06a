"""The `http` sink."""

import hmac
import logging
import re
import time
from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from email.utils import mktime_tz, parsedate_tz
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self
from urllib.parse import parse_qsl, urlsplit

from pydantic import AfterValidator, ByteSize, Field, field_validator, model_validator

from rowtailor.connectors.event_ids import EventIds, to_id
from rowtailor.connectors.sink import SinkContext, SinkOptions
from rowtailor.connectors.tls import to_connection_failure, to_ssl_context
from rowtailor.diagnostics import Code, Diagnostic, Outage, RowtailorError, SpecError, missing_extra
from rowtailor.events.batch import Batch
from rowtailor.events.event import MAX_BATCH_EVENTS, Event
from rowtailor.events.protocols import Refusal, Sink
from rowtailor.formats.writer import to_lines
from rowtailor.options import Credential, Duration, OptionKind
from rowtailor.options.tls import Tls, check_without_libpq, is_loopback, plain_text_error

if TYPE_CHECKING:
    import httpx

_OWN_HEADERS = re.compile(
    "content-length|transfer-encoding|idempotency-key|webhook-(id|timestamp|signature)"
)
_LOGIN_NAMES = re.compile("authorization|cookie|token|secret|password|api-?key", re.IGNORECASE)
_HEADER_VALUE = re.compile(r"[\t -~]*")
_HEADER_FIX = "Use one line of ASCII. Encode anything else, as the receiver expects it."
_ENCODED_SECRET_PREFIX = "whsec_"
_BAD_BODY_STATUSES = (400, 413, 422)
_RETRY_STATUSES = (408, 409, 423, 425, 429)
"""409 is the answer to a retry while the first request with its key is still in progress."""
_PERMANENT_SERVER_ERRORS = (501, 505)
_LONGEST_WAIT_S = 3600
_MOST_REPLY_CHUNKS = 16
_BODY = b'{"events":[%b]}'
_PROXY_FIX = "Check HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY."


def _require_web_address(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not url.isprintable():
        raise ValueError("This is not a web address.", "Write https://host/path.")
    return url


def _require_header_name(name: str) -> str:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, flags=re.ASCII):
        raise ValueError("This is not a header's name.", "Use letters, digits and hyphens.")
    if _OWN_HEADERS.fullmatch(name.lower()):
        raise ValueError("Rowtailor sets this header itself.", "Take it out.")
    return name


HeaderName = Annotated[str, AfterValidator(_require_header_name)]


class HttpSinkOptions(SinkOptions):
    """Posts batches of events as JSON, one request at a time."""

    reads_envelopes: ClassVar[bool] = True

    type: Literal["http"]
    url: Annotated[str, AfterValidator(_require_web_address), Field(repr=False), OptionKind.URL]
    """Where to post. Redirects are not followed."""
    headers: Annotated[dict[HeaderName, str], OptionKind.CONNECTION] = Field(default={})
    """Sent with every request."""
    secret_headers: dict[HeaderName, Credential] = Field(default={})
    """The same, for values that are secrets, such as that of `Authorization`."""
    signing_secret: Credential | None = None
    """Signs each request with HMAC-SHA256, as Standard Webhooks lays down."""
    batch_size: Annotated[int, Field(ge=1, le=MAX_BATCH_EVENTS)] = 500
    """The most events in one request."""
    batch_bytes: Annotated[ByteSize, Field(gt=0)] = ByteSize(1_000_000)
    """The largest body, such as `1MB`. A larger event goes alone."""
    timeout: Duration = timedelta(seconds=30)
    """How long to wait for the connection, for sending, and for the answer."""
    tls: Annotated[Tls | None, AfterValidator(check_without_libpq)] = None

    @field_validator("headers", mode="before")
    @classmethod
    def _require_plain_values(cls, headers: Any) -> Any:
        for name, value in headers.items() if isinstance(headers, dict) else ():
            if isinstance(value, dict):
                raise ValueError(f"{name} is given as a secret.", "Move it to `secret_headers`.")
            if not _HEADER_VALUE.fullmatch(str(value)):
                raise ValueError(f"A header cannot hold the value of {name}.", _HEADER_FIX)
        return headers

    @model_validator(mode="after")
    def _require_tls_to_fit_the_url(self) -> Self:
        is_https = urlsplit(self.url).scheme == "https"
        if self.tls and (self.tls.mode == "prefer" or is_https == (self.tls.mode == "disable")):
            raise ValueError(
                "`tls` and `url` disagree on whether to encrypt.",
                "Start `url` with https:// and use a mode from `require` up, or leave `tls` out.",
            )
        if self.has_unguarded_login and not is_loopback(urlsplit(self.url).hostname or ""):
            raise plain_text_error("The sink's credentials", "Start `url` with https://.")
        return self

    @property
    def has_unguarded_login(self) -> bool:
        """Whether credentials go over plain HTTP, and the spec has not said that they may."""
        url = urlsplit(self.url)
        names = (*self.headers, *(name.replace("_", "-") for name, _ in parse_qsl(url.query)))
        has_login = self.secret_headers or url.username or url.password
        is_plain = url.scheme == "http" and self.tls is None
        return is_plain and bool(has_login or any(map(_LOGIN_NAMES.search, names)))

    def open(self, context: SinkContext) -> Sink:
        return HttpSink(self, context)


@dataclass(frozen=True, slots=True)
class _Entry:
    event: Event
    id: str
    json: bytes


class HttpSink(Sink):
    def __init__(self, options: HttpSinkOptions, context: SinkContext) -> None:
        self._client = _to_client(options)
        self._options, self._context = options, context
        # The rest of a URL may be a secret.
        self._address = urlsplit(options.url).netloc.rpartition("@")[2]
        self._signing_key = _signing_key_of(options)
        self._ids = EventIds(context)
        self._requests: deque[list[_Entry]] = deque()
        self._unfinished: Batch | None = None
        """The batch that `_requests` are the rest of."""
        logging.getLogger("httpx").addFilter(self._lacks_the_url)

    def write(self, batch: Batch) -> None:
        if not batch.records:
            return
        # After an outage, go on with the requests that are left: a rate limit may never pass all.
        if batch is not self._unfinished:
            self._requests, self._unfinished = deque(self._to_requests(batch)), batch
        while self._requests:
            status = self._post(self._requests[0])
            entries = self._requests.popleft()
            if status in _BAD_BODY_STATUSES:
                self._bisect(entries, status)
        self._unfinished = None

    def rewind(self) -> None:
        self._ids = EventIds(self._context)

    def close(self) -> None:
        self._client.close()
        logging.getLogger("httpx").removeFilter(self._lacks_the_url)

    def _lacks_the_url(self, record: logging.LogRecord) -> bool:
        """httpx logs each request's whole URL, and a custom step may well turn logging on."""
        return self._options.url not in (record.args or ())

    def _to_requests(self, batch: Batch) -> Iterator[list[_Entry]]:
        options = self._options
        lines = to_lines(batch, with_schemas=options.schemas).splitlines()
        entries: list[_Entry] = []
        room = options.batch_bytes
        size = bare_size = len(_BODY % b"") - 1  # The last entry has no comma.
        for event, line in zip(batch.events, lines, strict=True):
            id_ = self._ids.of(event)
            entry = _Entry(event, id_, b'{"id":"%b",%b' % (id_.encode(), line[1:]))
            size += len(entry.json) + 1
            if entries and (len(entries) == options.batch_size or size > room):
                yield entries
                entries, size = [], bare_size + len(entry.json) + 1
            entries.append(entry)
        yield entries

    def _bisect(self, entries: list[_Entry], status: int) -> None:
        if half := len(entries) // 2:
            self._requests.extendleft((entries[half:], entries[:half]))
            return
        self._unfinished = None
        raise Refusal(
            entries[0].event,
            f"{self._address} refused this event with status {status}.",
            "The receiver's log should say why. Mend the receiver, or shape the event to suit it.",
        )

    def _post(self, entries: list[_Entry]) -> int:
        """Give the status if it is a success or blames the body. Raise for any other."""
        import httpx

        body = _BODY % b",".join(entry.json for entry in entries)
        # The key is the body's hash: receivers refuse a known key that comes with another body.
        headers = {"Idempotency-Key": f'"{to_id(body)}"', **self._signature(entries, body)}
        request = self._client.stream("POST", self._options.url, content=body, headers=headers)
        try:
            # The status is the answer, even if the reply breaks off after it.
            with request as response, suppress(httpx.TransportError):
                # Reading a short reply to its end keeps the connection for the next request.
                deque(islice(response.iter_raw(), _MOST_REPLY_CHUNKS), maxlen=0)
        except (httpx.InvalidURL, UnicodeError):
            raise RowtailorError("The sink's `url` is not valid.", "Check its host.") from None
        except httpx.ProxyError as error:
            raise _to_proxy_failure(str(error), self._address) from None
        except httpx.HTTPError as error:
            raise to_connection_failure(error, self._address) from None
        if not response.is_success:
            self._raise_unless_bad_body(response)
        return response.status_code

    def _signature(self, entries: list[_Entry], body: bytes) -> dict[str, str]:
        if self._signing_key is None:
            return {}
        id_ = to_id("".join(entry.id for entry in entries).encode())
        now = str(int(time.time()))
        digest = hmac.digest(self._signing_key, f"{id_}.{now}.".encode() + body, "sha256")
        signature = f"v1,{b64encode(digest).decode()}"
        return {"Webhook-Id": id_, "Webhook-Timestamp": now, "Webhook-Signature": signature}

    def _raise_unless_bad_body(self, response: "httpx.Response") -> None:
        """The reply's own words are never shown: they may quote a row."""
        status, wait = response.status_code, response.headers.get("Retry-After")
        message = f"{self._address} answered with status {status}."
        if status < 400:
            fix = "Redirects are not followed, lest secrets go astray. Put the new place in `url`."
        elif (
            wait
            or status in _RETRY_STATUSES
            or (status >= 500 and status not in _PERMANENT_SERVER_ERRORS)
        ):
            raise Outage(message, retry_after_s=_parse_retry_after(wait or ""))
        elif status in _BAD_BODY_STATUSES:
            return
        elif status in (401, 403):
            fix = "Check the sink's `secret_headers` and `signing_secret`."
        elif status == 407:
            fix = _PROXY_FIX
        else:
            fix = "Check that the sink's `url` takes a POST of JSON."
        raise RowtailorError(message, fix)


def _to_client(options: HttpSinkOptions) -> "httpx.Client":
    try:
        import httpx
    except ImportError as error:
        raise missing_extra("http", "The http sink") from error

    headers, context = _headers_of(options), to_ssl_context(options.tls or Tls())
    timeout_s = options.timeout.total_seconds()
    # A login over plain HTTP is meant for this machine, so it must not go through a proxy.
    may_use_proxy = not options.has_unguarded_login
    try:
        return httpx.Client(
            headers=headers, verify=context, timeout=timeout_s, trust_env=may_use_proxy
        )
    except (ValueError, ImportError, httpx.InvalidURL):
        raise RowtailorError(
            "The http sink cannot use the proxy settings in its environment.",
            f"{_PROXY_FIX} A SOCKS proxy needs the package socksio.",
        ) from None  # Its text may quote a password.


def _to_proxy_failure(answer: str, address: str) -> RowtailorError:
    kind = RowtailorError if answer.startswith(("403", "407")) else Outage
    return kind(f"The proxy gives no way to {address}: {answer.rstrip('.')}.", _PROXY_FIX)


def _parse_retry_after(text: str) -> float:
    """Seconds or a date. Anything else leaves the wait to the runner."""
    if text.isdecimal():
        return min(float(text), _LONGEST_WAIT_S)
    try:
        date = parsedate_tz(text)
        return min(max(mktime_tz(date) - time.time(), 0), _LONGEST_WAIT_S) if date else 0
    except (ValueError, OverflowError):
        return 0


def _headers_of(options: HttpSinkOptions) -> dict[str, str]:
    headers = {"Content-Type": "application/json", "User-Agent": "rowtailor", **options.headers}
    for name, secret in options.secret_headers.items():
        path = ("sink", "secret_headers", name)
        headers[name] = secret.reveal(path).strip()
        if not _HEADER_VALUE.fullmatch(headers[name]):
            message = "A header cannot hold this secret."
            raise SpecError([Diagnostic(Code.INVALID_VALUE, path, message, _HEADER_FIX)])
    return {name.lower(): value.strip() for name, value in headers.items()}


def _signing_key_of(options: HttpSinkOptions) -> bytes | None:
    if options.signing_secret is None:
        return None
    path = ("sink", "signing_secret")
    secret = options.signing_secret.reveal(path)
    encoded = secret.removeprefix(_ENCODED_SECRET_PREFIX)
    try:
        padded = encoded + "=" * (-len(encoded) % 4)
        key = secret.encode() if encoded == secret else b64decode(padded, validate=True)
    except ValueError:
        key = b""
    if not key:
        message = f"This secret is empty, or what follows {_ENCODED_SECRET_PREFIX} is not base64."
        fix = "Copy it again from the receiver."
        raise SpecError([Diagnostic(Code.INVALID_VALUE, path, message, fix)])
    return key
