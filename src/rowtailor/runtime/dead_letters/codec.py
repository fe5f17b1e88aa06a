"""Converts events to dead letters and back, and applies the spec's hiding to them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property, lru_cache, partial
from hashlib import sha256
from pathlib import Path
from typing import Any
from uuid import uuid4

import msgspec
from msgspec.structs import replace as changed

from rowtailor.connectors.mirror.snapshots import STAGES
from rowtailor.diagnostics import EventError, RowtailorError
from rowtailor.events.batch import Batch, RecordBatch
from rowtailor.events.event import SNAPSHOT, TRUNCATE, UPDATE, Event, Json, Row
from rowtailor.events.jsontext import ENCODER, parse_json
from rowtailor.events.table import TableSchema
from rowtailor.events.types import ANY
from rowtailor.events.unavailable import Placeholder, spellings_for
from rowtailor.formats.schema_file import parse_schema_file, to_schema_file
from rowtailor.plan.compile import compile_plan
from rowtailor.plan.execution import run_plan
from rowtailor.plan.hiding.history import HidingHistory
from rowtailor.plan.hiding.sources import read_ahead
from rowtailor.plan.known_destinations import KnownDestinations
from rowtailor.plan.plan import Plan, StepFailure, describe
from rowtailor.plan.renames import follow_ids, follow_renames
from rowtailor.plan.shaper import Shaper
from rowtailor.runtime.dead_letters.decimals import has_text_decimal
from rowtailor.runtime.dead_letters.record import Cause, DeadLetter, Owner, StoredEvent
from rowtailor.spec.model import Spec
from rowtailor.spec.pipeline import pipeline_of
from rowtailor.steps.entry import split_update
from rowtailor.steps.remove_fields import RemoveFields
from rowtailor.steps.values import Values

# These fields say when the connector saw the change, so they differ when it is sent again.
_SENDING_TIMES = ("ts_ms", "ts_us", "ts_ns")


class DeadLetterCodec:
    def __init__(
        self, spec: Spec, state_dir: Path | None, known: KnownDestinations | None = None
    ) -> None:
        """`known` is the running pipeline's, so that a replay has the same limits as its rows."""
        source, pipeline = pipeline_of(spec, state_dir)
        self._spec, self._state = spec, pipeline.state
        about = getattr(source, "type", ""), getattr(source, "database", None)
        self._owner = Owner(spec.name, spec.environment, " ".join(filter(None, about)))
        removals = [step for step in spec.transforms if isinstance(step, RemoveFields)]
        hiding = [*spec.columns.entries(), *(step.model_dump_json() for step in removals)]
        self.hidden_by = sha256(repr(hiding).encode()).hexdigest()[:16] if hiding else None
        known = known or KnownDestinations(spec, self._state)
        self._shaper = Shaper(spec, watches_hiding=False, known=known)
        self._masking_of = lru_cache(maxsize=1024)(self._make_masking)
        self._key_plan_of = lru_cache(maxsize=1024)(self._make_key_plan)
        self._plan_of = lru_cache(maxsize=1024)(partial(compile_plan, spec, reads_secrets=False))
        self._followed = lru_cache(maxsize=1024)(self._follow)

    @cached_property
    def catalog(self) -> Sequence[TableSchema] | None:
        """The source's tables, with the names that the spec goes by. None if it is away."""
        try:
            return read_ahead(self._spec, self._state)
        except RowtailorError:
            return None

    def forget_catalog(self) -> None:
        vars(self).pop("catalog", None)
        self._followed.cache_clear()

    def of_record(self, number: int, place: str, content: bytes, error: EventError) -> DeadLetter:
        record = None if self._spec.columns.table_patterns else content
        parts = {"number": number, "place": place, "record": record}
        return self._letter((place, record), "unreadable", error, **parts)

    def of_event(self, number: int, event: Event, cause: Cause, error: EventError) -> DeadLetter:
        """Make a dead letter of an event, whose schema must have today's names for its columns."""
        stored, table = self._to_stored(event), event.table
        parts = {"table": table.name or event.destination, "place": event.place, "event": stored}
        return self._letter(_identity_of(stored, event.place), cause, error, number=number, **parts)

    def refused_part(self, record: RecordBatch, refused: Event) -> RecordBatch:
        """Without a key, a mirror applies an update in two parts. A replay must repeat neither."""
        is_keyless_update = refused.table.key is None and record.ops[0] == UPDATE
        if not (is_keyless_update and self._plan_of(record.table).context.splits_updates):
            return record
        if refused.op == UPDATE:
            return replace(record, before=[None])
        return record.rewrite([0], split_update).take([0])

    def is_outdated(self, letter: DeadLetter) -> bool:
        """Whether the spec may hide what it did not when the letter was written."""
        return self.hidden_by not in (None, letter.hidden_by)

    def with_current_hiding(self, letter: DeadLetter) -> DeadLetter:
        """Apply today's `columns` to a letter. If the source is away, the event is left out."""
        if not self.is_outdated(letter):
            return letter
        record = None if self._spec.columns.table_patterns else letter.record
        stored = letter.event
        if stored and self._spec.columns.table_patterns:
            is_away = self.catalog is None
            stored = None if is_away else self._to_stored(_to_event(stored, self._table_of(stored)))
        return changed(letter, event=stored, record=record, hidden_by=self.hidden_by)

    def is_foreign(self, letter: DeadLetter) -> bool:
        return letter.owner not in (None, self._owner)

    def _is_of_another_database(self, table_id: str | None) -> bool:
        if not (table_id and self.catalog):
            return False
        return (
            len({(id_ or "").partition(".")[0] for id_ in (table_id, self.catalog[0].table_id)}) > 1
        )

    def reshape(self, letter: DeadLetter) -> Batch:
        assert letter.event is not None
        if self.is_foreign(letter):
            raise EventError(
                f"It belongs to another deployment: {letter.owner}.",
                "Replay it with the spec that it was stored with, or discard it.",
            )
        if self._is_of_another_database(letter.event.table_id):
            raise EventError(
                "It comes from another database than the one that the spec now reads.",
                "Discard it. If this is a restored copy, `rowtailor resnapshot` sends its row.",
            )
        if self.is_outdated(letter) and self.catalog is None:
            raise EventError(
                "The spec hides other columns than it did, and only the source can tell whether"
                " one of them was renamed.",
                "Replay it once the source can be reached.",
            )
        event = _to_event(letter.event, self._table_of(letter.event))
        source = (event.value or {}).get("source") if event.table.shape != "row" else None
        if event.op == SNAPSHOT and isinstance(source, dict) and source.get("snapshot") in STAGES:
            # Out of its place, this row would look like the start or the whole of a snapshot.
            source["snapshot"] = "incremental"
        shaped = [r for b in self._shaper.shape(Batch.from_events([event])) for r in b.records]
        if letter.has_special_decimal and self._spec.values.decimals == "bytes":
            types = (type_ for each in shaped for type_ in (each.table.key, each.table.value))
            if any(map(has_text_decimal, types)):
                raise EventError(
                    "It has a NaN or an infinity in a decimal, which bytes cannot hold.",
                    "Set `values: {decimals: text}`, or list the column under `columns.exclude`.",
                )
        self._shaper.known.save()  # A later truncate must reach a destination that is new.
        return Batch(shaped)

    def keys_of(self, stored: StoredEvent) -> list[Json] | None:
        """The keys under which an event would be delivered. None if it may touch any row."""
        key_plan = self._key_plan_of(stored.schema, stored.masked)
        table = key_plan.table
        event = _to_event(stored, table)
        if event.op == TRUNCATE:
            return None
        if table.shape == "message":
            return []
        # Keep only the key's columns, so that a bad value in another cannot fail the plan.
        names = {*(key_plan.context.key_columns or ()), *(table.key.fields if table.key else ())}
        for image in _images_of(event).values():
            for name in image.keys() - names:
                del image[name]
        try:
            keyed = run_plan(key_plan, event)
        except StepFailure:
            return None
        return [key for key in (stored.key, *(each.key for each in keyed)) if key is not None]

    def _letter(
        self, identity: object, cause: Cause, error: EventError, **parts: Any
    ) -> DeadLetter:
        """Make a letter. An event that is repeated after a crash gets the same id again."""
        sink = self._spec.sink_name
        return DeadLetter(
            id=sha256(ENCODER.encode((sink, identity) if sink else identity)).hexdigest()[:16],
            at=datetime.now(UTC),
            cause=cause,
            reason=error.message,
            fix=error.fix,
            owner=self._owner,
            sink=sink,
            hidden_by=self.hidden_by,
            **parts,
        )

    def _to_stored(self, event: Event) -> StoredEvent | None:
        plan, masked, schema = self._masking_of(event.table)
        if plan is not None:
            try:
                (event,) = run_plan(plan, event)
            except StepFailure:
                return None
        text = ENCODER.encode((event.key, event.value, event.headers))
        try:
            key, value, headers = parse_json(text)
        except msgspec.DecodeError as error:
            raise RowtailorError(
                f"{describe(event)}: the event cannot become a dead letter, since it holds text"
                " that is not valid Unicode.",
                "Mend the text in the source, or list its field under `columns.exclude`.",
            ) from error
        parts = event.destination, event.op, key, value, headers, masked, schema
        lookalikes = tuple(_spelled_unavailable(event))
        return StoredEvent(*parts, event.table.table_id, {**event.table.column_ids}, lookalikes)

    def _make_masking(self, table: TableSchema) -> tuple[Plan | None, tuple[str, ...], str]:
        rules = [] if table.shape == "message" else self._spec.columns.rules_of(table)
        if not rules and None not in table.later_column_names.values():
            return None, tuple(table.hashed), _to_schema_text(table)
        bare = self._spec.model_copy(update={"values": Values(), "keys": {}, "transforms": []})
        plan = compile_plan(bare, table)
        masked = (name for name, each in plan.steps[-1].columns.items() if each.is_masked)
        paths = (rule.column for rule in rules if rule.action == "hash")
        is_document = plan.output.row.is_open
        nested = (path for path in paths if is_document or "." in path)
        return plan, tuple({*plan.table.hashed, *masked, *nested}), _to_schema_text(plan.output)

    def _parse_table(self, schema: str, masked: tuple[str, ...]) -> TableSchema:
        (table,) = parse_schema_file(schema.encode(), self._spec.name)
        return replace(table, hashed=frozenset(masked))

    def _make_key_plan(self, schema: str, masked: tuple[str, ...]) -> Plan:
        spec = self._spec.model_copy(update={"transforms": []})
        return compile_plan(spec, self._parse_table(schema, masked))

    def _table_of(self, stored: StoredEvent) -> TableSchema:
        ids = tuple(stored.column_ids.items())
        return self._followed(stored.schema, stored.masked, stored.table_id, ids)

    def _follow(
        self,
        schema: str,
        masked: tuple[str, ...],
        table_id: str | None,
        column_ids: tuple[tuple[str, tuple[str, ...]], ...],
    ) -> TableSchema:
        """A stored schema, with the names that its table and its columns have today."""
        table = self._parse_table(schema, masked)
        table = replace(table, table_id=table_id, column_ids=dict(column_ids))
        spec, history = self._spec, HidingHistory(self._spec, self._state)
        is_shaped = spec.columns.table_patterns or spec.transforms or spec.keys
        if not (is_shaped or history.tables) or not self.catalog:
            return table
        if self._is_of_another_database(table_id):
            table = replace(table, table_id=None, column_ids={})
        latest = [each for each in self.catalog if each.name == table.name][-1:]
        table = follow_ids(table, self.catalog) if table.table_id else table
        return follow_renames(spec, table, latest, history.was_hidden)


def _identity_of(stored: StoredEvent | None, place: str | None) -> object:
    if stored is None or (stored.key is None and place is None):
        return place or uuid4()  # Equal rows of a keyless table are different events.
    value = {n: cell for n, cell in (stored.value or {}).items() if n not in _SENDING_TIMES}
    return place, stored.destination, stored.op, stored.key, value


def _to_schema_text(table: TableSchema) -> str:
    return msgspec.json.format(to_schema_file([table]).decode(), indent=-1)


def _to_event(stored: StoredEvent, table: TableSchema) -> Event:
    key, value, headers = parse_json(ENCODER.encode((stored.key, stored.value, stored.headers)))
    event = Event(stored.destination, key, value, headers, stored.op, table)
    images = _images_of(event)
    for image, name in set(_spelled_unavailable(event)).difference(stored.lookalikes):
        images[image][name] = Placeholder(images[image][name])
    return event


def _spelled_unavailable(event: Event) -> Iterator[tuple[str, str]]:
    for part, image in _images_of(event).items():
        for name, cell in image.items():
            if cell in spellings_for(event.table.row.fields.get(name, ANY)):
                yield part, name


def _images_of(event: Event) -> dict[str, Row]:
    envelope = {"after": event.value} if event.table.shape == "row" else event.value or {}
    return {n: image for n in ("before", "after") if isinstance(image := envelope.get(n), dict)}
