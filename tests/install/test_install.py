"""The wheel is whole, the core needs no extra and no Java, and each extra works alone."""

import json
import re
import shlex
import sqlite3
import tempfile
import tomllib
from configparser import ConfigParser
from contextlib import closing, suppress
from pathlib import Path
from zipfile import ZipFile

import duckdb
import fastavro
import httpx
import pytest
from pyarrow import parquet

from rowtailor.demo.postgres import free_port
from tests.support.http import receiving
from tests.support.jdk import ensure_jdk
from tests.support.kafka import throwaway_kafka
from tests.support.mongodb import mongodb, mongodb_database  # noqa: F401
from tests.support.mysql import mysql, mysql_database  # noqa: F401
from tests.support.pipeline import wait_until
from tests.support.redis import throwaway_redis

CHECKOUT = Path(__file__).parents[2]
PAGE = (CHECKOUT / "docs" / "install.md").read_text("utf-8")
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"].keys() - {"all", "dev"}
ORDERS = "CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (7)"
ONE_KEY = [{"id": 7}]


@pytest.fixture
def orders(database):
    """A spec's source, with one row."""
    database.execute(ORDERS)
    return database.source | {"tables": "public.orders"}


def with_java(installation):
    installation.variables["JAVA_HOME"] = str(ensure_jdk())
    return installation


def page_at(process, url):
    def answer():
        assert process.poll() is None
        with suppress(httpx.TransportError):
            return httpx.get(url, follow_redirects=True, timeout=60)

    return wait_until(answer, 120, 0.1).raise_for_status().text


def test_the_wheel_has_every_file_of_the_package(wheel, repository):
    source = repository / "src"
    files = {str(path.relative_to(source)) for path in source.rglob("*") if path.is_file()}
    assert {Path(name).suffix for name in files} >= {".typed", ".java", ".sql", ".css", ".html"}
    assert {name for name in ZipFile(wheel).namelist() if ".dist-info/" not in name} == files


def test_every_extra_is_in_all_on_the_page_and_tested():
    everything = " ".join(PROJECT["optional-dependencies"]["all"])
    assert set(re.findall(r"\w+", everything)) == {"rowtailor", *EXTRAS}
    assert [extra for extra in EXTRAS if f"`{extra}`" not in PAGE] == []
    assert [extra for extra in EXTRAS if f"test_{extra}_alone" not in globals()] == []


def test_every_dependency_has_a_lower_bound():
    listed = [PROJECT["dependencies"], *(PROJECT["optional-dependencies"][e] for e in EXTRAS)]
    unbounded = [each for group in listed for each in group if not re.search("[>=]=", each)]
    assert [each for each in unbounded if not each.startswith("rowtailor[")] == []


def test_the_core_from_a_git_url_mirrors_postgres(install, repository, orders):
    core = install(url=f"git+file://localhost{repository}")
    assert core.succeed("rowtailor", "--version") == f"rowtailor {PROJECT['version']}\n"
    core.catch_up(source=orders, sink={"type": "table", "url": "sqlite:///mirror.db"})
    with closing(sqlite3.connect(core.folder / "mirror.db")) as mirror:
        assert mirror.execute("SELECT * FROM orders").fetchall() == [(7,)]


def test_the_core_runs_the_demo_without_java(install, postgres):
    core = install()
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch).chmod(0o755)  # Under root, the server runs as another user.
        Path(scratch, "postgres").symlink_to(postgres.bin_dir / "postgres")
        core.variables["PATH"] += f":{scratch}"
        core.variables["ROWTAILOR_CACHE_DIR"] = f"{scratch}/cache"
        printed = core.succeed("rowtailor", "demo")
    assert {json.loads(line)["value"]["__op"] for line in printed.splitlines()} == set("rcud")


def test_the_core_names_each_extra_that_it_lacks(install, orders):
    core = with_java(install())
    nowhere = {"host": "127.0.0.1", "port": free_port()}
    address = f"127.0.0.1:{nowhere['port']}"
    login = nowhere | {"database": "shop", "user": "cdc", "tables": "shop.orders"}
    run = ("run", "shop.yaml", "--until-caught-up")
    for extra, spec, arguments in [
        ("http", {"sink": {"type": "http", "url": f"http://{address}"}}, run),
        ("redis", {"sink": {"type": "redis", **nowhere}}, run),
        ("kafka", {"sink": {"type": "kafka", "brokers": [address]}}, run),
        ("parquet", {"sink": {"type": "parquet", "path": "log"}}, run),
        ("iceberg", {"sink": {"type": "iceberg", "path": "lake"}}, run),
        ("opensearch", {"sink": {"type": "opensearch", "url": f"http://{address}"}}, run),
        ("duckdb", {"sink": {"type": "table", "url": "duckdb:///mirror.duckdb"}}, run),
        ("mysql", {"sink": {"type": "table", "url": f"mysql://cdc@{address}/shop"}}, run),
        ("mysql", {"source": {"type": "mysql", **login}}, run),
        ("mongodb", {"source": {"type": "mongodb", **login}}, run),
        ("debezium", {"source": orders | {"engine": "debezium"}}, run),
        ("metrics", {}, (*run, "--metrics-port", "0")),
        ("web", {}, ("serve", "--port", "0", "--data-dir", "console")),
    ]:
        core.write(**spec)
        failed = core.call("rowtailor", *arguments)
        assert failed.returncode == 1, extra
        assert f"pip install '.[{extra}]'" in failed.stderr
        assert "Traceback" not in failed.stderr


def test_the_services_command_runs_stops_cleanly_and_resumes(install, orders, database):
    core, unit = install(), ConfigParser(interpolation=None)
    unit.read_string(re.search(r"```ini\n(.*?)```", PAGE, re.DOTALL)[1])
    line = unit["Service"]["ExecStart"].replace("%i", "shop")
    places = {"/opt": core.prefix, "/etc": core.folder, "/var/lib": core.folder / "state"}
    for parent, here in places.items():
        line = line.replace(f"{parent}/rowtailor/", f"{shlex.quote(str(here))}/")
    output = core.folder / "out.jsonl"
    output.touch()
    core.write(source=orders, sink={"type": "file", "path": output.name})
    for id_ in (8, 9):
        with core.running(*shlex.split(line)) as service:
            wait_until(lambda: output.stat().st_size)
            database.execute("INSERT INTO orders VALUES (%s)", [id_])
            wait_until(lambda: f'"key":{{"id":{id_}}}' in output.read_text())  # noqa: B023
            service.terminate()
            assert service.wait(60) == 0
    assert [json.loads(each)["key"]["id"] for each in output.read_text().splitlines()] == [7, 8, 9]
    assert (core.folder / "state/shop/state.json").exists()


def test_avro_alone(install):
    alone = install("avro")
    schema = {"type": "record", "name": "Row", "fields": [{"name": "id", "type": "int"}]}
    with (alone.folder / "rows.avro").open("wb") as file:
        fastavro.writer(file, schema, ONE_KEY, codec="snappy")
    alone.write()
    printed = alone.succeed("rowtailor", "apply", "shop.yaml", "rows.avro")
    assert [json.loads(printed)["value"]] == ONE_KEY


def test_debezium_alone(install, orders):
    source = orders | {"engine": "debezium"}
    assert with_java(install("debezium")).catch_up(source=source) == ONE_KEY


def test_demo_alone(install):
    """What the demo does where PATH has no PostgreSQL, with a far smaller package."""
    alone = install("demo")
    alone.variables["ROWTAILOR_CACHE_DIR"] = str(alone.folder / "cache")
    code = "from rowtailor.programs import install; print(install('small', ['libzlib']))"
    assert list(Path(alone.succeed("python", "-c", code).strip()).glob("lib/libz.*"))


def test_duckdb_alone(install):
    alone = install("duckdb")
    alone.catch_up(sink={"type": "table", "url": "duckdb:///mirror.duckdb"})
    with duckdb.connect(alone.folder / "mirror.duckdb") as mirror:
        assert mirror.execute("SELECT id FROM items").fetchall() == [(7,)]


def test_http_alone(install):
    with receiving() as receiver:
        install("http").catch_up(sink={"type": "http", "url": receiver.url})
    assert [event["key"] for event in receiver.accepted] == ONE_KEY


def test_iceberg_alone(install):
    alone = install("iceberg")
    alone.catch_up(sink={"type": "iceberg", "path": "lake"})
    rows = parquet.read_table(alone.folder / "lake/public/items/data", columns=["id"])
    assert rows.to_pylist() == ONE_KEY


def test_kafka_alone(install):
    alone = install("kafka")
    with throwaway_kafka() as kafka:
        brokers = {"type": "kafka", "brokers": [kafka.address]}
        alone.catch_up(sink=brokers)
        assert (
            alone.catch_up(name="reader", source=brokers | {"topics": "shop.public.items"})
            == ONE_KEY
        )


def test_metrics_alone(install, orders):
    alone, port = install("metrics"), free_port()
    alone.write(source=orders)
    with alone.running("rowtailor", "run", "shop.yaml", "--metrics-port", port) as process:
        assert "rowtailor_" in page_at(process, f"http://127.0.0.1:{port}/metrics")


def test_mongodb_alone(install, mongodb_database):  # noqa: F811
    mongodb_database.db.orders.insert_one({"_id": 7})
    source = mongodb_database.source | {"tables": f"{mongodb_database.name}.orders"}
    assert len(with_java(install("mongodb")).catch_up(source=source)) == 1


def test_mysql_alone(install, mysql_database):  # noqa: F811
    mysql_database.execute(ORDERS)
    source = mysql_database.source | {"tables": f"{mysql_database.name}.orders"}
    sink = {"type": "table", "url": mysql_database.url, "names": {source["tables"]: "copied"}}
    with_java(install("mysql")).catch_up(source=source, sink=sink)
    assert mysql_database.execute("SELECT id FROM copied") == [(7,)]


def test_numpy_alone(install):
    alone = install("numpy")
    alone.write()
    code = (
        "import rowtailor, rowtailor.models as models\n"
        "config = models.ConversionConfig(numeric_mode='numpy')\n"
        "for batch in rowtailor.stream('shop.yaml', conversion_config=config):\n"
        "    print(type(batch[0].payload.after['id']))"
    )
    assert "numpy.int64" in alone.succeed("python", "-c", code)


def test_opensearch_alone(install, orders):
    alone = install("opensearch")
    alone.write(
        source=orders, sink={"type": "opensearch", "url": f"http://127.0.0.1:{free_port()}"}
    )
    assert "Cannot reach" in alone.call("rowtailor", "check", "shop.yaml").stderr


def test_parquet_alone(install):
    alone = install("parquet")
    alone.catch_up(sink={"type": "parquet", "path": "log"})
    rows = parquet.read_table(alone.folder / "log/public.items", columns=["id"])
    assert rows.to_pylist() == ONE_KEY


def test_redis_alone(install, tmp_path):
    with throwaway_redis(tmp_path) as server:
        install("redis").catch_up(sink=server.sink)
        assert server.client.xlen("shop.public.items") == 1


def test_web_alone(install):
    alone, port = install("web"), free_port()
    # NiceGUI takes any process with this variable for one of its own tests.
    del alone.variables["PYTEST_CURRENT_TEST"]
    with alone.running("rowtailor", "serve", "--port", port, "--data-dir", "console") as process:
        assert "rowtailor users add" in page_at(process, f"http://127.0.0.1:{port}/")
