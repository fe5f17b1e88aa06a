"""The examples run as their README says, on real servers."""

import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.support.console import url_of
from tests.support.kafka import throwaway_kafka
from tests.support.pipeline import ROWTAILOR, rowtailor
from tests.support.redis import throwaway_redis

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def shop(database, tmp_path, monkeypatch):
    """The examples' database. The working directory is a copy of their folder."""
    left_by_runs = shutil.ignore_patterns(".rowtailor", "*.db")
    monkeypatch.chdir(shutil.copytree(EXAMPLES, tmp_path / "examples", ignore=left_by_runs))
    monkeypatch.setenv("SHOP_URL", url_of(database))
    database.execute(Path("shop.sql").read_text())
    return database


def catch_up(example):
    ran = rowtailor("run", f"{example}/shop.yaml", "--until-caught-up")
    assert ran.returncode == 0, ran.stderr


def test_the_filtered_mirror_holds_the_open_orders(shop):
    def mirrored():
        catch_up("filtered-mirror")
        with closing(sqlite3.connect("filtered-mirror/open_orders.db")) as mirror:
            return mirror.execute("SELECT id, status, total FROM orders ORDER BY id").fetchall()

    assert mirrored() == [(1, "open", 42.75)]
    shop.execute("UPDATE orders SET status = CASE id WHEN 1 THEN 'shipped' ELSE 'paid' END")
    assert mirrored() == [(2, "paid", 9.9)]


def test_the_masked_feed_holds_no_name_email_or_card(shop, monkeypatch):
    monkeypatch.setenv("SHOP_SALT", "pepper")
    spec = Path("masked-feed/shop.yaml")
    with throwaway_kafka() as kafka:
        spec.write_text(spec.read_text().replace("localhost:9092", kafka.address))
        catch_up("masked-feed")
        shop.execute("INSERT INTO customers SELECT 2, name, email, card FROM customers")
        catch_up("masked-feed")
        events = kafka.events("masked.public.customers")
    first, second = (value["after"] for _, value in events)
    assert list(first) == ["id", "name", "email"]
    assert first["email"]
    assert second == first | {"id": 2}
    assert not any(part in json.dumps(events) for part in ("Ines", "ines@", "4111111111111111"))


def test_the_cache_loses_the_entries_of_changed_rows(shop, tmp_path, monkeypatch):
    with throwaway_redis(tmp_path) as server:
        monkeypatch.setenv(
            "CACHE_URL", f"redis://:{quote(server.password)}@127.0.0.1:{server.port}"
        )
        server.client.mset(dict.fromkeys(["customers:1", "orders:1", "orders:2", "other"], "old"))
        catch_up("cache-invalidator")
        assert server.client.dbsize() == 4
        shop.execute("DELETE FROM orders WHERE id = 2; TRUNCATE customers")
        catch_up("cache-invalidator")
        assert sorted(server.client.keys()) == [b"orders:1", b"other"]


def test_the_migration_check_passes_an_addition_and_fails_a_rename(shop):
    folders = (Path(ROWTAILOR).parent, shop.server.bin_dir, os.environ["PATH"])

    def check(migration):
        command = ["sh", "migration-check/check.sh", f"migration-check/{migration}"]
        variables = os.environ | {"PATH": os.pathsep.join(map(str, folders))}
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    added = check("add_country.sql")
    assert added.returncode == 0, added.stdout + added.stderr
    assert "country" in added.stdout
    renamed = check("rename_email.sql")
    assert renamed.returncode == 1
    assert "| **Breaking** | public.customers | contact |" in renamed.stdout
