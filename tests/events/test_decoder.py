"""A decoder cached by schema gives what the general reader gives, or leaves the record to it."""

from decimal import Decimal
from io import BytesIO
from pathlib import Path
from random import Random

import msgspec
import pytest

from rowtailor.events.batch import Batch
from rowtailor.formats.columns import to_record_batches
from rowtailor.formats.connect_json import parse_connect_json
from rowtailor.formats.lines import parse_key
from rowtailor.formats.reader import RecordReader
from rowtailor.formats.saved.reading import read_saved

CORPUS = Path(__file__).parents[1] / "corpus"
DEEP = b"[" * 300 + b"]" * 300


class GeneralReader(RecordReader):
    def _decoder_for(self, *_):
        return None


def records_of(name):
    lines = (CORPUS / f"{name}.jsonl").read_bytes().splitlines()
    return [msgspec.json.decode(line, type=dict[str, msgspec.Raw]) for line in lines]


def to_line(record):
    parts = (bytes(record[name]) for name in ("destination", "key", "value"))
    return msgspec.json.format(b'{"destination":%b,"key":%b,"value":%b}' % (*parts,), indent=-1)


def facts_of(event):
    table = event.table
    value = msgspec.to_builtins(
        event.value,
        builtin_types=[Decimal],
        enc_hook=lambda placeholder: {"unavailable": placeholder.spelling},
    )
    return event.destination, event.key, value, event.op, table.name, table.key, table.value


def outcome(lines, reader):
    faults = []
    saved = read_saved(BytesIO(lines), "x", reader, set_aside=lambda *fault: faults.append(fault))
    events = [
        (*facts_of(e), e.headers, e.place) for records, _ in saved for e in Batch(records).events
    ]
    return events, [(place, str(error)) for place, _, error in faults]


def damaged(text, random):
    """Mostly in the payloads, since all else must be equal to the byte."""
    for old, new in (
        *((b'"op":"c"', b'"op":' + op) for op in (b'"d"', b'"t"', b'"m"', b'"x"', b"[]")),
        (b'"before":null', b'"before":7'),
        (b'"before":null,', b""),
        (b'"after":{', b'"after":{"deep":%b,' % DEEP),
        (b'"table":"', b'"table":"other'),
        (b'"source":{', b'"source":null,"was":{'),
    ):
        yield text.replace(old, new)
    for _ in range(40):
        at = random.choice([*range(min(400, len(text))), *range(len(text))[-600:]])
        yield text[:at] + random.choice((b"", b"}", b",", b"1", b"\xff")) + text[at + 1 :]
        yield text[:at]


@pytest.mark.parametrize("name", sorted(path.stem for path in CORPUS.glob("*.jsonl")))
@pytest.mark.parametrize("end", [b"\n", b"\r\n"])
def test_recorded_lines_are_read_the_same(name, end):
    lines = b"".join((to_line(record) + end) * 2 for record in records_of(name))
    assert outcome(lines, RecordReader("lab")) == outcome(lines, GeneralReader("lab"))


def test_damaged_lines_and_records_are_read_the_same():
    random, fitted = Random(1), 0
    inserts = [each for each in records_of("postgres_default") if b'"op":"c"' in to_line(each)]
    for record in {bytes(each["destination"]): each for each in inserts}.values():
        line = to_line(record)
        others = [*damaged(line, random), line[:-1] + b',"headers":{"a":{"b":1}}}']
        lines = b"".join(b"%b\n%b\n" % (line, other) for other in others)
        reader = RecordReader("lab")
        assert outcome(lines, reader) == outcome(lines, GeneralReader("lab"))

        outcome(line + b"\n", reader)
        topic = msgspec.json.decode(record["destination"])
        key, value = (msgspec.json.format(bytes(record[n]), indent=-1) for n in ("key", "value"))
        key = None if key == b"null" else key
        decoder = reader.decoders[topic]
        assert decoder.read_line(line + b"\n") and decoder.read_record(key, value)
        pairs = [(key, other) for other in damaged(value, random)]
        pairs += [(other, value) for other in (None, b"7", *damaged(key or b"null", random))]
        for pair in pairs:
            if event := decoder.read_record(*pair):
                parts = (
                    *(parse_key(pair[0]) if pair[0] else (None, None)),
                    *parse_connect_json(pair[1]),
                )
                expected = GeneralReader("lab").read(topic, *parts, None)
                (records,) = to_record_batches([event])
                assert facts_of(*records.to_events()) == facts_of(expected)
                fitted += 1
    assert fitted > 100
