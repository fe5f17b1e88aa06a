"""Gives each record without a key an id, so that it is applied once even if it comes again."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from rowtailor.connectors.event_ids import EventIds
from rowtailor.connectors.mirror.commits import WITH_POSITIONS
from rowtailor.connectors.mirror.modes import Mode
from rowtailor.diagnostics import ConversionError
from rowtailor.events.batch import Batch, RecordBatch
from rowtailor.events.event import TRUNCATE, Event

_HEADER = "id"


def lacks_positions(records: RecordBatch) -> bool:
    """Whether only ids can tell these records from others like them, as a history has to."""
    return not records.places and records.table.connector not in WITH_POSITIONS


def with_ids(batch: Batch, event_ids: EventIds, mode: Mode) -> Batch:
    """The ids are put in the headers, where they stay with their records when a batch is cut."""
    tables = {r.table for r in batch.records if r.table.key is None}
    tables |= {r.table for r in batch.records if mode.is_history and lacks_positions(r)}
    keyless = Batch([r for r in batch.records if r.table in tables or TRUNCATE in r.ops])
    if not keyless.records:
        return batch
    if "events" in vars(batch):  # After a refusal, the rest of a batch comes with its ids.
        keyless = batch
    ids = defaultdict(list)
    for event in _events_of(keyless):
        is_keyless = event.table in tables or event.op == TRUNCATE
        id_ = {_HEADER: event_ids.of(event)} if is_keyless else None
        ids[event.destination, event.table.name].append(id_)
    unread = {table: iter(each) for table, each in ids.items()}

    def identified(records: RecordBatch) -> RecordBatch:
        new = islice(unread[records.destination, records.table.name], len(records))
        pairs = zip(new, records.headers or [None] * len(records), strict=True)
        headers = [{**(theirs or {}), **ours} if ours else theirs for ours, theirs in pairs]
        return replace(records, headers=headers)

    return Batch([identified(each) if each in keyless.records else each for each in batch.records])


def ids_of(records: RecordBatch) -> list[str | None]:
    return [(each or {}).get(_HEADER) for each in records.headers or [None] * len(records)]


def events_with_ids(batch: Batch, identified: Batch) -> Sequence[Event]:
    """The batch's `events`, which from now on keep the ids that `with_ids` gave its records."""
    events, ids = _events_of(batch), list(map(ids_of, identified.records))
    for event, id_ in zip(events, identified.in_commit_order(ids), strict=True):
        event.id = id_
    return events


def _events_of(batch: Batch) -> Sequence[Event]:
    try:
        return batch.events
    except ConversionError:
        vars(batch)["events"] = batch.in_commit_order(list(map(_to_events, batch.records)))
        return batch.events


def _to_events(records: RecordBatch) -> list[Event]:
    try:
        return records.to_events()
    except ConversionError:
        if half := len(records) // 2:
            halves = range(half), range(half, len(records))
            return [event for each in halves for event in _to_events(records.take(each))]
    # A PostgreSQL mirror takes values that no event can hold. The position alone identifies them.
    event = records.position_at(0)
    event.envelope, event.value = event.value, None
    return [event]
