"""What `check` says of a sink that writes Avro, without the registry and with it."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from rowtailor.connectors.kafka.sink.subjects import KEYS_MOVE, SchemaRefused, Subject
from rowtailor.diagnostics import Code, Diagnostic, Outage, RowtailorError
from rowtailor.formats.avro.compatibility import find_incompatibilities
from rowtailor.formats.avro.schemas import AvroSchema, expand

if TYPE_CHECKING:
    from rowtailor.connectors.kafka.registry import Registry

_AT_REGISTRY = ("sink", "registry")


def check_shared_subjects(subjects: Iterable[Subject]) -> Iterator[Diagnostic]:
    """Tables in one topic share its subjects, and either may be the first to register."""
    firsts: dict[str, Subject] = {}
    for subject in subjects:
        if (first := firsts.setdefault(subject.name, subject)) is subject:
            continue
        schemas = expand(first.schema), expand(subject.schema)
        if find_incompatibilities(*schemas) or find_incompatibilities(*schemas, is_forward=True):
            fix = f"Write `avro: {{{subject.part}_subject: topic_record}}`."
            if _name_of(schemas[0]) == _name_of(schemas[1]):  # As after a Merge.
                fix = "Make the tables' columns alike, in the source or with CastFields."
            yield Diagnostic(
                Code.SINK_NOTE,
                ("sink", "topic"),
                f"{subject.owner} share the subject {subject.name} with t{first.owner[1:]}, whose"
                " schema is incompatible. The registry may refuse whichever comes second.",
                fix,
            )


def _name_of(schema: AvroSchema) -> object:
    return (schema[-1] if isinstance(schema, list) else schema).get("name")


def ask_registry(registry: "Registry", subjects: Iterable[Subject]) -> Iterator[Diagnostic]:
    for subject in subjects:
        try:
            if subject.replaces_another(registry) and subject.part == "key":
                yield Diagnostic(
                    Code.SINK_NOTE,
                    _AT_REGISTRY,
                    f"{subject.owner} have a schema that {subject.name} lacks. {KEYS_MOVE}",
                    "To take over a topic, set `name` to the connector's topic.prefix, and keep"
                    " its key columns, their types and its adjustment of names.",
                )
        except SchemaRefused as error:
            yield Diagnostic(Code.INCOMPATIBLE_SCHEMA, _AT_REGISTRY, error.message, error.fix)
        except Outage as outage:
            message = f"{outage.message} So it is not known whether the schemas are compatible."
            yield Diagnostic(Code.SINK_NOTE, _AT_REGISTRY, message, outage.fix)
            return
        except RowtailorError as error:
            yield Diagnostic(Code.SINK_MISFIT, _AT_REGISTRY, error.message, error.fix)
            return
