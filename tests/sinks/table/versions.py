"""Changes with commit times, and the versions that a mirror makes of them."""

from datetime import UTC, datetime, timedelta
from itertools import count

from rowtailor.events.event import NEW_KEY_HEADER, OLD_KEY_HEADER

START = datetime(2024, 1, 1, tzinfo=UTC)
TICK = timedelta(microseconds=1)
_positions = count(100)


def in_mode(mirror, mode, **options):
    mirror.sink = mirror.sink | {"mode": mode, **options}
    return mirror


def at(seconds):
    return START + timedelta(seconds=seconds)


def commit(seconds, *parts):
    """One transaction. Each part is an event or a saved record, or a list of them."""
    changes = [each for part in parts for each in (part if type(part) is list else [part])]
    about = {"ts_ms": int(at(seconds).timestamp() * 1000), "txId": next(_positions)}
    for change in changes:
        value = change["value"] if type(change) is dict else change.value
        if value:
            value.get("payload", value)["source"].update(about, lsn=next(_positions))
    return changes


def move(table, old_id, *cells):
    """A key change, in the events of `rowtailor.testing`."""
    delete, tombstone = table.delete(old_id)
    insert = table.insert(*cells)
    delete.headers = tombstone.headers = {NEW_KEY_HEADER: insert.key}
    insert.headers = {OLD_KEY_HEADER: delete.key}
    return [delete, tombstone, insert]


def read(mirror, columns="id, label", table="items"):
    """The rows in order, each ending with its start and end, or with the time of its delete."""
    times = ["_valid_from", "_valid_to"] if mirror.sink["mode"] == "history" else ["_deleted_at"]
    # DuckDB's driver needs pytz for a time with a zone.
    texts = [f"CAST({n} AS text) AS {n}" if mirror.dialect == "duckdb" else n for n in times]
    rows = mirror.query(f"SELECT {columns}, {', '.join(texts)} FROM {mirror.quote(table)}")
    found = [tuple(_to_time(v) if n in times else v for n, v in row.items()) for row in rows]
    return sorted(found, key=lambda row: (row[0], row[-len(times)] or START))


def _to_time(value):
    moment = datetime.fromisoformat(value) if isinstance(value, str) else value
    return moment and (moment if moment.tzinfo else moment.replace(tzinfo=UTC))
