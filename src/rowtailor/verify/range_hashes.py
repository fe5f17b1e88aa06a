"""Where both sides are PostgreSQL and no step changes a value, the servers hash ranges of keys.

Equal hashes clear a range. Any other range is compared row by row, so a value that the mirror
spells differently costs only time.
"""

import re
import secrets
import time
from concurrent.futures import ThreadPoolExecutor

from rowtailor.connectors.mirror.values import SqlRow
from rowtailor.connectors.postgres.native.rows import to_names
from rowtailor.verify.pair import Pair
from rowtailor.verify.postgres import PostgresTable, to_condition
from rowtailor.verify.source import KeyRange

_FIRST_ROWS, _MOST_ROWS = 2000, 32_000
_LONGEST_S = 0.5
_ORDER = """
    SELECT attname::text, CASE WHEN collname = 'default' THEN datcollate::text || coalesce(
               to_jsonb(d) ->> 'datlocale', to_jsonb(d) ->> 'daticulocale', ''
           ) ELSE collname::text END
    FROM pg_attribute JOIN pg_collation c ON c.oid = attcollation, pg_database d
    WHERE attrelid = {}::regclass AND datname = current_database()
"""


def unequal_ranges(pair: Pair) -> tuple[dict[KeyRange, str], int]:
    """The ranges that are left to compare, each with the condition that selects it in the mirror.

    Also gives the number of rows in the other ranges.
    """
    source, mirror = pair.source, pair.mirror
    if not (isinstance(source, PostgresTable) and (columns := _columns_to_hash(pair, source))):
        return {KeyRange(): "true"}, 0
    seed, name = secrets.randbits(63), to_names([mirror.wanted.name])
    in_source, in_mirror = (_to_hash_query(side, seed) for side in zip(*columns, strict=True))

    def hash_mirror(condition: str) -> list[SqlRow]:
        with mirror.reader.transaction() as database:
            return database.run(f"{in_mirror} FROM {name} WHERE {condition}")

    unequal: list[KeyRange] = []
    keys, size, cleared = KeyRange(), _FIRST_ROWS, 0
    with ThreadPoolExecutor(1) as thread:
        while True:
            started = time.monotonic()
            keys = keys._replace(high=source.key_after(keys.low, size))
            condition = to_condition(source.key, keys)
            theirs = thread.submit(hash_mirror, condition)
            if (
                ours := source.run(f"{in_source} {source.rows_where(condition)}")
            ) == theirs.result():
                cleared += ours[0][0]
            elif unequal and unequal[-1].high == keys.low:
                unequal[-1] = unequal[-1]._replace(high=keys.high)
            else:
                unequal.append(keys)
            if keys.high is None:
                return {each: to_condition(source.key, each) for each in unequal}, cleared
            is_quick = time.monotonic() - started < _LONGEST_S
            keys, size = (
                KeyRange(keys.high),
                min(size * 2, _MOST_ROWS) if is_quick else size // 2 + 1,
            )


def _to_hash_query(columns: tuple[str, ...], seed: int) -> str:
    """Each row is hashed as one string of bytes, which has its key, and each value's length.

    So values that are swapped, between rows or between columns, change the sum. The types' own hash
    functions would not do: that of `numeric` ignores the sign.
    """
    row = f"record_send(ROW({', '.join(columns)}))"
    return f"SELECT count(*), sum(hash_record_extended(ROW({row}), {seed}))"


def _columns_to_hash(pair: Pair, source: PostgresTable) -> list[tuple[str, str]]:
    """An expression on each side for each column, or none if the table cannot be hashed."""
    mirror, shaping, key = pair.mirror, pair.shaping, pair.mirror.wanted.key
    is_possible = mirror.structure and mirror.reader.database.dialect == "postgresql"
    if not (is_possible and shaping.only_copies and list(key) == list(source.key)):
        return []
    columns = []
    for field in mirror.wanted.columns.keys() - (mirror.left_out - set(key)):
        name, stored_type = shaping.copied_column(field), mirror.sql_type(field)
        if name is None or stored_type is None:
            return []
        type_ = source.schema.database_types[name]
        expressions = _alike(to_names([name]), type_, to_names([field]), stored_type)
        is_ordered_alike = type_ == stored_type or type_.startswith("character varying")
        if expressions is None or (field in key and not is_ordered_alike):
            return []
        columns.append(expressions)
    return columns if _has_same_collations(pair, source) else []


def _alike(column: str, type_: str, stored: str, stored_type: str) -> tuple[str, str] | None:
    """Expressions that give the same type on both sides, and lose nothing that a mirror keeps."""
    if type_ == stored_type == "numeric":
        return f"trim_scale({column})", f"trim_scale({stored})"
    if re.sub(r"(?<=[ep])\(\d\)(?= with)", "", type_) == stored_type:  # A time's precision
        return column, stored
    if stored_type == "text" and type_.startswith("character("):  # A cast would drop the padding.
        return f"textin(bpcharout({column}))", stored
    return (f"{column}::{stored_type}", stored) if stored_type in ("text", "text[]") else None


def _has_same_collations(pair: Pair, source: PostgresTable) -> bool:
    """Otherwise a range would hold other rows in the mirror, and no hash would be equal."""
    with pair.mirror.reader.transaction() as database:
        name = database.literal(database.quote(pair.mirror.wanted.name))
        theirs: dict[str, str] = dict(database.run(_ORDER.format(name)))
    ours = dict(source.run(_ORDER.format(source.table.oid)))
    return all(ours.get(name) == theirs.get(name) for name in source.key)
