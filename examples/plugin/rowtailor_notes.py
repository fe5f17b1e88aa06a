"""A source, a step and a sink, each as small as it can be."""

import sqlite3
from collections.abc import Iterator
from typing import Any, Literal

from rowtailor.plugins import (
    Batch,
    Change,
    DataName,
    LocalPath,
    Outage,
    PluginSource,
    PluginStep,
    Sink,
    SinkContext,
    SinkOptions,
    Table,
    to_json_text,
)

NOTES = Table("notes.lines", {"number": int, "text": str}, key="number")


class NotesSource(PluginSource):
    """Reads the lines that are added to a text file."""

    type: Literal["notes"]
    path: LocalPath
    """The text file."""

    def list_tables(self) -> list[Table]:
        return [NOTES]

    def read(self, position: int | None) -> Iterator[tuple[list[Change], int]]:
        # What follows the last line break is still being written.
        *lines, _ = self.path.read_text(encoding="utf-8").split("\n")
        if new := list(enumerate(lines, 1))[position or 0 :]:
            yield [NOTES.insert({"number": n, "text": text}) for n, text in new], len(lines)


class CountWords(PluginStep):
    """Adds the field `words`."""

    type: Literal["CountWords"]
    field: DataName
    """The field whose words are counted."""

    @property
    def output_types(self) -> dict[str, Literal["integer"]]:
        return {"words": "integer"}

    def transform(self, record: dict[str, Any]) -> None:
        text = record[self.field]
        record["words"] = len(text.split()) if isinstance(text, str) else None


class JournalOptions(SinkOptions):
    """Appends each event to a table in a SQLite file."""

    type: Literal["journal"]
    path: LocalPath
    """The SQLite file."""

    def open(self, context: SinkContext) -> Sink:
        return Journal(self)


class Journal(Sink):
    def __init__(self, options: JournalOptions) -> None:
        self._database = sqlite3.connect(options.path, timeout=0.1)
        self._database.execute("CREATE TABLE IF NOT EXISTS journal (destination, key, value)")

    def write(self, batch: Batch) -> None:
        rows = [(e.destination, to_json_text(e.key), to_json_text(e.value)) for e in batch.events]
        try:
            with self._database:
                self._database.executemany("INSERT INTO journal VALUES (?, ?, ?)", rows)
        except sqlite3.OperationalError as error:
            raise Outage(f"Cannot write the journal: {error}.") from error

    def close(self) -> None:
        self._database.close()
