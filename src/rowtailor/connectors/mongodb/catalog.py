"""The collections that a server has."""

from typing import Any, NamedTuple

from pymongo.collection import Collection

from rowtailor.connectors.mongodb.connection import Client
from rowtailor.connectors.mongodb.documents import is_temporary
from rowtailor.connectors.mongodb.options import MongoDbOptions
from rowtailor.events.table import is_glob_match

_SYSTEM_DATABASES = ("admin", "config", "local")


class Facts(NamedTuple):
    id: str
    """Its UUID. A collection that is made anew has another."""
    has_images: bool


class Catalog:
    def __init__(self, client: Client, options: MongoDbOptions) -> None:
        self.client, self.options = client, options

    def read_collections(self) -> dict[str, Facts]:
        only, patterns = self.options.only_database, self.options.database_patterns
        found = {
            f"{database}.{listed['name']}": _to_facts(listed)
            for database in ([only] if only else self.client.list_database_names())
            if database not in _SYSTEM_DATABASES
            and any(is_glob_match(database, pattern) for pattern in patterns)
            for listed in self.client[database].list_collections(filter={"type": "collection"})
            if not listed["name"].startswith("system.")
        }
        return {name: found[name] for name in sorted(found) if not is_temporary(name)}

    def read_id(self, name: str) -> str | None:
        database, _, collection = name.partition(".")
        listed = self.client[database].list_collections(filter={"name": collection})
        return next((_to_facts(each).id for each in listed if each["type"] == "collection"), None)

    def collection(self, name: str) -> Collection[dict[str, Any]]:
        database, _, collection = name.partition(".")
        return self.client[database][collection]

    def count(self, name: str) -> int:
        return self.collection(name).estimated_document_count()


def _to_facts(listed: Any) -> Facts:
    has_images = listed["options"].get("changeStreamPreAndPostImages", {}).get("enabled")
    return Facts(bytes(listed["info"]["uuid"]).hex(), bool(has_images))
