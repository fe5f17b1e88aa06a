from rowtailor.connectors.mongodb.documents import to_collection_schema
from rowtailor.formats.reader import RecordReader
from rowtailor.formats.schema_file import parse_schema_file, to_schema_file


def test_a_schema_file_remembers_what_may_hold_more_fields():
    envelope = {"op": "c", "after": {"id": 1}, "source": {"table": "items"}}
    untyped = RecordReader("shop").read(None, None, None, None, envelope, None).table
    tables = [to_collection_schema("shop", "db.notes"), untyped]
    read = parse_schema_file(to_schema_file(tables), "shop")
    assert [(table.key, table.value) for table in read] == [(t.key, t.value) for t in tables]
    assert [table.row.is_open for table in read] == [True, False]
