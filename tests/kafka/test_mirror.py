"""A mirror of Kafka's topics that lacks records stops the run."""

import pytest
from confluent_kafka import TopicPartition

from rowtailor.connectors.registry import load_connector
from rowtailor.diagnostics import RowtailorError
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.pipeline import pipeline_of
from tests.support.mysql import mysql, mysql_database  # noqa: F401
from tests.support.saved import INT, Table

ITEMS = Table(n=INT)
TABLES = ("items", "_rowtailor_marks")


def catch_up(fleet, *ids):
    fleet.send(*(ITEMS.insert(id=each, n=each) for each in ids), partitions=2)
    run_pipeline(fleet.spec, until_caught_up=True)


def forget_group(fleet):
    """As `reset` does, and as Kafka does to a group without workers."""
    load_connector(*pipeline_of(fleet.spec)).drop_created()


def back_up(mirror):
    for name in TABLES:
        mirror.query(f"CREATE TABLE old{name} AS SELECT * FROM {name}")
    statements = ("DELETE FROM {0}", "INSERT INTO {0} SELECT * FROM old{0}")
    return lambda: [mirror.query(each.format(name)) for name in TABLES for each in statements]


def test_a_restored_or_emptied_mirror_stops_the_run_until_a_reset(fleet, target):
    catch_up(fleet.write(sink=target.sink), 1, 2)
    restore = back_up(target)
    catch_up(fleet, 3, 4)
    for lose, cause in (
        (restore, "it was restored"),
        (lambda: target.query("DELETE FROM items"), "was emptied"),
    ):
        lose()
        for _ in range(2):
            with pytest.raises(RowtailorError, match=cause) as stop:
                catch_up(fleet)
        assert "rowtailor reset" in stop.value.fix
        forget_group(fleet)
        catch_up(fleet)
        assert target.tuples("items") == [(n, n) for n in (1, 2, 3, 4)]
    fleet.send(*(each for n in (1, 2, 3, 4) for each in ITEMS.delete(id=n, n=n)))
    catch_up(fleet)
    catch_up(fleet, 5)
    assert target.tuples("items") == [(5, 5)]


@pytest.mark.parametrize("target", ["sqlite"], indirect=True)
def test_a_mirror_that_is_restored_under_a_run_stops_it(fleet, target):
    catch_up(fleet.write(sink=target.sink), 1)
    restores = [back_up(target)]
    fleet.send(ITEMS.insert(id=1, n=2))

    def on_delivered(batch):
        if batch.records and restores:
            restores.pop()()
            fleet.send(ITEMS.insert(id=1, n=3))

    with pytest.raises(RowtailorError, match="it was restored"):
        run_pipeline(fleet.spec, on_delivered=on_delivered)
    with pytest.raises(RowtailorError, match="it was restored"):
        catch_up(fleet)


@pytest.mark.parametrize("target", ["sqlite"], indirect=True)
def test_records_that_expired_with_the_group_s_position_stop_the_run(fleet, target):
    catch_up(fleet.write(sink=target.sink), 1)
    fleet.send(ITEMS.insert(id=1, n=2))
    forget_group(fleet)
    ends = [TopicPartition(fleet.topic, number, -1) for number in (0, 1)]
    for each in fleet.kafka.admin.delete_records(ends).values():
        each.result()
    with pytest.raises(RowtailorError, match="the mirror never got") as stop:
        catch_up(fleet)
    target.query(stop.value.fix.partition("run in the mirror: ")[2])
    catch_up(fleet, 3)
    assert target.tuples("items") == [(1, 1), (3, 3)]
