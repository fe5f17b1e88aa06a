"""Reads and replaces all values of a column as texts, a page at a time."""

from collections.abc import Iterator
from itertools import count, islice

from rowtailor.connectors.mirror.database import Database
from rowtailor.connectors.mirror.naming import OWN_PREFIX
from rowtailor.connectors.mirror.types import TEXT, Table

_PAGE = 100_000
_TEXTS = f"{OWN_PREFIX}texts"
_PAIRS = Table(f"{OWN_PREFIX}pairs", (), {"c0": TEXT, "c1": TEXT})


def distinct_texts(database: Database, table: str, column: str) -> Iterator[str]:
    """Only one such reading may be under way."""
    name = database.quote(column)
    database.drop_temporary(_TEXTS)
    database.run(
        f"CREATE TEMPORARY TABLE {_TEXTS} {database.temporary_key} AS"
        " SELECT row_number() OVER () AS n, c0 FROM"
        f" (SELECT DISTINCT {database.as_exact_text(name)} AS c0 FROM {database.quote(table)}"
        f" WHERE {name} IS NOT NULL) AS d"
    )
    for start in count(0, _PAGE):
        page = database.run(f"SELECT c0 FROM {_TEXTS} WHERE n > {start} AND n <= {start + _PAGE}")
        if not page:
            return
        yield from (text for (text,) in page)


def replace_texts(
    database: Database, table: Table, column: str, pairs: Iterator[tuple[str, str | None]]
) -> bool:
    """Replace each old text by its new one. Gives whether every row has kept a value.

    A row is deleted if its key gets no new text, or one that another row has already.
    """
    quote, paired = database.quote, _PAIRS.name
    name, into = quote(column), quote(table.name)
    database.drop_temporary(paired)
    database.run(f"CREATE TEMPORARY TABLE {paired} ({database.pairs_definition})")
    is_whole, has_unchanged = True, False
    while page := list(islice(pairs, _PAGE)):
        is_whole &= all(new is not None for _, new in page)
        has_unchanged |= any(old == new for old, new in page)
        database.insert(_PAIRS, ["c0", "c1"], page)
    database.expect_full_scans()
    old = database.as_exact_text(f"{into}.{name}")
    if column in table.key and not is_whole:
        lost = f"SELECT c0 FROM {paired} WHERE c1 IS NULL"
        database.run(f"DELETE FROM {into} WHERE {old} IN ({lost})")
    if column in table.key and has_unchanged:
        key = [f"t.{quote(each)}" for each in table.key]
        twin = ["s.c1" if each == column else f"t.{quote(each)}" for each in table.key]
        database.delete_selected(
            table,
            f"SELECT * FROM (SELECT DISTINCT {', '.join(key)} FROM {into} AS t JOIN {paired} AS s"
            f" ON t.{name} = s.c0 AND s.c0 <> s.c1 WHERE ({', '.join(twin)})"
            f" IN ({database.select_keys(table.key, table.name)})) AS d",
        )
    database.update_from_pairs(table, column, paired, old)
    database.drop_temporary(paired)
    return is_whole
