"""A dead letter: an event as the source sent it, less what `columns` hides, and why it failed."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import lru_cache
from hashlib import sha256
from typing import Any, Literal, NamedTuple
from uuid import uuid4

import msgspec

from rowtailor.diagnostics import EventError, RowtailorError
from rowtailor.events.event import NEW_KEY_HEADER, OLD_KEY_HEADER, TRUNCATE, Event, Json, Row
from rowtailor.events.jsontext import ENCODER, json_decoder, parse_json
from rowtailor.events.table import TableSchema, is_glob_match
from rowtailor.plan import Shaper, StepFailure
from rowtailor.plan.compile import compile_plan
from rowtailor.plan.plan import Plan
from rowtailor.sources.schema_file import parse_schema_file, to_schema_file
from rowtailor.spec import Spec
from rowtailor.steps.columns import Columns, split_column_name
from rowtailor.steps.values import Values

LETTER_VERSION = 1

Cause = Literal["unreadable", "step", "sink"]
State = Literal["waiting", "queued", "superseded"]
"""`queued` is waiting with a replay asked for. A `superseded` letter's row has changed since."""

# They say when the connector saw the change, so they differ when it is sent again.
_SENDING_TIMES = ("ts_ms", "ts_us", "ts_ns")


class StoredEvent(msgspec.Struct, frozen=True):
    destination: str
    op: str
    key: Json
    value: Row | None
    headers: Row | None
    masked: tuple[str, ...]
    """The columns that already hold their masks."""
    schema: str
    """A schema file with the event's table."""


class DeadLetter(msgspec.Struct, frozen=True, kw_only=True):
    version: int = LETTER_VERSION
    id: str
    number: int
    """Its event's turn among those that the pipeline has read."""
    at: datetime
    state: State = "waiting"
    cause: Cause
    reason: str
    fix: str
    table: str = ""
    place: str | None = None
    event: StoredEvent | None = None
    record: bytes | None = None
    """What could not be read. It is withheld, as an event may be, where `columns` cannot apply."""


class _Version(msgspec.Struct):
    version: int


_parse_letter = json_decoder(DeadLetter).decode


def parse_letter(content: bytes) -> DeadLetter:
    try:
        if (version := msgspec.json.decode(content, type=_Version).version) > LETTER_VERSION:
            message = f"A dead letter has format {version}, from a newer Rowtailor."
            raise RowtailorError(message, "Upgrade Rowtailor.")
        letter: DeadLetter = _parse_letter(content)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise RowtailorError(
            "Something that is no dead letter is stored among the dead letters.",
            "Give them a file or topic that nothing else writes to.",
        ) from error
    return letter


class Origin(NamedTuple):
    """An event as the source gave it."""

    number: int
    event: Event
    content: bytes
    """Its key, value and headers, since steps change those in place."""


def to_origin(number: int, event: Event) -> Origin:
    return Origin(number, event, ENCODER.encode((event.key, event.value, event.headers)))


class Clerk:
    """Makes letters of events, and events of letters, as one spec says."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._cover_of = lru_cache(maxsize=1024)(self._make_cover)
        self._shapers_of = lru_cache(maxsize=1024)(self._make_shapers)

    def of_record(self, number: int, place: str, content: bytes, error: EventError) -> DeadLetter:
        record = None if self._spec.columns.table_patterns else content
        parts = {"number": number, "place": place, "record": record}
        return _letter((place, record), "unreadable", error, **parts)

    def of_event(self, origin: Origin, cause: Cause, error: EventError) -> DeadLetter:
        number, event, content = origin
        key, value, headers = parse_json(content)
        stored = self._covered(Event(event.destination, key, value, headers, event.op, event.table))
        table = event.table.name or event.destination
        parts = {"number": number, "table": table, "place": event.place, "event": stored}
        return _letter(_identity_of(stored, event.place), cause, error, **parts)

    def reshape(self, stored: StoredEvent) -> list[Event]:
        table, shaper, _ = self._shapers_of(stored.schema, stored.masked)
        shaped: list[Event] = []
        shaper.shape([_to_event(stored, table)], shaped.append)
        return shaped

    def keys_of(self, stored: StoredEvent) -> list[Json] | None:
        """The keys under which it would be delivered. None if it may touch any row."""
        table, _, key_plan = self._shapers_of(stored.schema, stored.masked)
        event = _to_event(stored, table)
        if event.op == TRUNCATE:
            return None
        if table.shape == "message":
            return []
        # Whatever is wrong with the other columns must not stop the plan.
        names = {*(key_plan.context.key_columns or ()), *(table.key.fields if table.key else ())}
        for image in _images_of(event):
            for name in image.keys() - names:
                del image[name]
        keyed: list[Event] = []
        try:
            key_plan.run([event], keyed.append)
        except StepFailure:
            return None
        return [key for key in (stored.key, *(each.key for each in keyed)) if key is not None]

    def _covered(self, event: Event) -> StoredEvent | None:
        plan, masked, schema = self._cover_of(event.table)
        if plan is not None:
            covered: list[Event] = []
            try:
                plan.run([event], covered.append)
            except StepFailure:
                return None
            (event,) = covered
            _exclude_from_keys(event, self._spec.columns)
        return StoredEvent(
            event.destination, event.op, event.key, event.value, event.headers, masked, schema
        )

    def _make_cover(self, table: TableSchema) -> tuple[Plan | None, tuple[str, ...], str]:
        if table.shape == "message" or not self._spec.columns.reads_rows(table):
            return None, (), _to_schema_text(table)
        bare = self._spec.model_copy(update={"values": Values(), "keys": {}, "transforms": []})
        plan = compile_plan(bare, table)
        masked = tuple(name for name, each in plan.steps[-1].columns.items() if each.is_masked)
        return plan, masked, _to_schema_text(plan.output)

    def _make_shapers(
        self, schema: str, masked: tuple[str, ...]
    ) -> tuple[TableSchema, Shaper, Plan]:
        (table,) = parse_schema_file(schema.encode(), self._spec.name)
        columns = _still_to_cover(self._spec.columns, table, masked)
        spec = self._spec.model_copy(update={"columns": columns})
        return (
            table,
            Shaper(spec, watches_hiding=False),
            compile_plan(spec.model_copy(update={"transforms": []}), table),
        )


def _letter(identity: object, cause: Cause, error: EventError, **parts: Any) -> DeadLetter:
    """An event that comes again after a crash gets the same id, and replaces its letter."""
    identifier, now = sha256(ENCODER.encode(identity)).hexdigest()[:16], datetime.now(UTC)
    return DeadLetter(
        id=identifier, at=now, cause=cause, reason=error.message, fix=error.fix, **parts
    )


def _identity_of(stored: StoredEvent | None, place: str | None) -> object:
    if stored is None or (stored.key is None and place is None):
        return place or uuid4()  # Equal rows of a keyless table are different events.
    value = {n: cell for n, cell in (stored.value or {}).items() if n not in _SENDING_TIMES}
    return place, stored.destination, stored.op, stored.key, value


def _to_schema_text(table: TableSchema) -> str:
    return msgspec.json.format(to_schema_file([table]).decode(), indent=-1)


def _to_event(stored: StoredEvent, table: TableSchema) -> Event:
    key, value, headers = parse_json(ENCODER.encode((stored.key, stored.value, stored.headers)))
    return Event(stored.destination, key, value, headers, stored.op, table)


def _images_of(event: Event) -> list[Row]:
    value = event.value or {}
    images = [value] if event.table.shape == "row" else [value.get("before"), value.get("after")]
    return [image for image in images if isinstance(image, dict)]


def _exclude_from_keys(event: Event, columns: Columns) -> None:
    """A later step would have dropped them, since `keys` replaces such a key."""
    headers = event.headers or {}
    for key in (event.key, headers.get(NEW_KEY_HEADER), headers.get(OLD_KEY_HEADER)):
        if isinstance(key, dict):
            for name in [name for name in key if columns.excludes(event.table.name, name)]:
                del key[name]


def _still_to_cover(columns: Columns, table: TableSchema, masked: tuple[str, ...]) -> Columns:
    """A mask that was added since must apply, and a hash must not apply twice."""
    mask = {
        name: method
        for pattern, method in columns.mask.items()
        for name in _spelled_out([pattern], table, masked)
    }
    exclude = list(_spelled_out(columns.exclude, table, ()))
    return columns.model_copy(update={"exclude": exclude, "mask": mask})


def _spelled_out(
    patterns: Iterable[str], table: TableSchema, done: tuple[str, ...]
) -> Iterator[str]:
    for tables, column in map(split_column_name, patterns):
        is_open = table.row.is_open or table.row.wire != "struct"
        for name in [column] if is_open else table.row.fields:
            if is_glob_match(name, column) and name not in done:
                needs_schema = "." in name and "." not in tables
                yield f"{'*.' * needs_schema}{tables}.{name}"
