"""MongoDB looks a document up after its update, so it may already show a later rename."""

from rowtailor.connectors.mongodb.documents import to_collection_schema
from rowtailor.events.batch import Batch
from rowtailor.events.event import Event
from rowtailor.plan.shaper import Shaper
from rowtailor.spec.load import validate_spec

USERS = to_collection_schema("shop", "shop.users")


def batch_of(op, document, update=None):
    envelope = {"before": None, "after": document, "updateDescription": update, "op": op}
    return Batch.from_events([Event(USERS.destination, {"_id": 1}, envelope, None, op, USERS)])


def test_a_field_from_a_later_write_is_in_no_dead_letter():
    share = {"path": ["share"], "value": "{{ 60 // record.qty }}"}
    spec = {
        "name": "shop",
        "source": {"type": "mongodb", "url": "mongodb://localhost", "tables": ["shop.users"]},
        "columns": {"exclude": ["shop.users.ssn"]},
        "transforms": [{"type": "Shape"}, {"type": "AddFields", "fields": [share]}],
    }
    shaper, failures = Shaper(validate_spec(spec), look_ahead=lambda: [USERS]), []
    list(shaper.shape(batch_of("r", {"_id": 1, "qty": 1, "ssn": "123-45-6789"})))
    renamed = {"_id": 1, "qty": 0, "tax_id": "987-65-4321"}
    batch = batch_of("u", renamed, {"updatedFields": {"qty": 0}})
    list(shaper.shape(batch, failures.append))
    # A step's dead letter is made from the first of these, and a sink's from the second.
    for record in (failures[0].record, batch.records[0]):
        assert record.to_events()[0].value["after"] == {"_id": 1, "qty": 0}
