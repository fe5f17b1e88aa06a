"""Cuts bytes into the texts of records: one a line, or JSON values that span lines."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from io import BytesIO
from itertools import chain

from rowtailor.diagnostics import EventError
from rowtailor.formats.connect_json import unreadable
from rowtailor.formats.saved.chunks import MAX_EVENT_BYTES, Unfinished

Frame = tuple[int, bytes]
"""The line that a record starts on, and its text, which ends in a line break if it is whole."""

# Latin-1 gives each byte a character, so the scanner's indexes are those of the bytes.
BYTEWISE = "latin-1"
scan_json = json.JSONDecoder(object_pairs_hook=len).raw_decode
"""Only finds where a value ends, so it keeps no object."""

_LONGEST_OPENING_LINE = 2**16
_LONGEST_CUT_WORD = len("\\ud83e\\udd8a")
_GAP = re.compile(r"[ \t\r\n,]*")


def split_frames(chunks: Iterator[bytes], name: str) -> Iterator[list[Frame]]:
    head, number = b"", 1
    for chunk in chunks:
        text = (head + chunk).removeprefix(BOM_UTF8)
        head = text.lstrip()
        number += text.count(b"\n", 0, len(text) - len(head))
        if b"\n" in head or head.startswith(b"[") or len(head) > _LONGEST_OPENING_LINE:
            break
    chunks = chain([head], chunks)
    if _spans_lines(head.partition(b"\n")[0].rstrip()):
        return iter(_Values(chunks, name, number))
    return split_lines(chunks, name, number)


def _spans_lines(line: bytes) -> bool:
    if not line.startswith(b"{") or not line.endswith((b"{", b"[", b",")):
        return line.startswith(b"[")
    try:
        scan_json(line[:_LONGEST_OPENING_LINE].decode(BYTEWISE))
    except (ValueError, RecursionError):
        return True
    return False


def split_lines(chunks: Iterator[bytes], name: str, number: int = 1) -> Iterator[list[Frame]]:
    begun = bytearray()
    for chunk in chunks:
        if not begun and chunk.isspace():
            number += chunk.count(b"\n")
            continue
        lines = BytesIO(chunk).readlines() or [b""]
        begun += lines[0]
        if len(begun) > MAX_EVENT_BYTES:
            raise _too_large(name, number)
        if begun.endswith(b"\n"):
            lines[0] = bytes(begun)
            begun = bytearray(b"" if lines[-1].endswith(b"\n") else lines.pop())
            yield [frame for frame in enumerate(lines, number) if not frame[1].isspace()]
            number += len(lines)
    if begun.strip():
        yield [(number, bytes(begun))]


class _Values:
    """JSON values one after another. The items of an array count as such values."""

    def __init__(self, chunks: Iterator[bytes], name: str, number: int) -> None:
        self._chunks, self._name, self._number = chunks, name, number
        self._text = ""
        self._is_in_array = False

    def __iter__(self) -> Iterator[list[Frame]]:
        while self._read_more():
            frames: list[Frame] = []
            try:
                self._take_whole_values(frames)
            except EventError:
                yield frames
                raise
            yield frames
        if self._text or self._is_in_array:
            what = "record" if self._text else "array"
            message = f"{self._name}:{self._number}: The input ends in the middle of this {what}."
            raise Unfinished(message, "Save the events again, to their end.")

    def _read_more(self) -> bool:
        """A long value is scanned again only when its text has doubled."""
        held = len(self._text)
        if held > MAX_EVENT_BYTES:
            raise _too_large(self._name, self._number)
        wanted = min(held, MAX_EVENT_BYTES + 1 - held) if held > _LONGEST_OPENING_LINE else 1
        more = bytearray()
        while len(more) < wanted and (chunk := next(self._chunks, None)) is not None:
            more += chunk
        self._text += more.decode(BYTEWISE)
        return bool(more)

    def _take_whole_values(self, frames: list[Frame]) -> None:
        text, at = self._text, 0
        while True:
            start = _GAP.match(text, at).end()  # type: ignore[union-attr]
            self._number += text.count("\n", at, start)
            if text.startswith("]" if self._is_in_array else "[", start):
                self._is_in_array, at = not self._is_in_array, start + 1
            elif at := self._end_of_value(text, start):
                frames.append((self._number, text[start:at].encode(BYTEWISE) + b"\n"))
                self._number += text.count("\n", start, at)
            else:
                self._text = text[start:]
                return

    def _end_of_value(self, text: str, start: int) -> int:
        """Zero if the value goes on past the text."""
        try:
            end = scan_json(text, start)[1]
        except json.JSONDecodeError as error:
            is_at_end = len(text) - error.pos <= _LONGEST_CUT_WORD and "\n" not in text[error.pos :]
            if is_at_end or error.msg.startswith("Unterminated"):
                return 0
            cause = unreadable(ValueError(error.msg.lower().removesuffix(" at")))
            line = self._number + text.count("\n", start, error.pos)
            raise at_line(cause, self._name, line) from None
        except (ValueError, RecursionError) as error:
            raise at_line(unreadable(error), self._name, self._number) from None
        if end - start > MAX_EVENT_BYTES:
            raise _too_large(self._name, self._number)
        return end


def at_line(error: EventError, name: str, number: int) -> EventError:
    return EventError(f"{name}:{number}: {error.message}", error.fix)


def _too_large(name: str, number: int) -> EventError:
    return EventError(
        f"{name}:{number}: This record has more than {MAX_EVENT_BYTES // 2**20} MiB.",
        "Check that each record ends its line, or leave the large column out at the source.",
    )
