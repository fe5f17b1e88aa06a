"""Where both sides are PostgreSQL, the servers hash the columns that no step changes.

If that is all of them, whole ranges of keys are hashed, and otherwise each row. Rows with unequal
hashes are compared in full, so a value that the mirror spells differently costs only time.
"""

import re
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from rowtailor.connectors.mirror.reader import MirrorTable, RowHash
from rowtailor.connectors.mirror.values import SqlRow
from rowtailor.connectors.postgres.native.rows import to_names
from rowtailor.verify.pair import Pair
from rowtailor.verify.postgres import PostgresTable, to_condition
from rowtailor.verify.source import Chunk, KeyRange

_FIRST_ROWS, _MOST_ROWS = 2000, 32_000
_LONGEST_S = 0.5
_COLLATIONS = """
    SELECT attname::text, CASE WHEN collname = 'default' THEN datcollate::text || coalesce(
               to_jsonb(d) ->> 'datlocale', to_jsonb(d) ->> 'daticulocale', ''
           ) ELSE collname::text END
    FROM pg_attribute JOIN pg_collation c ON c.oid = attcollation, pg_database d
    WHERE attrelid = {}::regclass AND datname = current_database()
"""


class _Copied(NamedTuple):
    column: str
    in_source: str
    in_mirror: str
    """The two expressions have one type, and lose nothing that a mirror keeps."""


class Hashes:
    def __init__(self, pair: Pair) -> None:
        self._pair, self._seed = pair, secrets.randbits(63)
        self._copied = dict(_copied_fields(pair))

    def unequal_ranges(self, on_equal: Callable[[int], None]) -> dict[KeyRange, str]:
        """The ranges that are left to compare, each with the condition for it in the mirror.

        `on_equal` is given the number of rows in each of the others.
        """
        source, mirror = self._pair.source, self._pair.mirror
        if not (
            isinstance(source, PostgresTable)
            and isinstance(mirror, MirrorTable)
            and self._can_hash_ranges(source, mirror)
        ):
            return {KeyRange(): "true"}
        unequal: list[KeyRange] = []
        for keys, rows in self._hash_ranges(source, mirror):
            if rows is not None:
                on_equal(rows)
            elif unequal and unequal[-1].high == keys.low:
                unequal[-1] = unequal[-1]._replace(high=keys.high)
            else:
                unequal.append(keys)
        return {keys: to_condition(source.key, keys) for keys in unequal}

    def row_reader(self) -> tuple[Callable[[KeyRange], Iterator[Chunk]], RowHash | None]:
        """Reads chunks that may have a hash in place of the columns that no step needs."""
        source, shaping = self._pair.source, self._pair.shaping
        others = self._pair.mirror.wanted.columns.keys() - self._copied.keys()
        needed = {*shaping.columns_behind(others), *self._pair.mirror.wanted.key, *source.key}
        hashed = {field: each for field, each in self._copied.items() if each.column not in needed}
        if not (hashed and isinstance(source, PostgresTable)):
            return source.chunks, None
        in_source, in_mirror = self._to_hashes(hashed.values())
        narrow = source.with_hash(in_source, {each.column for each in hashed.values()})
        return narrow.chunks, RowHash(hashed.keys(), in_mirror)

    def _hash_ranges(
        self, source: PostgresTable, mirror: MirrorTable
    ) -> Iterator[tuple[KeyRange, int | None]]:
        """Each range, and the number of its rows if both sides are equal."""
        ours, theirs = (
            f"SELECT count(*), sum({each})" for each in self._to_hashes(self._copied.values())
        )

        def hash_mirror(condition: str) -> list[SqlRow]:
            with mirror.reader.transaction() as database:
                return database.run(f"{theirs} FROM {mirror.rows_where(condition)}")

        low, size = None, _FIRST_ROWS
        with ThreadPoolExecutor(1) as thread:
            while True:
                started, keys = time.monotonic(), KeyRange(low, source.key_after(low, size))
                condition = to_condition(source.key, keys)
                in_mirror = thread.submit(hash_mirror, condition)
                in_source = source.run(f"{ours} {source.rows_where(condition)}")
                yield keys, in_source[0][0] if in_source == in_mirror.result() else None
                if (low := keys.high) is None:
                    return
                is_quick = time.monotonic() - started < _LONGEST_S
                size = min(size * 2, _MOST_ROWS) if is_quick else size // 2 + 1

    def _to_hashes(self, columns: Iterable[_Copied]) -> list[str]:
        """A row is hashed as one string of bytes, which has each value's length.

        So values that are swapped, between columns or between keys, change the hashes and their
        sum. The types' own hash functions would not do: that of `numeric` ignores the sign.
        """
        _, *sides = zip(*columns, strict=True)
        rows = (f"record_send(ROW({', '.join(side)}))" for side in sides)
        return [f"hash_record_extended(ROW({row}), {self._seed})" for row in rows]

    def _can_hash_ranges(self, source: PostgresTable, mirror: MirrorTable) -> bool:
        key = mirror.wanted.key
        compared = {*key, *mirror.wanted.columns.keys() - mirror.left_out}
        if self._pair.shaping.has_filter or list(key) != list(source.key):
            return False
        if not compared <= self._copied.keys():
            return False
        # With another order, a range would hold other rows in the mirror.
        for name in key:
            type_ = source.schema.database_types[name]
            if mirror.sql_type(name) != re.sub(r"character varying.*", "text", type_):
                return False
        with mirror.reader.transaction() as database:
            table = database.literal(database.quote(mirror.wanted.name))
            theirs: dict[str, str] = dict(database.run(_COLLATIONS.format(table)))
        ours = dict(source.run(_COLLATIONS.format(source.table.oid)))
        return all(ours.get(name) == theirs.get(name) for name in key)


def _copied_fields(pair: Pair) -> Iterator[tuple[str, _Copied]]:
    mirror, shaping = pair.mirror, pair.shaping
    if not isinstance(mirror, MirrorTable) or mirror.reader.database.dialect != "postgresql":
        return
    if not shaping.traces_all_changes:
        return
    for field in mirror.wanted.columns.keys() - (mirror.left_out - set(mirror.wanted.key)):
        name, stored_type = shaping.copied_column(field), mirror.sql_type(field)
        if name is None or stored_type is None:
            continue
        column, stored = to_names([name]), f"t.{to_names([field])}"
        type_ = re.sub(r"\(\d\)(?= with)", "", pair.source.schema.database_types[name])
        if type_ == stored_type == "numeric":  # The zeros that end a fraction are not delivered.
            yield field, _Copied(name, f"trim_scale({column})", f"trim_scale({stored})")
        elif type_ == stored_type != "time with time zone":  # That is delivered in UTC.
            yield field, _Copied(name, column, stored)
        elif stored_type == "text":  # A cast would spell some types differently, such as `char`.
            as_text = f"CASE WHEN num_nulls({column}) = 0 THEN concat({column}) END"
            yield field, _Copied(name, as_text, stored)
        elif stored_type == "text[]" and type_.startswith("character varying"):
            yield field, _Copied(name, f"{column}::text[]", stored)
