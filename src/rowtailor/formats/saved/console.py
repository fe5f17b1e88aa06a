"""A line as kafka-console-consumer or plain kcat prints it: position, headers, key and value.

The separator can be anything, so it is found as the punctuation before the value.
"""

import re

from rowtailor.diagnostics import EventError
from rowtailor.events.event import Row
from rowtailor.formats.classify import is_envelope
from rowtailor.formats.connect_json import SchemaAndValue, parse_connect_json
from rowtailor.formats.lines import Record, parse_key, to_headers
from rowtailor.formats.saved.frames import BYTEWISE, scan_json

_POSITION = re.compile(
    rb"(?:(?:CreateTime|LogAppendTime|Partition|Offset|Delivery|Epoch):(?:-?\d+|NOT_PRESENT)"
    rb"|NO_TIMESTAMP)"
)
_NULL_TEXT = re.compile(rb"<null>|\(null\)|null|nil|none|\\N|default", re.IGNORECASE)
_OBJECT = b"\x01"
"""Stands for each byte of a JSON object, so that nothing inside one is taken for a separator."""
_LAST_SEPARATOR = re.compile(rb'([^\w\x01"]*)(?:\x01|\w*)\Z')
_HEADERS = re.compile(rb'NO_HEADERS\Z|[^\s{}":,][^{}":,]*:')
_NEXT_HEADER = re.compile(rb',(?=[^\s\x01":,]+:)')
_TAIL_BYTES = 32
_SAY_SO = "If it is, say `--format console` (`format` on a file source)."


def parse_printed(line: bytes, is_certain: bool) -> tuple[Record, bool] | None:
    """The record, and whether the line has a key. None if it is not of this layout.

    Unless the layout `is_certain`, only the usual texts stand for null, and junk is no key.
    """
    line = line.rstrip(b"\r\n")
    has_tabs = b"\t" in line.lstrip()
    outline = line if has_tabs else _blot_objects(line)
    separator = b"\t" if has_tabs else _find_separator(outline)
    if not separator:
        return None
    start = 0
    while (field := _POSITION.match(line, start)) and line.startswith(separator, field.end()):
        start = field.end() + len(separator)
    is_certain = is_certain or start > 0
    before, value = _cut_last(line[start:], outline[start:], separator)
    if before is None:
        return (None, None, None, *_parse_value(value, is_certain), None), False
    headers, key = _cut_last(before, outline[start : start + len(before)], separator)
    # With a colon or a comma as the separator, the cut may have gone through the headers.
    last_name = (headers or b"").rpartition(b",")[2]
    is_cut_header = separator == b":" and last_name and not _HEADERS.match(last_name)
    if is_cut_header or (_HEADERS.match(key) and (headers is None or not has_tabs)):
        return (None, None, None, *_parse_value(value, is_certain), _parse_headers(before)), False
    if headers is not None and not _HEADERS.match(headers):
        return None
    if not (is_certain or key or value.startswith(b"{")):
        return None
    if not (is_certain or has_tabs or _is_null(key) or key.startswith(b"{")):
        raise EventError("What comes before this value may be a key.", _SAY_SO)
    key_block, key_value = (None, None) if _is_null(key) else parse_key(key)
    if isinstance(key_value, dict) and is_envelope(key_value):
        return None
    value_part = _parse_value(value, is_certain)
    return (None, key_block, key_value, *value_part, _parse_headers(headers)), True


def _cut_last(text: bytes, outline: bytes, separator: bytes) -> tuple[bytes | None, bytes]:
    at = outline.rfind(separator)
    return (None, text) if at < 0 else (text[:at], text[at + len(separator) :])


def _parse_value(text: bytes, is_certain: bool) -> SchemaAndValue:
    if _is_null(text.strip()):
        return None, None
    if text.isdigit() or not re.fullmatch(rb"[^{}\0-\x1f]{1,32}", text):
        return parse_connect_json(text)
    if not is_certain:
        raise EventError("What follows this key may be a tombstone's null text.", _SAY_SO)
    return None, None


def _is_null(text: bytes) -> bool:
    return not text or _NULL_TEXT.fullmatch(text) is not None


def _find_separator(outline: bytes) -> bytes:
    end = outline[: len(outline.rstrip(_OBJECT)) + 1][-_TAIL_BYTES:]
    match = _LAST_SEPARATOR.search(_NULL_TEXT.sub(b"null", end))
    return match[1] if match else b""


def _blot_objects(line: bytes) -> bytes:
    """Empty if an object is malformed."""
    text, outline = line.decode(BYTEWISE), bytearray(line)
    end = 0
    while (start := text.find("{", end)) >= 0:
        try:
            end = scan_json(text, start)[1]
        except (ValueError, RecursionError):
            return b""
        outline[start:end] = _OBJECT * (end - start)
    return bytes(outline)


def _parse_headers(text: bytes | None) -> Row | None:
    """Commas are not escaped, so one starts a header only where a name and a colon follow."""
    if text is None or text == b"NO_HEADERS":
        return None
    commas = [match.start() for match in _NEXT_HEADER.finditer(_blot_objects(text) or text)]
    spans = zip([-1, *commas], [*commas, len(text)], strict=True)
    pairs = (text[start + 1 : end].decode().partition(":") for start, end in spans)
    return to_headers((name, None if value == "null" else value) for name, _, value in pairs)
