"""A snapshot holds back what the publication does."""

import pytest

from tests.hiding.search import SECRET, delivered, errors_of, files_with_secret, run

pytestmark = pytest.mark.parametrize("engine", ["native", "debezium"])


@pytest.fixture
def published(database):
    database.execute(f"""
        CREATE TABLE "People" (id int PRIMARY KEY, ssn text NOT NULL, "Name" text);
        INSERT INTO "People" VALUES (1, '{SECRET}', 'Kim'), (20, '{SECRET}', '{SECRET}');
        CREATE TABLE visits (id int PRIMARY KEY, note text) PARTITION BY RANGE (id);
        CREATE TABLE all_visits PARTITION OF visits DEFAULT;
        INSERT INTO visits VALUES (2, 'open'), (15, '{SECRET}');
        CREATE PUBLICATION limited
            FOR TABLE "People" (id, "Name") WHERE (id < 10), visits WHERE (id % 5 <> 0)
            WITH (publish_via_partition_root = true)
    """)


ROWS = [{"id": 1, "Name": "Kim"}, {"id": 2, "note": "open"}]


def test_every_snapshot_has_only_the_published_rows_and_columns(pipeline, database, published):
    columns = {"exclude": ["public.People.ssn"]}
    pipeline.write(source={"publication": "limited"})
    assert (errors_of(pipeline), run(pipeline)) == ([], None)
    database.execute(f"""INSERT INTO "People" VALUES (3, '{SECRET}', 'Bo'), (30, '', '{SECRET}')""")
    assert pipeline.command("resnapshot", "public.visits").returncode == 0
    assert run(pipeline.write(source={"publication": "limited"}, columns=columns)) is None
    assert delivered(pipeline) == [*ROWS, {"id": 3, "Name": "Bo"}, ROWS[1]]
    assert files_with_secret(pipeline.folder) == []


def test_a_snapshot_without_a_slot_follows_the_publication_too(pipeline, published):
    pipeline.write(source={"publication": "limitde", "snapshot": "only"})
    assert 'no publication "limitde"' in run(pipeline)
    assert run(pipeline.write(source={"publication": "limited", "snapshot": "only"})) is None
    assert delivered(pipeline) == ROWS


def test_a_filter_on_our_own_publication_outlasts_a_new_table(pipeline, database):
    database.execute("CREATE TABLE pets (id int PRIMARY KEY)")
    assert run(pipeline.write()) is None
    database.execute("ALTER PUBLICATION rowtailor_shop SET TABLE pets WHERE (id < 10)")
    database.execute("CREATE TABLE toys (id int PRIMARY KEY)")
    assert run(pipeline) is None
    database.execute("INSERT INTO pets VALUES (1), (20)")
    assert run(pipeline) is None
    assert delivered(pipeline) == [{"id": 1}]
