"""A collection's schema, and its events with real objects in place of Debezium's JSON text."""

from dataclasses import replace

from rowtailor.events.batch import Batch, to_records
from rowtailor.events.documents import parse_document
from rowtailor.events.envelopes import to_enveloped
from rowtailor.events.event import UPDATE, Event
from rowtailor.events.table import TableSchema, to_destination
from rowtailor.events.types import ANY, OPEN_STRUCT, TEXT, FieldType

ID = "_id"

# `$out` fills such a collection and renames it to its target, which then gets a snapshot.
_TEMPORARY = "tmp.agg_out."
_ID_TYPE = replace(ANY, optional=False)
_DOCUMENT = replace(OPEN_STRUCT, fields={ID: _ID_TYPE})
_TRUNCATED = FieldType("struct", fields={"field": TEXT, "size": FieldType("int32")})
_UPDATE = FieldType(
    "struct",
    fields={
        "removedFields": FieldType("array", items=TEXT),
        "updatedFields": OPEN_STRUCT,
        "truncatedArrays": FieldType("array", items=_TRUNCATED),
    },
)


def to_collection_schema(pipeline: str, name: str) -> TableSchema:
    table = to_enveloped(name, to_destination(pipeline, name), "mongodb", {ID: _ID_TYPE}, [ID])
    shared = {part: table.value.fields[part] for part in ("source", "op", "ts_ms", "transaction")}
    envelope = {"before": _DOCUMENT, "after": _DOCUMENT, "updateDescription": _UPDATE, **shared}
    value = replace(table.value, fields=envelope, version=None)
    return replace(table, value=value, identity=frozenset({ID}), is_known_by_name=True)


def is_temporary(name: str) -> bool:
    return name.partition(".")[2].startswith(_TEMPORARY)


def _lacks_document(event: Event) -> bool:
    is_ours = event.op == UPDATE and not event.table.is_transformed
    return is_ours and event.value is not None and event.value["after"] is None


def with_documents_parsed(batch: Batch) -> Batch:
    for event in batch.events:
        if not event.table.is_transformed:
            _parse_event(event)
    # If an update's document is gone, its delete follows.
    kept = [e for e in batch.events if not (_lacks_document(e) or is_temporary(e.table.name))]
    if len(kept) == len(batch.events):
        return replace(batch, records=to_records(kept, batch.numbers))
    return Batch.from_events(kept, batch.position)


def _parse_event(event: Event) -> None:
    id_text = event.key["id"]
    event.key = {ID: parse_document(id_text)}
    if (envelope := event.value) is None:
        return
    for image in ("before", "after"):
        if (text := envelope[image]) is not None:
            envelope[image] = parse_document(text)
    # Debezium spells some types, such as a date, one way in the key and another in the document.
    if (document := envelope["after"]) and document.get(ID) != event.key[ID]:
        document[ID] = parse_document(id_text)
    if update := envelope.get("updateDescription"):
        fields = update["updatedFields"]
        update["updatedFields"] = fields and parse_document(fields)
