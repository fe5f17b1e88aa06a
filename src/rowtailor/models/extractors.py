"""One record's parts as typed values, from JSON text or from Java objects."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from rowtailor.diagnostics import EventError
from rowtailor.events.event import Json, Row
from rowtailor.models.classes import ClassMap, find_class, to_instance
from rowtailor.models.connect_mode import read_java, to_source_record
from rowtailor.models.envelope import at_destination, to_key, to_key_text, to_payload
from rowtailor.models.json_mode import JsonRecord, parse_key, parse_value, to_text
from rowtailor.models.rows import ConversionConfig
from rowtailor.models.schemas import ParsedSchema


class TypedImages:
    """Gives the row images as instances of the class that is mapped to the destination."""

    destination: str
    before: Row | None
    after: Row | None
    topic_class_map: ClassMap | None

    @property
    def before_typed(self) -> Any:
        """`before` as an instance, or as the dict itself where no class is mapped."""
        return to_mapped(self.before, self.topic_class_map, self.destination, may_be_partial=True)

    @property
    def after_typed(self) -> Any:
        """`after` as an instance, or as the dict itself where no class is mapped."""
        return to_mapped(self.after, self.topic_class_map, self.destination, may_be_partial=False)


class Extractor(TypedImages, ABC):
    """What both modes give. A record that is no row change has no `before` or `after`."""

    def __init__(
        self,
        record: Any,
        destination: Any,
        partition: Any,
        conversion_config: ConversionConfig | None,
        topic_class_map: ClassMap | None,
    ) -> None:
        self.destination = "" if destination is None else str(destination)
        self.partition = None if partition is None else int(partition)
        self.topic_class_map = topic_class_map
        self._record = record
        self._config = conversion_config
        try:
            parsed, envelope = self._read_value()
            payload = to_payload(parsed, envelope, self.destination, conversion_config, record)
        except EventError as error:
            raise at_destination(error, self.destination) from None
        parts = payload or envelope or {}
        self.is_row_change = payload is not None
        self.schema = parsed.block
        self.op: str | None = parts.get("op")
        self.before = parts.get("before")
        self.after = parts.get("after")
        self.ts_ms: int | None = parts.get("ts_ms")
        self.source: Row | None = parts.get("source")

    @cached_property
    def key_dict(self) -> Any:
        """The key's typed values by column, or None for a null key."""
        try:
            parsed, key = self._read_key()
            return to_key(parsed, key, self._config)
        except EventError as error:
            raise at_destination(error, self.destination) from None

    @property
    @abstractmethod
    def raw_key(self) -> str | None:
        """The key as JSON text."""

    @abstractmethod
    def _read_value(self) -> tuple[ParsedSchema, Json]: ...

    @abstractmethod
    def _read_key(self) -> tuple[ParsedSchema, Json]: ...


class ConnectMessageExtractor(Extractor):
    """JSON mode: reads a ChangeEvent, or anything else with its four methods."""

    def __init__(
        self,
        java_record: JsonRecord,
        conversion_config: ConversionConfig | None = None,
        topic_class_map: ClassMap | None = None,
    ) -> None:
        destination, partition = java_record.destination(), java_record.partition()
        super().__init__(java_record, destination, partition, conversion_config, topic_class_map)

    @property
    def raw_key(self) -> str | None:
        return to_text(self._record.key())

    def _read_value(self) -> tuple[ParsedSchema, Json]:
        return parse_value(self.destination, to_text(self._record.value()))

    def _read_key(self) -> tuple[ParsedSchema, Json]:
        return parse_key(self.destination, self.raw_key)


class SourceRecordExtractor(Extractor):
    """Connect mode: reads a Java SourceRecord, or the engine's event that wraps one."""

    def __init__(
        self,
        source_record: Any,
        conversion_config: ConversionConfig | None = None,
        topic_class_map: ClassMap | None = None,
    ) -> None:
        record = to_source_record(source_record)
        destination, partition = record.topic(), record.kafkaPartition()
        super().__init__(record, destination, partition, conversion_config, topic_class_map)

    @property
    def raw_key(self) -> str | None:
        return to_key_text(self.key_dict)

    def _read_value(self) -> tuple[ParsedSchema, Json]:
        return read_java(self._record.value(), self._record.valueSchema())

    def _read_key(self) -> tuple[ParsedSchema, Json]:
        return read_java(self._record.key(), self._record.keySchema())


def to_mapped(row: Any, classes: ClassMap | None, topic: str, *, may_be_partial: bool) -> Any:
    if row is None or (cls := find_class(classes, topic)) is None:
        return row
    try:
        return to_instance(cls, row, may_be_partial=may_be_partial)
    except EventError as error:
        raise at_destination(error, topic) from error.__cause__


def struct_to_dict(
    struct: Any,
    schema: Any,
    cfg: ConversionConfig | None = None,
    topic_class_map: ClassMap | None = None,
    topic: str = "",
) -> Any:
    """A Java Struct as a dict of typed values, or as an instance of the class for `topic`."""
    try:
        parsed, encoded = read_java(struct, schema)
        row = parsed.whole.adapt(parsed.whole.decode(encoded), cfg)
    except EventError as error:
        raise at_destination(error, topic or "struct") from None
    return to_mapped(row, topic_class_map, topic, may_be_partial=True)


def extract_all(
    records: Iterable[JsonRecord], conversion_config: ConversionConfig | None = None
) -> list[ConnectMessageExtractor]:
    """The row changes in a batch of JSON records."""
    extractors = (ConnectMessageExtractor(record, conversion_config) for record in records)
    return [extractor for extractor in extractors if extractor.is_row_change]


def extract_connect_all(
    records: Iterable[Any],
    conversion_config: ConversionConfig | None = None,
    topic_class_map: ClassMap | None = None,
) -> list[SourceRecordExtractor]:
    """The row changes in a batch of SourceRecords."""
    extractors = (
        SourceRecordExtractor(record, conversion_config, topic_class_map) for record in records
    )
    return [extractor for extractor in extractors if extractor.is_row_change]


def print_record_info(source_record: Any) -> None:
    """Print a SourceRecord's parts, values included, for debugging."""
    extractor = SourceRecordExtractor(source_record)
    for part in ("destination", "partition", "op", "ts_ms", "key_dict", "before", "after"):
        print(f"{part.removesuffix('_dict'):<12} {getattr(extractor, part)}")
