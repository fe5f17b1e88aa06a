import json
import sys
from contextlib import contextmanager
from decimal import Decimal
from types import ModuleType

import pytest

import rowtailor
from rowtailor.diagnostics import Outage, RowtailorError
from rowtailor.events.event import OLD_KEY_HEADER
from rowtailor.events.protocols import Refusal
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import parse_spec
from rowtailor.testing.contract import Delivering, Target
from rowtailor.testing.contract.suites import SinkContract
from tests.support.pipeline import ROW, Pipeline
from tests.support.saved import Table


@pytest.fixture
def sink_of(monkeypatch):
    """Gives the sink that calls a function or a class."""
    module = ModuleType("user_code")
    monkeypatch.setitem(sys.modules, module.__name__, module)

    def sink_of(target, **more):
        module.target = target
        return {"type": "python", "call": "user_code:target", **more}

    return sink_of


class Function(Target):
    failure = Outage

    def __init__(self, sink_of):
        self.sink = sink_of(self.receive)
        self.received, self._is_away = [], False

    def receive(self, events):
        if self._is_away:
            raise ConnectionRefusedError(events[0].payload.current_row)
        self.received += events

    @contextmanager
    def away(self):
        self._is_away = True
        yield
        self._is_away = False


class TestContract(SinkContract):
    """Not as a log: typed events have no tombstones."""

    @pytest.fixture
    def target(self, sink_of):
        return Function(sink_of)

    def rows_in(self, target, table):
        events = (event for event in target.received if event.destination == table.destination)
        return filter(None, {event.key: event.payload.after for event in events}.values())


def failure_of(sink):
    pipeline = Delivering(sink)
    with pytest.raises(RowtailorError) as failure:
        pipeline.write([pipeline.table().insert(1, "private")])
    assert "private" not in str(failure.value)
    return failure.value


def test_a_class_is_set_up_once_awaited_and_closed(sink_of, monkeypatch):
    calls = []

    class Sink:
        def __init__(self, rate, token):
            calls.append((rate, token))

        async def write(self, events):
            calls.append([event.payload.op for event in events])

        async def close(self):
            calls.append("closed")

    monkeypatch.setenv("TOKEN", "hush")
    pipeline = Delivering(sink_of(Sink, options={"rate": 2}, secrets={"token": {"env": "TOKEN"}}))
    items = pipeline.table()
    pipeline.write([items.insert(1, "a")], [], [*items.delete(1), items.truncate()])
    assert calls == [(2, "hush"), ["c"], ["d", "t"], "closed"]


def test_a_function_may_refuse_one_event(sink_of):
    def picky(events):
        raise rowtailor.Refuse(events[1], "it has no owner")

    pipeline = Delivering(sink_of(picky))
    events = [*pipeline.table().delete(1), pipeline.table().insert(2, "b")]
    with pipeline.open() as sink, pytest.raises(Refusal, match="it has no owner") as refusal:
        sink.write(events)
    assert refusal.value.event is events[2]


def test_an_event_that_cannot_be_typed_is_refused_after_those_before_it(sink_of):
    received = []
    pipeline = Delivering(sink_of(received.extend))
    events = [pipeline.table().insert(id_, "a") for id_ in (1, "private", 3)]
    with pipeline.open() as sink, pytest.raises(Refusal) as refusal:
        sink.write(events)
    assert refusal.value.event is events[1]
    assert "private" not in str(refusal.value)
    assert [event.key_dict for event in received] == [{"id": 1}]


def test_a_function_may_ask_for_time(sink_of):
    def busy(events):
        raise rowtailor.Outage("The index is being rebuilt.", retry_after_s=20)

    assert failure_of(sink_of(busy)).retry_after_s == 20


def lazy(events):
    yield events


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        (lambda events: int(events[0].payload.after["label"]), "ValueError at test_python.py"),
        (lambda events: sys.exit(0), "SystemExit"),
        (lambda: None, "argument"),
        (lazy, "generator"),
        (object, "cannot be set up"),
        (7, "cannot be set up"),
    ],
)
def test_a_fault_in_the_code_stops_and_blames_no_event(sink_of, target, cause):
    failure = failure_of(sink_of(target))
    assert type(failure) is RowtailorError
    assert cause in failure.message


def test_a_module_beside_the_spec_gets_typed_rows_with_their_source(database, tmp_path):
    database.execute("CREATE TABLE orders (id int PRIMARY KEY, total numeric(9, 2))")
    database.execute("INSERT INTO orders VALUES (7, 42.75)")
    (tmp_path / "show.py").write_text(
        "import json\n"
        "def show(events):\n"
        "    for e in events:\n"
        "        total, source = e.payload.current_row['total'], e.payload.source\n"
        "        print(json.dumps([e.table_name, repr(total), source['db']]))\n"
    )
    sink = {"type": "python", "call": "show:show"}
    pipeline = Pipeline(tmp_path, database).write(sink=sink, transforms=[ROW])
    result = pipeline.command("run", "--until-caught-up")
    assert result.returncode == 0, result.stderr
    name = database.source["database"]
    assert json.loads(result.stdout) == ["orders", repr(Decimal("42.75")), name]


@pytest.mark.parametrize(
    ("header", "old_key"), [({"id": 1}, {"id": 1}), ("Struct{id=1}", None), ({"id": "a"}, None)]
)
def test_a_header_that_is_no_key_does_not_stop_its_event(sink_of, tmp_path, header, old_key):
    record, received = Table().insert(id=2) | {"headers": {OLD_KEY_HEADER: header}}, []
    (tmp_path / "events.jsonl").write_text(json.dumps(record) + "\n")
    source = {"type": "file", "paths": "events.jsonl"}
    spec = {"name": "shop", "source": source, "sink": sink_of(received.extend)}
    run_pipeline(parse_spec(json.dumps(spec), folder=tmp_path))
    assert [(each.key_dict, each.old_key) for each in received] == [({"id": 2}, old_key)]
