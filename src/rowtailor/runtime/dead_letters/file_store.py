"""Dead letters in the state directory, in SQLite."""

import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from msgspec.structs import replace

from rowtailor.capture.state import LETTERS_FILE, PipelineState
from rowtailor.diagnostics import RowtailorError
from rowtailor.disk import sync_folder
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.protocols import Source
from rowtailor.runtime.dead_letters.record import LETTER_VERSION, DeadLetter, State, parse_letter
from rowtailor.runtime.dead_letters.store import REPLAYS_AT_ONCE, DeadLetterStore, try_lock

_BUSY_TIMEOUT_S = 60
_CREATE = f"""
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS letters (
    number INTEGER PRIMARY KEY, id TEXT UNIQUE NOT NULL, state TEXT NOT NULL, letter BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS queue ON letters (number) WHERE state = 'queued';
PRAGMA user_version = {LETTER_VERSION};
"""


class FileStore(DeadLetterStore):
    detects_superseded = False

    def __init__(self, state: PipelineState) -> None:
        self._state, self.state_dir = state, state.path
        self._file = state.path / state.sink_file(LETTERS_FILE)
        self._connection: sqlite3.Connection | None = None

    def attach(self, source: Source) -> None:
        pass

    def letters(self) -> Iterator[DeadLetter]:
        return self._select("ORDER BY number")

    def count_waiting(self) -> int:
        with self._explained():
            if not (self._file.exists() and self._version()):
                return 0
            query = "SELECT count(*) FROM letters WHERE state IN ('waiting', 'queued')"
            return int(self._connect().execute(query).fetchall()[0][0])

    def add(self, letters: Sequence[DeadLetter]) -> None:
        rows = [(each.number, each.id, each.state, ENCODER.encode(each)) for each in letters]
        self._change("REPLACE INTO letters VALUES (?, ?, ?, ?)", rows)

    def update(self, letter: DeadLetter) -> None:
        row = (letter.state, ENCODER.encode(letter), letter.id)
        self._change("UPDATE letters SET state = ?, letter = ? WHERE id = ?", [row])

    def set_state(self, ids: Collection[str], state: State) -> None:
        statement = (
            "UPDATE letters SET state = ?1 WHERE id = ?2 AND (?1 != 'queued' OR state = 'waiting')"
        )
        self._change(statement, [(state, each) for each in ids])

    def remove(self, ids: Collection[str]) -> None:
        self._change("DELETE FROM letters WHERE id = ?", [(each,) for each in ids])

    def queued(self) -> list[DeadLetter]:
        return list(self._select("WHERE state = 'queued' ORDER BY number LIMIT ?", REPLAYS_AT_ONCE))

    def commit(self) -> None:
        if self._connection is not None:
            with self._explained():
                self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def try_lock(self) -> AbstractContextManager[bool]:
        return try_lock(self._state.store)

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()

    def _select(self, clauses: str, *values: object) -> Iterator[DeadLetter]:
        with self._explained():
            if self._file.exists() and self._version():
                rows = self._connect().execute(
                    f"SELECT state, letter FROM letters {clauses}", values
                )
                yield from (replace(parse_letter(letter), state=state) for state, letter in rows)

    def _change(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        if rows:
            with self._explained(), self._connect() as connection:
                if not self._version():
                    connection.executescript(_CREATE)
                connection.executemany(statement, rows)

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            self._file.touch(mode=0o600)
            sync_folder(self._file.parent)
            self._connection = connection = sqlite3.connect(self._file, timeout=_BUSY_TIMEOUT_S)
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA secure_delete = ON")
        return self._connection

    def _version(self) -> int:
        """0 until the first letter comes."""
        version: int = self._connect().execute("PRAGMA user_version").fetchone()[0]
        if version > LETTER_VERSION:
            message = f"{self._file} has format {version}, from a newer Rowtailor."
            raise RowtailorError(message, "Upgrade Rowtailor.")
        return version

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            fix = "Make room on its disk, or restore it if it is damaged."
            if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
                fix = "Close it in other programs."
            raise RowtailorError(
                f"Cannot use {self._file}: {getattr(error, 'strerror', error)}.",
                f"{fix} No event was skipped.",
            ) from error
