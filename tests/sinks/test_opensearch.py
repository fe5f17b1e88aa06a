"""A search index holds the current rows."""

import json
from contextlib import contextmanager
from uuid import uuid4

import pytest

from rowtailor.connectors.opensearch.documents import Documents
from rowtailor.connectors.opensearch.sink import OpenSearchSink
from rowtailor.diagnostics import Outage, RowtailorError, SpecError
from rowtailor.events.table import TableSchema
from rowtailor.events.types import OPEN_STRUCT
from rowtailor.runtime import refill, retry
from rowtailor.runtime.dead_letters.commands import list_dead_letters
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import parse_spec, validate_spec
from rowtailor.testing.contract import Delivering, MirrorContract, Target
from tests.sinks.table.builtin_types import LONG
from tests.support.opensearch import throwaway_opensearch


@pytest.fixture(scope="module")
def server():
    with throwaway_opensearch() as client:
        yield client


class Search(Target):
    failure = Outage

    def __init__(self, server):
        self._server, self.prefix = server, uuid4().hex
        url = str(server.base_url)
        self.sink = {"type": "opensearch", "url": url, "index": f"{self.prefix}-{{destination}}"}

    def documents(self, ending="", **search):
        indexes = f"/{self.prefix}-*{ending}"
        self._server.post(f"{indexes}/_refresh")
        found = self._server.post(f"{indexes}/_search", json={"size": 10_000, **search}).json()
        documents = {hit["_id"]: hit["_source"] for hit in found["hits"]["hits"]}
        for each in documents.values():
            each.pop("_rowtailor", None)
        return documents

    def rows(self, table):
        return self.documents(table.destination.lower()).values()

    @contextmanager
    def away(self):
        """As when its disk is full, the server answers each document with status 429."""
        path, setting = f"/{self.prefix}-*/_settings", "index.blocks.read_only_allow_delete"
        self._server.put(path, json={setting: True}).raise_for_status()
        yield
        self._server.put(path, json={setting: False}).raise_for_status()


@pytest.fixture
def target(server):
    yield (search := Search(server))
    server.delete(f"/{search.prefix}-*")


class TestContract(MirrorContract):
    pass


@pytest.fixture
def run(tmp_path, database, target):
    def run(*statements, options=(), **rest):
        for each in statements:
            database.execute(each.encode())
        source = {**database.source, "tables": "public.*"}
        data = {"name": "shop", "source": source, "sink": target.sink, **rest}
        spec = parse_spec(json.dumps(data), folder=tmp_path)
        run_pipeline(spec, **dict(options) or {"until_caught_up": True})
        return spec

    return run


def test_values_are_exact_and_can_be_searched_by_their_types(run, target):
    run("""CREATE TABLE t (id int, kind text, total numeric, at timestamptz, until date, doc jsonb,
            blob bytea, days date[], PRIMARY KEY (id, kind));
        INSERT INTO t VALUES (1, 'a', 9.990000000000000000001, '2024-02-29 13:00:00.000001+05',
            'infinity', '{"a": 1.10}', '\\x00ff', '{2024-01-01}');
        INSERT INTO t (id, kind, total) VALUES (2, 'a', 11.99), (3, 'a', 'NaN')""")
    assert target.documents()['[1,"a"]'] == {
        "id": 1,
        "kind": "a",
        "total": "9.990000000000000000001",
        "at": "2024-02-29T08:00:00.000001Z",
        "until": "infinity",
        "doc": '{"a": 1.10}',
        "blob": "AP8=",
        "days": ["2024-01-01"],
    }
    assert list(target.documents(query={"range": {"total": {"gt": 10}}})) == ['[2,"a"]']
    assert list(target.documents(query={"range": {"at": {"lt": "2024-03-01"}}})) == ['[1,"a"]']


def test_large_values_survive_updates_and_a_rejected_document_is_a_dead_letter(run, target, server):
    mapping = {"mappings": {"properties": {"code": {"type": "integer"}}}}
    server.put(f"/{target.prefix}-shop.public.t", json=mapping)
    run("CREATE TABLE t (id int PRIMARY KEY, code text, body text)")
    spec = run(
        f"INSERT INTO t VALUES (1, '1', '{LONG}'), (2, '2', '{LONG}')",
        "INSERT INTO t VALUES (3, 'private', ''), (4, '4', '')",
        "UPDATE t SET code = '5' WHERE id = 1; UPDATE t SET id = 6 WHERE id = 2",
        on_error="dead_letter",
    )
    found = {id_: (each["code"], each["body"]) for id_, each in target.documents().items()}
    assert found == {"1": ("5", LONG), "6": ("2", LONG), "4": ("4", "")}
    (letter,) = list_dead_letters(spec)
    assert 'field "code"' in letter.reason
    assert "private" not in letter.reason


def test_it_is_filled_again_after_a_rename_a_mask_or_a_deletion(
    run, target, server, database, monkeypatch
):
    run("CREATE TABLE t (id int PRIMARY KEY, a text); INSERT INTO t VALUES (1, 'kim')")
    run("ALTER TABLE t RENAME a TO b")
    assert target.documents() == {"1": {"id": 1, "b": "kim"}}
    hiding = {"columns": {"exclude": "public.t.b"}}
    run(**hiding)
    assert target.documents() == {"1": {"id": 1}}

    def delete_it_once(batch):
        if any(each.ops[-1] == "c" for each in batch.records) and not deleted:
            deleted.append(server.delete(f"/{target.prefix}-*"))
            database.execute("INSERT INTO t VALUES (3)")

    deleted = []
    monkeypatch.setattr(refill, "POLL_INTERVAL_S", 1)
    options = {"on_delivered": delete_it_once, "should_stop": lambda: len(target.documents()) == 3}
    run("INSERT INTO t VALUES (2)", options=options, **hiding)
    assert deleted


def test_a_name_that_stands_for_another_column_leaves_no_old_value(run, target):
    run("CREATE TABLE t (id int PRIMARY KEY, a text); INSERT INTO t VALUES (1, 'kim')")
    run("ALTER TABLE t RENAME a TO b; ALTER TABLE t ADD a text")
    assert target.documents() == {"1": {"id": 1, "a": None, "b": "kim"}}
    run("ALTER TABLE t DROP b; ALTER TABLE t ADD b text")
    assert target.documents() == {"1": {"id": 1, "a": None, "b": None}}
    batches = []
    run(options={"until_caught_up": True, "on_delivered": batches.append})
    assert not any(each.records for each in batches)


def test_a_decimal_is_not_searched_as_the_integer_that_its_column_was(run, target, server):
    run("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)")
    with pytest.raises(RowtailorError, match='field "n"'):
        run("ALTER TABLE t ALTER n TYPE numeric", "UPDATE t SET n = 9.99")
    server.delete(f"/{target.prefix}-*")
    run()
    assert list(target.documents(query={"range": {"n": {"gt": 9}}})) == ["1"]


def test_a_repeated_key_change_takes_no_value_from_the_next_row_of_its_old_key(
    run, target, monkeypatch
):
    def write_twice(sink, batch):
        write(sink, batch)
        write(sink, batch)

    run(f"CREATE TABLE t (id int PRIMARY KEY, body text); INSERT INTO t VALUES (1, '{LONG}')")
    write = OpenSearchSink.write
    monkeypatch.setattr(OpenSearchSink, "write", write_twice)
    run("UPDATE t SET id = 2; INSERT INTO t VALUES (1, 'other')")
    assert {id_: each["body"] for id_, each in target.documents().items()} == {
        "1": "other",
        "2": LONG,
    }


@pytest.mark.parametrize("fault", ["closed", "deleted"])
def test_work_on_the_index_is_waited_out(run, target, server, monkeypatch, fault):
    def write_after_fault(sink, batch):
        if batch.records and batch.records[0].ops[0] == "d" and len(attempts) < 2:
            if fault == "closed":
                server.post(f"{index}/{'_open' if attempts else '_close'}").raise_for_status()
            elif not attempts:
                server.delete(index).raise_for_status()
            attempts.append(batch)
        write(sink, batch)

    attempts, index, write = [], f"/{target.prefix}-shop.public.t", OpenSearchSink.write
    monkeypatch.setattr(OpenSearchSink, "write", write_after_fault)
    monkeypatch.setattr(retry, "FIRST_RETRY_S", 0.01)
    run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    spec = run("DELETE FROM t WHERE id = 1", on_error="dead_letter")
    run()
    assert (list(target.documents()), list(list_dead_letters(spec))) == (["2"], [])


def test_a_snapshot_does_not_take_an_index_that_the_server_made_for_its_own(target, server):
    pipeline = Delivering(target.sink)
    items = pipeline.table()
    with pipeline.open() as sink:
        sink.write([items.insert(1, "a")])
        server.delete(f"/{target.prefix}-*")
        sink.write([items.insert(2, "b")])
        sink.begin_snapshot([items.schema])
    (index,) = server.get(f"/{target.prefix}-*/_mapping").json().values()
    assert index["mappings"]["date_detection"] is False


def test_a_copy_with_a_user_s_mappings_is_kept_and_can_be_adopted(run, target, server):
    run("CREATE TABLE t (id int PRIMARY KEY, a text); INSERT INTO t VALUES (1, 'x'), (2, 'y')")
    assert len(target.documents()) == 2
    copy, mine = f"{target.prefix}-copy", {"type": "text", "analyzer": "english"}
    server.put(f"/{copy}", json={"mappings": {"properties": {"a": mine}}})
    indexes = {"source": {"index": f"{target.prefix}-shop.public.t"}, "dest": {"index": copy}}
    server.post("/_reindex?refresh", json=indexes).raise_for_status()
    run("DELETE FROM t WHERE id = 1")
    with pytest.raises(SpecError, match="holds other rows"):
        run(sink=target.sink | {"index": copy})
    run(sink=target.sink | {"index": copy, "adopt": True})
    assert list(target.documents("copy")) == ["2"]
    assert server.get(f"/{copy}/_mapping").json()[copy]["mappings"]["properties"]["a"] == mine


def test_a_tenants_truncate_leaves_the_others(run, target):
    merge = {"type": "Merge", "tables": "public.*", "into": "both", "field": "tenant"}
    steps = {"transforms": [merge | {"value": "{{ source.table }}"}]}
    run("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (LIKE a INCLUDING ALL)", **steps)
    run("INSERT INTO a VALUES (1); INSERT INTO b VALUES (1); TRUNCATE a", **steps)
    assert list(target.documents().values()) == [{"id": 1, "tenant": "b"}]


def test_a_new_key_leaves_no_document_under_an_old_id(run, target):
    run("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 2)")
    run("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, n)")
    assert target.documents() == {"[1,2]": {"id": 1, "n": 2}}


def test_a_merged_table_shares_no_index_with_another(run, target):
    merge = {"type": "Merge", "tables": "public.a", "into": "merged"}
    tables = "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (LIKE a INCLUDING ALL)"
    with pytest.raises(SpecError, match="would share the index"):
        run(tables, transforms=[merge], sink=target.sink | {"index": f"{target.prefix}-all"})


@pytest.mark.parametrize("columns", ["_id int", 'a int, "a.b" int'])
def test_a_column_that_no_index_can_hold_is_named(run, columns):
    with pytest.raises(SpecError, match="RenameFields"):
        run(f"CREATE TABLE t (id int PRIMARY KEY, {columns})")


def test_mongodb_s_ids_of_different_types_stay_apart():
    pets = TableSchema("shop.pets", "pets", OPEN_STRUCT, OPEN_STRUCT, connector="mongodb")
    documents, others = Documents(pets), [1, -1.5, 1e30, True, None, {"a": 1}, {"$date": 0}, "1"]
    texts = [documents.to_id({"_id": each}) for each in others]
    assert not set(texts[:-1]) & {documents.to_id({"_id": each}) for each in texts[:-1]}
    assert (texts[0], texts[-1]) == ("1", '"1"')
    for id_, text in [({"$oid": "1" * 24}, "1" * 24), ("1a", "1a")]:
        assert documents.to_id({"_id": id_}) == text


def test_an_index_whose_notes_someone_replaced_is_not_deleted(target, server):
    pipeline = Delivering(target.sink)
    items = pipeline.table()
    pipeline.write([items.insert(1, "a")])
    server.put(f"/{target.prefix}-*/_mapping", json={"_meta": {"team": "web"}}).raise_for_status()
    assert list(target.documents()) == ["1"]
    with pytest.raises(SpecError, match="holds other rows"):
        pipeline.write([items.insert(2, "b")])
    assert list(target.documents()) == ["1"]


def test_an_index_with_other_documents_is_not_written(target, server):
    pipeline = Delivering(target.sink)
    items = pipeline.table()
    server.post(f"/{target.prefix}-{items.destination}/_doc?refresh", json={"theirs": 1})
    with pytest.raises(SpecError, match="holds other rows"):
        pipeline.write([items.truncate()])
    assert len(target.documents()) == 1


@pytest.mark.parametrize(
    ("sink", "said"),
    [
        ({"url": "https://kim:secret@search"}, "as `user` and `password`"),
        ({"url": "http://search", "user": "a", "password": "secret"}, "plain text"),
        ({"url": "https://search", "password": "secret"}, "without `user`"),
        ({"url": "https://search", "tls": {"mode": "prefer"}}, "disagree"),
        ({"url": "https://search:92OO"}, "not a server's address"),
        ({"url": "https://search:92000"}, "not a server's address"),
        ({"url": "http://search", "index": ""}, "no name for an index"),
        ({"url": "http://search", "index": "Orders"}, "no name for an index"),
    ],
)
def test_a_mistake_in_the_options_is_named(sink, said):
    with pytest.raises(SpecError, match=said) as failure:
        validate_spec({"name": "shop", "sink": {"type": "opensearch", **sink}})
    assert "secret" not in str(failure.value)
