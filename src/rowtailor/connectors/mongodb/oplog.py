"""Places in the oplog, and the change streams that Rowtailor reads beside the engine's.

A point is a cluster time as one number: a second, and a counter within that second.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from time import monotonic, sleep
from typing import Any, cast

import bson

from rowtailor.connectors.debezium.connector import Offset
from rowtailor.connectors.mongodb.connection import Client
from rowtailor.diagnostics import Outage

Change = Mapping[str, Any]

REPLACEMENTS = {"operationType": {"$in": ["drop", "rename"]}}
"""Matches the changes after which a name stands for other documents. Debezium passes them over."""
# Matches the resume token of an invalidate event: its time, version, kind and place in a
# transaction, followed by `fromInvalidate: true`.
_INVALIDATION = re.compile("82.{16}2B0[24]2C0100296F")
MOST_STALLED_S = 30


def to_timestamp(point: int) -> bson.Timestamp:
    return bson.Timestamp(*divmod(point, 2**32))


def _to_point(time: bson.Timestamp) -> int:
    return int(time.time << 32 | time.inc)


def _time_in(token: Mapping[str, Any]) -> int:
    """A token's hex digits start with a type byte and the time."""
    return int(token["_data"][2:18], 16)


def _to_token(offset: Offset) -> dict[str, Any]:
    return bson.decode(b64decode(offset["resume_token"]))


def time_of(offset: Offset) -> int:
    if "resume_token" in offset:
        return _time_in(_to_token(offset))
    return _to_point(bson.Timestamp(offset["sec"], offset["ord"]))


def point_of(offset: Offset) -> int:
    """The point up to which an offset covers every change.

    A transaction's changes share one time. Debezium's `sec` is -1 once all have been sent.
    """
    return time_of(offset) - int(offset["sec"] != -1)


def to_offset(point: int) -> Offset:
    """A stream that starts there has all changes of that time."""
    time = to_timestamp(point)
    return {"sec": time.time, "ord": time.inc}


def to_text(offset: Offset) -> str:
    time = to_timestamp(time_of(offset))
    return f"{datetime.fromtimestamp(time.time, UTC):%Y-%m-%dT%H:%M:%SZ}#{time.inc}"


def is_invalidation(offset: Offset) -> bool:
    return "resume_token" in offset and bool(_INVALIDATION.match(_to_token(offset)["_data"]))


def read_end(client: Client) -> int:
    # A member that has just started omits the time until it has the keys to sign it with.
    if (latest := client.admin.command("ping").get("operationTime")) is None:
        raise Outage("MongoDB is starting, and does not tell its time yet.")
    return _to_point(latest)


class Oplog:
    def __init__(self, client: Client, only_database: str | None) -> None:
        self._watched = client[only_database] if only_database else client

    def watch(self, stages: Sequence[Change], offset: Offset | None, **options: Any) -> Any:
        if offset and "resume_token" in offset:
            options["resume_after"] = _to_token(offset)
        elif offset:
            options["start_at_operation_time"] = to_timestamp(time_of(offset))
        return self._watched.watch(stages, max_await_time_ms=1, **options)

    def read_start(self) -> Offset:
        """The offset of a stream that starts now."""
        with self.watch([], None, batch_size=0) as stream:
            token = b64encode(bson.encode(stream.resume_token)).decode()
        return {"sec": 0, "ord": 0, "resume_token": token}

    def try_resuming(self, offset: Offset | None) -> None:
        with self.watch([{"$project": {"_id": 1}}], offset, batch_size=0) as stream:
            stream.try_next()


class Changes:
    """The changes after a point that match a filter, without their documents."""

    def __init__(self, oplog: Oplog, after: int, wanted: Change) -> None:
        self._oplog, self._given_until = oplog, after
        kept = dict.fromkeys(("operationType", "ns", "to", "documentKey"), 1)
        or_end = {"$or": [wanted, {"operationType": "invalidate"}]}
        self._stages: list[Change] = [{"$match": or_end}, {"$project": kept}]
        self._stream = oplog.watch(self._stages, to_offset(after + 1))
        self._ahead: Change | None = None

    def until(self, point: int) -> Iterator[Change]:
        """Those that have not been given yet. It waits until a majority has that point."""
        while point > self._given_until:
            change, self._ahead = self._ahead or self._next_change(point), None
            if change is None:
                self._given_until = point
            elif time_of_change(change) > point:
                self._ahead, self._given_until = change, point
            elif change["operationType"] == "invalidate":  # The database was dropped.
                self._stream = self._oplog.watch(self._stages, None, start_after=change["_id"])
            else:
                yield change

    def _next_change(self, point: int) -> Change | None:
        """None once the stream has come to this point without one."""
        reached, moved_at = 0, monotonic()
        while (change := self._stream.try_next()) is None:
            if (time := _time_in(self._stream.resume_token)) >= point:
                return None
            if time > reached:
                reached, moved_at = time, monotonic()
            if (stalled_s := monotonic() - moved_at) > MOST_STALLED_S:
                raise Outage(
                    f"No majority of MongoDB has confirmed a write for {MOST_STALLED_S} s.",
                    "Bring back the members that are down or behind.",
                )
            sleep(min(stalled_s / 10, 0.1))
        return cast(Change, change)

    def close(self) -> None:
        self._stream.close()


def time_of_change(change: Change) -> int:
    return _time_in(change["_id"])


def names_in(change: Change) -> list[str]:
    """The collections that a change is about. A rename has two."""
    return [
        f"{change[part]['db']}.{change[part]['coll']}" for part in ("ns", "to") if part in change
    ]
