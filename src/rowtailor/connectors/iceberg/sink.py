"""The `iceberg` sink. Changes are staged with the pipeline's state, and then merged into tables."""

import logging
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

import pyarrow as pa
from msgspec.structs import replace
from pyarrow import parquet
from pyiceberg.exceptions import CommitFailedException, NoSuchNamespaceError, NoSuchTableError
from pyiceberg.table import Table

from rowtailor.capture.state import PipelineState
from rowtailor.connectors.iceberg.catalog import explained, open_catalog
from rowtailor.connectors.iceberg.commits import LastCommits
from rowtailor.connectors.iceberg.header import (
    IS_MOVED,
    KEY_TEXT,
    Header,
    column_ids_of,
    identifier_of,
)
from rowtailor.connectors.iceberg.schemas import to_columns
from rowtailor.connectors.iceberg.settings import IcebergSettings
from rowtailor.connectors.iceberg.staged_files import StateStorage
from rowtailor.connectors.iceberg.writer import SHAPING, TableWriter
from rowtailor.connectors.lake.change_log import ChangeLog
from rowtailor.connectors.lake.settings import OWN_COLUMNS
from rowtailor.connectors.lake.staging import StagedFile, StagingSink
from rowtailor.connectors.refilling import RefillingSink, StoredTable
from rowtailor.connectors.sink import SinkContext
from rowtailor.diagnostics import Outage
from rowtailor.events.arrays import to_values
from rowtailor.events.batch import RecordBatch
from rowtailor.events.event import DELETE, OLD_KEY_HEADER
from rowtailor.events.jsontext import ENCODER, parse_json
from rowtailor.events.table import TableSchema

log = logging.getLogger(__name__)

_OWNER = "rowtailor.owner"
_MERGED_BYTES = 48 << 20
"""So many changes are in memory at once."""
_MOST_CONFLICTS = 5
_NEW_TABLE = {
    "format-version": "2",
    "rowtailor.format": "1",
    "write.metadata.delete-after-commit.enabled": "true",
    "write.metadata.previous-versions-max": "10",
}
_to_log = partial(ChangeLog, prefers_key=True)
"""A change finds its stored row by the key's columns."""


class IcebergSink(StagingSink, RefillingSink):
    def __init__(self, options: IcebergSettings, context: SinkContext) -> None:
        self._options, self.explained = options, partial(explained, options)
        with self.explained():
            self._catalog = open_catalog(options)
        self._scratch = tempfile.TemporaryDirectory(prefix="rowtailor-")
        state = context.state or PipelineState(Path(self._scratch.name) / "state")
        self._staged_files, self._fence = StateStorage(state), context.fence
        self._commits = LastCommits(state)
        # An index can be made again, so it needs no disk that lasts.
        self._folder = (state.store.directory or Path(self._scratch.name)) / state.sink_file(
            "iceberg"
        )
        compression = "none" if state.store.directory else "zstd"
        super().__init__(self._staged_files, context, options.flush, compression, _MERGED_BYTES)
        RefillingSink.__init__(self, context, adopts=options.adopt)
        self._log_of = lru_cache(maxsize=16_384)(_to_log)
        self._header_of = lru_cache(maxsize=16_384)(_to_header)
        self._writers: dict[str, TableWriter] = {}

    def name_of(self, records: RecordBatch) -> str:
        return ".".join(identifier_of(records.table))

    def to_arrow(self, records: RecordBatch, first_number: int) -> pa.RecordBatch:
        changes, header = super().to_arrow(records, first_number), self._header_of(records.table)
        texts: list[str | None] = [None] * len(records)
        are_moved = [False] * len(records)
        if header.key and changes["_unavailable"].null_count < len(records):
            texts, are_moved = _describe_partial_rows(records, changes["_unavailable"])
        changes = changes.drop_columns(["_sequence", "_committed_at"])
        changes = changes.append_column(KEY_TEXT, pa.array(texts, pa.string()))
        changes = changes.append_column(IS_MOVED, pa.array(are_moved, pa.bool_()))
        return changes.replace_schema_metadata(header.to_metadata())

    def begin_snapshot(self, tables: Sequence[TableSchema]) -> None:
        # A snapshot of some partitions cannot say which stored rows are gone.
        self._add_steps([each for each in tables if each.snapshot_scope], "incomplete")
        self._add_steps(whole := [each for each in tables if not each.snapshot_scope], "begin")
        self.begun |= {each.name for each in whole}

    def end_snapshot(self, tables: Sequence[TableSchema]) -> None:
        self._add_steps([each for each in tables if not each.snapshot_scope], "end")

    def _add_steps(self, tables: Sequence[TableSchema], step: str) -> None:
        for table in tables:
            metadata = replace(self._header_of(table), step=step).to_metadata()
            empty = pa.RecordBatch.from_pylist([], _to_log(table).schema.with_metadata(metadata))
            self.buffer.add([(".".join(identifier_of(table)), empty)])
        if self.request_rows is None:  # No run will ask for a commit.
            self.flush()

    def publish(self) -> None:
        super().publish()
        self._commits.save()

    def publish_file(self, file: StagedFile) -> None:
        if (content := self._staged_files.read(file.path)) is None:
            return None  # An earlier attempt has removed it.
        changes = parquet.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
        del content
        with self.explained():
            for _ in range(_MOST_CONFLICTS):
                with suppress(CommitFailedException):
                    self._apply(file.name, changes)
                    return self.storage.delete(file.path)
        raise Outage(f"Other writers keep committing to {file.table} first.")

    def _apply(self, name: str, changes: pa.Table) -> None:
        header = Header.of(changes.schema)
        table = self.load(header.identifier) or self._create(header, changes.schema)
        self.require_writable(table)
        if table.properties.get(_OWNER) != self.owner:
            table.transaction().set_properties({_OWNER: self.owner}).commit_transaction()
        if self._commits.is_behind(table):
            log.warning("%s was restored, and lacks changes.", self.describe(table).title)
            table.transaction().set_properties({SHAPING: ""}).commit_transaction()
        id_ = str(table.metadata.table_uuid)
        if id_ not in self._writers:
            folders = self._folder / "index" / id_, Path(self._scratch.name) / id_
            self._writers[id_] = TableWriter(*folders, self.shaping)
        self._writers[id_].apply(table, name, changes, partial(self._ask_for, header))
        self._commits.note(table)
        if header.step == "begin":
            self.begun.discard(header.source_table)
        self.incomplete.discard(header.source_table)
        if not table.properties.get(SHAPING):
            self.incomplete.add(header.source_table)
        with suppress(CommitFailedException):  # The next commit tidies up.
            self._writers[id_].tidy(table, self._options.keep_snapshots)

    def require_writable(self, table: Table) -> None:
        """Call it after loading the table. A later holder's commit then makes ours fail."""
        if self._fence:
            self._fence.require()
        self.require_own(self.describe(table))

    def _ask_for(self, header: Header, keys: Sequence[str]) -> None:
        self.ask_for_rows(header.source_table, list(map(parse_json, dict.fromkeys(keys))))

    def has_staged(self, identifier: tuple[str, str]) -> bool:
        return any(file.table == ".".join(identifier) for file, _ in self.staged_files())

    def look_up(self, table: TableSchema) -> StoredTable | None:
        found = self.load(identifier_of(table))
        return self.describe(found) if found else None

    def describe(self, table: Table) -> StoredTable:
        title, stored = f"The Iceberg table {'.'.join(table.name())}", table.properties
        shaping = "" if self._commits.is_behind(table) else stored.get(SHAPING, "")
        return StoredTable(title, stored.get(_OWNER), bool(table.current_snapshot()), shaping)

    def load(self, identifier: tuple[str, str]) -> Table | None:
        with self.explained(), suppress(NoSuchTableError, NoSuchNamespaceError):
            return self._catalog.load_table(identifier)
        return None

    def _create(self, header: Header, staged: pa.Schema) -> Table:
        self._catalog.create_namespace_if_not_exists(header.identifier[:1])
        properties = _NEW_TABLE | {_OWNER: self.owner}
        # Each name gets a folder of its own, and `..` leads nowhere.
        parts = (re.sub(r"[^\w-]", lambda m: f"~{ord(m[0]):x}~", n) for n in header.identifier)
        location = f"file://{folder.joinpath(*parts)}" if (folder := self._options.path) else None
        columns = to_columns(header, staged)
        return self._catalog.create_table_if_not_exists(
            header.identifier, columns, location, properties=properties
        )

    def close(self) -> None:
        super().close()
        self._catalog.close()
        self._scratch.cleanup()


def _to_header(table: TableSchema) -> Header:
    changes = _to_log(table)
    columns, key = changes.schema.names[: -len(OWN_COLUMNS)], changes.key
    identity = column_ids_of(table), table.table_id
    return Header(identifier_of(table), table.name, columns, key, *identity)


def _describe_partial_rows(
    records: RecordBatch, unavailable: pa.Array
) -> tuple[list[str | None], list[bool]]:
    keys, headers = to_values(records.keys), records.headers or [None] * len(records)
    texts: list[str | None] = [None] * len(records)
    are_moved = [False] * len(records)
    for row in (n for n, lacks in enumerate(unavailable.is_valid().to_pylist()) if lacks):
        if records.ops[row] != DELETE:
            texts[row] = ENCODER.encode(keys[row]).decode()
            old_key = (headers[row] or {}).get(OLD_KEY_HEADER)
            are_moved[row] = row > 0 and records.ops[row - 1] == DELETE and keys[row - 1] == old_key
    return texts, are_moved
