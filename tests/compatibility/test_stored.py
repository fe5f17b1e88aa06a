"""What users stored with a release opens, whole, in every later one."""

import json
import shutil
from decimal import Decimal

import msgspec
import pytest

from rowtailor.capture.state import PipelineState
from rowtailor.connectors.debezium.database import CaptureState
from rowtailor.connectors.mysql.history import HistoryFiles
from rowtailor.connectors.postgres.watch import read_picture
from rowtailor.console.core import accounts, deployments, secrets
from rowtailor.runtime.dead_letters.commands import list_dead_letters
from rowtailor.runtime.move_state import move_state
from rowtailor.spec.load import load_spec
from tests.compatibility import stored
from tests.compatibility.dumps import restore_mirror, restore_sqlite
from tests.sinks.table.events import Table
from tests.sinks.table.mirrors import PostgresMirror, SqliteMirror
from tests.state.homes import spec_in, state_of
from tests.support.console import ORDERS, PASSWORD, SECRET, empty_console
from tests.support.mysql import mysql, mysql_database  # noqa: F401
from tests.support.pipeline import Pipeline, changes
from tests.support.saved import MONEY, TEXT, UNAVAILABLE


@pytest.fixture(params=sorted(stored.RELEASES.iterdir()), ids=lambda folder: folder.name)
def release(request):
    return request.param


def releases_with(name):
    """For a format that the first releases did not have."""
    found = sorted(each for each in stored.RELEASES.iterdir() if (each / name).exists())
    assert found
    return pytest.mark.parametrize("release", found, ids=lambda folder: folder.name)


def restore_state(sample, folder, directory=stored.STATE):
    state = shutil.copytree(sample / "state", folder / directory)
    for dump in state.glob("*.db.sql"):
        restore_sqlite(dump.with_suffix(""), dump.read_text("utf-8"))
        dump.unlink()
    return PipelineState(state)


def assert_within(old, new):
    """All that was there is there. A later release may add fields."""
    if isinstance(old, dict):
        for name, value in old.items():
            assert_within(value, new[name])
    elif isinstance(old, list):
        for pair in zip(old, new, strict=True):
            assert_within(*pair)
    else:
        assert new == old


def test_specs_load(release):
    sinks = {load_spec(file).sink.type for file in release.glob("specs/*.yaml")}
    assert sinks >= {"file", "kafka", "python", "table"}


def test_a_mirror_goes_on_and_takes_the_dead_letters(release, target, tmp_path):
    restore_state(release / "file", tmp_path)
    restore_mirror(target, (release / f"mirrors/{target.dialect}.sql").read_text("utf-8"))
    assert_goes_on(release, (release / "file/shop.yaml").read_text(), target, tmp_path)


@releases_with("state-in-postgres.sql")
def test_a_pipeline_goes_on_from_its_state_in_postgres(release, database, tmp_path):
    target = PostgresMirror(database)
    restore_mirror(target, (release / "state-in-postgres.sql").read_text("utf-8"))
    text = stored.with_state_in((release / "file/shop.yaml").read_text(), target)
    assert_goes_on(release, text, target, tmp_path)


def assert_goes_on(release, text, target, tmp_path):
    spec = tmp_path / "shop.yaml"
    items = Table(size=TEXT, price=MONEY, colour=TEXT)
    later = [items.update(1, UNAVAILABLE, "ELM=", "red"), *items.delete(3)]
    earlier = (release / "file/events.jsonl").read_text()
    (tmp_path / "events.jsonl").write_text(earlier + stored.to_text(later))

    stored.write_spec(tmp_path, text, target)
    (letter,) = json.loads(stored.succeed("dead-letters", "list", spec, "--json"))["dead_letters"]
    assert (letter["table"], letter["state"]) == ("public.items", "waiting")
    stored.succeed("run", spec, "--until-caught-up")
    mend = '{type: AddFields, tables: [items], fields: {path: size, value: "41", overwrite: true}}'
    stored.write_spec(
        tmp_path, text.replace("  - {type: Cast", f"  - {mend}\n  - {{type: Cast"), target
    )
    stored.succeed("dead-letters", "replay", spec)

    rows = target.query("SELECT id, size, price, colour FROM items ORDER BY id")
    assert Decimal(rows[0].pop("price")) == Decimal("42.75")
    assert rows == [
        {"id": 1, "size": 38, "colour": "red"},
        {"id": 2, "size": 41, "price": None, "colour": None},
    ]
    assert target.query("SELECT page FROM visits") == [{"page": "home"}]


@releases_with("history")
def test_a_history_goes_on_from_the_directory_of_its_environment(release, tmp_path):
    sample, mirror = release / "history", SqliteMirror(tmp_path / "history.db")
    state = restore_state(sample, tmp_path, stored.ENVIRONMENT_STATE)
    assert state.stored_environment() == "production"
    restore_mirror(mirror, (sample / "sqlite.sql").read_text("utf-8"))
    versions = "SELECT size, _valid_from, _valid_to FROM items ORDER BY _valid_from"
    first, second = mirror.query(versions)
    later = stored.to_text([stored.ITEMS.update(1, "40", None)])
    (tmp_path / "events.jsonl").write_text((sample / "events.jsonl").read_text() + later)

    stored.write_spec(tmp_path, (sample / "shop.yaml").read_text(), mirror, mode="history")
    stored.succeed("run", tmp_path / "shop.yaml", "--until-caught-up")

    *past, current = mirror.query(versions)
    assert past == [first, second | {"_valid_to": current["_valid_from"]}]
    assert (current["size"], current["_valid_to"]) == ("40", None)
    assert list(state.path.parent.iterdir()) == [state.path]


@pytest.mark.parametrize("source", ["file", "postgres", "mysql", "mongodb"])
def test_a_state_directory_moves_to_postgres_whole(release, source, database, tmp_path):
    old = restore_state(release / source, tmp_path)
    before, after = spec_in(tmp_path), spec_in(tmp_path, database)
    if source != "file":
        server = {"source": database.source | {"tables": "orders"}}
        before, after = spec_in(tmp_path, **server), spec_in(tmp_path, database, **server)
    files = {str(f.relative_to(old.path)): f.read_bytes() for f in old.path.rglob("*.json")}
    letters = list(list_dead_letters(before))
    move_state(after, None)
    if source == "file":  # Its paths now start at the spec's folder.
        files["state.json"] = files["state.json"].replace(b"../../", b"").rstrip()
        assert letters
    assert {name: state_of(after).store.read(name) for name in files} == files
    assert list(list_dead_letters(after)) == letters


def test_a_postgres_pipeline_resumes_and_remembers_a_request(release, database, tmp_path):
    database.execute(f"{ORDERS}; INSERT INTO orders (id) VALUES (1)")
    database.execute("CREATE PUBLICATION rowtailor_shop FOR TABLE orders")
    ((lsn, table_id),) = database.execute(
        "SELECT (lsn - '0/0')::bigint, 'orders'::regclass::oid"
        " FROM pg_create_logical_replication_slot('rowtailor_shop', 'pgoutput')"
    )
    state = restore_state(release / "postgres", tmp_path)
    # Only what names the server that the sample was made on is changed.
    content = json.loads((state.path / "state.json").read_text())
    here = {"database": database.name, "lsn": lsn, "snapshotted": {"public.orders": table_id}}
    assert content["source"].keys() >= here.keys()
    if server := content["source"].get("server"):  # Release 0.1.0 stored neither of these.
        ((system,),) = database.execute("SELECT system_identifier::text FROM pg_control_system()")
        here["server"] = server | {"system": system}
        here["last_commit"] = content["source"]["last_commit"] | {"end": lsn}
    (state.path / "state.json").write_text(
        json.dumps(content | {"source": content["source"] | here})
    )
    request = (state.path / "resnapshot").rename(tmp_path / "request")

    pipeline = Pipeline(tmp_path, database).write("public.orders")
    database.execute("INSERT INTO orders (id) VALUES (2)")
    assert changes(pipeline.catch_up()) == [("c", {"id": 2})]
    shutil.copytree(request, state.path / "resnapshot", dirs_exist_ok=True)
    assert changes(pipeline.catch_up()) == [("r", {"id": 1}), ("r", {"id": 2})]


@releases_with("postgres/state/catalog.json")
def test_the_picture_of_a_postgres_catalog_loads_whole(release, tmp_path):
    state = restore_state(release / "postgres", tmp_path)
    saved = json.loads((state.path / "catalog.json").read_text("utf-8"))
    del saved["version"]
    assert_within(saved, json.loads(msgspec.json.encode(read_picture(state))))


@pytest.mark.parametrize("source", ["mysql", "mongodb"])
def test_the_position_of_a_debezium_source_loads_whole(release, source, tmp_path):
    saved = json.loads((release / source / "state/state.json").read_text())["source"]
    assert saved["offset"]
    loaded = restore_state(release / source, tmp_path).load(CaptureState)
    assert_within(saved, json.loads(msgspec.json.encode(loaded)))


def test_mysqls_schema_history_loads_whole(release, tmp_path):
    state = restore_state(release / "mysql", tmp_path)
    (file,) = state.path.glob("history-*.json")
    saved = json.loads(file.read_text("utf-8"))
    loaded = HistoryFiles(state).load(state.load(CaptureState).history)
    assert_within(saved["tables"], loaded.tables)
    assert_within(saved["statements"], loaded.statements)


def test_the_consoles_database_opens_with_all_that_it_held(release, tmp_path):
    (tmp_path / "secret.key").write_bytes(stored.CONSOLE_KEY)
    restore_sqlite(tmp_path / "console.db", (release / "console/console.db.sql").read_text("utf-8"))
    with empty_console(tmp_path) as console:
        admin = accounts.authenticate(console, accounts.log_in(console, "admin", PASSWORD))
        answers = json.loads((release / "console/answers.json").read_text("utf-8"))
        assert_within(answers, stored.console_answers(admin))
        assert secrets.reveal(console, SECRET)
        (overview,) = deployments.list_overviews(admin, "shop")
        assert (overview.deployment.version, overview.deployment.is_paused) == (1, True)
