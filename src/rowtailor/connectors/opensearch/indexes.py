"""An index, and what the sink notes in its mapping's `_meta`."""

import time
from typing import Any
from urllib.parse import quote

import msgspec

from rowtailor.connectors.opensearch.client import Client
from rowtailor.connectors.opensearch.documents import OWN_FIELD, OWN_MAPPING, is_guessed
from rowtailor.connectors.watchdog import Watchdog
from rowtailor.diagnostics import Outage, RowtailorError
from rowtailor.events.event import Row

_VERSION = 1
_POLL_INTERVAL_S = 0.05


class TableState(msgspec.Struct):
    snapshot: int = 0
    """The number of the table's last snapshot. Each document is written with it."""
    is_in_snapshot: bool = False
    shaping: str = ""
    """A digest of the steps at the last snapshot. It is empty while the table needs one."""
    fields: list[str] = []
    column_ids: dict[str, str] = {}
    """For each field, the ids of the columns that the documents have its values from."""
    key: list[str] = []
    """The fields that the ids were made of at the last snapshot."""


class _Meta(msgspec.Struct):
    version: int = _VERSION
    owner: str | None = None
    tables: dict[str, TableState] = {}


class Index:
    """As the server had it when this was made."""

    def __init__(self, client: Client, name: str) -> None:
        self._client, self.name, self.path = client, name, f"/{quote(name, safe='')}"
        found = client.send("GET", f"{self.path}/_mapping", allows=404)
        self.exists = bool(found)
        match list((found or {}).values()):
            case []:
                mappings: Row = {}
            case [{"mappings": dict(mappings)}, *_]:
                pass
            case _:
                raise client.failure(200, None)
        self._fields: set[str] = set(mappings.get("properties", ()))
        self._sent: list[Row] = []
        self.meta = msgspec.convert(mappings.get("_meta", {}).get("rowtailor", {}), _Meta)
        if self.meta.version > _VERSION:
            raise RowtailorError(
                f"The index {name} is from a newer Rowtailor.", "Upgrade Rowtailor."
            )
        own = mappings.get("properties", {}).get(OWN_FIELD, OWN_MAPPING)
        self._is_copy = "fields" in own.get("properties", {}).get("table", {})
        self.is_accidental = own != OWN_MAPPING and name in found and is_guessed(mappings)
        """Whether the server made it for one of our writes, after someone had deleted ours. It has
        then guessed every mapping. An alias, or an index with a user's mappings, is the user's."""

    @property
    def has_documents(self) -> bool:
        return self.exists and self._client.send("GET", f"{self.path}/_count")["count"] > 0

    def state_of(self, table: str) -> TableState:
        return self.meta.tables.setdefault(table, TableState())

    def fit(self, mapping: Row, owner: str) -> None:
        """Make the index, or add fields to it. A field that the user has mapped is left alone."""
        if mapping in self._sent:
            return
        if self.is_accidental:
            self._client.send("DELETE", self.path, allows=404)
            self.exists = self.is_accidental = self._is_copy = False
            self._fields = set()
        self.meta.owner = owner
        new = {name: each for name, each in mapping.items() if name not in self._fields}
        body = {"_meta": {"rowtailor": self.meta}, "properties": new}
        if self.exists:
            self._client.send("PUT", f"{self.path}/_mapping", body)
        else:
            self._client.send("PUT", self.path, {"mappings": body | {"date_detection": False}})
        self.exists, self._fields = True, self._fields | new.keys()
        self._sent.append(mapping)

    def save(self) -> None:
        self._client.send("PUT", f"{self.path}/_mapping", {"_meta": {"rowtailor": self.meta}})

    def get(self, id_: str) -> Row | None:
        (found,) = self._client.send("POST", f"{self.path}/_mget", {"ids": [id_]})["docs"]
        document: Row | None = found.get("_source")
        return document

    def delete_older(self, table: str | None, snapshot: int | None = None) -> None:
        """Delete a table's documents, or all. With `snapshot`, those that it has written stay."""
        query: dict[str, Any] = {}
        if table is not None:
            # In a copy that a user has made with `_reindex`, the server has mapped it as text.
            subfield = ".keyword" if self._is_copy else ""
            query["filter"] = {"term": {f"{OWN_FIELD}.table{subfield}": table}}
        if snapshot is not None:
            query["must_not"] = {"term": {f"{OWN_FIELD}.snapshot": snapshot}}
        self._client.send("POST", f"{self.path}/_refresh")  # A query sees only what is refreshed.
        # As a task, since a large index takes longer than any timeout.
        path = f"{self.path}/_delete_by_query?wait_for_completion=false&refresh=true"
        task = self._client.send("POST", path, {"query": {"bool": query}})["task"]
        while not (status := self._client.send("GET", f"/_tasks/{task}"))["completed"]:
            Watchdog.note_activity()  # The run is not stuck while the server works.
            time.sleep(_POLL_INTERVAL_S)
        if status.get("error") or status["response"]["failures"]:
            raise Outage(
                f"{self._client.address} has not deleted all that it should from {self.name}."
            )
