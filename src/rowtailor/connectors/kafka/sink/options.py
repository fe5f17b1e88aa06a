"""The options of the `kafka` sink."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from rowtailor.connectors.kafka.options import LONGEST_TOPIC, BrokerOptions, require_topic
from rowtailor.connectors.kafka.registry_options import RegistryOptions, require_registry_for
from rowtailor.connectors.kafka.sink.avro_checks import ask_registry, check_shared_subjects
from rowtailor.connectors.kafka.sink.clashes import TopicUsers
from rowtailor.connectors.kafka.sink.subjects import AvroOptions, Part, Subject
from rowtailor.connectors.sink import Delivery, SinkContext, SinkOptions
from rowtailor.diagnostics import Code, Diagnostic, RowtailorError, SpecError
from rowtailor.events.protocols import Sink
from rowtailor.events.table import TableSchema, to_destination
from rowtailor.events.types import FieldType
from rowtailor.formats.avro.schemas import NoSchema
from rowtailor.formats.writer import (
    UNPRINTABLE,
    JsonSerializer,
    Serializer,
    StringSerializer,
    is_printable,
)
from rowtailor.options import OptionKind

Format = Literal["json", "avro", "string"]

_PLACEHOLDER = re.compile(r"\{(destination|table)\}")


def _require_pattern(pattern: str) -> str:
    name = _PLACEHOLDER.sub("x", pattern)
    if "{" in name:
        raise ValueError("This names no known part.", "Use {destination} or {table}.")
    require_topic(name)
    return pattern


def _has_expanded_json(value: FieldType) -> bool:
    """An outbox's expanded payload gets its type from each message."""
    return any(each.wire == "any" or each.is_open for each in (value, *value.fields.values()))


def _is_open(table: TableSchema) -> bool:
    return table.row.is_open or table.connector == "mongodb"


class KafkaSinkOptions(SinkOptions, BrokerOptions):
    """Writes to Kafka topics, as Debezium does with Kafka Connect's converters."""

    type: Literal["kafka"]
    topic: Annotated[str, AfterValidator(_require_pattern), OptionKind.DATA] = "{destination}"
    """Each event's topic. `{destination}` and `{table}` (with its schema) are filled in."""
    partitions: Annotated[int, Field(ge=1, le=100_000)] | None = None
    """For the topics that it creates. The default is the brokers'."""
    replicas: Annotated[int, Field(ge=1, le=100)] | None = None
    """For the topics that it creates. The default is the brokers'."""
    compression: Literal["none", "gzip", "snappy", "lz4", "zstd"] = "none"
    format: Format = "json"
    """Avro needs `registry`. `string` is as Connect's StringConverter writes."""
    key_format: Format | None = None
    """The default is `format`."""
    registry: RegistryOptions | None = None
    avro: AvroOptions = Field(default_factory=AvroOptions)

    @model_validator(mode="after")
    def _require_options_to_fit_the_formats(self) -> Self:
        formats = self.formats.values()
        require_registry_for("avro" in formats, self.registry)
        if "avro" not in formats and self.avro != AvroOptions():
            raise ValueError("Only Avro uses `avro`.", "Add `format: avro`, or take it out.")
        if self.schemas and "json" not in formats:
            raise ValueError("Only JSON uses `schemas`.", "Take it out.")
        return self

    @property
    def formats(self) -> dict[Part, str]:
        return {"key": self.key_format or self.format, "value": self.format}

    def open(self, context: SinkContext) -> Sink:
        cluster = self.cluster("sink")
        from rowtailor.connectors.kafka.sink.sink import KafkaSink

        serializers: dict[str, Serializer] = {
            "json": JsonSerializer(self.schemas),
            "string": StringSerializer(),
        }
        resources = ExitStack()
        if self.registry:
            registry = resources.enter_context(closing(self.registry.connect(("sink",))))
            from rowtailor.connectors.kafka.sink.avro import AvroSerializer

            serializers["avro"] = AvroSerializer(registry, self.avro)
        return KafkaSink(
            cluster,
            self.topic_of,
            lambda name: cluster.create_topic(name, self.partitions, self.replicas, {}),
            self.compression,
            (serializers[self.formats["key"]], serializers[self.format]),
            resources.close,
        )

    def topic_of(self, destination: str, table: TableSchema) -> str:
        parts = {"destination": destination, "table": table.name or destination}
        return to_destination(_PLACEHOLDER.sub(lambda found: parts[found[1]], self.topic), "")

    def topic_users(self) -> TopicUsers:
        key_format = self.formats["key"]
        has_schemas = key_format == "avro" or (key_format == "json" and self.schemas)
        return TopicUsers(is_fixed=not _PLACEHOLDER.search(self.topic), with_schemas=has_schemas)

    def subjects_of(self, table: TableSchema) -> list[Subject]:
        """What is known before a run of a shaped table's Avro schemas. Raises NoSchema."""
        topic = self.topic_of(table.destination, table)
        is_known = {"key": table.key and not table.key.is_open, "value": not _is_open(table)}
        if table.routing and table.routing.is_outbox and _has_expanded_json(table.value):
            is_known["value"] = False
        parts = (part for part, name in self.formats.items() if name == "avro" and is_known[part])
        return [self.avro.subject_of(part, topic, self.avro.as_written(table)) for part in parts]

    def inspect(self, context: SinkContext, deliveries: Sequence[Delivery]) -> list[Diagnostic]:
        if self.registry is None:
            return []
        # Where each row chooses its topic, only a run learns the subjects.
        fixed = [d for d in deliveries if not (d.table.routing and d.table.routing.is_open)]
        try:
            with closing(self.registry.connect(("sink",))) as registry:
                return list(ask_registry(registry, self._subjects(fixed)[0]))
        except SpecError as error:
            return list(error.diagnostics)
        except RowtailorError as error:
            return [Diagnostic(Code.SINK_MISFIT, ("sink", "registry"), error.message, error.fix)]

    def _subjects(self, deliveries: Sequence[Delivery]) -> tuple[list[Subject], list[Diagnostic]]:
        subjects, problems, path = [], [], ("sink", "format")
        for table in (delivery.table for delivery in deliveries if delivery.event_filter.kinds):
            try:
                subjects += self.subjects_of(table)
            except NoSchema as error:
                problems.append(Diagnostic(Code.SINK_MISFIT, path, error.message, error.fix))
            if _is_open(table) and self.format == "avro":
                message = (
                    f"Only the events of {table.name} will tell its fields. Avro needs their"
                    " types, so the run stops at an event that comes without a schema."
                )
                fix = "For documents, or after a Python step, write `format: json`."
                problems.append(Diagnostic(Code.SINK_NOTE, path, message, fix))
        return subjects, problems

    def check(self, deliveries: Sequence[Delivery]) -> Iterator[Diagnostic]:
        if self.registry:
            subjects, problems = self._subjects(deliveries)
            yield from (*problems, *check_shared_subjects(subjects))
        for table in (delivery.table for delivery in deliveries if delivery.event_filter.kinds):
            for part, name in self.formats.items():
                if name == "string" and not is_printable(getattr(table, part)):
                    option = "key_format" if part == "key" and self.key_format else "format"
                    message, fix = UNPRINTABLE
                    message = f"The {part}s of {table.name} do not fit. {message}"
                    yield Diagnostic(Code.SINK_MISFIT, ("sink", option), message, fix)
            topic = self.topic_of(table.destination, table)
            if len(topic) > LONGEST_TOPIC:
                message = f"The topic of {table.name} has more than {LONGEST_TOPIC} characters."
                yield Diagnostic(Code.SINK_MISFIT, ("sink", "topic"), message, "Shorten it.")
        if shapes := {
            each.table.shape for each in deliveries if "truncate" in each.event_filter.kinds
        }:
            forms = {"row": 'the value {"__op": "t"}', "envelope": 'an envelope whose op is "t"'}
            message = (
                "A truncate is sent as one record with no key and with"
                f" {' or '.join(form for shape, form in forms.items() if shape in shapes)}."
                " Debezium sends none by default. It has no order against other partitions,"
                " and a compacted topic refuses it."
            )
            if self.format == "avro" and "row" in shapes:
                message = "A truncate has no row, so in the row shape Avro refuses it."
            yield Diagnostic(
                Code.SINK_TRUNCATES,
                ("sink",),
                message,
                "To leave truncates out, add a Keep step with"
                " `operations: [insert, update, delete, snapshot]`.",
            )
