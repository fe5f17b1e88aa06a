"""A table's schema as Debezium would build it from the table's columns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from rowtailor.events.table import TableSchema
from rowtailor.events.types import TEXT, FieldType

_LONG = FieldType("int64")
_REQUIRED_LONG = replace(_LONG, optional=False)
_REQUIRED_INT = FieldType("int32", optional=False)
_REQUIRED_TEXT = replace(TEXT, optional=False)
_SNAPSHOT_STAGES = (
    "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental"
)

# Every connector's block starts with these, and goes on with its own.
_COMMON_SOURCE = FieldType(
    "struct",
    optional=False,
    is_open=True,
    fields={
        **dict.fromkeys(("version", "connector", "name"), _REQUIRED_TEXT),
        "ts_ms": _REQUIRED_LONG,
        "snapshot": FieldType(
            "string",
            "io.debezium.data.Enum",
            parameters={"allowed": _SNAPSHOT_STAGES},
            default="false",
            version=1,
        ),
        "db": _REQUIRED_TEXT,
        "sequence": TEXT,
        **dict.fromkeys(("ts_us", "ts_ns"), _LONG),
    },
)
_POSTGRES_SOURCE = FieldType(
    "struct",
    "io.debezium.connector.postgresql.Source",
    optional=False,
    version=1,
    fields={
        **_COMMON_SOURCE.fields,
        **dict.fromkeys(("schema", "table"), _REQUIRED_TEXT),
        **dict.fromkeys(("txId", "lsn", "xmin"), _LONG),
        "origin": TEXT,
        "origin_lsn": _LONG,
    },
)
_MYSQL_SOURCE = FieldType(
    "struct",
    "io.debezium.connector.mysql.Source",
    optional=False,
    version=1,
    fields={
        **_COMMON_SOURCE.fields,
        "table": TEXT,
        "server_id": _REQUIRED_LONG,
        "gtid": TEXT,
        "file": _REQUIRED_TEXT,
        "pos": _REQUIRED_LONG,
        "row": _REQUIRED_INT,
        "thread": _LONG,
        "query": TEXT,
    },
)
_MONGODB_SOURCE = FieldType(
    "struct",
    "io.debezium.connector.mongo.Source",
    optional=False,
    version=1,
    fields={
        **_COMMON_SOURCE.fields,
        "collection": _REQUIRED_TEXT,
        "ord": _REQUIRED_INT,
        "lsid": TEXT,
        **dict.fromkeys(("txnNumber", "wallTime"), _LONG),
    },
)
_SOURCES = {
    "postgresql": _POSTGRES_SOURCE,
    "mysql": _MYSQL_SOURCE,
    "mariadb": replace(_MYSQL_SOURCE, name="io.debezium.connector.mariadb.Source"),
    "mongodb": _MONGODB_SOURCE,
}
_TRANSACTION = FieldType(
    "struct",
    "event.block",
    version=1,
    fields={
        "id": _REQUIRED_TEXT,
        **dict.fromkeys(("total_order", "data_collection_order"), _REQUIRED_LONG),
    },
)


def to_enveloped(
    name: str,
    destination: str,
    connector: str | None,
    columns: Mapping[str, FieldType],
    key: Sequence[str],
) -> TableSchema:
    row = FieldType("struct", f"{destination}.Value", fields=columns)
    envelope = {
        "before": row,
        "after": row,
        "source": _SOURCES.get(connector or "", _COMMON_SOURCE),
        "transaction": _TRANSACTION,
        "op": _REQUIRED_TEXT,
        **dict.fromkeys(("ts_ms", "ts_us", "ts_ns"), _LONG),
    }
    key_fields = {column: columns[column] for column in key if column in columns}
    return TableSchema(
        name,
        destination,
        FieldType("struct", f"{destination}.Key", False, fields=key_fields) if key_fields else None,
        FieldType("struct", f"{destination}.Envelope", False, fields=envelope, version=2),
        connector=connector,
    )
