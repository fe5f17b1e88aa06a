"""`review` says beforehand what a run then reads again."""

import pytest

from rowtailor.analysis.changes import Kind
from rowtailor.analysis.review import review_specs
from tests.support.pipeline import ROW

MORE = {"type": "AddFields", "fields": [{"path": ["more"], "value": "{{ record.price + 1 }}"}]}
CHANGES = {
    "filter": (
        {"transforms": [{"type": "Keep", "rules": [{"column": "price", "at_least": 0}]}]},
        True,
    ),
    "field": ({"transforms": [ROW, MORE]}, True),
    "cast": ({"transforms": [ROW, {"type": "CastFields", "fields": {"price": "string"}}]}, True),
    "mask": ({"columns": {"mask": {"*.name": "redact"}}}, True),
    "key": ({"keys": {"items": ["id", "price"]}}, True),
    "rename": ({"transforms": [ROW, {"type": "RenameFields", "fields": {"name": "title"}}]}, False),
    "exclude": ({"columns": {"exclude": ["*.name"]}}, False),
    "shape": ({"transforms": [ROW]}, False),
}


@pytest.mark.parametrize(("spec", "is_read"), CHANGES.values(), ids=CHANGES)
def test_review_names_the_tables_that_the_run_reads_again(copy, spec, is_read):
    copy.execute(
        "CREATE TABLE items (id int PRIMARY KEY, name text, price int NOT NULL)",
        "INSERT INTO items SELECT n, 'a', n FROM generate_series(1, 123) n",
        "ALTER TABLE items REPLICA IDENTITY FULL; ANALYZE items",
    )
    old = copy.spec
    copy.catch_up()
    changes = review_specs(old, copy.write(**spec).spec)
    reads = [each.message for each in changes if each.kind is Kind.SNAPSHOT]
    assert ["about 120 rows" in each for each in reads] == [True] * is_read
    assert len(copy.catch_up()) == 123 * is_read
