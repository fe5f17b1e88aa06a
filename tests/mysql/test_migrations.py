"""What a statement does to a table's rows reaches the mirror, although the log has no events."""

import os
import subprocess
import time
from contextlib import nullcontext, suppress
from itertools import cycle, islice
from random import Random

import pymysql
import pytest

from rowtailor.capture import pace
from rowtailor.connectors.registry import load_connector
from rowtailor.diagnostics import RowtailorError
from rowtailor.spec.pipeline import pipeline_of
from tests.hiding.search import SECRET, files_with_secret
from tests.mysql.random_ddl import FORMS, Application
from tests.support.debian import ensure_program
from tests.support.mysql import fresh_mysql_database


def test_only_a_change_to_the_values_has_a_table_read_again(copy, db):
    copy.source.create("pets", [1])
    copy.catch_up()
    db.execute("""
        ALTER TABLE pets ADD legs int, MODIFY n bigint, ADD INDEX (legs);
        ALTER TABLE pets ALTER n SET DEFAULT 3; OPTIMIZE TABLE pets;
        ALTER TABLE pets MODIFY note mediumtext FIRST, COMMENT 'DROP PARTITION';
        SET sql_mode = ANSI_QUOTES; ALTER TABLE "pets" ADD "size" enum('s', 'l')""")
    assert copy.catch_up() == []
    copy.assert_equal("pets", "id", "n", "legs", "size")
    for change in ("DROP n, ADD n int", "MODIFY note varbinary(9)", "ADD twice int AS (id * 2)"):
        db.execute(f"ALTER TABLE pets {change}")
        assert copy.catch_up() == [("r", 1)], change
    assert copy.verify() == {}

    copy.write(source={"on_rewrite": "stop"})
    db.execute("ALTER TABLE pets ADD age int NOT NULL")
    with pytest.raises(RowtailorError, match="has a new column with values"):
        copy.catch_up()


def test_zeros_that_auto_increment_numbers_reach_the_mirror(copy, db):
    copy.source.create("pets", [0])
    copy.catch_up()
    db.execute("ALTER TABLE pets MODIFY id int NOT NULL AUTO_INCREMENT")
    copy.catch_up()
    assert copy.in_mirror("SELECT id FROM pets") == [(1,)]


def test_a_dropped_table_is_set_aside_and_the_others_go_on(copy, db):
    copy.source.create("pets", [1])
    copy.source.create("toys", [1])
    copy.write("pets toys").catch_up()
    db.execute("DROP TABLE toys; DELETE FROM pets")
    assert copy.catch_up() == [("d", 1)]
    status = load_connector(*pipeline_of(copy.spec, copy.folder / "state")).status()
    assert list(status["set_aside"]) == [f"{db.name}.toys"]
    copy.source.create("toys", [2])
    copy.catch_up()
    copy.assert_equal("toys")


def test_a_table_that_is_written_to_under_another_name_is_read_again(copy, db):
    for table in ("pets", "toys", "cars"):
        copy.source.create(table, [1, 2])
    copy.write("pets toys cars").catch_up()
    with fresh_mysql_database(db.server) as other:
        db.execute(f"""
            ALTER TABLE pets RENAME away; DELETE FROM away WHERE id = 1;
            ALTER TABLE away RENAME TO pets;
            ALTER TABLE toys RENAME {other.name}.toys; DELETE FROM {other.name}.toys WHERE id = 1;
            ALTER TABLE {other.name}.toys RENAME {db.name}.toys;
            RENAME TABLE cars TO {other.name}.cars; DELETE FROM {other.name}.cars WHERE id = 1;
            RENAME TABLE {other.name}.cars TO cars""")
    copy.catch_up()
    for table in ("pets", "toys", "cars"):
        copy.assert_equal(table)


def test_a_comment_between_the_first_words_hides_no_statement(copy, db):
    copy.source.create("pets", [1])
    copy.source.create("toys", [1])
    copy.catch_up()
    db.execute("""
        CREATE /* gh-ost */ TABLE _pets_gho LIKE pets; INSERT INTO _pets_gho VALUES (1, 5, 'x');
        RENAME /* gh-ost */ TABLE pets TO _pets_del, _pets_gho TO pets;
        ALTER -- why
        TABLE toys DROP n, ADD n int DEFAULT 7 AFTER id""")
    copy.catch_up()
    copy.assert_equal("pets")
    copy.assert_equal("toys")


def swap_as_gh_ost_does(db):
    db.execute("""
        CREATE /* gh-ost */ TABLE _people_ghc (id bigint PRIMARY KEY, hint text);
        CREATE /* gh-ost */ TABLE _people_gho LIKE people;
        ALTER /* gh-ost */ TABLE _people_gho ADD legs int DEFAULT 2;
        INSERT INTO _people_gho (id, n, note) SELECT * FROM people""")
    time.sleep(0.5)
    db.execute("""
        CREATE /* gh-ost */ TABLE _people_del (id int PRIMARY KEY); DROP TABLE _people_del;
        RENAME /* gh-ost */ TABLE people TO _people_del, _people_gho TO people;
        DROP TABLE _people_ghc""")


def swap_with_pt_online_schema_change(db):
    ensure_program("pt-online-schema-change", package="percona-toolkit")
    server = db.server
    place = f"h={server.host},P={server.port},u={server.user},p={server.password}"
    options = ["--execute", "--no-version-check", "--recursion-method=none"]
    command = ["pt-online-schema-change", *options, "--alter=ADD legs int DEFAULT 2"]
    subprocess.run([*command, f"{place},D={db.name},t=people"], check=True, capture_output=True)


@pytest.mark.parametrize(
    "swap",
    [swap_as_gh_ost_does, pytest.param(swap_with_pt_online_schema_change, marks=pytest.mark.proof)],
)
def test_an_online_schema_change_needs_no_help_and_shows_no_hidden_value(copy, db, swap):
    copy.source.create("people")
    copy.source.insert("people", [1, 2], note=SECRET)
    with copy.write(columns={"exclude": f"{db.name}.people.note"}).running():
        copy.wait_until_equal("people", "id", "n")
        swap(db)
        copy.source.count_up("people", 1, 1)
        copy.wait_until_equal("people", "id", "n", "legs")
    tables = copy.in_mirror("SELECT name FROM sqlite_master WHERE name LIKE '%people%'")
    assert tables == [("people",)]
    assert files_with_secret(copy.folder) == []


def _migrate_at_random(copy, seed, forms, rounds):
    """Gives how many statements the server took."""
    random, done = Random(seed), 0
    application = Application(copy.source.execute, random)
    copy.catch_up()
    try:
        for _ in range(rounds):
            is_running = random.random() < 0.5
            application.history.append(f"-- {'running' if is_running else 'stopped'}")
            with copy.running() if is_running else nullcontext():
                for form in islice(forms, random.randint(1, 8)):
                    with suppress(pymysql.DatabaseError):
                        application.migrate(form)
                        done += 1
                    application.write()
                    time.sleep(random.choice([0, 0, 0.05, 0.5]) * is_running)
            copy.catch_up()
            for table in application.tables():
                copy.assert_equal(table, *copy.source.columns(table))
    except BaseException as error:
        error.add_note(f"Seed {seed}:\n" + ";\n".join(application.history))
        raise
    return done


@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(each, marks=pytest.mark.proof) for each in range(2, 6))]
)
def test_a_mirror_stays_equal_through_random_migrations(copy, monkeypatch, seed):
    """ROUNDS makes the runs longer. A stop fails it too."""
    monkeypatch.setattr(pace, "MOST_ROWS", 8)
    rounds = int(os.environ.get("ROUNDS", 3 if seed == 1 else 12))
    forms = cycle(Random(seed).sample(FORMS, len(FORMS)))
    assert _migrate_at_random(copy, seed, forms, rounds) >= rounds
