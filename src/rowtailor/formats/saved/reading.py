"""From a stream of bytes to record batches, starting after those that an earlier run delivered."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from io import BufferedIOBase
from itertools import chain
from pathlib import Path
from zlib import crc32

import msgspec

from rowtailor.diagnostics import EventError, RowtailorError
from rowtailor.events.batch import Batch, RecordBatch
from rowtailor.events.event import Event, Row, SetAside
from rowtailor.events.table import TableSchema
from rowtailor.formats.connect_json import READ_ERRORS, parse_connect_json, unreadable
from rowtailor.formats.decoder import destination_in
from rowtailor.formats.lines import Record, parse_headers
from rowtailor.formats.reader import RecordReader
from rowtailor.formats.saved.chunks import Unfinished, read_chunks
from rowtailor.formats.saved.files import open_saved, side_files, topic_of
from rowtailor.formats.saved.frames import Frame, at_line, split_frames, split_lines
from rowtailor.formats.saved.layouts import Format, Layout

_RECALLED_RECORDS = 16


class Progress(msgspec.Struct, frozen=True):
    """How much of a file has been read."""

    records: int = 0
    first_record_crc: int = 0
    finished_size: int | None = None
    """The file's size when it was last read to its end."""
    records_crc: int | None = None
    """The checksum of those records, which tells a grown file from another of the same name.

    Earlier releases did not store it, and then only the first record can be compared.
    """
    finished_stamp: str | None = None
    """The file's inode and times when it was last read to its end. Any write changes them."""


class _SideHeaders(msgspec.Struct):
    """A line of the file in which Confluent's S3 sink stores headers."""

    headers: msgspec.Raw


def read_saved(
    stream: BufferedIOBase,
    name: str,
    reader: RecordReader,
    format_: Format = "auto",
    done: Progress | None = None,
    set_aside: SetAside | None = None,
) -> Iterator[tuple[list[RecordBatch], Progress]]:
    """Yield records, and the progress after them. Those before a bad record precede its error.

    With `done`, the file may still be growing, and an unfinished end raises `Unfinished`.
    With `set_aside`, a bad record is handed to that, and the rest are read.
    """
    file = _SavedFile(name, reader, format_, may_grow=done is not None)
    chunks = split_frames(read_chunks(stream, name), name)
    for frames in file.skip(chunks, done) if done and done.records else chunks:
        events: list[Event] = []
        try:
            file.read(frames, events, set_aside)
        except EventError:
            yield reader.to_records(events), file.progress
            raise
        yield reader.to_records(events), file.progress


def schemas_in(paths: Iterable[Path], reader: RecordReader, format_: Format) -> list[TableSchema]:
    """Each schema in these files once, in the order in which they last occur."""
    tables: dict[TableSchema, None] = {}
    for records in _read_ahead(paths, reader, format_):
        for each in sorted(records, key=lambda each: each.numbers[-1]):
            tables[each.table] = tables.pop(each.table, None)
    return [table for table in tables if not table.is_partial and table.shape != "message"]


def events_in(
    paths: Iterable[Path], reader: RecordReader, format_: Format, destinations: Collection[str]
) -> Iterator[Event]:
    """The events of these destinations, or of all if there is none."""
    for records in _read_ahead(paths, reader, format_):
        chosen = [r for r in records if not destinations or r.table.destination in destinations]
        yield from Batch(chosen).events


def events_before(
    path: Path, reader: RecordReader, format_: Format, done: Progress, count: int
) -> Iterator[Event]:
    """The events of the last `count` records that are done. The run reports any fault."""
    if not path.is_file():
        return
    start = Progress(done.records - count, done.first_record_crc)
    with suppress(RowtailorError), open_saved(path) as stream:
        file = _SavedFile(str(path), reader, format_, may_grow=False)
        chunks = split_frames(read_chunks(stream, str(path)), str(path))
        for frames in file.skip(chunks, start) if start.records else chunks:
            events: list[Event] = []
            file.read(frames[:count], events, lambda *fault: None)
            yield from Batch(reader.to_records(events)).events
            if (count := count - len(frames)) <= 0:
                return


def _read_ahead(
    paths: Iterable[Path], reader: RecordReader, format_: Format
) -> Iterator[list[RecordBatch]]:
    """Leaves out a pipe, which can be read only once, and bad records, which the run reports."""
    for path in filter(Path.is_file, paths):
        with suppress(RowtailorError), open_saved(path) as stream:
            saved = read_saved(stream, str(path), reader, format_, Progress(), lambda *fault: None)
            yield from (records for records, _ in saved)


class _SavedFile:
    def __init__(self, name: str, reader: RecordReader, format_: Format, *, may_grow: bool) -> None:
        self._name, self._reader, self._may_grow = name, reader, may_grow
        self._layout = Layout(reader, format_)
        self._count = self._first_crc = self._crc = 0
        self._topic = topic_of(Path(name))
        self._sides = {side: _texts_in(path) for side, path in side_files(Path(name)).items()}

    @property
    def progress(self) -> Progress:
        return Progress(self._count, self._first_crc, records_crc=self._crc)

    def read(self, frames: list[Frame], events: list[Event], set_aside: SetAside | None) -> None:
        if not self._count:
            self._first_crc = _crc_of(frames[:1])
        count_before = self._count
        try:
            self._read(frames, events, set_aside)
        finally:
            if self._may_grow:
                self._crc = _crc_of(frames[: self._count - count_before], self._crc)

    def _read(self, frames: list[Frame], events: list[Event], set_aside: SetAside | None) -> None:
        name, to_event = self._name, self._layout.to_event
        is_open = self._may_grow and frames and not frames[-1][1].endswith(b"\n")
        parse = self._layout.parse_if_whole if is_open else self._layout.parse
        decoders = {} if self._sides else self._layout.decoders
        for number, text in frames:
            decoder = decoders and decoders.get(destination_in(text))
            if decoder and (event := decoder.read_line(text)):
                event.place = f"{name}:{number}"
                events.append(event)
                self._count += 1
                continue
            sides = self._next_sides(number) if self._sides else None
            try:
                if record := parse(text):
                    record = self._with_topic(record, sides or {}) if self._topic else record
                    if event := to_event(record):
                        event.place = f"{name}:{number}"
                        events.append(event)
            except EventError as error:
                if set_aside is None:
                    raise at_line(error, name, number) from error
                set_aside(f"{name}:{number}", text.strip(), at_line(error, name, number))
            else:
                if is_open and not record:
                    raise Unfinished(f"{name}:{number}: This line has no end yet.")
            self._count += 1

    def _next_sides(self, number: int) -> dict[str, bytes]:
        sides = {side: next(texts, b"") for side, texts in self._sides.items()}
        for side, text in sides.items():
            if not text:
                message = f"{self._name}:{number}: Its file of {side} has no line for this."
                raise Unfinished(message, "Copy that file again.")
        return sides

    def _with_topic(self, record: Record, sides: dict[str, bytes]) -> Record:
        destination, key_block, key, value_block, value, headers = record
        if "keys" in sides:
            key_block, key = parse_connect_json(sides["keys"])
        try:
            headers = _parse_listed(sides["headers"]) if "headers" in sides else headers
        except READ_ERRORS as error:
            raise unreadable(error) from None
        return destination or self._topic, key_block, key, value_block, value, headers

    def skip(self, chunks: Iterator[list[Frame]], done: Progress) -> Iterator[list[Frame]]:
        """Give what follows the records that are done."""
        recalled: deque[Frame] = deque(maxlen=_RECALLED_RECORDS)
        rest: list[Frame] = []
        passed = 0
        with suppress(Unfinished):
            while passed < done.records and (frames := next(chunks, None)) is not None:
                if frames and not passed:
                    self._first_crc = _crc_of(frames[:1])
                skipped, rest = frames[: done.records - passed], frames[done.records - passed :]
                recalled += skipped
                self._crc = _crc_of(skipped, self._crc)
                passed += len(skipped)
        starts_alike = (passed, self._first_crc) == (done.records, done.first_record_crc)
        if not starts_alike or done.records_crc not in (None, self._crc):
            raise RowtailorError(
                f"{self._name} no longer starts with the {done.records:,} records already read.",
                "Give the new file another name, or read everything again after `rowtailor reset`.",
            )
        self._count = passed - len(recalled)
        for texts in self._sides.values():
            for _ in range(self._count):
                next(texts, None)
        # Read the last few records again: they tell the layout, and the table of a tombstone.
        counted = self._reader.passed_over.take()
        self._read([(number, text + b"\n") for number, text in recalled], [], lambda *_: None)
        self._reader.passed_over.clear()  # The run that first read them has counted them.
        self._reader.passed_over.update(counted)
        return chain([rest], chunks)


def _parse_listed(text: bytes) -> Row | None:
    return parse_headers(msgspec.json.decode(text, type=_SideHeaders).headers)


def _crc_of(frames: list[Frame], crc: int = 0) -> int:
    """Leaves out line breaks, since a last line may get its own after it was read."""
    for _, text in frames:
        crc = crc32(text.strip(), crc)
    return crc


def _texts_in(path: Path) -> Iterator[bytes]:
    with open_saved(path) as stream:
        for frames in split_lines(read_chunks(stream, str(path)), str(path)):
            yield from (text for _, text in frames)
