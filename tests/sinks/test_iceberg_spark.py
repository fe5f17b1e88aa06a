"""Spark is the strictest reader of Iceberg tables, and the usual tool to compact them."""

import json
import os
import subprocess
import sys

import pytest
from uv import find_uv_bin

from rowtailor.programs import cache_dir
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import parse_spec
from rowtailor.verify.run import verify_tables
from tests.sinks.table.builtin_types import LONG
from tests.sinks.test_iceberg import Lake
from tests.support.maven import maven_jars

RUNTIME = "org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0"
# It shares pyiceberg's catalog, whose tables are those of Iceberg's JDBC catalog.
SESSION = """
import json, sys
from pyspark.sql import SparkSession

jars, folder = sys.argv[1:]
settings = {
    "spark.driver.extraClassPath": jars,
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
    "spark.sql.catalog.default": "org.apache.iceberg.spark.SparkCatalog",
    "spark.sql.catalog.default.type": "jdbc",
    "spark.sql.catalog.default.uri": f"jdbc:sqlite:{folder}/catalog.db",
    "spark.sql.catalog.default.warehouse": folder,
    "spark.sql.catalog.default.cache-enabled": "false",
    "spark.sql.defaultCatalog": "default",
}
spark = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
for line in sys.stdin:
    print("ROWS", json.dumps(spark.sql(json.loads(line)).collect(), default=str), flush=True)
"""


@pytest.fixture
def spark(tmp_path):
    packages = cache_dir() / "peers" / "pyspark-4.1"
    if not (packages / "pyspark").exists():
        install = [
            find_uv_bin(),
            "pip",
            "install",
            "--python",
            sys.executable,
            "--target",
            packages,
        ]
        subprocess.run([*install, "pyspark==4.1.*"], check=True)
    jars = os.pathsep.join(map(str, maven_jars(RUNTIME, "org.xerial:sqlite-jdbc:3.46.1.3")))
    variables = os.environ | {"PYTHONPATH": str(packages), "SPARK_LOCAL_IP": "127.0.0.1"}
    command = [sys.executable, "-c", SESSION, jars, tmp_path / "lake"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=variables, cwd=tmp_path, **pipes) as process:

        def sql(statement):
            print(json.dumps(statement), file=process.stdin, flush=True)
            answer = next(line for line in process.stdout if line.startswith("ROWS "))
            return [tuple(row) for row in json.loads(answer[5:])]

        yield sql


@pytest.mark.proof
@pytest.mark.timeout(1200)
def test_spark_reads_the_tables_before_and_after_it_compacts_them(tmp_path, database, spark):
    source = {**database.source, "tables": "public.*"}
    written = {"name": "shop", "source": source, "sink": Lake(tmp_path / "lake").sink}
    spec = parse_spec(json.dumps(written), folder=tmp_path)

    def change(statements, where="true"):
        database.execute(statements.encode())
        run_pipeline(spec, until_caught_up=True)
        query = (
            f"SELECT id, n, md5(body), CAST(total AS {{}}) FROM public.t WHERE {where} ORDER BY 1"
        )
        assert spark(query.format("string")) == database.execute(query.format("text"))

    change(f"""
        CREATE TABLE t (id int PRIMARY KEY, n int, body text, total numeric(9, 2), day date);
        INSERT INTO t SELECT n, n, n || '{LONG}', n / 7.0, 'infinity'
        FROM generate_series(1, 300) n;
    """)
    change("UPDATE t SET n = -n WHERE id % 3 = 0; DELETE FROM t WHERE id % 7 = 0", "n < 0")
    change("UPDATE t SET id = id + 1000 WHERE id % 5 = 0", "total > 20")
    change(
        "ALTER TABLE t RENAME n TO old; ALTER TABLE t ADD n bigint;"
        " UPDATE t SET n = 2^40 WHERE id = 1"
    )
    options = "options => map('rewrite-all', 'true')"
    assert spark(f"CALL system.rewrite_data_files(table => 'public.t', {options})")[0][0] > 1
    change("UPDATE t SET n = 1 WHERE id % 2 = 0; DELETE FROM t WHERE id % 11 = 0")

    spark("DELETE FROM public.t WHERE id = 1")
    (report,) = verify_tables(spec, repairs=True)
    assert (report.missing, report.extra, report.different) == (1, 0, 0)
    change("UPDATE t SET n = 2 WHERE id = 2")
    change("TRUNCATE t; INSERT INTO t VALUES (1)")
