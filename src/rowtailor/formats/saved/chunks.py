"""A stream's bytes as they arrive, with gzip undone and Avro turned into lines of JSON."""

import gzip
import re
import zlib
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from io import BufferedIOBase
from itertools import chain

from rowtailor.diagnostics import EventError, RowtailorError, missing_extra

MAX_EVENT_BYTES = 64 * 2**20
MAX_EXPANSION = 500
"""How many times its size a gzip file may grow, once it is past the size of one event."""

_CHUNK_BYTES = 2**19
"""A chunk becomes one batch. Larger ones are slower, since they outgrow the CPU's cache."""
_GZIP = b"\x1f\x8b"
_AVRO = b"Obj\x01"
_UNPACK = "Unpack it first. Only gzip is read as it is."
_AS_JSON = "Have the sink write JSON, or convert the file to JSON Lines."
_FOREIGN = (
    (rb"PAR1", "a Parquet file", _AS_JSON),
    (rb"\x28\xb5\x2f\xfd", "compressed with zstd", _UNPACK),
    (rb"\x82SNAPPY|\xff\x06\0\0sNaPpY", "compressed with Snappy", _UNPACK),
    (rb"BZh\d", "compressed with bzip2", _UNPACK),
    (rb"\xfd7zXZ", "compressed with xz", _UNPACK),
    (rb"\x1f\x8b", "compressed with gzip twice", "Unpack it once."),
    (rb"PK\x03\x04", "a zip archive", _UNPACK),
    (rb"(?s).{257}ustar[\0 ] ?\0?0?0?\0*[\w-]*\0", "a tar archive", _UNPACK),
    (rb"\xff\xfe|\xfe\xff|[{\[]\0|\0[{\[]", "UTF-16 or UTF-32 text", "Save it as UTF-8."),
)


class Unfinished(EventError):
    """The input ends in the middle of a record. Its writer may not be done."""


class _Counted:
    """What is left of a stream after its first chunk was looked at, and how much was taken."""

    def __init__(self, first: bytes, stream: BufferedIOBase) -> None:
        self._first, self._stream = first, stream
        self.taken = 0

    def read(self, size: int) -> bytes:
        content = self._first[:size] or self._stream.read(size)
        self._first = self._first[size:]
        self.taken += len(content)
        return content


def read_chunks(stream: BufferedIOBase, name: str) -> Iterator[bytes]:
    try:
        first = stream.read(len(_GZIP))
        if first == _GZIP:
            chunks = _decompress(_Counted(first, stream), name)
            first = b""
        else:
            # read1 gives what is there, so that events from a pipe are not held back.
            chunks = iter(partial(stream.read1, _CHUNK_BYTES), b"")
        first += next(chunks, b"")
        if first.startswith(_AVRO):
            yield from _read_avro(chain([first], chunks), name)
            return
        for pattern, kind, fix in () if first.startswith(b'{"') else _FOREIGN:
            if re.match(pattern, first):
                raise EventError(f"{name} is {kind}, which Rowtailor does not read.", fix)
        yield first
        yield from chunks
    except EOFError:
        raise Unfinished(f"{name} ends before its gzip data does.", "Copy it again.") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise EventError(f"{name} has damaged gzip data.", "Copy it again.") from error
    except OSError as error:
        raise RowtailorError(f"Cannot read {name}: {error.strerror}.", "Check its disk.") from error


def _read_avro(chunks: Iterator[bytes], name: str) -> Iterator[bytes]:
    if find_spec("fastavro") is None:
        raise missing_extra("avro", f"The Avro file {name}")
    from rowtailor.formats.saved.avro import read_container

    try:
        yield from read_container(chunks, name)
    except EOFError:
        raise Unfinished(f"{name} ends in the middle of its Avro data.", "Copy it again.") from None


def _decompress(packed: _Counted, name: str) -> Iterator[bytes]:
    size = 0
    with gzip.GzipFile(fileobj=packed, mode="rb") as file:  # type: ignore[call-overload]
        while chunk := file.read1(_CHUNK_BYTES):
            size += len(chunk)
            if size > max(MAX_EVENT_BYTES + _CHUNK_BYTES, MAX_EXPANSION * packed.taken):
                raise EventError(
                    f"{name} grows to more than {MAX_EXPANSION} times its size when unpacked.",
                    "If it really holds events, unpack it first.",
                )
            yield chunk
