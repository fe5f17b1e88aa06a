"""The schemas that lie further on in saved events."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from rowtailor.diagnostics import RowtailorError
from rowtailor.events.table import TableSchema
from rowtailor.formats.reader import RecordReader
from rowtailor.formats.saved import Format, Progress, open_saved, read_saved


def schemas_in(paths: Iterable[Path], reader: RecordReader, format_: Format) -> list[TableSchema]:
    """Each schema once, in the order in which they last occur.

    A pipe can be read only once, so it is left out. So is what cannot be read: the run reports it.
    """
    tables: dict[TableSchema, None] = {}
    for path in filter(Path.is_file, paths):
        with suppress(RowtailorError), open_saved(path) as stream:
            saved = read_saved(stream, str(path), reader, format_, Progress(), lambda *fault: None)
            for events, _ in saved:
                for table in reversed(dict.fromkeys(event.table for event in reversed(events))):
                    tables[table] = tables.pop(table, None)
    return [table for table in tables if not table.is_partial and table.shape != "message"]
