"""Avro container files, as Confluent's S3 sink writes them."""

import gzip
from io import BytesIO

import fastavro
import pytest

from rowtailor.diagnostics import EventError
from rowtailor.events.types import parse_type
from rowtailor.formats.avro.schemas import to_avro_schema
from rowtailor.formats.saved.chunks import Unfinished
from tests.saved.layouts import shape
from tests.support.saved import MONEY, Table

ITEMS = Table(fee=MONEY)
SPEC = "values: {decimals: text}\ntransforms: [{type: Shape}]"


def container(part, count, codec="null"):
    records = [ITEMS.insert(id=n, fee=b"\x10\xb3")[part] for n in range(count)]
    schema = to_avro_schema(parse_type(ITEMS.insert(id=0)[part]["schema"]))
    payloads = (each["payload"] for each in records)
    fastavro.writer(content := BytesIO(), schema, payloads, codec, sync_interval=4000)
    return content.getvalue()


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy"])
def test_a_sinks_files_give_exact_types_with_their_keys(tmp_path, codec):
    (tmp_path / "pg.public.items+0+0.avro").write_bytes(container("value", 600, codec))
    (tmp_path / "pg.public.items+0+0.keys.avro").write_bytes(container("key", 600, codec))
    assert [(event["key"], event["value"]) for event in shape(SPEC, tmp_path)] == [
        ({"id": n}, {"id": n, "fee": "42.75", "__deleted": "false"}) for n in range(600)
    ]


def test_an_empty_file_and_a_gzipped_one_are_read(tmp_path):
    (tmp_path / "a").write_bytes(container("value", 0))
    (tmp_path / "b").write_bytes(gzip.compress(container("value", 2)))
    assert [event["value"]["id"] for event in shape(SPEC, tmp_path)] == [0, 1]


def test_a_file_that_is_cut_short_or_damaged_is_an_error(tmp_path):
    whole, file = container("value", 600, "deflate"), tmp_path / "events.avro"
    marker = whole[-16:]
    after_first_block = whole.index(marker, whole.index(marker) + 1) + len(marker)
    for size in (10, after_first_block + 1, after_first_block + 9, len(whole) - 1):
        file.write_bytes(whole[:size])
        with pytest.raises(Unfinished, match="middle of its Avro data"):
            shape(SPEC, file)
    file.write_bytes(whole[: after_first_block - 1] + b"??" + whole[after_first_block:])
    with pytest.raises(EventError, match="damaged Avro data"):
        shape(SPEC, file)
