"""Finds the live rows that have some keys, without reading the table.

Each data file has a local file with its keys in sorted order. A data file never changes, so no
other writer can make that stale, and a missing one is made again from the table.
"""

import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyiceberg.manifest import DataFile

from rowtailor.connectors.iceberg.files import read_columns, read_deletes
from rowtailor.connectors.iceberg.snapshots import LiveFiles
from rowtailor.connectors.iceberg.texts import without_times
from rowtailor.disk import replace_file

_VERSION = 1
_DIGEST = np.dtype("S16")
_POSITION = np.dtype("<u4")


class Found(NamedTuple):
    file: DataFile
    positions: np.ndarray
    """Ascending."""
    keys: np.ndarray
    """For each position, the index of its key among those that were looked for."""


def to_ids(keys: pa.Table, *, is_key: bool) -> np.ndarray:
    """A value for each row that is equal only for equal keys: the key itself, or its digest.

    In a table without a key, all columns stand for one.
    """
    if keys.num_columns == 1 and pa.types.is_integer(keys[0].type) and is_key:
        # Only rows from before a change of the key are null, and a snapshot removes those.
        return np.asarray(keys[0].cast(pa.int64()).fill_null(np.iinfo(np.int64).min))
    columns = (
        each.cast(pa.string() if pa.types.is_temporal(each.type) else without_times(each.type))
        for each in keys.columns
    )
    rows = map(repr, zip(*(each.to_pylist() for each in columns), strict=True))
    digests = b"".join(blake2b(row.encode(), digest_size=16).digest() for row in rows)
    return np.frombuffer(digests, _DIGEST)


class RowIndex:
    """Of one table. `folder` is kept between runs, and `scratch` is not."""

    def __init__(self, folder: Path, scratch: Path) -> None:
        self._folder, self._scratch = folder, scratch
        self._applied: set[str] = set()
        """The delete files that the masks show."""
        self._counts = Counter[str]()

    def follow(self, live: LiveFiles) -> None:
        """Call it before the other methods, whenever the table has changed."""
        self._live, paths = live, {each.file_path for each in live.deletes}
        if not (self._applied and self._applied <= paths):
            shutil.rmtree(self._scratch, ignore_errors=True)
            self._applied, self._counts = set(), Counter()
        for folder in (self._folder, self._scratch):
            folder.mkdir(parents=True, exist_ok=True)
        data = {each.file_path: each for each in live.data}
        for file in (each for each in live.deletes if each.file_path not in self._applied):
            for path, positions in read_deletes(live.table, file):
                if path in data:
                    mask = self.deleted_in(data[path])
                    self._counts[path] += int(np.count_nonzero(~mask[np.unique(positions)]))
                    mask[positions] = True
            self._applied.add(file.file_path)
        names = set(map(_to_name, data))
        for stale in (each for each in self._folder.iterdir() if each.name[:32] not in names):
            stale.unlink()

    def deleted_in(self, file: DataFile) -> np.ndarray:
        """A mask of its rows. It is in a file, so that memory does not grow with the table."""
        path = self._scratch / _to_name(file.file_path)
        size = max(file.record_count, 1)
        return np.memmap(path, bool, "r+" if path.exists() else "w+", shape=size)

    def has_deletes(self, file: DataFile) -> bool:
        return self._counts[file.file_path] > 0

    def count_deleted(self, file: DataFile) -> int:
        return self._counts[file.file_path]

    def find(self, ids: np.ndarray, key: Sequence[pa.Field]) -> Iterator[Found]:
        """`ids` must be sorted and distinct."""
        for file in (each for each in self._live.data if each.record_count and len(ids)):
            stored, positions = self._load(file, key, ids.dtype)
            starts, ends = (np.searchsorted(stored, ids, side) for side in ("left", "right"))
            if not (counts := ends - starts).any():
                continue
            keys = np.repeat(np.arange(len(ids)), counts)
            offsets = np.arange(len(keys)) - np.repeat(np.cumsum(counts) - counts, counts)
            rows = positions[starts[keys] + offsets].astype(np.int64)
            if self.has_deletes(file):
                is_live = ~self.deleted_in(file)[rows]
                rows, keys = rows[is_live], keys[is_live]
            if len(rows):
                order = np.argsort(rows)
                yield Found(file, rows[order], keys[order])

    def add(self, file: DataFile, key: Sequence[pa.Field], ids: np.ndarray) -> None:
        """`ids` are those of the file's rows, in the file's order."""
        order = np.argsort(ids, kind="stable")
        content = ids[order].tobytes() + order.astype(_POSITION).tobytes()
        replace_file(self._path_of(file, key, ids.dtype), content)

    def _load(
        self, file: DataFile, key: Sequence[pa.Field], dtype: np.dtype
    ) -> tuple[np.ndarray, np.ndarray]:
        path, count = self._path_of(file, key, dtype), file.record_count
        if not path.exists():
            parts = read_columns(self._live.table, file, key)
            found = [to_ids(each, is_key=dtype != _DIGEST) for each in parts]
            self.add(file, key, np.concatenate(found))
        ids = np.memmap(path, dtype, "r", shape=count)
        return ids, np.memmap(path, _POSITION, "r", ids.nbytes, shape=count)

    def _path_of(self, file: DataFile, key: Sequence[pa.Field], dtype: np.dtype) -> Path:
        layout = repr((_VERSION, dtype.str, [(each.metadata, str(each.type)) for each in key]))
        return self._folder / f"{_to_name(file.file_path)}-{_to_name(layout)[:12]}"


def _to_name(text: str) -> str:
    return blake2b(text.encode(), digest_size=16).hexdigest()
