"""Privileges, settings, slots and publications, as they are on real servers."""

import json
import os

import pytest

from rowtailor.demo.postgres import free_port, throwaway_postgres
from tests.support.database import fresh_database
from tests.support.pipeline import Pipeline, changes, wait_until

MIRROR = {"type": "table", "url": "sqlite:///mirror.db"}
before_any_engine = pytest.mark.parametrize("engine", [None])


@pytest.fixture
def reader(database):
    """A user who is no superuser and owns nothing."""
    name = f"reader_{database.name}"
    database.execute(f"CREATE ROLE {name} LOGIN PASSWORD 'quiet ${{words}}'")
    return name


def publications(database):
    return database.execute("SELECT pubname, tablename FROM pg_publication_tables ORDER BY 1, 2")


def test_a_plain_replication_user_reads_an_existing_slot_and_leaves_it(
    pipeline, database, pets, reader
):
    (pipeline.folder / "password").write_text("quiet ${words}\n")
    login = {"user": reader, "password": {"file": "password"}}
    message = pipeline.write(source=login).failure()
    assert f"ALTER ROLE {reader} REPLICATION;" in message
    assert f"GRANT SELECT ON public.pets TO {reader};" in message
    assert 'CREATE PUBLICATION "rowtailor_shop" FOR TABLE ONLY "public"."pets"' in message

    database.execute(f"ALTER ROLE {reader} REPLICATION; GRANT SELECT ON pets TO {reader}")
    pipeline.write(source=login | {"slot": "theirs", "publication": "ours"})
    message = pipeline.failure()
    assert 'There is no publication "ours"' in message
    assert "pg_create_logical_replication_slot('theirs', 'pgoutput')" in message

    database.execute("CREATE PUBLICATION ours")
    database.execute("SELECT pg_create_logical_replication_slot('theirs', 'pgoutput')")
    assert "ALTER PUBLICATION ours ADD TABLE public.pets;" in pipeline.failure()
    database.execute("ALTER PUBLICATION ours ADD TABLE pets")
    assert changes(pipeline.catch_up()) == [("r", {"id": 1})]
    database.execute("INSERT INTO pets VALUES (2, 'Tom')")
    assert changes(pipeline.catch_up()) == [("c", {"id": 2})]

    assert pipeline.command("reset", "--yes").returncode == 0
    assert pipeline.slot("slot_name", "theirs") == "theirs"
    assert publications(database) == [("ours", "pets")]


@before_any_engine
def test_row_security_would_cut_the_snapshot_short(pipeline, database, pets, reader):
    database.execute(
        f"GRANT SELECT ON pets TO {reader}; ALTER TABLE pets ENABLE ROW LEVEL SECURITY"
    )
    (pipeline.folder / "password").write_text("quiet ${words}")
    source = {"user": reader, "password": {"file": "password"}, "snapshot": "only"}
    assert "BYPASSRLS" in pipeline.write(source=source).failure()


@before_any_engine
def test_a_table_with_no_replica_identity_is_refused_before_anything_is_made(
    pipeline, database, pets
):
    database.execute('CREATE TABLE "Log" (line text)')
    pipeline.write(["public.pets", "public.Log"])
    assert 'ALTER TABLE public."Log" REPLICA IDENTITY FULL;' in pipeline.failure()
    assert (publications(database), pipeline.slot("slot_name")) == ([], None)

    pipeline.write("public.*").catch_up()
    assert "set aside     public.Log has no replica identity" in pipeline.command("status").stdout
    assert publications(database) == [("rowtailor_shop", "pets")]
    database.execute("""UPDATE "Log" SET line = ''""")


@before_any_engine
def test_a_key_that_deletes_will_not_carry_is_refused(pipeline, pets):
    message = pipeline.write(keys={"public.pets": "name"}).failure()
    assert "ALTER TABLE public.pets REPLICA IDENTITY FULL;" in message
    assert pipeline.slot("slot_name") is None


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ({"password": "not-the-password"}, "password authentication failed"),
        ({"password": {"env": "UNSET_PASSWORD"}}, "UNSET_PASSWORD is not set"),
        ({"host": "db..test"}, "host name is empty"),
        ({"database": "nowhere"}, '"nowhere" does not exist'),
        ({"tables": "public.pest"}, 'Did you mean "public.pets"?'),
        ({"tls": {"mode": "require"}}, "does not support SSL"),
    ],
)
@before_any_engine
def test_a_wrong_setting_is_one_clear_message(pipeline, pets, source, expected):
    message = pipeline.write(source=source).failure()
    assert expected in message
    assert message.count("fix:") == 1
    assert "not-the-password" not in message


@before_any_engine
def test_a_server_that_is_not_there_at_the_start_is_an_error(pipeline):
    assert "Connection refused" in pipeline.write(source={"port": free_port()}).failure()


def test_wal_level_is_named_with_its_fix(tmp_path):
    with throwaway_postgres({"wal_level": "replica"}) as server, fresh_database(server) as database:
        database.execute("CREATE TABLE pets (id int PRIMARY KEY)")
        message = Pipeline(tmp_path, database).write().failure()
    assert "ALTER SYSTEM SET wal_level = logical;" in message


@pytest.mark.parametrize("engine", ["debezium"])
def test_a_missing_jdk_is_named_and_nothing_is_made(pipeline, database, pets):
    bare = {"PATH": str(pipeline.folder), "ROWTAILOR_CACHE_DIR": str(pipeline.folder / "cache")}
    assert "JDK" in pipeline.failure(env=bare)
    assert publications(database) == []


def test_a_slot_that_was_dropped_or_moved_stops_the_run_until_reset(pipeline, database, pets):
    pipeline.catch_up()
    database.execute("INSERT INTO pets VALUES (2, 'Tom')")
    database.execute("SELECT pg_replication_slot_advance('rowtailor_shop', pg_current_wal_lsn())")
    assert "was moved past our position" in pipeline.failure()
    database.execute("SELECT pg_drop_replication_slot('rowtailor_shop')")
    assert "was dropped" in pipeline.failure()
    assert pipeline.command("reset", "--yes").returncode == 0
    assert changes(pipeline.catch_up()) == [("r", {"id": 1}), ("r", {"id": 2})]


@before_any_engine
def test_nobody_is_told_to_drop_or_take_the_slot_of_a_pipeline_with_a_like_name(pipeline, pets):
    pipeline.write(name="a-b").catch_up()
    said = pipeline.write(name="a_b").failure()
    assert "differ only in punctuation" in said
    assert "pg_drop" not in said
    assert "slot: rowtailor_a_b" not in said


@before_any_engine
def test_a_slot_of_our_name_that_is_not_ours_is_refused(pipeline, database, pets):
    database.execute("SELECT pg_create_logical_replication_slot('rowtailor_shop', 'pgoutput')")
    assert "did not create it" in pipeline.failure()
    assert pipeline.command("reset", "--yes").returncode == 0
    assert pipeline.slot("slot_name") == "rowtailor_shop"

    password = {"PGPASSWORD": database.server.password}
    pipeline.write(source={"password": None}, environment="staging")
    result = pipeline.command("run", "--until-caught-up", env=os.environ | password)
    assert result.returncode == 0, result.stderr
    assert pipeline.slot("active", "rowtailor_shop_staging") is False
    of_staging = ("--state-dir", pipeline.file.parent / ".rowtailor/shop")
    refused = pipeline.write(environment="live").command("run", "--until-caught-up", *of_staging)
    assert (refused.returncode, "its own --state-dir" in refused.stderr) == (1, True)


def test_status_shows_position_lag_and_wal_and_reset_asks_first(pipeline, database, pets):
    def status():
        return json.loads(pipeline.command("status", "--json").stdout)

    assert status()["slot_state"] == "not made yet"
    pipeline.catch_up()
    caught_up = status()
    assert caught_up["position"] == pipeline.slot("confirmed_flush_lsn::text")
    database.execute("INSERT INTO pets SELECT generate_series(2, 5000), 'Tom'")
    behind = status()
    assert behind["retained_wal_bytes"] >= behind["lag_bytes"] > caught_up["lag_bytes"] + 100_000
    assert "retained WAL" in pipeline.command("status").stdout

    declined = pipeline.command("reset", input="n\n")
    assert declined.returncode == 1
    assert "the replication slot rowtailor_shop" in declined.stderr
    assert status()["slot_state"] == "idle"
    assert pipeline.command("reset", input="y\n").returncode == 0
    assert (publications(database), pipeline.slot("slot_name")) == ([], None)


@before_any_engine
def test_an_unlogged_partition_is_refused(pipeline, database):
    database.execute("""
        CREATE TABLE visits (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE UNLOGGED TABLE recent PARTITION OF visits DEFAULT
    """)
    assert "ALTER TABLE recent SET LOGGED;" in pipeline.failure()
    database.execute("ALTER TABLE recent SET LOGGED")
    pipeline.catch_up()
    database.execute("INSERT INTO visits VALUES (1)")
    assert changes(pipeline.catch_up()) == [("c", {"id": 1})]


@before_any_engine
def test_a_key_that_two_rows_can_share_is_a_warning_and_for_a_mirror_an_error(pipeline, database):
    database.execute("""
        CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE);
        CREATE TABLE partial (id int NOT NULL); CREATE UNIQUE INDEX ON partial (id) WHERE id > 0;
        CREATE TABLE nullable (id int UNIQUE); CREATE TABLE rekeyed (id int UNIQUE, code text);
        CREATE TABLE indexed (id int NOT NULL, note text, UNIQUE (id) INCLUDE (note));
        CREATE TABLE keyed (code text UNIQUE, id int PRIMARY KEY); CREATE TABLE keyless (id int)
    """)
    for name in ("deferred", "partial", "nullable", "rekeyed", "indexed", "keyed", "keyless"):
        database.execute(f"ALTER TABLE {name} REPLICA IDENTITY FULL")
    result = pipeline.write(keys={"rekeyed": "code"}).command("check", "--json")
    found = json.loads(result.stdout)["diagnostics"]
    assert [(each["severity"], each["message"].partition(", so")[0]) for each in found] == [
        ("warning", "The key of public.deferred (id) is deferrable"),
        ("warning", "The key of public.nullable (id) may be null"),
        ("warning", "The key of public.partial (id) is unique among some rows only"),
    ]

    message = pipeline.write(sink=MIRROR).failure()
    assert message.count("error[sink-misfit]") == 4
    assert "keys: {public.deferred: [id]}" in message
    assert pipeline.slot("slot_name") is None


@before_any_engine
def test_a_mirror_s_chosen_key_is_judged_by_the_constraints_and_then_the_rows(pipeline, database):
    def severities(*key):
        result = pipeline.write(keys={"pets": key}, sink=MIRROR).command("check", "--json")
        return [each["severity"] for each in json.loads(result.stdout)["diagnostics"]]

    database.execute("""
        CREATE TABLE pets (id int PRIMARY KEY, tag text NOT NULL UNIQUE, name text, "kind%" text);
        ALTER TABLE pets REPLICA IDENTITY FULL;
        INSERT INTO pets VALUES (1, 'a', 'Rex', 'dog'), (2, 'b', 'Pip', 'dog')
    """)
    assert severities("tag", "kind%") == []
    assert severities("name") == ["warning"]
    assert severities("kind%") == ["error"]
    assert "share the key (kind%)" in pipeline.failure()
    assert len(pipeline.write(keys={"pets": "kind%"}).catch_up()) == 2


@before_any_engine
def test_a_slot_that_sends_prepared_transactions_is_refused(pipeline, database, pets):
    database.execute("SELECT pg_create_logical_replication_slot('early', 'pgoutput', false, true)")
    assert "two_phase" in pipeline.write(source={"slot": "early"}).failure()


def test_a_pipeline_that_could_hold_up_commits_is_refused(tmp_path):
    settings = {"synchronous_standby_names": "ANY 1 (*)", "synchronous_commit": "local"}
    with throwaway_postgres(settings) as server, fresh_database(server) as database:
        database.execute("CREATE TABLE pets (id int PRIMARY KEY)")
        result = Pipeline(tmp_path, database).write().command("check", "--json")
    (found,) = json.loads(result.stdout)["diagnostics"]
    assert (found["severity"], "synchronous standby" in found["message"]) == ("error", True)


def test_a_role_s_timeouts_do_not_end_capture(pipeline, database, pets, reader):
    database.execute(f"""
        ALTER ROLE {reader} SUPERUSER; ALTER ROLE {reader} SET statement_timeout = 300;
        ALTER ROLE {reader} SET lock_timeout = 300;
        ALTER ROLE {reader} SET idle_session_timeout = 1000;
        ALTER ROLE {reader} SET idle_in_transaction_session_timeout = 1000
    """)
    (pipeline.folder / "password").write_text("quiet ${words}")
    pipeline.write(source={"user": reader, "password": {"file": "password"}})
    waited = """
        SELECT 1 FROM pg_stat_activity
        WHERE usename = %s AND wait_event_type = 'Lock' AND query_start < now() - interval '1.5 s'
    """
    with database.connect(autocommit=False) as open_transaction:
        open_transaction.execute("INSERT INTO pets VALUES (2, 'Tom')")
        process = pipeline.start()
        wait_until(lambda: database.execute(waited, [reader]) or process.poll(), 120, 0.1)
    wait_until(lambda: len(pipeline.events()) == 2 or process.poll(), 120)
    database.execute("INSERT INTO pets VALUES (3, 'Pip')")
    wait_until(lambda: len(pipeline.events()) == 3 or process.poll(), 120)
    assert process.poll() is None, pipeline.log
    assert "Retrying" not in pipeline.log


@pytest.mark.parametrize("engine", ["native"])
def test_a_table_that_leaves_the_publication_in_mid_run_is_snapshotted(pipeline, database, pets):
    pipeline.start_streaming()
    database.execute("ALTER PUBLICATION rowtailor_shop DROP TABLE pets")
    database.execute("INSERT INTO pets VALUES (2, 'Tom')")
    wait_until(lambda: ("r", {"id": 2}) in changes(pipeline.events()))


@pytest.mark.parametrize("engine", ["native"])
def test_the_changes_of_a_dropped_table_keep_their_key(pipeline, database, pets):
    database.execute("""
        CREATE TABLE toys (size int, id int, note text, PRIMARY KEY (id, size));
        ALTER TABLE toys REPLICA IDENTITY FULL
    """)
    pipeline.catch_up()
    database.execute("INSERT INTO toys VALUES (5, 1); DROP TABLE toys")
    (event,) = pipeline.catch_up()
    assert list(event["key"].items()) == [("id", 1), ("size", 5)]
