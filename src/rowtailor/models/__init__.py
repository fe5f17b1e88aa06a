"""Debezium's events as exact Python values. Importing this starts no JVM."""

from rowtailor.diagnostics import EventError
from rowtailor.events.temporal import (
    INFINITY,
    NEGATIVE_INFINITY,
    DistantTime,
    NanoDatetime,
    NanoTime,
    NanoTimedelta,
)
from rowtailor.events.unavailable import UNAVAILABLE, Unavailable
from rowtailor.models.event import DebeziumEventModel, DebeziumPayloadModel
from rowtailor.models.extractors import (
    ConnectMessageExtractor,
    SourceRecordExtractor,
    extract_all,
    extract_connect_all,
    print_record_info,
    struct_to_dict,
)
from rowtailor.models.records import DebeziumRecord, connect_records_from_batch, records_from_batch
from rowtailor.models.rows import ConversionConfig
from rowtailor.models.schemas import (
    ColumnType,
    DebeziumSchema,
    DebeziumSchemaField,
    DebeziumSchemaModel,
)

__all__ = [
    "INFINITY",
    "NEGATIVE_INFINITY",
    "UNAVAILABLE",
    "ColumnType",
    "ConnectMessageExtractor",
    "ConversionConfig",
    "DebeziumEventModel",
    "DebeziumPayloadModel",
    "DebeziumRecord",
    "DebeziumSchema",
    "DebeziumSchemaField",
    "DebeziumSchemaModel",
    "DistantTime",
    "EventError",
    "NanoDatetime",
    "NanoTime",
    "NanoTimedelta",
    "SourceRecordExtractor",
    "Unavailable",
    "connect_records_from_batch",
    "extract_all",
    "extract_connect_all",
    "print_record_info",
    "records_from_batch",
    "struct_to_dict",
]
