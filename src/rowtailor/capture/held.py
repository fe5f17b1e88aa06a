"""The changes to a table that wait until all of its rows are sent, in a nameless file."""

import pickle
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from rowtailor.diagnostics import RowtailorError
from rowtailor.events.batch import RecordBatch, coalesce
from rowtailor.events.table import TableSchema
from rowtailor.events.unavailable import Placeholder

_MOST_BYTES = 2 << 20


class HeldChanges:
    """Schemas, placeholders and converters stay in memory, since they are known by identity."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file: IO[bytes] | None = None
        self._start = self._end = 0
        self._shared: dict[int, object] = {}

    def __bool__(self) -> bool:
        return self._start < self._end

    def put(self, records: Sequence[RecordBatch], *, ends_transaction: bool) -> None:
        try:
            self._file = file = self._file or TemporaryFile(dir=self._folder)  # noqa: SIM115
            file.seek(self._end)
            _Pickler(file, self._shared).dump((records, ends_transaction))
            file.flush()
        except OSError as error:
            raise no_room(self._folder, error) from error
        self._end = file.tell()

    def take(self) -> tuple[list[RecordBatch], bool]:
        """About a batch of the oldest records, and whether they end with a transaction."""
        assert self._file is not None
        taken, ends_transaction, limit = [], True, min(self._start + _MOST_BYTES, self._end)
        while self._start < limit:
            self._file.seek(self._start)
            records, ends_transaction = _Unpickler(self._file, self._shared).load()
            taken += records
            self._start = self._file.tell()
        if not self:
            self.close()
        return coalesce(taken), ends_transaction

    def close(self) -> None:
        file, self._file, self._start, self._end, self._shared = self._file, None, 0, 0, {}
        if file is not None:
            file.close()


def no_room(folder: Path | None, error: OSError) -> RowtailorError:
    return RowtailorError(
        f"Cannot hold the rows of a table without a key in {folder}: {error.strerror}.",
        "Make room for the whole table on that disk, or give the table a primary key.",
    )


class _Pickler(pickle.Pickler):
    def __init__(self, file: IO[bytes], shared: dict[int, object]) -> None:
        super().__init__(file)
        self._shared = shared

    def persistent_id(self, value: Any) -> int | None:
        is_function = callable(value) and not isinstance(value, type)
        if not (is_function or type(value) in (TableSchema, Placeholder)):
            return None
        self._shared[id(value)] = value
        return id(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], shared: dict[int, object]) -> None:
        super().__init__(file)
        self._shared = shared

    def persistent_load(self, id_: Any) -> object:
        return self._shared[id_]
