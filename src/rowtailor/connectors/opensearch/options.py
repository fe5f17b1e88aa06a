"""The options of the `opensearch` sink."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import model_validator

from rowtailor.connectors.mirror.options import KeepsRows
from rowtailor.connectors.opensearch.settings import OpenSearchSettings
from rowtailor.connectors.sink import Delivery, SinkContext, to_inspected
from rowtailor.diagnostics import Code, Diagnostic, RowtailorError, missing_extra
from rowtailor.events.table import TableSchema
from rowtailor.options.tls import is_loopback, plain_text_error

if TYPE_CHECKING:
    from rowtailor.connectors.opensearch.sink import OpenSearchSink

_OWN_FIELDS = (
    *("_rowtailor", "_id", "_index", "_source", "_routing", "_version", "_seq_no", "_ignored"),
    *("_field_names", "_nested_path", "_doc_count", "_data_stream_timestamp"),
)


class OpenSearchSinkOptions(OpenSearchSettings, KeepsRows):
    """Keeps a document for each row, in an index for each table."""

    metadata_read: ClassVar[frozenset[str] | None] = frozenset({"source.ts_ms"})

    type: Literal["opensearch"]

    @model_validator(mode="after")
    def _require_a_safe_login(self) -> Self:
        url = urlsplit(self.url)
        if self.schemas:
            raise ValueError("An index has its own mapping.", "Take `schemas` out.")
        if self.password and not self.user:
            raise ValueError("`password` means nothing without `user`.", "Add `user`.")
        mode = self.tls and self.tls.mode
        if mode and (mode == "prefer" or (url.scheme == "https") == (mode == "disable")):
            fix = "Start `url` with https:// and use a mode from `require` up, or leave `tls` out."
            raise ValueError("`tls` and `url` disagree on whether to encrypt.", fix)
        is_plain = url.scheme == "http" and not (self.tls or is_loopback(url.hostname or ""))
        if self.password and is_plain:
            raise plain_text_error("The sink's password", "Start `url` with https://.")
        return self

    def open(self, context: SinkContext) -> "OpenSearchSink":
        try:
            from rowtailor.connectors.opensearch.sink import OpenSearchSink
        except ModuleNotFoundError as error:
            raise missing_extra("opensearch", "The opensearch sink") from error
        return OpenSearchSink(self, context)

    def check(self, deliveries: Sequence[Delivery]) -> Iterator[Diagnostic]:
        users: dict[str, TableSchema] = {}
        for table in (each.table for each in deliveries):
            index, routing = self.index_of(table), table.routing
            if table.key is None:
                message = f"{table.name} has no key, by which a document could be found again."
                fix = f"Name its columns, as in keys: {{{table.name}: [id]}}, or leave it out."
            elif clash := _clash_in(table):
                message = f'An index has its own use for "{clash}", a column of {table.name}.'
                fix = "Rename it with a RenameFields step."
            elif nested := _nested_in_another(table.row.fields):
                message = f'An index takes "{nested}" of {table.name} for a part of another column.'
                fix = "Rename it with a RenameFields step, or exclude it."
            elif routing and (routing.is_open or routing.is_outbox):
                message = f"Each row of {table.name} chooses its destination, and so its index."
                fix = "Give that step other `tables`, or deliver this table to another sink."
            elif not _may_share(users.setdefault(index, table), table):
                message = f"{users[index].name} and {table.name} would share the index {index}."
                fix = "Put {table} in `index`, or join them with a Merge step."
            else:
                continue
            yield Diagnostic(Code.SINK_MISFIT, ("sink",), message, fix)

    def inspect(self, context: SinkContext, deliveries: Sequence[Delivery]) -> list[Diagnostic]:
        try:
            with closing(self.open(context)) as sink:
                return sink.check(deliveries)
        except RowtailorError as error:
            return [to_inspected(error)]


def _clash_in(table: TableSchema) -> str | None:
    """MongoDB's `_id` becomes the document's id, and no field."""
    names = (n for n in table.row.fields if (n, table.connector) != ("_id", "mongodb"))
    return next((name for name in names if name in _OWN_FIELDS), None)


def _nested_in_another(names: Collection[str]) -> str | None:
    """To the server, a dot in a field's name leads into an object."""
    dotted = (name for name in names if "." in name)
    return next((name for name in dotted if any(name.startswith(f"{n}.") for n in names)), None)


def _may_share(one: TableSchema, other: TableSchema) -> bool:
    """Only tables that were merged into one have ids that cannot meet."""
    are_merged = all(each.routing and each.routing.tag for each in (one, other))
    return one.name == other.name or (are_merged and one.destination == other.destination)
