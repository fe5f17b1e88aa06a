"""From a partition's bounds to ranges of keys, which the source and a mirror can both evaluate."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from psycopg import sql

from rowtailor.connectors.postgres.definitions import Bound, Definition
from rowtailor.events.table import KeyRange, Scope, TableSchema

_ORDERED = {20: "integer", 21: "integer", 23: "integer"}
_ORDERED |= {1082: "date", 1114: "timestamp", 1184: "timestamptz"}
"""By OID, the types that every database sorts alike."""
_KINDS = _ORDERED | {25: "text", 1043: "text", 2950: "uuid"}
_RANGE = re.compile(r"FOR VALUES FROM \((.*)\) TO \((.*)\)", re.DOTALL)
_LIST = re.compile(r"FOR VALUES IN \((.*)\)", re.DOTALL)
_VALUE = re.compile(r"'((?:[^']|'')*)'|([^, ]+)")


def to_scope(
    partitions: Sequence[Sequence[Bound]], definition: Definition, table: TableSchema
) -> Scope | None:
    """Covers at least these partitions' rows. None if one has no bound that can be expressed."""
    key = table.key.fields if table.key else ()
    scope = []
    for bounds in partitions:
        found = (_to_range(each, definition) for each in bounds)
        if not (ranges := tuple(each for each in found if each and each.column in key)):
            return None
        scope.append(ranges)
    return tuple(dict.fromkeys(scope))


def _to_range(bound: Bound, definition: Definition) -> KeyRange | None:
    """Of a key with several columns, it takes the first."""
    column = definition.columns.get(bound.columns[0])
    if column is None or (kind := _KINDS.get(column.type)) is None:
        return None
    if listed := _LIST.fullmatch(bound.text):
        values = tuple(each for each in _values_in(listed[1]) if each is not None)
        found = KeyRange(column.name, kind, values=values) if values else None
    elif (ends := _RANGE.fullmatch(bound.text)) and column.type in _ORDERED:
        lower, upper = (_values_in(each)[0] for each in ends.groups())
        found = KeyRange(column.name, kind, lower, upper, has_upper=len(bound.columns) > 1)
    else:
        return None
    if found and bound.is_negated:
        # A range of only the first column is wider than the partition.
        found = replace(found, is_negated=True) if len(bound.columns) == 1 else None
    is_time = kind.startswith(("date", "time"))
    return None if found and is_time and not all(map(_is_plain_time, found.texts)) else found


def _values_in(text: str) -> list[str | None]:
    return [
        None if bare in ("MINVALUE", "MAXVALUE", "NULL") else bare or quoted.replace("''", "'")
        for quoted, bare in _VALUE.findall(text)
    ]


def _is_plain_time(text: str) -> bool:
    try:
        return datetime.fromisoformat(text).year < 9999
    except ValueError:  # Such as infinity.
        return False


def to_condition(scope: Scope) -> str:
    def spell(each: KeyRange) -> str:
        column = sql.Identifier(each.column).as_string()
        return each.to_sql(column, lambda text: sql.Literal(text).as_string())

    return " OR ".join(f"({' AND '.join(map(spell, ranges))})" for ranges in scope)
