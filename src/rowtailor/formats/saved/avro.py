"""An Avro container file, as lines of Connect's JSON with its schema block."""

import json
from collections.abc import Iterator
from io import BufferedReader, RawIOBase
from typing import Any

import fastavro

from rowtailor.diagnostics import EventError
from rowtailor.events.jsontext import ENCODER
from rowtailor.formats.avro.decoder import AvroDecoder

_LINES_AT_ONCE = 256


class _Joined(RawIOBase):
    """Chunks as a stream, which tells whether its reader has met the end."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest, self._position = chunks, memoryview(b""), 0
        self.has_ended = False

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        self._position += size
        self.has_ended = not size
        return size


def read_container(chunks: Iterator[bytes], name: str) -> Iterator[bytes]:
    """Raises EOFError if the file is cut short."""
    stream = _Joined(chunks)
    try:
        blocks: Any = fastavro.block_reader(buffered := BufferedReader(stream))
        decoder = AvroDecoder(json.loads(blocks.metadata["avro.schema"]))
        line = b'{"schema":%b,"payload":%%b}\n' % decoder.block.replace(b"%", b"%%")
        end = buffered.tell()
        for block in blocks:
            end = buffered.tell()
            for done in range(0, block.num_records, _LINES_AT_ONCE):
                count = min(_LINES_AT_ONCE, block.num_records - done)
                values = (decoder.read(block.bytes_) for _ in range(count))
                yield b"".join(line % ENCODER.encode(value) for value in values)
        if end < stream.tell():  # fastavro takes half of a block's count for the file's end.
            raise EOFError
    except Exception as error:  # Each codec's library has errors of its own.
        if isinstance(error, OSError) and error.errno:
            raise
        if stream.has_ended:
            raise EOFError from None
        if isinstance(error, ValueError) and "you need to install" in str(error):
            raise EventError(f"{name}: {error}.", "Install it with pip.") from None
        raise EventError(f"{name} has damaged Avro data.", "Copy it again.") from error
