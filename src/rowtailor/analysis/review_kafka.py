"""What a change does to a Kafka sink's formats and Avro schemas. No registry is asked."""

from collections.abc import Iterator
from contextlib import suppress

from rowtailor.analysis.changes import Kind
from rowtailor.analysis.review_fields import Finding
from rowtailor.connectors.kafka.sink.options import KafkaSinkOptions
from rowtailor.connectors.kafka.sink.subjects import KEYS_MOVE, Subject
from rowtailor.connectors.sink import SinkOptions
from rowtailor.events.table import TableSchema
from rowtailor.formats.avro.compatibility import find_incompatibilities, to_meaning
from rowtailor.formats.avro.schemas import NoSchema, expand


def compare_formats(old: SinkOptions, new: SinkOptions) -> Iterator[Finding]:
    if not (isinstance(old, KafkaSinkOptions) and isinstance(new, KafkaSinkOptions)):
        return
    for part, now in new.formats.items():
        if (was := old.formats[part]) != now:
            yield Kind.BREAKING, None, f"The format of {part}s changes from {was} to {now}."
    if old.registry and new.registry and old.registry.url != new.registry.url:
        message = "The registry changes. Unless it has the same ids, consumers must change to it."
        yield Kind.UNKNOWN, None, message


def compare_subjects(
    old: SinkOptions, was: TableSchema, new: SinkOptions, now: TableSchema
) -> Iterator[Finding]:
    """Takes each sink with a table's shaped schema."""
    earlier = {}
    with suppress(NoSchema):
        earlier = {subject.part: subject for subject in _subjects_of(old, was)}
    try:
        later = _subjects_of(new, now)
    except NoSchema as error:
        yield Kind.BREAKING, None, f"The pipeline stops: {error.message} {error.fix}"
        return
    for subject in later:
        if subject.part in earlier:
            yield from _compare_subject(earlier[subject.part], subject)


def _subjects_of(sink: SinkOptions, table: TableSchema) -> list[Subject]:
    return sink.subjects_of(table) if isinstance(sink, KafkaSinkOptions) else []


def _compare_subject(old: Subject, new: Subject) -> Iterator[Finding]:
    schemas = expand(old.schema), expand(new.schema)
    is_changed = to_meaning(schemas[0]) != to_meaning(schemas[1])
    if is_changed and new.part == "key":
        yield Kind.KEY_CHANGE, None, f"The key's Avro schema changes. {KEYS_MOVE}"
    if (is_changed or old.name != new.name) and not new.may_register:
        message = f"The pipeline stops unless its new schema is registered in {new.name} first."
        yield Kind.BREAKING, None, message
    if old.name != new.name:
        yield Kind.ADDITIVE, None, f"The {new.part}s have a new subject, {new.name}."
        return
    backward = find_incompatibilities(*schemas)
    forward = find_incompatibilities(*schemas, is_forward=True)
    for found in dict.fromkeys((*backward, *forward)):
        levels = ["BACKWARD (the default)"] * (found in backward) + ["FORWARD"] * (found in forward)
        yield (
            Kind.BREAKING,
            found.field or None,
            f"The subject {new.name} refuses the new schema if its level is {', '.join(levels)} or"
            f" FULL: {found}. {found.fix}.",
        )
