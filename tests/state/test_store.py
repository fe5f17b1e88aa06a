"""Both homes of the state keep the same promises, and PostgreSQL's fences an earlier holder."""

import time
from contextlib import ExitStack, closing
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from rowtailor.analysis.check import check_spec
from rowtailor.capture.state_store import Locked, LockLost
from rowtailor.connectors.state import store as postgres_store
from rowtailor.diagnostics import Outage, RowtailorError
from rowtailor.runtime.dead_letters.record import DeadLetter
from rowtailor.runtime.dead_letters.stores import open_store
from tests.state.homes import end_lease, spec_in, state_of, take_over, url_of
from tests.support.database import Database
from tests.support.pipeline import wait_until
from tests.support.proxy import Proxy


@pytest.fixture(params=["directory", "postgresql"])
def home(request):
    return request.getfixturevalue("database") if request.param == "postgresql" else None


def letter(number):
    at = datetime(2026, 1, 1, tzinfo=UTC)
    return DeadLetter(id=f"n{number}", number=number, at=at, cause="step", reason="\0é", fix="")


def test_files_are_written_listed_moved_and_removed(home, tmp_path):
    state = state_of(spec_in(tmp_path, home))
    store = state.store
    assert (store.read("a.json"), store.names(""), store.sinks()) == (None, [], [])
    with store.locked():
        for name in ("b_.json", "bc.json", "b/c.json", "hidden.json", "sinks/x_%/hidden.json"):
            store.write(name, b"\0\xff" + name.encode())
        assert store.names("b") == ["b_.json", "bc.json"]
        assert (store.names("b_"), store.names("b/")) == (["b_.json"], ["b/c.json"])
        for _ in range(2):
            state.move_sink_files(None, "x_%")
        assert store.read("sinks/x_%/hidden.json") == b"\0\xffhidden.json"
        store.remove(["bc.json", "missing.json"])
    assert (store.names(""), store.sinks()) == (["b_.json"], ["x_%"])


def test_one_process_has_the_lock(home, tmp_path):
    first = state_of(spec_in(tmp_path, home)).store
    second = state_of(spec_in(tmp_path / "other" if home else tmp_path, home)).store
    with first.locked():
        assert second.is_locked()
        for each in (first, second):
            with pytest.raises(Locked), each.locked():
                pass
    assert not second.is_locked()
    with second.locked():
        assert first.is_locked()


def test_dead_letters_keep_their_order_and_follow_a_renamed_sink(home, tmp_path):
    spec = spec_in(tmp_path, home, sinks={"old": {"type": "stdout"}, "new": {"type": "stdout"}})
    old, new = spec.for_each_sink()
    with closing(open_store(old, None)) as store:
        store.add([letter(n) for n in range(450, 0, -1)])
        store.add([replace(letter(3), reason="again")])
        store.set_state(["n2"], "superseded")
        store.set_state(["n2", "n3", "n4"], "queued")
        store.update(replace(letter(4), fix="mended"))
        store.remove(["n1"])
    state_of(spec).move_sink_files("old", "new")
    with closing(open_store(old, None)) as store:
        assert not list(store.letters())
    with closing(open_store(new, None)) as store:
        assert store.queued() == [replace(letter(3), reason="again", state="queued")]
        found = list(store.letters())
        assert store.count_waiting() == 448
    assert [each.number for each in found] == list(range(2, 451))
    assert (found[0].state, found[2].fix, found[-1]) == ("superseded", "mended", letter(450))


def test_pipelines_and_environments_share_nothing(database, tmp_path):
    kinds = {}, {"environment": "dev"}, {"name": "shop-dev"}
    stores = [state_of(spec_in(tmp_path, database, **each)).store for each in kinds]
    with ExitStack() as held:
        for number, store in enumerate(stores):
            held.enter_context(store.locked())
            store.write("a.json", bytes([number]))
    assert [store.read("a.json") for store in stores] == [b"\0", b"\1", b"\2"]


def test_an_earlier_holder_changes_nothing(database, tmp_path):
    old_spec = spec_in(tmp_path, database)
    old, new = state_of(old_spec), state_of(spec_in(tmp_path / "other", database))
    changes = (
        lambda: old.store.write("hidden.json", b"old"),
        lambda: old.store.remove(["hidden.json"]),
        lambda: old.move_sink_files(None, "x"),
        lambda: open_store(old_spec, None).add([letter(1)]),
    )
    for change in changes:
        with old.store.locked(), ExitStack() as held:
            take_over(database, new, held)
            assert new.store.fence.number > old.store.fence.number
            new.store.write("hidden.json", b"new")
            with pytest.raises(LockLost):
                change()
            assert new.store.read("hidden.json") == b"new"
    assert not list(open_store(old_spec, None).letters())


def test_a_holder_keeps_its_lock_through_a_lost_connection(database, tmp_path):
    store = state_of(spec_in(tmp_path, database)).store
    with store.locked():
        number = store.fence.number
        end_lease(database)
        wait_until(store.is_locked, step_s=0.1)
        store.write("a.json", b"kept")
        assert store.fence.number == number


def test_a_write_that_was_given_up_undoes_no_later_one(database, tmp_path, monkeypatch):
    monkeypatch.setattr(postgres_store, "_PATIENCE_S", 0.3)
    store = state_of(spec_in(tmp_path, database)).store
    with store.locked(), database.connect() as blocker:
        store.write("a.json", b"first")
        with blocker.transaction():
            blocker.execute("SELECT FROM _rowtailor_state.files FOR UPDATE")
            with pytest.raises(Outage, match="has not answered"):
                store.write("a.json", b"given up")
            store.write("b.json", b"on a new connection")
        time.sleep(0.1)
        assert store.read("a.json") == b"first"


def test_a_silent_database_is_an_outage(database, tmp_path, monkeypatch):
    monkeypatch.setattr(postgres_store, "_PATIENCE_S", 0.3)
    with closing(Proxy(database.server.host, database.server.port)) as proxy:
        store = state_of(spec_in(tmp_path, state={"url": url_of(database, proxy.port)})).store
        store.write("a.json", b"kept")
        proxy.cut()
        with pytest.raises(Outage, match="has not answered"):
            store.read("a.json")
        proxy.heal()
        assert store.read("a.json") == b"kept"


def test_a_newer_format_is_refused(database, tmp_path):
    state_of(spec_in(tmp_path, database)).store.write("a.json", b"")
    database.execute("UPDATE _rowtailor_state.format SET version = 2")
    with pytest.raises(RowtailorError, match="format 2, from a newer Rowtailor"):
        state_of(spec_in(tmp_path / "other", database)).store.read("a.json")


def test_a_user_needs_only_a_schema_of_its_own(database, tmp_path):
    user = f"keeper_{database.name}"
    database.execute(f"CREATE ROLE {user} LOGIN PASSWORD 'x'")
    url = f"postgresql://{user}:x@{database.server.host}:{database.server.port}/{database.name}"
    spec = spec_in(tmp_path, state={"url": url})
    (problem,) = check_spec(spec)
    database.execute(problem.fix.rpartition("run: ")[2])
    with (store := state_of(spec).store).locked():
        store.write("a.json", b"kept")


def test_check_reports_a_wrong_database_and_quotes_no_password(database, tmp_path, monkeypatch):
    spec = spec_in(tmp_path, state={"url": {"env": "STATE_URL"}})
    wrong = (
        url_of(Database(database.server, "missing")),
        url_of(database).replace("@", "x@"),
        url_of(database).replace("postgresql", "mysql"),
    )
    for url in wrong:
        monkeypatch.setenv("STATE_URL", url)
        (problem,) = check_spec(spec)
        assert (problem.is_error, problem.path[0]) == (True, "state")
        assert database.server.password not in str(problem)
