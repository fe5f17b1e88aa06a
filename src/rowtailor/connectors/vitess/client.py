"""Queries to vtgate, which go through VitessClient.java."""

import re
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cache
from typing import Any, NamedTuple

import msgspec

from rowtailor.capture.checks import to_connect_error
from rowtailor.connectors.debezium.batcher import Batcher
from rowtailor.connectors.debezium.engine import (
    SCHEMAS,
    Schemas,
    explaining_failures,
    java_class,
    parse_items,
    to_java_properties,
)
from rowtailor.connectors.debezium.jars import to_jar_files
from rowtailor.connectors.debezium.jvm import compile_addition, debezium_jars
from rowtailor.connectors.vitess.options import VitessOptions
from rowtailor.connectors.vitess.vgtids import Vgtid, covers, parse_vgtid, to_offset
from rowtailor.diagnostics import Outage, RowtailorError
from rowtailor.events.batch import Batch
from rowtailor.events.table import TableSchema

FETCHED_JARS = ("io.grpc:grpc-netty-shaded:1.67.1", "io.vitess:vitess-grpc-client:23.0.0-rc1")
# gRPC's statuses while vtgate or a tablet is away, or a shard changes its primary.
_TRANSIENT = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED", "ABORTED", "RESOURCE_EXHAUSTED")
# RESOURCE_EXHAUSTED is a full pool, unless it has these words of gRPC for Java or for Go.
_TOO_LARGE = re.compile("message (exceeds maximum size|larger than max)")
MOST_MESSAGE_BYTES = "vitess.grpc.max_inbound_message_size"
_VSTREAM_S = 20
"""A VStream is opened anew after this time, since each call has a deadline."""
_parse_texts = msgspec.json.Decoder(list[list[Any]]).decode


class Refused(RowtailorError):
    """The server has answered a query with an error."""


class Changes(NamedTuple):
    """One response of a VStream."""

    vgtid: Vgtid
    rows: Any | None
    """The rows before and after its changes, for `to_batch`."""
    definitions: list[list[tuple[str, str]]]
    """The names and types of the table's columns, each time that it tells them."""
    statements: list[str]


@cache
def jars_property() -> str:
    jars = [*debezium_jars(["debezium-connector-vitess"]), *to_jar_files(FETCHED_JARS)]
    classes = compile_addition("vitess", *jars)
    return "\n".join([f"{classes.as_uri()}/", *(jar.as_uri() for jar in jars)])


class Client:
    def __init__(
        self,
        options: VitessOptions,
        properties: Mapping[str, str],
        describe: Callable[[Schemas], TableSchema],
        *,
        may_be_away: bool,
    ) -> None:
        self._options, self._describe, self._may_be_away = options, describe, may_be_away
        self.keyspace = options.database or ""
        with explaining_failures(has_connected=False):
            arguments = to_java_properties(properties)
            self._java = java_class("Bridge").construct("rowtailor.VitessClient", arguments)
        self._batcher = Batcher(describe, lambda kind, note: None)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        import jpype

        with explaining_failures(has_connected=False):
            try:
                yield
            except jpype.JException as error:
                if not hasattr(error, "getStatus"):
                    raise
                raise self._to_error(error) from error
        self._may_be_away = True

    def _to_error(self, error: Any) -> RowtailorError:
        status, server = error.getStatus(), f"Vitess at {self._options.address}"
        code = str(status.getCode())
        # The server's own message may quote the query, and with it a key.
        cause = str(status.getCause().getMessage()) if status.getCause() else code
        if code == "RESOURCE_EXHAUSTED" and _TOO_LARGE.search(str(status.getDescription())):
            fix = (
                "Raise --grpc-max-message-size on vtgate and the tablets, and"
                f" {MOST_MESSAGE_BYTES} if `source.advanced` has it."
            )
            return Refused(f"A row of {server} is larger than a gRPC message may be.", fix)
        if code in _TRANSIENT:
            return to_connect_error(server, cause, may_be_away=self._may_be_away)
        if code in ("UNAUTHENTICATED", "PERMISSION_DENIED"):
            fix = "Check `source.user` and `source.password`, and that it may read the tables."
            return to_connect_error(server, cause, fix, may_be_away=False)
        if code == "FAILED_PRECONDITION" and self._may_be_away:
            return Outage(f"A tablet of {server} is not serving.")
        return Refused(f"{server} answers a query with {code}.", "vtgate's log has its reason.")

    def query(self, shard: str, sql: str) -> list[list[Any]]:
        with self._explaining():
            return _parse_texts(
                memoryview(self._java.toTexts(self._java.query(shard, sql, False), 0))
            )

    def read_shards(self, *, is_all: bool = False) -> list[str]:
        """Those that serve the keyspace and that the spec wants, or with `is_all` any."""
        names = (name.partition("/") for (name,) in self.query("", "SHOW VITESS_SHARDS"))
        shards = sorted(shard for keyspace, _, shard in names if keyspace == self.keyspace)
        wanted = [each.strip() for each in (self._options.shard or "").split(",") if each] or shards
        if not shards or not set(wanted) <= set(shards):
            have = (
                f"only the shards {', '.join(shards)}" if shards else "no shards, or does not exist"
            )
            fix = "Check `source.database` and `source.shard`."
            raise RowtailorError(f"The keyspace {self.keyspace} has {have}.", fix)
        return shards if is_all else sorted(wanted)

    def read_gtids(self, shards: Sequence[str], which: str = "executed") -> Vgtid:
        sql = f"SELECT @@global.gtid_{which}"
        return {shard: self.query(shard, sql)[0][0].replace("\n", "") for shard in shards}

    def describe(self, shard: str, table: str, select: str, types: Sequence[str]) -> Any:
        """`select` is a query of all columns. Gives what `read_rows` and `to_schema` take."""
        with self._explaining():
            return self._java.describe(shard, table, self._java.query(shard, select, False), types)

    def to_schema(self, relation: Any) -> TableSchema:
        with self._explaining():
            items = parse_items(self._java.write(relation, None, "[]"))
        self._batcher.to_batch(items, may_hold=False)
        return next(self._describe(Schemas(**note)) for kind, _, note in items if kind == SCHEMAS)

    def read_rows(
        self, shard: str, sql: str, columns: int, *, may_cut: bool = True
    ) -> tuple[Any, list[list[str]], bool]:
        """The rows, their cells after the first `columns`, and whether they were cut short."""
        with self._explaining():
            result = self._java.query(shard, sql, may_cut)
            cells = _parse_texts(memoryview(self._java.toTexts(result, columns)))
            return result, cells, bool(result.isCutShort())

    def to_batch(self, relation: Any, rows: Any, vgtid: Vgtid) -> Batch:
        with self._explaining():
            written = self._java.write(relation, rows, to_offset(self.keyspace, vgtid)["vgtid"])
        return self._batcher.to_batch(parse_items(written), may_hold=False)

    def read_changes(self, table: str, vgtid: Vgtid, end: Vgtid) -> Generator[Changes, None, None]:
        """A table's changes after a VGTID, at least up to `end`."""
        while not covers(vgtid, end):
            text, start = to_offset(self.keyspace, vgtid)["vgtid"], vgtid
            reopen_at = time.monotonic() + _VSTREAM_S
            with self._explaining(), closing(self._java.vStream(text, [to_rule(table)])) as stream:
                while not covers(vgtid, end) and (vgtid == start or time.monotonic() < reopen_at):
                    changes = _to_changes(stream.nextChanges())
                    vgtid = changes.vgtid
                    yield changes

    def skip_other_statements(self, vgtid: Vgtid, tables: Sequence[str]) -> Vgtid:
        text = to_offset(self.keyspace, vgtid)["vgtid"]
        with self._explaining():
            return parse_vgtid(str(self._java.skipOtherStatements(text, tables)))

    def close(self) -> None:
        self._java.close()


def to_rule(table: str) -> str:
    """The pattern by which a VStream matches just this table."""
    return f"/^{re.escape(table)}$"


def _to_changes(java: Any) -> Changes:
    rows = java.rows()
    return Changes(
        parse_vgtid(str(java.vgtid())),
        None if rows.rows().isEmpty() else rows,
        [[(str(f.getName()), str(f.getColumnType())) for f in each] for each in java.definitions()],
        list(map(str, java.statements())),
    )
