"""The rows of a mirror's table that a snapshot of some partitions is about, as a condition."""

from collections.abc import Callable, Mapping
from datetime import date, datetime
from uuid import UUID

from rowtailor.connectors.mirror.structure import Structure
from rowtailor.events.table import KeyRange, Scope

_PARSERS: Mapping[str, Callable[[str], object]] = {
    "integer": int,
    "text": str,
    "uuid": UUID,
    "date": date.fromisoformat,
    "timestamp": datetime.fromisoformat,
    "timestamptz": datetime.fromisoformat,
}


def to_condition(scope: Scope, structure: Structure) -> str | None:
    """None if a column does not hold the source's values as they are."""
    database = structure.database

    def spell(each: KeyRange) -> str | None:
        type_ = structure.own_type(each.column)
        if type_ is None or type_.kind != each.kind or not structure.is_key(each.column):
            return None
        write, parse = database.writer(type_), _PARSERS[each.kind]
        column = f"{database.quote(structure.name)}.{database.quote(each.column)}"
        if database.dialect == "sqlite" and each.kind.startswith(("date", "time")):
            column = f"iif({column} LIKE '+%', 'later', {column})"  # A year after 9999 has a sign.
        return each.to_sql(column, lambda text: database.literal(write(parse(text))))

    spelled = [list(map(spell, ranges)) for ranges in scope]
    if any(None in each for each in spelled):
        return None
    return " OR ".join(f"({' AND '.join(map(str, each))})" for each in spelled)
