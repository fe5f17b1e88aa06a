"""Which values in Debezium's JSON are taken for unavailable."""

from rowtailor.events.batch import Batch
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.unavailable import MARKER, Placeholder
from rowtailor.formats.reader import RecordReader
from tests.models.records import INT, TEXT, struct


def test_an_insert_keeps_the_text_but_only_where_its_type_holds_text():
    row = struct(body=TEXT, total=INT)
    block = ENCODER.encode(struct(before=row, after=row, op=TEXT))
    value = {"op": "c", "before": None, "after": {"body": MARKER, "total": MARKER}}
    reader = RecordReader("shop")
    read = reader.read("shop.public.notes", None, None, block, value, None)
    (event,) = Batch(reader.to_records([read])).events
    assert event.value["after"]["body"] == MARKER
    assert type(event.value["after"]["total"]) is Placeholder
