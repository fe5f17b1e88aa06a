"""The `advanced` option: raw Debezium properties, except those that Rowtailor must control."""

from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import AfterValidator

from rowtailor.diagnostics import Code
from rowtailor.options import PropertyText

_RESERVED = {
    "Use the spec's `transforms`.": (
        *("transforms*", "debezium.transforms*", "predicates*", "debezium.predicates*"),
        *("skipped.operations", "tombstones.on.delete"),
    ),
    "Use {env: NAME} or {file: path} where a secret is needed.": ("config.providers*",),
    "Use the spec's `name`.": ("name", "topic.prefix", "topic.naming.strategy", "topic.delimiter"),
    "Use the keys under `source`.": (
        *("connector.class", "database.hostname", "database.port", "database.dbname"),
        *("database.user", "database.password", "database.url", "database.ssl*"),
        *("driver.ssl", "driver.ssl[mM]ode"),
        *("table.*.list", "schema.*.list", "snapshot.mode", "snapshot.include.collection.list"),
        *("slot.name", "publication.*", "publish.via.partition.root", "message.prefix.*"),
    ),
    "Use the spec's `columns`.": ("column.*.list", "column.mask.*"),
    "Use the spec's `values`.": (
        *("decimal.handling.mode", "time.precision.mode", "binary.handling.mode"),
    ),
    "Use the spec's `keys`.": ("message.key.columns",),
    "Take it out: Rowtailor sets it so that no event is lost or misstated.": (
        *("offset.*", "slot.drop.on.stop", "lsn.flush.mode", "flush.lsn.source", "plugin.name"),
        *("provide.transaction.metadata", "topic.transaction", "notification.*", "errors.*"),
        *("event.*.failure.handling.mode", "unavailable.value.placeholder", "*converter.*"),
        *("field.name.adjustment.mode", "replica.identity.autoset.values", "rowtailor.*"),
        *("schema.history.internal", "schema.history.internal.[fgo]*", "include.schema.changes"),
    ),
}


def reserved_fix(name: str) -> str | None:
    """What to do instead, if `advanced` may not set this property."""
    for fix, patterns in _RESERVED.items():
        if any(fnmatchcase(name.strip(), pattern) for pattern in patterns):
            return fix
    return None


def _refuse_reserved(name: str) -> str:
    if fix := reserved_fix(name):
        raise ValueError(f'"{name}" cannot be set here.', fix, Code.RESERVED_PROPERTY)
    return name


Advanced = dict[
    Annotated[str, AfterValidator(_refuse_reserved)],
    PropertyText,
]
