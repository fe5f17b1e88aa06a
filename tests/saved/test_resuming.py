"""The file source delivers each event once, wherever a run finds a growing file cut."""

import os
from random import Random

import msgspec
import pytest

from rowtailor.connectors.file import source as file_source
from rowtailor.diagnostics import RowtailorError
from rowtailor.events.jsontext import parse_json
from rowtailor.formats.writer import to_lines
from rowtailor.runtime.feed import open_feed
from rowtailor.spec.load import parse_spec
from rowtailor.spec.pipeline import pipeline_of
from tests.saved.layouts import LAYOUTS, corpus, lines, shape, text, to_avro
from tests.support.saved import Table

items = Table(has_schemas=False)
RECORDS = [items.insert(id=1, note="größe }"), *items.delete(id=1), items.insert(id=2)]


def run(folder, paths="events", **options):
    spec = parse_spec(f"name: pg\nsource: {{type: file, paths: {paths}}}", folder=folder)
    delivered = []
    with open_feed(spec, **options) as feed:
        for batch in feed:
            delivered += map(parse_json, to_lines(batch).splitlines())
            feed.acknowledge(batch)
    return delivered


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_file_that_grows_by_pieces_gives_each_event_once(tmp_path, layout):
    content, file = LAYOUTS[layout][0](RECORDS), tmp_path / "events"
    # Right after an object or a separator, the unfinished line can pass for a whole one.
    risky = [end for end in range(1, len(content)) if content[end - 1] in b"}\t\n|]l"]
    delivered = []
    for end in sorted({*risky, *Random(1).sample(range(len(content)), 15), len(content)}):
        file.write_bytes(content[:end])
        delivered += run(tmp_path)
    assert len(delivered) == len(RECORDS)
    assert delivered == shape("", file)
    assert run(tmp_path) == []


@pytest.mark.parametrize("layout", ["console key", "kcat -J"])
def test_avro_is_known_again_wherever_a_run_resumes(tmp_path, layout):
    records = [r | {"key": to_avro(r["key"]), "value": to_avro(r["value"])} for r in corpus()]
    delivered = []
    for count in range(1, len(records) + 1):
        (tmp_path / "events").write_bytes(LAYOUTS[layout][0](records[:count]))
        delivered += run(tmp_path)
    assert delivered == shape("", tmp_path / "events")
    assert {bool(event["value"]) for event in delivered} == {True, False}
    assert '{"int"' not in text(delivered)


def test_a_last_line_without_its_break_is_delivered_once(tmp_path):
    (tmp_path / "events").write_text(text(RECORDS[0]))
    assert run(tmp_path) == RECORDS[:1]
    (tmp_path / "events").write_bytes(lines(map(text, RECORDS)))
    assert run(tmp_path) == RECORDS[1:]


def test_an_unfinished_line_is_reported(tmp_path, caplog):
    (tmp_path / "events").write_bytes(lines(map(text, RECORDS))[:-9])
    assert run(tmp_path) == RECORDS[:-1]
    assert "events:4: This line has no end yet" in caplog.text


def test_a_run_goes_on_from_a_bad_record_once_it_is_mended(tmp_path):
    (tmp_path / "events").write_bytes(lines([text(RECORDS[0]), "{oops"]))
    with pytest.raises(RowtailorError, match="events:2"):
        run(tmp_path)
    (tmp_path / "events").write_bytes(lines(map(text, RECORDS)))
    assert run(tmp_path) == RECORDS[1:]


def test_a_bad_record_is_set_aside_once(tmp_path):
    letters = []
    for count in (1, 4):
        (tmp_path / "events").write_bytes(lines(["{oops", *map(text, RECORDS[:count])]))
        delivered = run(tmp_path, set_aside=lambda *letter: letters.append(letter[:2]))
    assert (delivered, letters) == (RECORDS[1:], [(f"{tmp_path}/events:1", b"{oops")])


def test_new_files_in_a_folder_are_read_next_time(tmp_path):
    (tmp_path / "saved").mkdir()
    delivered = []
    for number, record in enumerate(RECORDS, 8):
        (tmp_path / "saved" / f"part{number}").write_bytes(lines([text(record["value"])]))
        delivered += run(tmp_path, "saved")
    assert [event["value"] for event in delivered] == [record["value"] for record in RECORDS]
    assert {event["destination"] for event in delivered} == {"pg.public.items"}


def test_side_files_stay_in_step(tmp_path):
    records = [items.insert(id=number) for number in range(40)]
    delivered = []
    for count in (30, 40):
        for part, ending in (("value", "json"), ("key", "keys.json")):
            file = tmp_path / f"shop.public.items+0+0.{ending}"
            file.write_bytes(lines(text(record[part]) for record in records[:count]))
        delivered += run(tmp_path, "shop.public.items+0+0.json")
    assert delivered == records


@pytest.mark.parametrize("replacement", [RECORDS[:1], RECORDS[::-1] * 2])
def test_a_file_that_was_replaced_stops_the_run(tmp_path, replacement):
    (tmp_path / "events").write_bytes(lines(map(text, RECORDS)))
    run(tmp_path)
    (tmp_path / "events").write_bytes(lines(map(text, replacement)))
    with pytest.raises(RowtailorError, match="no longer starts with the 4 records"):
        run(tmp_path)


@pytest.fixture(params=["just written", "long untouched"])
def any_age(request, monkeypatch):
    """Only the times of a file that is a few seconds old are trusted."""
    if request.param == "long untouched":
        monkeypatch.setattr(file_source, "_COARSEST_FILE_TIME_S", -60)


def write_ids(file, *ids):
    """In one rename and with the old times, as a copying tool may."""
    draft = file.with_name("draft")
    draft.write_bytes(lines(text(items.insert(id=id_)) for id_ in ids))
    os.utime(draft, (0, 0))
    draft.replace(file)


@pytest.mark.parametrize("ids", [(4, 5, 6), (1, 2, 6), (1, 5, 3), (1, 5, 3, 4)])
def test_a_replacement_of_the_same_size_or_start_stops_the_run(tmp_path, any_age, ids):
    write_ids(tmp_path / "events", 1, 2, 3)
    run(tmp_path)
    write_ids(tmp_path / "events", *ids)
    with pytest.raises(RowtailorError, match="no longer starts with the 3 records"):
        run(tmp_path)
    (tmp_path / "events").rename(tmp_path / "renamed")
    assert tuple(event["key"]["id"] for event in run(tmp_path, "renamed")) == ids


def test_a_copy_of_the_same_records_is_not_sent_again(tmp_path, any_age):
    write_ids(tmp_path / "events", 1, 2)
    run(tmp_path)
    write_ids(tmp_path / "events", 1, 2)
    assert run(tmp_path) == []
    write_ids(tmp_path / "events", 1, 2, 3)
    assert run(tmp_path) == [items.insert(id=3)]


def test_progress_without_a_checksum_sends_nothing_again_and_gains_one(tmp_path):
    write_ids(tmp_path / "events", 1, 2)
    run(tmp_path)
    spec = parse_spec("name: pg\nsource: {type: file, paths: events}", folder=tmp_path)
    state = pipeline_of(spec)[1].state
    [(name, progress)] = state.load(file_source.FileState).files.items()
    older = msgspec.structs.replace(progress, records_crc=None, finished_stamp=None)
    state.save(file_source.FileState({name: older}))
    assert run(tmp_path) == []
    write_ids(tmp_path / "events", 1, 3)
    with pytest.raises(RowtailorError, match="no longer starts"):
        run(tmp_path)
