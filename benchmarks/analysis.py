"""`rowtailor check` on many tables, and one table's preview."""

import sys
import timeit
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from benchmarks.harness import ROWTAILOR, Bench, Usage, timed
from benchmarks.orders import Shop, empty_shop, write_spec
from benchmarks.report import Row
from rowtailor.analysis.preview import preview_table
from rowtailor.analysis.schemas import load_schemas
from rowtailor.spec.load import load_spec

TABLES = 1_000
CHECK_AT_MOST_S = 5
GROWTH_AT_MOST = 12
PREVIEW_AT_MOST_MS = 50

_TYPES = ("text", "int", "numeric(10,2)", "timestamptz", "boolean", "date", "uuid", "jsonb")
_STAGES = {
    "columns": {"exclude": ["*.*.c8"], "mask": {"*.*.c16": "redact"}},
    "values": {"decimals": "text", "timestamps": "iso"},
    "transforms": [
        {"type": "Keep", "rules": [{"column": "id", "greater_than": 0}]},
        {"type": "Shape", "metadata": ["op", "table"]},
        {"type": "RenameFields", "fields": {"c0": "label"}},
        {
            "type": "AddFields",
            "fields": [{"path": ["loud"], "value": "{{ record.label | upper }}"}],
        },
    ],
}


def _create_tables(shop: Shop, schema: str, count: int, width: int) -> Path:
    """Gives a spec that captures them."""
    columns = ", ".join(f"c{n} {type_}" for n, type_ in enumerate(islice(cycle(_TYPES), width - 1)))
    with shop.server.connect() as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
        for number in range(count):
            connection.execute(f"CREATE TABLE {schema}.t{number} (id int PRIMARY KEY, {columns})")
        connection.execute("ANALYZE pg_class, pg_attribute, pg_type, pg_index, pg_constraint")
    source = shop.source | {"tables": [f"{schema}.*"]}
    return write_spec(shop.directory / f"{schema}.yaml", source=source, **_STAGES)


def _check(bench: Bench, *arguments: str | Path) -> Usage:
    [usage] = bench.race(check=lambda _: timed([ROWTAILOR, "check", *arguments]))
    return usage


def _check_row(work: str, usage: Usage) -> Row:
    return Row(
        work, str(usage), "", "", f"<= {CHECK_AT_MOST_S} s", usage.seconds <= CHECK_AT_MOST_S
    )


def _preview_row(spec_file: Path) -> Row:
    """From reading the spec to the last step, as after an edit. The schema is at hand."""
    table = load_schemas(load_spec(spec_file))[0]

    def recompute() -> None:
        if not preview_table(load_spec(spec_file), table, "update").events:
            sys.exit("The preview delivers nothing.")

    ms = 1000 * median(timeit.repeat(recompute, number=1, repeat=21))
    work = f"preview, {len(table.row.fields)} columns"
    return Row(
        work, f"{ms:.0f} ms", "", "", f"<= {PREVIEW_AT_MOST_MS} ms", ms <= PREVIEW_AT_MOST_MS
    )


def measure(bench: Bench) -> Iterator[Row]:
    count, schemas = bench.size(TABLES), bench.directory / "schemas.json"
    with empty_shop(bench) as shop:
        yield _preview_row(_create_tables(shop, "one", 1, 50))
        spec = _create_tables(shop, "few", count, 50)
        some = _check(bench, spec)
        yield _check_row(f"check, {count:,} tables", some)
        timed([ROWTAILOR, "discover", spec], schemas)
        yield _check_row(
            f"check --schemas, {count:,} tables", _check(bench, spec, "--schemas", schemas)
        )
        many = _check(bench, _create_tables(shop, "many", 10 * count, 50))
    ratio = many.seconds / some.seconds
    cells = (str(many), f"A tenth of them: {some}", f"{ratio:.1f}x", f"<= {GROWTH_AT_MOST}x")
    yield Row(f"check, {10 * count:,} tables", *cells, ratio <= GROWTH_AT_MOST)
