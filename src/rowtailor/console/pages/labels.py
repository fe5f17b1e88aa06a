"""Labels for the spec's names, and for times. A name that is not listed is split into words."""

import re
from datetime import UTC, datetime

from rowtailor.diagnostics import to_count
from rowtailor.spec.registry import TRANSFORMS

_WORDS = {
    "as": "Deliver",
    "as.row": "The row after the change",
    "as.envelope": "The full change envelope",
    "binary.base64": "Base64",
    "decimals.bytes": "Exact bytes",
    "decimals.number": "A number",
    "decimals.text": "Exact text",
    "timestamps.epoch": "Epoch numbers",
    "timestamps.iso": "ISO 8601 text",
    "deletes.flag": "Kept, as __deleted = true",
    "deletes.flag_and_tombstone": "Kept, with a tombstone",
    "deletes.tombstone": "As tombstones",
    "deletes.drop": "Dropped",
    "match.all": "All rules",
    "match.any": "Any rule",
    "include": "Include only",
    "adopt": "Adopt tables that are not its own",
    "on_leave": "When a row stops matching",
    "on_leave.default": "As suits the sink",
    "on_leave.drop": "Drop the update",
    "on_leave.delete": "Send a delete",
    "on_unknown": "When the rules cannot judge an event",
    "on_unknown.fail": "Treat it as a failure",
    "on_unknown.drop": "Drop it",
    "on_unknown.keep": "Deliver it",
    "on_error": "An event that fails",
    "on_error.stop": "Stops the pipeline",
    "on_error.dead_letter": "Is set aside as a dead letter",
    "on_drift": "A schema change that breaks a step",
    "on_drift.stop": "Stops the pipeline",
    "on_drift.warn": "Only raises an alert",
    "wal_alert_bytes": "WAL alert bytes",
    "snapshot.initial": "Existing rows, then changes",
    "snapshot.never": "Changes only",
    "snapshot.only": "Existing rows only",
    "field_pointers": "Fields",
    "becomes": "Value",
    "choice": "Value",
    "field.becomes": "New name",
    "field.choice": "Type",
    "column.choice": "Mask",
    "table.becomes": "Key columns",
    "table.tables": "For tables (all, if empty)",
    "new_path.path": "Name",
    "letter.queued": "Replaying",
    "letter.superseded": "Row has changed since",
    "pending": "Awaits approval",
    "postgres": "PostgreSQL",
    "mysql": "MySQL",
    "mariadb": "MariaDB",
    "mongodb": "MongoDB",
    "cockroachdb": "CockroachDB",
    "sqlserver": "SQL Server",
    "postgresql": "PostgreSQL",
    "sqlite": "SQLite",
    "duckdb": "DuckDB",
    "opensearch": "OpenSearch",
    "expand_json": "Expand JSON",
    "stdout": "Standard output",
    "type.table": "Tables in a database",
    "dialect": "Kind of database",
    "When": "Template rule",
    "AddedField": "Field",
    **{step.type_name(): step.caption for step in TRANSFORMS if step.caption},
    **{word: word.upper() for word in ("tls", "ca", "url", "http", "sasl", "pdb", "json", "uri")},
}


def to_words(name: str, within: str = "") -> str:
    """The label of an option, a step or a state, or of a choice `within` an option."""
    spelt = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).capitalize()
    return _WORDS.get(f"{within}.{name}") or _WORDS.get(name, spelt)


def to_summary(description: str) -> str:
    """The first paragraph of a docstring, as plain text."""
    return " ".join(description.partition("\n\n")[0].replace("`", "").split())


def to_age(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    for unit, length in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= length:
            return f"{to_count(int(seconds // length), unit)} ago"
    return "just now"


def to_time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
