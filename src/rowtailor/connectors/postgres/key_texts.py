"""Spells the keys of events as PostgreSQL reads them."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from rowtailor.events.codecs import decoder_for
from rowtailor.events.event import Row
from rowtailor.events.table import TableSchema

_KEYS_PER_CONDITION = 1000


def to_texts(table: TableSchema, keys: Sequence[Row]) -> list[list[str]] | None:
    """None if a key has a value whose text the event does not tell."""
    columns = []
    for name, type_ in table.key.fields.items() if table.key else ():
        values = list(map(decoder_for(type_), (key[name] for key in keys)))
        if table.database_types.get(name) == "bytea":
            values = [f"\\x{each.hex()}" for each in values]
        if any(isinstance(each, bytes | timedelta | list | dict) for each in values):
            return None
        columns.append(map(str, values))
    return list(map(list, zip(*columns, strict=True)))


def to_conditions(columns: Sequence[str], keys: Sequence[Sequence[str]]) -> Iterator[str]:
    names = ", ".join('"' + each.replace('"', '""') + '"' for each in columns)
    for start in range(0, len(keys), _KEYS_PER_CONDITION):
        rows = (", ".join(map(_to_literal, key)) for key in keys[start:][:_KEYS_PER_CONDITION])
        yield f"({names}) IN ({', '.join(f'({row})' for row in rows)})"


def _to_literal(text: str) -> str:
    """With E, it means the same whatever `standard_conforming_strings` says."""
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"
