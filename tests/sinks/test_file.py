import errno
import json
import os
import resource
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from rowtailor.connectors.file.sink import FileSinkOptions
from rowtailor.connectors.sink import SinkContext
from rowtailor.diagnostics import Code, RowtailorError, SpecError
from rowtailor.events.batch import Batch
from rowtailor.events.event import INSERT, Event
from rowtailor.events.table import TableSchema
from rowtailor.events.types import OPEN_STRUCT
from rowtailor.formats.writer import to_lines
from rowtailor.spec.load import parse_spec
from rowtailor.testing.contract import LogContract, Target, events_in
from rowtailor.testing.contract.harness import Flushing

TABLE = TableSchema("public.items", "shop.public.items", None, OPEN_STRUCT, "row")


class File(Target):
    def __init__(self, path):
        self.sink = {"type": "file", "path": str(path)}
        self._path = path

    def events(self, table):
        return events_in(self._path.read_bytes().splitlines(), table)

    @contextmanager
    def away(self):
        """The disk fills in the middle of a line."""
        soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (self._path.stat().st_size + 20, hard))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))


class TestContract(LogContract):
    @pytest.fixture
    def target(self, tmp_path):
        return File(tmp_path / "out.jsonl")


def events(*ids):
    return [Event(TABLE.destination, None, {"id": id_}, None, INSERT, TABLE) for id_ in ids]


def open_sink(path, **options):
    context = SinkContext("shop", None, path.parent)
    return closing(Flushing(FileSinkOptions(type="file", path=path, **options).open(context)))


def ids_by_file(folder):
    texts = (path.read_text() for path in sorted(folder.iterdir()))
    return [[json.loads(line)["value"]["id"] for line in text.splitlines()] for text in texts]


def line(id_):
    return to_lines(Batch.from_events(events(id_))).decode()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (line(1) + '{"destination": "sh', [1, 3]),
        (line(1) + "\0\0\0", [1, 3]),
        (line(1) + line(2).strip(), [1, 2, 3]),
        (line(1)[:5], [3]),
        (line(1)[:30], [3]),
        ("\0" * 99, [3]),
    ],
)
def test_a_torn_last_line_is_repaired(tmp_path, content, expected):
    (tmp_path / "out.jsonl").write_text(content)
    with open_sink(tmp_path / "out.jsonl") as sink:
        sink.write(events(3))
    assert ids_by_file(tmp_path) == [expected]


def test_a_last_line_that_is_no_torn_event_is_kept(tmp_path):
    (tmp_path / "out.jsonl").write_text(line(1) + "a note")
    with open_sink(tmp_path / "out.jsonl") as sink:
        sink.write(events(2))
    assert (tmp_path / "out.jsonl").read_text() == f"{line(1)}a note\n{line(2)}"


@pytest.mark.parametrize(
    "content",
    [
        b"the only copy",
        b'{"id": 1}\n{"id": 2',
        b'{\n"a": 1\n}',
        b"SQLite format 3\0\n\0\0",
        b"\0" * 40 + b"x",
    ],
)
def test_a_file_of_another_kind_is_left_alone(tmp_path, content):
    (path := tmp_path / "mine").write_bytes(content)
    [problem] = FileSinkOptions(type="file", path=path).check([])
    assert problem.code is Code.SINK_NOT_OWNED
    with pytest.raises(SpecError, match="holds something other"):
        open_sink(path)
    assert path.read_bytes() == content


def test_a_folder_or_a_pipe_is_no_file_to_write(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, what in ((tmp_path, "a folder"), (tmp_path / "pipe", "a pipe")):
        with pytest.raises(SpecError, match=what):
            open_sink(path)


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        *((url, "URL") for url in ("s3://b/x", "GS://b/x.jsonl", "file:///x", "abfss://c@a/x")),
        *((name, "filled in") for name in ("lake/{table}.parquet", "$HOME/x", "%Y/x", "a/*.json")),
        *((name, "JSON lines") for name in ("x.parquet", "x.CSV", "x.jsonl.gz", "x.avro")),
        ("x.duckdb", "type: table"),
        ("lake/", "folder"),
        ("-", "type: stdout"),
        ("~no-such-user/x", "home"),
    ],
)
def test_a_path_that_promises_something_else_is_refused(path, cause):
    with pytest.raises(SpecError, match=cause):
        parse_spec(f"name: shop\nsink: {{type: file, path: '{path}'}}")


@pytest.mark.parametrize("path", ["out", "a b/100%.json", "x.csv.jsonl", "C:x.log", "~/x.ndjson"])
def test_a_plain_path_is_taken_as_it_is(tmp_path, path):
    spec = parse_spec(f"name: shop\nsink: {{type: file, path: '{path}'}}", folder=tmp_path)
    assert spec.sink.path == tmp_path / Path(path).expanduser()


def test_the_sink_cannot_be_the_sources_own_input(tmp_path):
    def parse(paths, path):
        text = f"source: {{type: file, paths: {paths}}}\nsink: {{type: file, path: {path}}}"
        return parse_spec(f"name: shop\n{text}", folder=tmp_path)

    (tmp_path / "in.jsonl").write_text(line(1))
    (tmp_path / "soft").symlink_to("in.jsonl")
    (tmp_path / "hard").hardlink_to(tmp_path / "in.jsonl")
    for paths, path in [
        *(("in.jsonl", name) for name in ("in.jsonl", "a/../in.jsonl", "soft", "hard")),
        ("topics", "topics/new/out.jsonl"),
    ]:
        with pytest.raises(SpecError, match="the source reads"):
            parse(paths, path)
    assert parse("topics", "topics/_out/out.jsonl").sink.path.name == "out.jsonl"


@pytest.mark.parametrize(
    ("tidy", "expected"),
    [(os.remove, [[2]]), (lambda path: path.rename(path.with_name("old")), [[1], [2]])],
    ids=["deleted", "moved"],
)
def test_a_file_that_is_taken_away_is_made_anew(tmp_path, tidy, expected):
    with open_sink(tmp_path / "out.jsonl") as sink:
        sink.write(events(1))
        tidy(tmp_path / "out.jsonl")
        sink.write(events(2))
    assert ids_by_file(tmp_path) == expected


def test_a_file_that_was_emptied_stays_empty_when_a_write_fails(tmp_path):
    path = tmp_path / "out.jsonl"
    with open_sink(path) as sink:
        sink.write(events(1))
        path.write_bytes(b"")
        with File(path).away(), pytest.raises(RowtailorError, match="Cannot write"):
            sink.write(events(2))
    assert path.read_bytes() == b""


def test_a_batch_is_synced_before_flush_returns(tmp_path, monkeypatch):
    synced_sizes = []
    with open_sink(tmp_path / "new" / "out.jsonl") as sink:
        monkeypatch.setattr(os, "fsync", lambda file: synced_sizes.append(os.fstat(file).st_size))
        sink.write(events(1, 2))
    assert synced_sizes == [(tmp_path / "new" / "out.jsonl").stat().st_size]


def test_a_batch_that_cannot_be_synced_is_taken_back(tmp_path, monkeypatch):
    def fail(file):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "out.jsonl"
    with open_sink(path) as sink:
        sink.write(events(1))
        durable = path.read_bytes()
        monkeypatch.setattr(os, "fsync", fail)
        with pytest.raises(RowtailorError, match="No space left"):
            sink.write(events(2))
    assert path.read_bytes() == durable


def test_rotation_by_size_gives_files_that_sort_in_order(tmp_path):
    with open_sink(tmp_path / "out.jsonl", rotate={"size": "100B"}) as sink:
        for id_ in range(5):
            sink.write(events(id_))
    assert ids_by_file(tmp_path) == [[0, 1], [2, 3], [4]]


def test_rotation_by_age_needs_no_new_event(tmp_path):
    path = tmp_path / "out.jsonl"
    with open_sink(path, rotate={"age": "1h"}) as sink:
        sink.write(events(1))
        sink.write(events(2))
    os.utime(path, (0, 0))
    with open_sink(path, rotate={"age": "1h"}) as sink:
        sink.write([])
        sink.write([])
    assert ids_by_file(tmp_path) == [[1, 2], []]


def test_two_pipelines_cannot_share_a_file(tmp_path):
    with open_sink(tmp_path / "out.jsonl"), pytest.raises(RowtailorError, match="Another process"):
        open_sink(tmp_path / "out.jsonl")
