"""Recorded events, written again as each tool prints them."""

import gzip
import json
from base64 import b64decode
from itertools import chain

import msgspec

from rowtailor.events.jsontext import ENCODER, parse_json
from rowtailor.formats.saved.files import list_files, open_saved
from rowtailor.formats.writer import to_lines
from rowtailor.runtime.apply import apply_spec
from rowtailor.spec.load import parse_spec
from tests.support.saved import CORPUS

_AVRO_NAMES = {"int8": "int", "int16": "int", "int32": "int", "int64": "long"}


def corpus(name="postgres_default"):
    """Less the tombstones without a key, which kcat prints as blank lines."""
    records = map(parse_json, (CORPUS / f"{name}.jsonl").read_bytes().splitlines())
    return [record for record in records if record["key"] or record["value"]]


def shape(spec_text, *paths, **options):
    spec = parse_spec(f"name: pg\n{spec_text}")
    streams = ((str(path), open_saved(path)) for path in list_files(paths))
    lines = b"".join(map(to_lines, apply_spec(spec, streams, **options))).splitlines()
    return [parse_json(line) for line in lines]


def text(value, null="null"):
    return null if value is None else ENCODER.encode(value).decode()


def pretty(value):
    return msgspec.json.format(text(value))


def lines(texts):
    return "".join(each + "\n" for each in texts).encode()


def header_texts(record):
    payloads = {
        name: value["payload"] if isinstance(value, dict) and "payload" in value else value
        for name, value in (record.get("headers") or {}).items()
    }
    return {name: v if isinstance(v, str) else text(v) for name, v in payloads.items()}


def console(*printed, separator="\t", null="null"):
    def line(offset, record):
        headers = ",".join(f"{name}:{value}" for name, value in header_texts(record).items())
        fields = {
            "timestamp": "CreateTime:1798218654638" if offset % 2 else "NO_TIMESTAMP",
            "partition": "Partition:0",
            "offset": f"Offset:{offset}",
            "delivery": "Delivery:1" if offset % 2 else "Delivery:NOT_PRESENT",
            "headers": headers if offset % 2 or "key" in headers else "NO_HEADERS",
            "key": text(record["key"], null),
        }
        fields["headers"] = fields["headers"] or "NO_HEADERS"
        return separator.join([*map(fields.get, printed), text(record["value"], null)])

    return lambda records: lines(line(*each) for each in enumerate(records))


def kcat(records):
    return lines(
        json.dumps(
            {"topic": record["destination"], "partition": 0, "offset": offset}
            | {"tstype": "create", "ts": 1798218654638, "broker": 1}
            | ({"headers": [*chain(*found.items())]} if (found := header_texts(record)) else {})
            | {"key": text(record["key"], None), "payload": text(record["value"], None)}
        )
        for offset, record in enumerate(records)
    )


def rpk(records):
    def printed(offset, record):
        headers = [{"key": name, "value": value} for name, value in header_texts(record).items()]
        parts = {part: text(record[part]) for part in ("key", "value") if record[part]}
        parts |= {"headers": headers} if headers else {}
        position = {"timestamp": 1798218654638, "partition": 0, "offset": offset}
        return pretty({"topic": record["destination"], **parts, **position})

    return lines(printed(*each) for each in enumerate(records))


def aiven(records):
    return lines(
        text({"key": r["key"], "value": r["value"], "offset": n, "timestamp": "2026-01-01T00:00Z"})
        for n, r in enumerate(records)
    )


def to_avro(part):
    """A key or value with its schema, as Avro's JSON encoder writes it."""
    return part and _avro_value(part["payload"], part["schema"])


def _avro_value(value, block):
    match block["type"]:
        case "struct":
            return {
                each["field"]: _avro_union(value[each["field"]], each) for each in block["fields"]
            }
        case "array":
            return [_avro_union(item, block["items"]) for item in value]
        case "map" if isinstance(value, list):
            return [{"key": key, "value": item} for key, item in value]
        case "map":
            return {key: _avro_union(item, block["values"]) for key, item in value.items()}
        case "bytes":
            return b64decode(value).decode("latin-1")
    return value


def _avro_union(value, block):
    if value is None or not block["optional"]:
        return value if value is None else _avro_value(value, block)
    wire = block["type"]
    name = block["name"] if wire == "struct" else _AVRO_NAMES.get(wire, wire)
    return {name: _avro_value(value, block)}


_ALL = ("timestamp", "partition", "offset", "delivery", "headers", "key")
_REBALANCE = b"% Waiting for group rebalance\n% Group g rebalanced (memberid m): assigned: t [0]\n"
_own = lambda records: lines(map(text, records))  # noqa: E731

# Each layout's writer, and what it keeps beside the value.
LAYOUTS = {
    "own": (_own, "destination key headers"),
    "windows": (
        lambda records: b"\xef\xbb\xbf\r\n" + _own(records).replace(b"\n", b"\r\n \r\n"),
        "destination key headers",
    ),
    "gzip": (lambda records: b"".join(gzip.compress(_own([r])) for r in records), "key headers"),
    "console": (lambda records: console()(records) + b"Processed a total of 9 messages\n", ""),
    "console key": (console("key"), "key"),
    "console offset": (console("offset"), ""),
    "console headers": (console("headers"), "headers"),
    "console headers colon": (console("offset", "headers", separator=":"), "headers"),
    "console all": (console(*_ALL), "key headers"),
    **{
        f"console all {each!r}": (console(*_ALL, separator=each), "key headers")
        for each in ("|", " - ", ",", ":", " ")
    },
    "console key null": (console("key", separator=" | ", null="<null>"), "key"),
    "kcat plain": (console("key", null=""), "key"),
    "kcat plain colon": (console("key", separator=":", null=""), "key"),
    "kcat -Z": (console(null="NULL"), ""),
    "kcat -J": (kcat, "destination key headers"),
    "kcat -G": (lambda records: _REBALANCE + console()(records), ""),
    "s3 strings": (lambda records: lines(text(text(r["value"], None)) for r in records), ""),
    "rpk": (rpk, "destination key headers"),
    "aiven": (aiven, "key"),
    "array": (lambda records: text([r["value"] for r in records]).encode(), ""),
    "pretty array": (lambda records: pretty(records).encode(), "destination key headers"),
    "array of lines": (
        lambda records: b"[\n" + aiven(records).replace(b"\n", b",\n")[:-2] + b"]",
        "key",
    ),
    "an array a line": (lambda records: lines(text([r["value"]]) for r in records), ""),
}
