"""The storm with one more sink beside the mirror, which is read back without Rowtailor."""

from collections import Counter
from contextlib import closing, contextmanager

import duckdb
from pyiceberg.catalog.sql import SqlCatalog

from tests.chaos.storm import Storm
from tests.chaos.workload import FILTERED, TABLES
from tests.support.opensearch import throwaway_opensearch

_FLUSH = {"every": "1s"}


def _compared(table):
    return {"visits": ("n", "body"), '"order lines"': ("id", "n")}.get(table, ("id", "n", "body"))


class Iceberg:
    tables = TABLES

    def __init__(self, folder):
        self._folder = folder / "lake"
        self.options = {"type": "iceberg", "path": str(self._folder), "flush": _FLUSH}

    def rows(self, name, columns):
        with closing(SqlCatalog("default", uri=f"sqlite:///{self._folder}/catalog.db")) as catalog:
            scan = catalog.load_table(("public", name)).scan(selected_fields=columns)
            return scan.to_arrow().to_pylist()


class Parquet:
    # A log does not show where a snapshot starts over, so rows without a key cannot be counted.
    tables = tuple(each for each in TABLES if each != "visits")

    def __init__(self, folder):
        self._folder = folder / "lake"
        self.options = {"type": "parquet", "path": str(self._folder), "flush": _FLUSH}

    def _changes(self, name, columns):
        files = f"read_parquet('{self._folder}/public.{name}/*.parquet', union_by_name = true)"
        query = f"SELECT _op, _unavailable, {', '.join(columns)} FROM {files} ORDER BY _sequence"
        return duckdb.sql(query).fetchall()

    def rows(self, name, columns):
        beats = [beat for op, _, beat in self._changes("pulse", ["beat"]) if op == "u"]
        assert beats == list(range(beats[0], beats[-1] + 1)), "A change is lost or repeated."
        rows, deleted = {}, {}
        for op, unavailable, *values in self._changes(name, columns):
            row = dict(zip(columns, values, strict=True))
            if op == "t":
                rows.clear()
            elif op == "d":
                deleted = rows.pop(row["id"], {})
            else:  # An insert that lacks a value is a key change, and follows its delete.
                old = deleted if op == "c" else rows.get(row["id"], {})
                rows[row["id"]] = row | {each: old.get(each) for each in unavailable or ()}
        return rows.values()


class OpenSearch:
    tables = Parquet.tables

    def __init__(self, client):
        self._client = client
        tables = ["public." + each.strip('"') for each in self.tables]
        self.options = {"type": "opensearch", "url": str(client.base_url), "tables": tables}

    def rows(self, name, columns):
        index, page = f"/*{name.split()[-1]}", {"size": 5000, "_source": columns, "sort": "id"}
        self._client.post(f"{index}/_refresh")
        while hits := self._client.post(f"{index}/_search", json=page).json()["hits"]["hits"]:
            yield from (hit["_source"] for hit in hits)
            page["search_after"] = hits[-1]["sort"]


@contextmanager
def sink_named(name, folder):
    if name == "opensearch":
        with throwaway_opensearch() as client:
            yield OpenSearch(client)
    else:
        yield {"iceberg": Iceberg, "parquet": Parquet}[name](folder)


class SinkStorm(Storm):
    # A failover that loses changes stops a pipeline with such a sink, and rightly.
    weights = (("pipeline", 8), ("source", 3), ("sink", 2), ("mirror", 1))

    def __init__(self, *arguments, other):
        self._other = other
        super().__init__(*arguments)

    def to_spec(self, seed, engine):
        spec = super().to_spec(seed, engine)
        spec["sinks"] = {"mirror": spec.pop("sink"), "other": self._other.options}
        return spec

    def compare(self):
        count = super().compare()
        for table in self._other.tables:
            columns, where = _compared(table), "state = 'open'" if table in FILTERED else "true"
            with self._servers["source"].connect() as connection:
                query = f"SELECT {', '.join(columns)} FROM {table} WHERE {where}"
                wanted = Counter(connection.execute(query).fetchall())
            rows = self._other.rows(table.strip('"'), columns)
            found = Counter(tuple(map(row.get, columns)) for row in rows)
            missing, extra = (
                [row[:2] for row in each] for each in (wanted - found, found - wanted)
            )
            assert wanted == found, f"The sink's {table} lacks {missing[:5]}, and has {extra[:5]}."
        return count
