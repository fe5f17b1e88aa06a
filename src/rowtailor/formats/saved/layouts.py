"""Tells which layout a record's text has, and makes an event of it."""

import re
from codecs import BOM_UTF8
from typing import Literal

from rowtailor.diagnostics import EventError
from rowtailor.events.event import Event
from rowtailor.events.types import ANY
from rowtailor.formats.classify import is_envelope
from rowtailor.formats.connect_json import NotJson, foreign_format, parse_connect_json, unreadable
from rowtailor.formats.lines import Record, parse_line
from rowtailor.formats.reader import RecordReader
from rowtailor.formats.saved import avro_json
from rowtailor.formats.saved.console import parse_printed

Format = Literal["auto", "values", "records", "console", "avro"]

# What the consumers write to standard error, which is often saved along with the events.
_STATUS_LINE = re.compile(
    rb"Processed a total of \d+ messages\s*\Z"
    rb"|% (?:Reached (?:end|stop)|Auto-selecting|Waiting for group|Group \S+ rebalanced)"
)
_QUOTED = re.compile(rb'"\{[^\t]*\}"\s*')
_SCHEMA_ID = re.compile(rb"\}\t\d+\s*\Z")
_BASE64_CSV = re.compile(rb'(?:"?[\w+/=]*"?,)?"?eyJ[\w+/=]{16}')
_LONE_CR = re.compile(rb"\}\r[^\r\n]")
_WHOLE_END = re.compile(rb"(?:\}|(?<![<(])(?:null|NULL))\Z")
_NOTHING: Record = (None, None, None, None, None, None)


class Layout:
    """Reads the records of one file in order. Earlier records settle the layout of later ones."""

    def __init__(self, reader: RecordReader, format_: Format) -> None:
        self._reader = reader
        self._format = format_
        self._holds = format_ if format_ == "values" or format_ == "records" else None
        self._is_avro = format_ == "avro"
        self._is_printed = format_ == "console"
        self._has_keys: bool | None = None if self._holds is None else False
        self.decoders = reader.decoders if format_ in ("auto", "records") else {}

    def parse(self, text: bytes) -> Record | None:
        """None for a line that is no record."""
        if self._is_printed and (record := self._parse_printed(text)):
            return record
        try:
            record = parse_line(text, self._holds)
        except NotJson as error:
            return self._parse_other(text, error)
        if self._has_keys is not False:
            self._require_no_key(text, record)
        return record

    def _parse_printed(self, text: bytes) -> Record | None:
        try:
            found = (
                None if _STATUS_LINE.match(text) else parse_printed(text, self._format == "console")
            )
        except UnicodeError as error:
            raise unreadable(error) from None
        if found is None:
            return None
        record, self._has_keys = found
        self._is_printed = True
        return record

    def _parse_other(self, text: bytes, error: NotJson) -> Record | None:
        if text.startswith(BOM_UTF8):  # Files that were joined keep their marks.
            return self.parse(text[len(BOM_UTF8) :]) if text[len(BOM_UTF8) :].strip() else None
        if _STATUS_LINE.match(text):
            self._reader.passed_over["status_line"] += 1
            return None
        if text.strip() == b"NULL":
            return _NOTHING
        if _QUOTED.fullmatch(text):  # As Confluent's S3 sink writes what StringConverter gives it.
            return (
                None,
                None,
                None,
                *parse_connect_json(parse_connect_json(text)[1].encode()),
                None,
            )
        if _SCHEMA_ID.search(text):
            raise EventError("A schema's id follows this value.", "Leave print.schema.ids off.")
        if _BASE64_CSV.match(text):
            raise EventError(
                "This is CSV of base64 values, as Aiven's S3 sink writes by default, which"
                " Rowtailor does not read.",
                "Set the sink's format.output.type to jsonl.",
            )
        if _LONE_CR.search(text):
            raise EventError("Its lines end in CR alone.", "Save it with LF or CRLF line ends.")
        if foreign := foreign_format(text):
            raise foreign
        if self._holds is None and (record := self._parse_printed(text)):
            return record
        raise error

    def _require_no_key(self, text: bytes, record: Record) -> None:
        if _may_be_a_key(record):
            if self._has_keys:
                raise EventError(
                    "The lines before have a key and a value, and this has only one of them.",
                    "Save the events again, to their end.",
                )
            if text.rstrip(b"\r\n").endswith(b"\t"):
                raise EventError(
                    "This may be a row, or the key of a tombstone that kcat printed.",
                    "Say which with `--format values` or `--format console`"
                    " (`format` on a file source).",
                )
        self._has_keys = False

    def parse_if_whole(self, text: bytes) -> Record | None:
        """Read a line that has no end yet, unless more of it could change what it says."""
        is_first = self._has_keys is None
        if not _WHOLE_END.search(text.rstrip(b"\r")):
            return None
        had_keys = self._has_keys
        try:
            record = self.parse(text)
        except EventError:
            return None
        lacks_key = record is not None and not self._has_keys and _may_be_a_key(record)
        return None if lacks_key and (is_first or had_keys) else record

    def to_event(self, record: Record) -> Event | None:
        destination, key_block, key, value_block, value, headers = record
        if value_block is not None or not self._is_from_avro(value):
            return self._reader.read(destination, key_block, key, value_block, value, headers)
        key, value = avro_json.peel(key), avro_json.peel(value)
        if event := self._reader.read(destination, key_block, key, None, value, headers):
            event.key = avro_json.to_connect(key, event.table.key or ANY)
            event.value = avro_json.to_connect(value, event.table.value)
        return event

    def _is_from_avro(self, value: object) -> bool:
        if self._is_avro or type(value) is not dict:
            return self._is_avro
        is_plain_envelope = type(value.get("ts_ms")) is int and "op" in value
        if is_plain_envelope or dict not in map(type, value.values()):
            return False
        self._is_avro = avro_json.is_avro(value)
        if not self._is_avro and self._format == "auto" and avro_json.has_union(value):
            raise EventError(
                "This may be Avro printed as JSON, or a row that holds objects.",
                "Say `--format avro`, or else `--format values`, `records` or `console`"
                " (`format` on a file source).",
            )
        return self._is_avro


def _may_be_a_key(record: Record) -> bool:
    destination, _, key, _, value, _ = record
    return destination is key is None and not (isinstance(value, dict) and is_envelope(value))
