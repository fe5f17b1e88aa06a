"""The options of the `kafka` sink."""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from rowtailor.connectors.kafka.options import LONGEST_TOPIC, BrokerOptions, require_topic
from rowtailor.connectors.kafka.sink.clashes import TopicUsers
from rowtailor.connectors.sink import Delivery, SinkContext, SinkOptions
from rowtailor.diagnostics import Code, Diagnostic
from rowtailor.events.protocols import Sink
from rowtailor.events.table import TableSchema, to_destination
from rowtailor.options import OptionKind

_PLACEHOLDER = re.compile(r"\{(destination|table)\}")


def _require_pattern(pattern: str) -> str:
    name = _PLACEHOLDER.sub("x", pattern)
    if "{" in name:
        raise ValueError("This names no known part.", "Use {destination} or {table}.")
    require_topic(name)
    return pattern


class KafkaSinkOptions(SinkOptions, BrokerOptions):
    """Writes to Kafka topics, as Debezium does with Kafka Connect's JsonConverter."""

    type: Literal["kafka"]
    topic: Annotated[str, AfterValidator(_require_pattern), OptionKind.DATA] = "{destination}"
    """Each event's topic. `{destination}` and `{table}` (with its schema) are filled in."""
    partitions: Annotated[int, Field(ge=1, le=100_000)] | None = None
    """For the topics that it creates. The default is the brokers'."""
    replicas: Annotated[int, Field(ge=1, le=100)] | None = None
    """For the topics that it creates. The default is the brokers'."""
    compression: Literal["none", "gzip", "snappy", "lz4", "zstd"] = "none"

    def open(self, context: SinkContext) -> Sink:
        cluster = self.cluster("sink")
        from rowtailor.connectors.kafka.sink.sink import KafkaSink

        return KafkaSink(
            cluster,
            self.topic_of,
            lambda name: cluster.create_topic(name, self.partitions, self.replicas, {}),
            self.compression,
            with_schemas=self.schemas,
        )

    def topic_of(self, destination: str, table: TableSchema) -> str:
        parts = {"destination": destination, "table": table.name or destination}
        return to_destination(_PLACEHOLDER.sub(lambda found: parts[found[1]], self.topic), "")

    def topic_users(self) -> TopicUsers:
        return TopicUsers(is_fixed=not _PLACEHOLDER.search(self.topic), with_schemas=self.schemas)

    def check(self, deliveries: Sequence[Delivery]) -> Iterator[Diagnostic]:
        for table in (delivery.table for delivery in deliveries if delivery.event_filter.kinds):
            topic = self.topic_of(table.destination, table)
            if len(topic) > LONGEST_TOPIC:
                message = f"The topic of {table.name} has more than {LONGEST_TOPIC} characters."
                yield Diagnostic(Code.SINK_MISFIT, ("sink", "topic"), message, "Shorten it.")
        if shapes := {
            each.table.shape for each in deliveries if "truncate" in each.event_filter.kinds
        }:
            forms = {"row": 'the value {"__op": "t"}', "envelope": 'an envelope whose op is "t"'}
            yield Diagnostic(
                Code.SINK_TRUNCATES,
                ("sink",),
                "A truncate is sent as one record with no key and with"
                f" {' or '.join(form for shape, form in forms.items() if shape in shapes)}."
                " Debezium sends none by default. It has no order against other partitions,"
                " and a compacted topic refuses it.",
                "To leave truncates out, add a Keep step with"
                " `operations: [insert, update, delete, snapshot]`.",
            )
