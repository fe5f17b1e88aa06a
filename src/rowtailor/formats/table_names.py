"""Which table a saved record belongs to, and whether the record itself says so."""

from typing import NamedTuple

from rowtailor.events.event import Json, Row

# ByLogicalTableRouter renames the schemas along with the topic, and adds the old topic to the key.
_ORIGINAL_TOPIC = "__dbz__physicalTableIdentifier"
_SCHEMA_NAME_ENDINGS = ("Value", "Key", "Envelope")
_CONNECTORS_WITHOUT_SCHEMAS = ("mysql", "mariadb", "mongodb")
# ExtractNewRecordState's `add.fields` takes `table` as well as `source.table`.
_ADDED_FIELDS = {
    prefix + name: name
    for name in ("table", "collection", "schema", "db", "connector")
    for prefix in ("__", "__source_")
}
_ADDED_NAMES = frozenset(_ADDED_FIELDS)


class TableName(NamedTuple):
    name: str
    is_guessed: bool


UNNAMED = TableName("", is_guessed=True)


def name_in_source(source: Row) -> TableName:
    """From an envelope's `source` block."""
    schema = source.get("schema") or source.get("db")
    table = source.get("table") or source.get("collection") or ""
    if schema and table:
        return TableName(f"{schema}.{table}", is_guessed=False)
    return TableName(str(table), is_guessed=True)


def name_in_row(row: Row, key: Json) -> TableName:
    """From the fields that Debezium's transforms add to an unwrapped row or to its key."""
    if _ADDED_NAMES.isdisjoint(row):
        return name_in_key(key)
    source = {name: row[field] for field, name in _ADDED_FIELDS.items() if row.get(field)}
    found = name_in_source(source)
    # PostgreSQL's tables are named by their schema, which the database's name does not give.
    if "schema" not in source and source.get("connector") not in _CONNECTORS_WITHOUT_SCHEMAS:
        return found._replace(is_guessed=True)
    return found


def name_in_key(key: Json) -> TableName:
    topic = key.get(_ORIGINAL_TOPIC) if type(key) is dict else None
    if isinstance(topic, str) and topic.count(".") >= 2:
        return TableName(_name_in_topic(topic), is_guessed=False)
    return UNNAMED


def resolve_name(
    stated: TableName, schema_names: tuple[str | None, ...], destination: str | None
) -> TableName:
    """Complete what a record's values state, from its schemas' names or else its destination."""
    if not stated.is_guessed:
        return stated
    topics = [topic for name in schema_names if (topic := _topic_in_schema_name(name or ""))]
    told = [topic for topic in topics if topic.count(".") >= 2]
    for topic in (*told, destination or "", *topics):
        name = _name_in_topic(topic)
        if not name or (stated.name and _last_part(name) != _last_part(stated.name)):
            continue
        # With more than three parts, the extra dot may be in the prefix or in the table's name.
        is_told = topic in told and (topic.count(".") == 2 or topic != destination)
        is_confirmed = "." in name and name == stated.name
        if "." in name or not stated.name:
            return TableName(name, is_guessed=not (is_told or is_confirmed))
    return stated


def _topic_in_schema_name(schema_name: str) -> str:
    """Debezium names a schema after the table's topic. A later RegexRouter leaves that name."""
    topic, _, ending = schema_name.rpartition(".")
    is_a_tables = ending in _SCHEMA_NAME_ENDINGS and not topic.startswith("io.debezium.")
    return topic if is_a_tables else ""


def _name_in_topic(topic: str) -> str:
    return ".".join(topic.split(".")[1:][-2:])


def _last_part(name: str) -> str:
    return name.rpartition(".")[2]
