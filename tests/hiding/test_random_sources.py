"""The planted value is found nowhere and all others arrive: MySQL, MongoDB, files and Kafka."""

import itertools
import json
import random
import re
from contextlib import closing
from types import SimpleNamespace
from uuid import uuid4

import pytest

from tests.hiding.search import SECRET, files_with_secret, run, save
from tests.hiding.test_random_migrations import LAST_ID, NAMES, Column
from tests.support.mongodb import mongodb, mongodb_database  # noqa: F401
from tests.support.mysql import mysql, mysql_database  # noqa: F401
from tests.support.pipeline import ROW, Pipeline
from tests.support.saved import TEXT, Table


class Team:
    """Migrates a table whose columns have no ids, and hides or lists what each stop names."""

    schema, can_reorder = "public", True
    skips_versions = False
    """Whether a snapshot or a look-up may bring a later version of a row in place of an earlier."""

    def __init__(self, seed, pipeline):
        self.random, self.pipeline = random.Random(seed), pipeline
        self.table, self.columns = "t", [Column("note"), Column("ssn", True), Column("memo")]
        self.numbers, self.hidden = itertools.count(1), [f"{self.schema}.t.ssn"]
        self.listed, self.secret_names, self.written = [], {"ssn"}, []
        self.name = f"shop{uuid4().hex[:8]}"

    def free_name(self):
        """Events alone cannot tell a name that comes back from the column that had it before."""
        return f"c{next(self.numbers)}"

    def row(self, number):
        serial = len(self.written)
        row = {
            column.name: f"{SECRET if column.is_secret else 'open'}-{serial}-{place}"
            for place, column in enumerate(self.columns)
        }
        self.written += row.items()
        return row

    def place(self):
        return self.random.randint(0, len(self.columns)) if self.can_reorder else len(self.columns)

    def rename(self, column=None, name=None):
        column = column or self.random.choice(self.columns)
        old, column.name = column.name, name or self.free_name()
        if column.is_secret:
            self.secret_names.add(column.name)
            # A column that is listed by name is shown, whatever it holds.
            self.listed = [each for each in self.listed if not each.endswith(f".{column.name}")]
        self.on_rename(old, column.name)

    def swap(self):
        first, second = self.random.sample(self.columns, 2)
        names = first.name, second.name
        self.rename(first, "swapping")
        self.rename(second, names[0])
        self.rename(first, names[1])

    def add(self, name=None, place=None):
        place = self.place() if place is None else place
        self.columns.insert(place, Column(name or self.free_name()))
        self.on_place("ADD", place)

    def drop(self):
        if len(self.columns) > 2:
            self.on_drop(self.columns.pop(self.random.randrange(len(self.columns))).name)

    def move(self):
        if self.can_reorder:
            column = self.columns.pop(self.random.randrange(len(self.columns)))
            self.columns.insert(place := self.place(), column)
            self.on_place("MODIFY", place)

    def take_over(self):
        """A column is dropped, and its neighbour takes its name."""
        if len(self.columns) > 2 and self.can_reorder:
            place = self.random.randrange(1, len(self.columns))
            self.on_drop(name := self.columns.pop(place).name)
            self.rename(self.columns[place - 1], name)

    def replace(self):
        """A column moves away, and a new one takes its name and, if it can, its place."""
        place = self.random.randrange(len(self.columns))
        column, name = self.columns[place], self.columns[place].name
        self.rename(column)
        if self.can_reorder:
            self.columns.append(self.columns.pop(place))
            self.on_place("MODIFY", len(self.columns) - 1)
        self.add(name, place if self.can_reorder else None)

    def rename_table(self):
        old, self.table = self.table, f"t{next(self.numbers)}"
        self.on_rename_table(old)

    def on_rename(self, old, new): ...
    def on_place(self, verb, place): ...
    def on_drop(self, name): ...
    def on_rename_table(self, old): ...

    def run(self):
        method = self.random.choice(["exclude", "redact", "hash"])
        hiding = {"mask": dict.fromkeys(self.hidden, method), "salt": "pepper"}
        columns = {"exclude": self.hidden} if method == "exclude" else hiding
        columns["include"] = self.listed
        spec = {"name": self.name, "source": self.source, "columns": columns, "transforms": [ROW]}
        sink = {"type": "file", "path": self.pipeline.output.name}
        self.pipeline.file.write_text(json.dumps(spec | {"on_drift": "warn", "sink": sink}))
        return run(self.pipeline)

    def follow_advice(self):
        for _ in range(30):
            if (said := self.run()) is None:
                return
            named = re.findall(r"Hide (\S+) too", said)
            gone = [".".join(each) for each in re.findall(r'(\S+) has no column "(\w+)"', said)]
            assert named or gone, said
            self.hidden = [each for each in self.hidden if each not in gone]
            self.listed = [each for each in self.listed if each not in gone]
            for each in named:
                table, _, name = each.rpartition(".")
                if name in self.secret_names:
                    self.hidden.append(each)
                else:
                    self.listed += [f"{table}.*", each]
        raise AssertionError(said)

    def migrate(self):
        migrations = [self.rename, self.swap, self.add, self.drop, self.replace, self.replace]
        self.random.choice([*migrations, self.move, self.move, self.take_over, self.rename_table])()


class MySqlTeam(Team):
    def __init__(self, seed, pipeline, database):
        self.schema, self.database = database.name, database
        super().__init__(seed, pipeline)
        self.source = database.source | {"tables": "*"}
        database.execute("CREATE TABLE t (id int PRIMARY KEY, note text, ssn text, memo text)")

    def write(self, number):
        cells = "', '".join(self.row(number).values())
        self.database.execute(f"REPLACE INTO {self.table} VALUES ({number}, '{cells}')")

    def free_name(self):
        taken = {column.name.lower() for column in self.columns}
        names = [name for name in NAMES if name.lower() not in taken and name.islower()]
        return self.random.choice(names or [f"c{next(self.numbers)}"])

    def alter(self, change):
        self.database.execute(f"ALTER TABLE {self.table} {change}")

    def on_rename(self, old, new):
        forms = [f"RENAME COLUMN {old} TO `{new}`", f"CHANGE `{old.upper()}` {new} text"]
        self.alter(self.random.choice(forms))

    def on_place(self, verb, place):
        after = self.columns[place - 1].name if place else "id"
        self.alter(f"{verb} {self.columns[place].name} text AFTER {after}")

    def on_drop(self, name):
        self.alter(f"DROP {name}")

    def on_rename_table(self, old):
        self.database.execute(f"RENAME TABLE {old} TO {self.table}")
        self.skips_versions = True


class MongoDbTeam(Team):
    def __init__(self, seed, pipeline, database):
        self.schema, self.db = database.name, database.db
        super().__init__(seed, pipeline)
        self.source = database.source | {"tables": "*"}
        self.has_images, self.may_replace = seed % 2 == 0, True
        self.skips_versions = not self.has_images
        self.db.create_collection("t", changeStreamPreAndPostImages={"enabled": self.has_images})

    def swap(self):
        """Only `$rename` with post-images shows a move to a name that documents have had."""
        if self.has_images:
            self.may_replace = False
            super().swap()
            self.may_replace = True

    def take_over(self):
        if self.has_images:
            self.may_replace = False
            super().take_over()
            self.may_replace = True

    def write(self, number):
        change = {"$set": self.row(number), "$inc": {"version": 1}}
        self.db[self.table].update_one({"_id": number}, change, upsert=True)

    def on_rename(self, old, new):
        collection = self.db[self.table]
        if not self.may_replace or self.random.random() < 0.7:
            collection.update_many({}, {"$rename": {old: new}})
        for document in collection.find({old: {"$exists": True}}):
            document[new] = document.pop(old)
            collection.replace_one({"_id": document["_id"]}, document)

    def on_drop(self, name):
        self.db[self.table].update_many({}, {"$unset": {name: ""}})

    def on_rename_table(self, old):
        self.skips_versions = True
        if self.random.random() < 0.5:
            self.db[old].rename(self.table)
        else:
            # A copy is known by its fields, so runs must see them before and after it is made.
            self.follow_advice()
            self.db[old].aggregate([{"$out": self.table}])
            self.has_images = False
            self.follow_advice()


class FileTeam(Team):
    def __init__(self, seed, pipeline):
        super().__init__(seed, pipeline)
        self.can_reorder, self.has_schemas = seed % 2 == 0, seed % 4 < 2
        self.source = {"type": "file", "paths": "in.jsonl"}

    def write(self, number):
        connector = "mysql" if self.can_reorder else "postgresql"
        row = self.row(number)
        table = Table(has_schemas=self.has_schemas, connector=connector, **dict.fromkeys(row, TEXT))
        record = table.update(id=number, **row)
        record["value"].get("payload", record["value"])["source"]["table"] = self.table
        self.send(record | {"destination": f"{self.name}.public.{self.table}"})

    def send(self, record):
        save(self.pipeline.folder / "in.jsonl", record)


class KafkaTeam(FileTeam):
    def __init__(self, seed, pipeline, broker):
        super().__init__(seed, pipeline)
        self.broker = broker
        self.source = {"type": "kafka", "brokers": broker.address, "topics": f"{self.name}.*"}

    def send(self, record):
        if not self.broker.partitions(record["destination"]):
            self.broker.create(record["destination"])
        self.broker.send(record["destination"], [(record["key"], record["value"])])


def work(team, caplog):
    caplog.set_level("DEBUG", "rowtailor")
    team.write(1)
    assert team.run() is None
    for _ in range(6):
        team.migrate()
        team.write(team.random.randint(1, 2))
        team.random.choice([team.run, team.follow_advice, lambda: None])()
    team.write(LAST_ID)
    team.follow_advice()
    assert files_with_secret(team.pipeline.folder, "in.jsonl") == []
    assert SECRET not in caplog.text
    output = team.pipeline.output.read_text()
    assert str(LAST_ID) in output
    written = team.written[-len(team.columns) :] if team.skips_versions else team.written
    shown = [cell for name, cell in written if name not in team.secret_names]
    assert [cell for cell in shown if f'"{cell}"' not in output] == []


def seeds(quick, most):
    more = (pytest.param(seed, marks=pytest.mark.proof) for seed in range(quick, most))
    return pytest.mark.parametrize("seed", [*range(quick), *more])


@pytest.fixture
def pipeline(tmp_path):
    with closing(Pipeline(tmp_path, SimpleNamespace())) as pipeline:
        yield pipeline


@seeds(12, 400)
def test_files(seed, pipeline, caplog):
    work(FileTeam(seed, pipeline), caplog)


@seeds(4, 40)
def test_kafka(seed, pipeline, broker, caplog):
    work(KafkaTeam(seed, pipeline, broker), caplog)


@seeds(4, 40)
def test_mysql(seed, pipeline, mysql_database, caplog):  # noqa: F811
    work(MySqlTeam(seed, pipeline, mysql_database), caplog)


@seeds(4, 40)
def test_mongodb(seed, pipeline, mongodb_database, caplog):  # noqa: F811
    work(MongoDbTeam(seed, pipeline, mongodb_database), caplog)
