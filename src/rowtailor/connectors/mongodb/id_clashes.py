"""An ObjectId and the text of its digits are two ids in MongoDB, and one key in a mirror."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from bson import ObjectId
from pymongo.collection import Collection

from rowtailor.connectors.mongodb.documents import ID
from rowtailor.events.event import DELETE, INSERT, Event

_DIGITS = re.compile("^[0-9a-f]{24}$")
_TEXTS = {"$gte": "0" * 24, "$lte": "f" * 24}
_OBJECT_IDS = {"$gte": ObjectId("0" * 24)}

Id = str | ObjectId


def other_forms_in(events: Iterable[Event]) -> dict[str, list[Id]]:
    """By collection, the other form of each id that is inserted or deleted."""
    forms: dict[str, list[Id]] = defaultdict(list)
    for event in events:
        if event.op in (INSERT, DELETE) and not event.table.is_transformed:
            match event.key[ID]:
                case {"$oid": str(text)}:
                    forms[event.table.name].append(text)
                case str(text) if _DIGITS.fullmatch(text):
                    forms[event.table.name].append(ObjectId(text))
    return forms


def has_any(collection: Collection[Any], ids: list[Id]) -> bool:
    """Most collections have ids of one type, which a look at the index shows at once."""
    ranges = [_TEXTS if type_ is str else _OBJECT_IDS for type_ in set(map(type, ids))]
    return any(_has(collection, each) for each in ranges) and _has(collection, {"$in": ids})


def has_clash(collection: Collection[Any]) -> bool:
    """Whether it has an id in both forms."""
    other = {"from": collection.name, "localField": "other", "foreignField": ID, "as": "found"}
    stages: list[dict[str, Any]] = [
        {"$match": {ID: {**_TEXTS, "$regex": _DIGITS.pattern}}},
        {"$project": {"other": {"$convert": {"input": f"${ID}", "to": "objectId", "onError": 0}}}},
        {"$lookup": other},
        {"$match": {f"found.{ID}": _OBJECT_IDS}},
        {"$limit": 1},
        {"$count": "clashes"},
    ]
    return _has(collection, _OBJECT_IDS) and any(collection.aggregate(stages))


def _has(collection: Collection[Any], condition: dict[str, Any]) -> bool:
    return collection.find_one({ID: condition}, {ID: True}) is not None
