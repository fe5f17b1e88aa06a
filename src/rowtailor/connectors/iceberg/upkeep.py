"""Tidies a table: merges small files, applies deletes, and expires old snapshots."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from itertools import accumulate

import numpy as np
import pyarrow as pa
from pyiceberg.manifest import DataFile
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Snapshot

from rowtailor.connectors.iceberg.files import read_columns, write_data, write_deletes
from rowtailor.connectors.iceberg.index import RowIndex
from rowtailor.connectors.iceberg.schemas import arrow_schema_of
from rowtailor.connectors.iceberg.snapshots import LiveFiles

MOST_SMALL_FILES = 8
MOST_DELETE_FILES = 16
EXPIRED_AT_ONCE = 10
_FILE_BYTES, _FILE_ROWS = 128 << 20, 2_000_000
"""A rewrite stops at either. A file's index is sorted in memory."""
_MOST_DELETED = 0.3


def compact(live: LiveFiles, index: RowIndex, newer_than: int) -> None:
    """Only files with a sequence number above `newer_than` are rewritten."""
    newer = {e.data_file.file_path for e in live.entries if (e.sequence_number or 0) > newer_than}
    chosen = _choose([each for each in live.data if each.file_path in newer], index)
    if not chosen and len(live.deletes) <= MOST_DELETE_FILES:
        return
    table, gone, added = live.table, {each.file_path for each in chosen}, []
    if any(_deleted_share(each, index) < 1 for each in chosen):
        added.append(write_data(table, _live_rows(table, chosen, index)))
    kept = [each for each in live.data if each.file_path not in gone and index.has_deletes(each)]
    # Deletes that name a rewritten file do no harm, and wait until there are many.
    old_deletes = live.deletes if len(live.deletes) > MOST_DELETE_FILES or not kept else []
    if old_deletes and kept:
        kept.sort(key=lambda each: each.file_path)
        positions = ((each.file_path, np.flatnonzero(index.deleted_in(each))) for each in kept)
        added.append(write_deletes(table, positions))
    live.commit(added, [*chosen, *old_deletes], {}, is_rewrite=True)


def _choose(files: list[DataFile], index: RowIndex) -> list[DataFile]:
    """A file is merged only with others that together outweigh it, so no row is copied often."""
    small = sorted((each for each in files if _fill(each) < 0.5), key=_fill)
    totals = list(accumulate(map(_fill, small)))
    counts = (n for n, each in enumerate(small, 1) if 2 * _fill(each) <= totals[n - 1] <= 1)
    count = max(counts, default=0)
    if count >= MOST_SMALL_FILES or (count and len(small) >= 3 * MOST_SMALL_FILES):
        return small[:count]
    worn = [each for each in files if _deleted_share(each, index) > _MOST_DELETED]
    fills = accumulate(_fill(each) * (1 - _deleted_share(each, index)) for each in worn)
    chosen = [each for each, total in zip(worn, fills, strict=True) if total <= 1] or worn[:1]
    # A tiny table is not rewritten at each commit.
    return chosen if sum(map(_fill, chosen)) > 0.05 else []


def _fill(file: DataFile) -> float:
    return max(file.file_size_in_bytes / _FILE_BYTES, file.record_count / _FILE_ROWS)


def _deleted_share(file: DataFile, index: RowIndex) -> float:
    return index.count_deleted(file) / max(file.record_count, 1)


def _live_rows(table: Table, files: Iterable[DataFile], index: RowIndex) -> Iterator[pa.Table]:
    fields = list(arrow_schema_of(table))
    for file in files:
        rows = np.flatnonzero(~index.deleted_in(file)) if index.has_deletes(file) else None
        yield from read_columns(table, file, fields, rows)


def expire_snapshots(table: Table, age: timedelta) -> None:
    """A snapshot stays until its successor is this old, since a reader may have begun on it."""
    snapshots, cutoff_ms = table.snapshots(), (time.time() - age.total_seconds()) * 1000
    replaced = {each.parent_snapshot_id for each in snapshots if each.timestamp_ms < cutoff_ms}
    ids = replaced - {ref.snapshot_id for ref in table.refs().values()}
    expired = [each for each in snapshots if each.snapshot_id in ids]
    may_delete = table.properties.get("gc.enabled", "true").lower() == "true"
    if len(expired) < EXPIRED_AT_ONCE or not may_delete:
        return
    paths = _paths_of(table, expired)
    table.maintenance.expire_snapshots().by_ids([each.snapshot_id for each in expired]).commit()
    for path in paths - _paths_of(table, table.snapshots()):
        with suppress(FileNotFoundError):
            table.io.delete(path)


def _paths_of(table: Table, snapshots: Iterable[Snapshot]) -> set[str]:
    paths = set[str]()
    for snapshot in snapshots:
        paths.add(snapshot.manifest_list)
        for manifest in (m for m in snapshot.manifests(table.io) if m.manifest_path not in paths):
            paths.add(manifest.manifest_path)
            paths |= {each.data_file.file_path for each in manifest.fetch_manifest_entry(table.io)}
    return paths
