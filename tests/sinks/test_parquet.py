"""The change log in Parquet: exact types, whole files, and each change exactly once."""

import json
import resource
from contextlib import contextmanager
from datetime import UTC, date, datetime, time
from decimal import Decimal
from itertools import count
from pathlib import Path
from uuid import uuid4

import pyarrow as pa
import pytest
from pyarrow import fs, parquet

from rowtailor import testing
from rowtailor.capture.state import PipelineState
from rowtailor.connectors.lake.parquet import ParquetSink
from rowtailor.connectors.lake.storage import Storage
from rowtailor.connectors.postgres.connector import PostgresConnector
from rowtailor.diagnostics import Outage, RowtailorError, SpecError
from rowtailor.runtime import retry
from rowtailor.runtime.dead_letters.commands import list_dead_letters
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import parse_spec, validate_spec
from rowtailor.testing.contract import Delivering, Target
from rowtailor.testing.contract.suites import SinkContract
from tests.sinks.table.builtin_types import LONG
from tests.state.homes import spec_in
from tests.support.clickhouse import clickhouse
from tests.support.pipeline import ROW
from tests.support.s3 import throwaway_s3


def read_log(folder, files=None):
    files = files or fs.LocalFileSystem()
    found = files.get_file_info(fs.FileSelector(str(folder), allow_not_found=True))
    tables = [parquet.read_table(each.path, filesystem=files) for each in found]
    joined = pa.concat_tables(tables, promote_options="default") if tables else None
    return joined.sort_by("_sequence").to_pylist() if joined else []


class Lake(Target):
    failure = Outage

    def __init__(self, folder, server=None):
        self._folder, self._server = folder, server
        self.sink = {"type": "parquet", "path": str(folder)}
        if server:
            self.sink |= {"path": f"s3://{folder}", "s3": server.options}

    def log(self, table):
        return read_log(f"{self._folder}/public.{table.name}", self._server and self._server.files)

    @contextmanager
    def away(self):
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        if self._server:
            self._server.stop()
        else:
            resource.setrlimit(resource.RLIMIT_FSIZE, (20, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            if self._server:
                self._server.start()


class ParquetContract(SinkContract):
    def rows_in(self, target, table):
        rows = {}
        for change in target.log(table):
            rows[change[table.key]] = {n: v for n, v in change.items() if not n.startswith("_")}
            if change["_op"] == "d":
                del rows[change[table.key]]
        return rows.values()

    def assert_in_order(self, target, table, events):
        logged = [(each["_op"], each["id"]) for each in target.log(table)]
        assert logged == [(each.op, each.key["id"]) for each in events if each.op != "x"]


class TestOnDisk(ParquetContract):
    @pytest.fixture
    def target(self, tmp_path):
        return Lake(tmp_path / "lake")


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with throwaway_s3(tmp_path_factory.mktemp("s3")) as server:
        yield server


class TestInS3(ParquetContract):
    @pytest.fixture
    def target(self, s3):
        return Lake(f"lake/{uuid4().hex}", s3)


@pytest.mark.parametrize(
    ("bucket", "secret", "said"),
    [("nowhere", None, "Create the bucket"), ("lake", "no-key", "keys")],
)
def test_a_wrong_bucket_or_login_is_no_outage(s3, bucket, secret, said):
    options = s3.options | {"secret_key": secret or s3.secret}
    with pytest.raises(RowtailorError, match=said) as failure:
        Delivering({"type": "parquet", "path": f"s3://{bucket}/x", "s3": options}).write()
    assert not isinstance(failure.value, Outage)
    assert options["secret_key"] not in str(failure.value)


def test_a_tombstone_counts_only_if_it_stands_alone_and_a_name_stays_in_its_folder(tmp_path):
    pipeline = Delivering({"type": "parquet", "path": str(tmp_path)})
    items = pipeline.table("../up")
    first, second = items.delete(1), items.delete(2)
    pipeline.write(first[:1], [first[1], items.insert(2, "a"), second[1], items.truncate()])
    logged = [(each["_op"], each["id"]) for each in read_log(tmp_path / "public...%2Fup")]
    assert logged == [("d", 1), ("c", 2), ("d", 2), ("t", None)]


@pytest.mark.parametrize(
    ("sink", "said"),
    [
        ({"path": "gs://bucket/x"}, "neither a folder nor"),
        ({"path": "lake/{table}"}, "no placeholder"),
        ({"path": "lake", "s3": {"region": "eu-west-1"}}, "means nothing"),
        ({"path": "s3://b", "s3": {"access_key": "a"}}, "two keys"),
    ],
)
def test_a_mistake_in_the_options_is_named(sink, said):
    with pytest.raises(SpecError, match=said):
        validate_spec({"name": "shop", "sink": {"type": "parquet", **sink}})


def to_spec(folder, database, flush=(), **rest):
    sink = {"type": "parquet", "path": "lake", "flush": dict(flush)}
    source = {**database.source, "tables": "public.*"}
    spec = {"name": "shop", "source": source, "sink": sink, **rest}
    return parse_spec(json.dumps(spec), folder=folder)


COLUMNS = {
    "smallint": ("-32768", pa.int16(), -32768),
    "bigint": ("9007199254740993", pa.int64(), 9007199254740993),
    "real": ("'Infinity'", pa.float32(), float("inf")),
    "boolean": ("false", pa.bool_(), False),
    "numeric(30,2)": (f"{'9' * 28}.5", pa.decimal128(30, 2), Decimal(f"{'9' * 28}.50")),
    "numeric": ("1.25e-40", pa.string(), f"0.{'0' * 39}125"),
    "money": ("'-1234.50'", pa.decimal128(38, 2), Decimal("-1234.50")),
    "bytea": ("'\\x00ff'", pa.binary(), b"\0\xff"),
    "date": ("'0001-01-01'", pa.date32(), date(1, 1, 1)),
    "time": ("'23:59:59.999999'", pa.time64("us"), time(23, 59, 59, 999999)),
    "timestamp(3)": (
        "'1969-12-31 23:59:59.5'",
        pa.timestamp("us"),
        datetime(1969, 12, 31, 23, 59, 59, 500000),
    ),
    "timestamptz": (
        "'2024-02-29 13:00+05'",
        pa.timestamp("us", "UTC"),
        datetime(2024, 2, 29, 8, tzinfo=UTC),
    ),
    "interval": ("'1 month'", pa.string(), "P0Y1M0DT0H0M0S"),
    "jsonb": ("'[1.10]'", pa.string(), "[1.10]"),
    "int[]": ("'{1,NULL}'", pa.list_(pa.int32()), [1, None]),
    "text": ("'__debezium_unavailable_value'", pa.string(), "__debezium_unavailable_value"),
    "bit(1)": ("B'1'", pa.bool_(), True),
}


@pytest.mark.parametrize(
    "shaping", [{}, {"transforms": [ROW], "values": {"decimals": "text", "timestamps": "iso"}}]
)
def test_types_come_from_the_schema_and_values_are_exact(tmp_path, database, shaping):
    names = [f"c{n}" for n in range(len(COLUMNS))]
    columns = ", ".join(map(" ".join, zip(names, COLUMNS, strict=True)))
    literals, types, expected = zip(*COLUMNS.values(), strict=True)
    database.execute(f"CREATE TABLE t (id int PRIMARY KEY, {columns}); INSERT INTO t VALUES (1)")
    spec = to_spec(tmp_path, database, **shaping)
    run_pipeline(spec, until_caught_up=True)
    (only_nulls,) = (tmp_path / "lake" / "public.t").iterdir()
    assert [parquet.read_schema(only_nulls).field(n).type for n in names] == list(types)

    database.execute(f"INSERT INTO t VALUES (2, {', '.join(literals)})".encode())
    database.execute("UPDATE t SET id = 3 WHERE id = 2; TRUNCATE t")
    run_pipeline(spec, until_caught_up=True)
    changes = read_log(tmp_path / "lake" / "public.t")
    assert len({parquet.read_schema(each).to_string() for each in only_nulls.parent.iterdir()}) == 1
    ops = [("r", 1), ("c", 2), ("d", 2), ("c", 3), ("t", None)]
    assert [(each["_op"], each["id"]) for each in changes] == ops
    assert [changes[1][name] for name in names] == list(expected)
    assert abs(datetime.now(UTC) - changes[1]["_committed_at"]).total_seconds() < 600
    query = f"SELECT c4, c11 FROM file('{tmp_path}/lake/public.t/*.parquet') WHERE id = 3"
    seen = clickhouse(tmp_path, f"{query} SETTINGS session_timezone = 'UTC'", "TSV")
    assert seen == f"{'9' * 28}.5\t2024-02-29 08:00:00.000000\n"


def test_what_is_unavailable_is_named_and_what_does_not_fit_is_set_aside(tmp_path, database):
    database.execute("CREATE TABLE t (id int PRIMARY KEY, body text, tags int[], until date)")
    spec = to_spec(tmp_path, database, on_error="dead_letter")
    run_pipeline(spec, until_caught_up=True)
    database.execute("INSERT INTO t VALUES (1, %s), (2, NULL)", [LONG])
    database.execute(
        "UPDATE t SET tags = '{1}'; INSERT INTO t VALUES (3, '', '{{1}}'), (4, '', '{}')"
    )
    run_pipeline(spec, until_caught_up=True)
    logged = [
        (e["id"], e["body"], e["_unavailable"]) for e in read_log(tmp_path / "lake" / "public.t")
    ]
    assert logged == [
        (1, LONG, None),
        (2, None, None),
        (1, None, ["body"]),
        (2, None, None),
        (4, "", None),
    ]
    (letter,) = list_dead_letters(spec)
    assert 'field "tags"' in letter.reason


def test_merged_tables_share_a_folder_and_a_truncate_names_its_tenant(tmp_path, database):
    database.execute("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (LIKE a INCLUDING ALL)")
    merge = {"type": "Merge", "tables": "public.*", "into": "both", "field": "tenant"}
    spec = to_spec(tmp_path, database, transforms=[merge | {"value": "{{ source.table }}"}])
    run_pipeline(spec, until_caught_up=True)
    database.execute("INSERT INTO a VALUES (1); INSERT INTO b VALUES (1); TRUNCATE a")
    run_pipeline(spec, until_caught_up=True)
    (folder,) = (tmp_path / "lake").glob("*both")
    logged = [(each["_op"], each["tenant"]) for each in read_log(folder)]
    assert logged == [("c", "a"), ("c", "b"), ("t", "a")]


class Crash(BaseException):
    pass


def test_a_crash_at_any_write_neither_loses_nor_repeats_a_row(tmp_path, database, monkeypatch):
    database.execute("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (LIKE a INCLUDING ALL)")
    spec = to_spec(tmp_path, database)
    run_pipeline(spec, until_caught_up=True)
    calls_left = [0]

    def crashing(method):
        def call(*arguments):
            if (left := calls_left.pop()) == 0:
                raise Crash
            calls_left.append(left - 1)
            return method(*arguments)

        return call

    for owner, name in ((Storage, "writing"), (Storage, "move"), (PipelineState, "save")):
        monkeypatch.setattr(owner, name, crashing(getattr(owner, name)))
    for turn in count():
        database.execute(f"INSERT INTO a VALUES ({turn}); INSERT INTO b VALUES ({turn})")
        try:
            calls_left[:] = [turn]
            run_pipeline(spec, until_caught_up=True)
            break
        except Crash:
            calls_left[:] = [-1]
            run_pipeline(spec, until_caught_up=True)
    assert turn >= 5
    for table in "ab":
        assert [e["id"] for e in read_log(tmp_path / f"lake/public.{table}")] == [*range(turn + 1)]
    assert not list(tmp_path.rglob("*.staged"))


def test_a_file_that_an_earlier_holder_stages_late_is_not_published(
    tmp_path, database, monkeypatch
):
    database.execute("CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1)")
    source, sink = database.source | {"tables": "a"}, {"type": "parquet", "path": "lake"}
    spec = spec_in(tmp_path, database, source=source, sink=sink)
    staged = {}

    def crash(sink, file):
        path = tmp_path / "lake" / file.path
        staged[path] = path.read_bytes()
        raise Crash

    for id_ in (2, 3):  # Each crash leaves a file that the stored progress covers.
        with monkeypatch.context() as patch, pytest.raises(Crash):
            patch.setattr(ParquetSink, "publish_file", crash)
            run_pipeline(spec, until_caught_up=True)
        run_pipeline(spec, until_caught_up=True)
        database.execute(f"INSERT INTO a VALUES ({id_})")
    path, content = next(iter(staged.items()))
    path.with_name(f"{path.name.rpartition('-')[0]}-00000000.staged").write_bytes(content)
    run_pipeline(spec, until_caught_up=True)
    assert [each["id"] for each in read_log(tmp_path / "lake/public.a")] == [1, 2, 3]
    assert not list(tmp_path.rglob("*.staged"))


def test_a_crash_before_publishing_loses_nothing_of_saved_events(tmp_path, monkeypatch):
    value = {"op": "c", "after": {"id": "a"}, "source": {"schema": "public", "table": "t"}}
    event = {"topic": "shop.public.t", "key": {"id": "a"}, "value": value}
    (tmp_path / "saved.jsonl").write_text(json.dumps(event) + "\n")
    source = {"type": "file", "paths": "saved.jsonl"}
    spec = {"name": "shop", "source": source, "sinks": {"log": {"type": "parquet", "path": "lake"}}}
    spec = parse_spec(json.dumps(spec), folder=tmp_path)

    def crash(*arguments):
        raise Crash

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(Storage, "move", crash)
        run_pipeline(spec)
    run_pipeline(spec)
    assert [each["id"] for each in read_log(tmp_path / "lake/public.t")] == ["a"]


@pytest.mark.parametrize("is_stored", [False, True])
def test_an_acknowledgement_that_fails_changes_nothing(tmp_path, database, monkeypatch, is_stored):
    database.execute("CREATE TABLE t (id int PRIMARY KEY)")
    spec, store = to_spec(tmp_path, database), PostgresConnector.store
    run_pipeline(spec, until_caught_up=True)
    database.execute("INSERT INTO t VALUES (1)")

    def fail_once(*arguments):
        is_commit = any(tmp_path.rglob("*.staged"))
        if is_stored or not is_commit:
            store(*arguments)
        if is_commit:
            monkeypatch.setattr(PostgresConnector, "store", store)
            raise Outage("The source is away.")

    monkeypatch.setattr(retry, "FIRST_RETRY_S", 0)
    monkeypatch.setattr(PostgresConnector, "store", fail_once)
    run_pipeline(spec, until_caught_up=True)
    assert [each["id"] for each in read_log(tmp_path / "lake" / "public.t")] == [1]


def test_files_roll_by_size_and_a_stop_inside_a_transaction_repeats_nothing(tmp_path, database):
    database.execute("CREATE TABLE t (id int PRIMARY KEY)")
    folder, spec = tmp_path / "lake" / "public.t", to_spec(tmp_path, database)
    run_pipeline(spec, until_caught_up=True)
    database.execute("INSERT INTO t VALUES (0)")
    database.execute("INSERT INTO t SELECT generate_series(1, 30000)")
    sizes = []
    run_pipeline(
        spec, on_delivered=lambda b: sizes.append(b.size), should_stop=lambda: sum(sizes) > 1
    )
    assert [each["id"] for each in read_log(folder)] == [0]

    run_pipeline(to_spec(tmp_path, database, {"size": "200KB"}), until_caught_up=True)
    assert [each["id"] for each in read_log(folder)] == [*range(30001)]
    assert len(list(folder.iterdir())) > 3


def test_changes_gather_until_their_time_has_come(tmp_path, database):
    database.execute("CREATE TABLE t (id int PRIMARY KEY)")
    folder, spec = tmp_path / "lake" / "public.t", to_spec(tmp_path, database, {"every": "2s"})
    run_pipeline(spec, until_caught_up=True)
    database.execute("INSERT INTO t VALUES (0)")
    ids = iter(range(1, 4))

    def insert_another(batch):
        if batch.records and (id_ := next(ids, None)):
            database.execute(f"INSERT INTO t VALUES ({id_})")

    run_pipeline(spec, on_delivered=insert_another, should_stop=folder.exists)
    assert len(read_log(folder)) > 1
    assert len(list(folder.iterdir())) <= 2


def test_two_environments_do_not_mix_their_rows_in_one_folder(tmp_path):
    sink = {"type": "parquet", "path": str(tmp_path)}
    spec = {"name": "shop", "sink": sink, "environments": {"dev": {}, "live": {}}}
    orders, items = (testing.Table(name, {"id": int}, key="id") for name in ("orders", "items"))
    for id_ in (1, 2):
        testing.run(spec, [orders.insert({"id": id_})], env="live")
    testing.run(spec, [items.insert({"id": 1})], env="dev")
    with pytest.raises(RowtailorError, match="belongs to the pipeline shop in live") as refused:
        testing.run(spec, [orders.insert({"id": 3})], env="dev")
    Path(refused.value.fix.rpartition("delete ")[2].removesuffix(".")).unlink()
    testing.run(spec, [orders.insert({"id": 4})], env="dev")
    assert [each["id"] for each in read_log(tmp_path / "public.orders")] == [1, 2, 4]
