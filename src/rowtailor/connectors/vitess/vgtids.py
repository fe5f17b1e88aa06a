"""A VGTID is the set of GTIDs that each shard has come to."""

import json
from collections.abc import Mapping

from rowtailor.connectors.debezium.connector import Offset

Vgtid = Mapping[str, str]
"""A GTID set as MySQL spells it, by shard."""

_FLAVOR = "MySQL56/"


def parse_vgtid(text: str) -> Vgtid:
    return {each["shard"]: each["gtid"].removeprefix(_FLAVOR) for each in json.loads(text)}


def from_offset(offset: Offset) -> Vgtid:
    return parse_vgtid(offset["vgtid"])


def to_offset(keyspace: str, vgtid: Vgtid) -> Offset:
    shards = [
        {"keyspace": keyspace, "shard": shard, "gtid": _FLAVOR + gtids}
        for shard, gtids in sorted(vgtid.items())
    ]
    return {"vgtid": json.dumps(shards)}


def _to_ranges(gtids: str) -> list[tuple[str, int, int]]:
    ranges = []
    for server, *parts in (each.split(":") for each in gtids.split(",")):
        for part in parts:
            if part[0].isdigit():
                first, _, last = part.partition("-")
                ranges.append((server, int(first), int(last or first)))
            else:  # A tag, which holds for the ranges after it.
                server = f"{server.partition(':')[0]}:{part}"
    return ranges


def contains(outer: str, inner: str) -> bool:
    """MySQL and Vitess both join adjacent ranges, so each must lie within a single one."""
    ranges = _to_ranges(outer)
    return all(
        any(server == own and low <= first and last <= high for own, low, high in ranges)
        for server, first, last in _to_ranges(inner)
    )


def covers(outer: Vgtid, inner: Vgtid) -> bool:
    return all(shard in outer and contains(outer[shard], gtids) for shard, gtids in inner.items())


def advanced(old: Vgtid, new: Vgtid) -> Vgtid:
    """The new one's shards, none of which goes back."""
    return {
        s: old[s] if s in old and contains(old[s], gtids) else gtids for s, gtids in new.items()
    }
