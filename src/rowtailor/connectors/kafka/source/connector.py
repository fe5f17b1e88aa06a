"""What the commands ask of a `kafka` source."""

from rowtailor.capture.source import Pipeline, Preflight, SourceConnector
from rowtailor.connectors.kafka.source.options import KafkaSourceOptions
from rowtailor.connectors.kafka.source.source import KafkaSource
from rowtailor.diagnostics import Diagnostic
from rowtailor.events.protocols import Source
from rowtailor.events.source_identity import SourceIdentity
from rowtailor.events.table import TableSchema


class KafkaConnector(SourceConnector[KafkaSourceOptions]):
    def __init__(self, options: KafkaSourceOptions, pipeline: Pipeline) -> None:
        super().__init__(options, pipeline)
        self._topics = options.connect(pipeline)

    def open(self, preflight: Preflight, *, until_caught_up: bool) -> Source:
        return KafkaSource(self._topics, self.pipeline, preflight, until_caught_up=until_caught_up)

    def identify(self) -> SourceIdentity:
        return SourceIdentity(f"kafka {self._topics.cluster.id}")

    def discover(self) -> list[TableSchema]:
        return self._topics.discover()

    def inspect(self) -> tuple[list[TableSchema], list[Diagnostic]]:
        return self._topics.inspect()

    def status(self) -> dict[str, object]:
        return self._topics.status()

    def created(self) -> list[str]:
        return [f"the consumer group {self._topics.group}"]

    def drop_created(self) -> None:
        self._topics.cluster.delete_group(self._topics.group)
