"""A table's live files, and commits that change them.

pyiceberg's own commits cannot add position deletes, so these are put together from its parts.
"""

from collections.abc import Collection, Mapping, Sequence
from uuid import uuid4

from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    ManifestWriterV2,
    write_manifest_list,
)
from pyiceberg.table import Table
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType
from pyiceberg.table.snapshots import (
    Operation,
    Snapshot,
    SnapshotSummaryCollector,
    Summary,
    update_snapshot_summaries,
)
from pyiceberg.table.update import (
    AddSnapshotUpdate,
    AssertRefSnapshotId,
    AssertTableUUID,
    SetPropertiesUpdate,
    SetSnapshotRefUpdate,
)

from rowtailor.diagnostics import RowtailorError

_MOST_MANIFESTS = 24


class _DeleteManifestWriter(ManifestWriterV2):
    def content(self) -> ManifestContent:
        return ManifestContent.DELETES

    @property
    def _meta(self) -> dict[str, str]:
        return super()._meta | {"content": "deletes"}


class LiveFiles:
    """Those of the table's current snapshot. `earlier` saves reading the same manifests again."""

    def __init__(self, table: Table, earlier: "LiveFiles | None" = None) -> None:
        self.table, self._snapshot = table, table.current_snapshot()
        self._manifests = self._snapshot.manifests(table.io) if self._snapshot else []
        known = earlier._entries if earlier else {}
        self._entries: dict[str, list[ManifestEntry]] = {
            each.manifest_path: known.get(each.manifest_path) or each.fetch_manifest_entry(table.io)
            for each in self._manifests
        }
        self.entries = [entry for entries in self._entries.values() for entry in entries]
        self.data = [each.data_file for each in self.entries if _is_data(each.data_file)]
        self.deletes = [each.data_file for each in self.entries if not _is_data(each.data_file)]
        self._require_known_layout()

    def _require_known_layout(self) -> None:
        files = [each.data_file for each in self.entries]
        flaws = {
            "is partitioned": any(spec.fields for spec in self.table.specs().values()),
            "is not in Iceberg's format 2": self.table.metadata.format_version != 2,
            "has files other than Parquet": any(f.file_format != FileFormat.PARQUET for f in files),
            "has equality deletes": any(
                f.content == DataFileContent.EQUALITY_DELETES for f in files
            ),
        }
        if flaw := next((name for name, is_so in flaws.items() if is_so), None):
            message = f"The Iceberg table {'.'.join(self.table.name())} {flaw}."
            raise RowtailorError(message, "Drop it, and it is made and filled again.")

    def commit(
        self,
        added: Sequence[DataFile],
        removed: Collection[DataFile],
        properties: Mapping[str, str],
        *,
        is_rewrite: bool = False,
    ) -> None:
        """It fails with `CommitFailedException` if another writer has committed since."""
        table, parent = self.table, self._snapshot
        parent_id = parent.snapshot_id if parent else None
        requirements = (
            AssertTableUUID(uuid=table.metadata.table_uuid),
            AssertRefSnapshotId(snapshot_id=parent_id, ref=MAIN_BRANCH),
        )
        updates: list[AddSnapshotUpdate | SetSnapshotRefUpdate | SetPropertiesUpdate] = []
        if added or removed:
            summary = self._summarise(added, removed, properties, is_rewrite)
            snapshot = self._write_snapshot(added, {each.file_path for each in removed}, summary)
            main = table.refs().get(MAIN_BRANCH)
            updates += (
                AddSnapshotUpdate(snapshot=snapshot),
                SetSnapshotRefUpdate(
                    snapshot_id=snapshot.snapshot_id,
                    ref_name=MAIN_BRANCH,
                    type=SnapshotRefType.BRANCH,
                    max_ref_age_ms=main.max_ref_age_ms if main else None,
                    max_snapshot_age_ms=main.max_snapshot_age_ms if main else None,
                    min_snapshots_to_keep=main.min_snapshots_to_keep if main else None,
                ),
            )
        updates += [SetPropertiesUpdate(updates=dict(properties))] if properties else []
        table._do_commit(tuple(updates), requirements)

    def _summarise(
        self,
        added: Sequence[DataFile],
        removed: Collection[DataFile],
        properties: Mapping[str, str],
        is_rewrite: bool,
    ) -> Summary:
        counts, schema = SnapshotSummaryCollector(), self.table.schema()
        for files, count in ((added, counts.add_file), (removed, counts.remove_file)):
            for file in files:
                count(file, schema)
        is_append = not removed and all(map(_is_data, added))
        operation = Operation.APPEND if is_append else Operation.OVERWRITE
        summary = Summary(operation, **counts.build(), **properties)
        summary = update_snapshot_summaries(
            summary, self._snapshot.summary if self._snapshot else None
        )
        # pyiceberg keeps no totals for a `replace`, which tells readers that no row has changed.
        return (
            Summary(Operation.REPLACE, **summary.additional_properties) if is_rewrite else summary
        )

    def _write_snapshot(
        self, added: Sequence[DataFile], removed: Collection[str], summary: Summary
    ) -> Snapshot:
        metadata = self.table.metadata
        id_, number = metadata.new_snapshot_id(), metadata.next_sequence_number()
        parent_id = self._snapshot.snapshot_id if self._snapshot else None
        is_merged = bool(removed) or len(self._manifests) >= _MOST_MANIFESTS
        manifests = [] if is_merged else list(self._manifests)
        for is_data in (True, False):
            old = [e for e in self.entries if is_merged and _is_data(e.data_file) == is_data]
            new = [each for each in added if _is_data(each) == is_data]
            if old or new:
                manifests.append(self._write_manifest(id_, is_data, new, old, removed))
        path = self._new_path(f"snap-{id_}-0-{uuid4()}")
        output = self.table.io.new_output(path)
        with write_manifest_list(2, output, id_, parent_id, number, "deflate") as writer:
            writer.add_manifests(manifests)
        return Snapshot(
            snapshot_id=id_,
            parent_snapshot_id=parent_id,
            manifest_list=path,
            sequence_number=number,
            summary=summary,
            schema_id=metadata.current_schema_id,
        )

    def _write_manifest(
        self,
        snapshot_id: int,
        is_data: bool,
        new: Sequence[DataFile],
        old: Sequence[ManifestEntry],
        removed: Collection[str],
    ) -> ManifestFile:
        table, kind = self.table, ManifestWriterV2 if is_data else _DeleteManifestWriter
        output = table.io.new_output(self._new_path(f"{uuid4()}-m0"))
        with kind(table.spec(), table.schema(), output, snapshot_id, "deflate") as writer:
            for file in new:
                writer.add(
                    ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, data_file=file)
                )
            for entry in old:
                (writer.delete if entry.data_file.file_path in removed else writer.existing)(entry)
        return writer.to_manifest_file()

    def _new_path(self, stem: str) -> str:
        return self.table.location_provider().new_metadata_location(f"{stem}.avro")


def _is_data(file: DataFile) -> bool:
    return file.content == DataFileContent.DATA
