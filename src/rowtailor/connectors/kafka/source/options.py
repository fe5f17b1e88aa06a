"""The options of the `kafka` source."""

from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from rowtailor.capture.source import Pipeline, SourceOptions
from rowtailor.connectors.kafka.options import BrokerOptions, duration_between, require_topic
from rowtailor.connectors.kafka.registry_options import RegistryOptions, require_registry_for
from rowtailor.events.table import is_glob_match
from rowtailor.formats.reader import RecordReader
from rowtailor.options import Duration, Name, OneOrMore, OptionKind

if TYPE_CHECKING:
    from rowtailor.connectors.kafka.source.topics import Topics

_DEAD_LETTERS_SUFFIX = ".dead-letters"


def _require_pattern(pattern: str) -> str:
    require_topic(pattern.replace("*", "x").replace("?", "x"))
    return pattern


class KafkaSourceOptions(SourceOptions, BrokerOptions):
    """Reads Debezium's topics, in JSON or Avro. Any number of workers share them."""

    is_shared: ClassVar[bool] = True

    type: Literal["kafka"]
    topics: Annotated[
        OneOrMore[Annotated[str, AfterValidator(_require_pattern)]],
        Field(min_length=1),
        OptionKind.DATA,
    ]
    """Globs work, and find topics that are created later too."""
    group: Annotated[Name, OptionKind.EXCLUSIVE] | None = None
    """The consumer group. The default is `rowtailor_<name>`, with `_<environment>` if any."""
    dead_letter_topic: (
        Annotated[str, AfterValidator(require_topic), OptionKind.EXCLUSIVE] | None
    ) = None
    """The default is `rowtailor_<name>.dead-letters`, with the environment as in the group."""
    headers: Literal["keep", "drop"] = "keep"
    """Headers that are kept must be text."""
    session_timeout: Annotated[Duration, duration_between(1, 3600)] = timedelta(seconds=20)
    """How long a worker may be silent before the others take its partitions."""
    format: Literal["json", "avro"] = "json"
    """With `avro`, which needs `registry`, keys and values in JSON are read too."""
    registry: RegistryOptions | None = None

    @model_validator(mode="after")
    def _require_a_registry_for_avro(self) -> Self:
        require_registry_for(self.format == "avro", self.registry)
        return self

    def connect(self, pipeline: Pipeline) -> "Topics":
        cluster = self.cluster("source")
        from rowtailor.connectors.kafka.source.topics import Topics

        read_avro = None
        if self.registry:
            registry = self.registry.connect(("source",))
            from rowtailor.formats.avro.wire_format import WireReader

            read_avro = WireReader(registry.schema).read

        def new_reader() -> RecordReader:
            reader = self.record_reader(pipeline.name)
            reader.read_avro = read_avro
            return reader

        own_name = "_".join(filter(None, ("rowtailor", pipeline.name, pipeline.environment)))
        return Topics(
            cluster,
            self.topics,
            self.reads,
            new_reader,
            self.headers == "keep",
            self.group or own_name,
            self.session_timeout.total_seconds(),
            self.dead_letter_topic or own_name + _DEAD_LETTERS_SUFFIX,
        )

    def reads(self, topic: str) -> bool:
        """No glob finds Kafka's own topics, Debezium's heartbeats, or dead letters."""
        is_internal = topic.startswith("__") or topic.endswith(_DEAD_LETTERS_SUFFIX)
        if is_internal or topic == self.dead_letter_topic:
            return topic in self.topics
        return any(is_glob_match(topic, pattern) for pattern in self.topics)
