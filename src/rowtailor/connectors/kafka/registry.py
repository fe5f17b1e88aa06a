"""A schema registry: its schemas by id, and the versions of its subjects."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlsplit

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient, SchemaRegistryError

from rowtailor.connectors.tls import to_connection_failure, to_ssl_context
from rowtailor.diagnostics import EventError, Outage, RowtailorError
from rowtailor.formats.avro.schemas import AvroSchema
from rowtailor.options.tls import Tls

T = TypeVar("T")

_NOT_FOUND = (40401, 40402, 40403)
"""No such subject, version or schema. A bare 404 comes from a server that is no registry."""
_INCOMPATIBLE = 409
_RETRY_STATUSES = (408, 425, 429)
_CHECK_URL = "Check the registry's `url`. For Apicurio it ends with /apis/ccompat/v7."


class _Incompatible(RowtailorError):
    pass


class Registry:
    def __init__(self, url: str, login: str | None, tls: Tls | None, timeout_s: float) -> None:
        self._address = urlsplit(url).netloc
        self._name = f"the registry at {self._address}"
        # The runner retries, and says so while it does.
        settings: dict[str, Any] = {"url": url, "timeout": timeout_s, "max.retries": 0}
        if login:
            settings["basic.auth.user.info"] = login
        # The client's settings cannot express `verify_ca`, nor the system's authorities. So it
        # loads none, and its session is replaced before any request.
        self._client = SchemaRegistryClient(settings | {"ssl.ca.location": False})
        rest = self._client._rest_client
        rest.session.close()
        is_https = url.startswith("https")
        verify = to_ssl_context(tls or Tls(), "the registry's") if is_https else rest.verify
        # A login over plain HTTP is meant for this network, so it must not go through a proxy.
        rest.session = type(rest.session)(
            verify=verify, auth=rest.auth, timeout=timeout_s, trust_env=is_https or not login
        )

    def close(self) -> None:
        self._client.close()

    def schema(self, schema_id: int) -> AvroSchema:
        found = self._ask(f"read schema {schema_id}", lambda: self._client.get_schema(schema_id))
        if found is None:
            raise EventError(
                f"It names schema {schema_id}, which {self._name} does not have.",
                "Check that `registry` is the one that its producer uses.",
            )
        if (schema := _parse(found)) is None:
            raise EventError(
                f"Its schema is {found.schema_type}, which Rowtailor does not read.",
                "Have the connector write Avro or JSON.",
            )
        return schema

    def find(self, subject: str, schema: AvroSchema) -> int | None:
        """The id of this very schema, if the subject has it."""
        wanted = _to_request(schema)
        found = self._ask(f"read {subject}", lambda: self._client.lookup_schema(subject, wanted))
        return found.schema_id if found else None

    def versions(self, subject: str) -> Iterator[tuple[int, AvroSchema]]:
        """The id and the schema of each Avro version, newest first."""
        attempt = f"read {subject}"
        numbers = self._ask(attempt, lambda: self._client.get_versions(subject)) or ()
        for number in sorted(numbers, reverse=True):
            found = self._ask(attempt, partial(self._client.get_version, subject, number))
            if found and found.schema_id is not None and (schema := _parse(found.schema)):
                yield found.schema_id, schema

    def accepts(self, subject: str, schema: AvroSchema) -> bool:
        """Whether the subject's compatibility level allows this as its next version."""
        test = partial(self._client.test_compatibility_all_versions, subject, _to_request(schema))
        return self._ask(f"check a schema for {subject}", test) is not False

    def register(self, subject: str, schema: AvroSchema) -> int | None:
        """The schema's id, or None if it is incompatible."""
        register = partial(self._client.register_schema, subject, _to_request(schema))
        try:
            return self._ask(f"register a schema for {subject}", register)
        except _Incompatible:
            return None

    def _ask(self, attempt: str, request: Callable[[], T]) -> T | None:
        """None where the registry does not have what was asked for."""
        cannot = f"Cannot {attempt} in {self._name}"
        try:
            return request()
        except SchemaRegistryError as error:
            if error.error_code in _NOT_FOUND:
                return None
            raise _to_failure(error, cannot) from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise RowtailorError(f"{cannot}: its answer is not a registry's.", _CHECK_URL) from None
        except Exception as error:
            # Its HTTP library differs between the client's versions, and so do these classes.
            if "HTTPError" not in (base.__name__ for base in type(error).__mro__):
                raise
            failure = to_connection_failure(error, self._address, "the registry's")
            raise type(failure)(f"{cannot}. {failure.message}", failure.fix) from None


def _to_failure(error: SchemaRegistryError, cannot: str) -> RowtailorError:
    """A reply may quote the request, so only the registry's own verdict on a schema is quoted."""
    status = error.http_status_code
    message = f"{cannot}: it answers with status {status}."
    if status >= 500 or status in _RETRY_STATUSES:
        return Outage(message, "Check that the registry is up.")
    if status == _INCOMPATIBLE:
        return _Incompatible(message)
    if status in (401, 403):
        fix = "Check the registry's `user` and `password`, and that user's rights on the subject."
        return RowtailorError(message, fix)
    if status == 422:
        verdict = str(error.error_message)[-300:].rstrip(".")
        return RowtailorError(f"{cannot}: {verdict}.", "Check the subject's mode and its rules.")
    return RowtailorError(message, _CHECK_URL)


def _to_request(schema: AvroSchema) -> Schema:
    return Schema(json.dumps(schema, separators=(",", ":")), "AVRO")


def _parse(schema: Schema) -> AvroSchema | None:
    return json.loads(schema.schema_str or "") if schema.schema_type in ("AVRO", None) else None
