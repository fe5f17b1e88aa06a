"""A value that is planted in a hidden column is found nowhere, whatever is done in between."""

import itertools
import random
import re
from contextlib import suppress
from dataclasses import dataclass

import pytest

from rowtailor.diagnostics import RowtailorError
from rowtailor.runtime.dead_letters.commands import replay_dead_letters
from rowtailor.spec.load import load_spec
from tests.hiding.search import SECRET, files_with_secret, run
from tests.support.pipeline import ROW

MAIN_SINKS = ["file", "sqlite"]
OTHER_SINKS = ["stdout", "python", "http", "duckdb", "postgresql", "mysql", "redis", "kafka"]
NAMES = ["ssn", "tax_id", "note", "memo", "code", "Code", "tmp"]
LAST_ID = 1_987_654_322
"""Too long to turn up in a sink by chance, so it shows that the last row arrived."""
FAILS = {"type": "AddFields", "fields": [{"path": ["x"], "value": "{{ 1 // (record.id % 3) }}"}]}


@dataclass
class Column:
    name: str
    is_secret: bool = False


class Team:
    """Migrates one table, edits the spec with or without care, and runs it now and then."""

    def __init__(self, seed, pipeline, database, sink):
        self.random, self.pipeline, self.database = random.Random(seed), pipeline, database
        self.sink = sink
        self.table, self.columns = "public.t", [Column("note"), Column("ssn", True), Column("memo")]
        self.ids, self.hidden, self.is_failing = itertools.count(1), [], True
        database.execute("CREATE SCHEMA old")
        database.execute("CREATE TABLE t (id int PRIMARY KEY, note text, ssn text, memo text)")
        self.write()
        self.mend()

    def alter(self, change):
        self.database.execute(f"ALTER TABLE {self.table} {change}")

    def free_name(self):
        taken = {column.name.lower() for column in self.columns}
        names = [name for name in NAMES if name.lower() not in taken]
        return self.random.choice(names or [f"c{next(self.ids)}"])

    def write(self, number=None):
        number = number or next(self.ids)
        cells = "".join(f", '{SECRET if c.is_secret else 'open'}'" for c in self.columns)
        self.database.execute(f"INSERT INTO {self.table} VALUES ({number}{cells})")
        if self.random.random() < 0.3:
            self.database.execute(f"UPDATE {self.table} SET id = -id WHERE id = {number}")
        return number

    def rename(self, column=None, name=None):
        column = column or self.random.choice(self.columns)
        old, column.name = column.name, name or self.free_name()
        self.alter(f'RENAME "{old}" TO "{column.name}"')

    def swap(self):
        first, second = self.random.sample(self.columns, 2)
        names = first.name, second.name
        self.rename(first, "swapping")
        self.rename(second, names[0])
        self.rename(first, names[1])

    def add(self):
        self.columns.append(Column(self.free_name()))
        self.alter(f'ADD "{self.columns[-1].name}" text')

    def drop(self):
        if len(self.columns) > 2:
            self.alter(f'DROP "{self.columns.pop(self.random.randrange(len(self.columns))).name}"')

    def rename_table(self):
        name = self.random.choice([each for each in "tuv" if not self.table.endswith(each)])
        self.alter(f"RENAME TO {name}")
        self.table = self.table[:-1] + name

    def move_table(self):
        if self.sink["type"] == "table":
            return  # A mirror stops where two schemas have a table of one name.
        schema = "old" if self.table.startswith("public") else "public"
        self.alter(f"SET SCHEMA {schema}")
        self.table = f"{schema}.{self.table[-1]}"

    def change_identity(self):
        self.alter(f"REPLICA IDENTITY {self.random.choice(['FULL', 'DEFAULT'])}")

    def mend(self):
        """Hide today's secret columns by today's names, and no others."""
        table = self.random.choice([self.table, self.table, "*.*"])
        self.hidden = [f"{table}.{column.name}" for column in self.columns if column.is_secret]
        self.save()

    def mistype(self):
        self.hidden = [self.random.choice([name + "x", name.upper()]) for name in self.hidden]
        self.save()

    def save(self):
        method = self.random.choice(["exclude", "redact", "hash"])
        hiding = {"mask": dict.fromkeys(self.hidden, method), "salt": "pepper"}
        self.pipeline.write(
            "*.*",
            name=self.database.name,  # Kafka's topics outlast a test, and take this name.
            columns={"exclude": self.hidden} if method == "exclude" else hiding,
            transforms=[ROW, FAILS] if self.is_failing else [ROW],
            on_drift=self.random.choice(["stop", "warn"]),
            on_error="dead_letter",
            sink=self.sink,
        )

    def run(self):
        return run(self.pipeline)

    def replay(self):
        self.is_failing = not self.is_failing
        self.save()
        with suppress(RowtailorError):
            replay_dead_letters(load_spec(self.pipeline.file), None, None)

    def follow_advice(self):
        """Hide what each stop names, until the run goes on."""
        self.is_failing = False
        self.mend()
        for _ in range(20):
            if (said := self.run()) is None:
                return
            if self.pipeline.engine["engine"] == "debezium" and "Debezium" in said:
                # It cannot read a table whose columns changed while it had another name.
                self.pipeline.engine = {"engine": "native"}
                self.save()
                continue
            named = re.findall(r"(?:Hide|Write) (\w+\.\w+\.\w+)", said)
            assert named, said
            self.hidden += named
            self.save()
        raise AssertionError(said)

    def act(self):
        migrations = [self.rename, self.rename, self.swap, self.add, self.drop]
        rare = [self.rename_table, self.move_table, self.change_identity, self.mistype, self.replay]
        self.random.choice([*migrations, *rare, *[self.write] * 4, *[self.mend, self.run] * 2])()


@pytest.fixture
def sink(request):
    return request.getfixturevalue(f"{request.param}_sink")


def cases(seeds, sinks, *more, marks=()):
    return [pytest.param(seed, sinks[seed % len(sinks)], *more, marks=marks) for seed in seeds]


def work_with_a_team(seed, pipeline, database, sink, caplog):
    def look():
        assert files_with_secret(pipeline.folder) == []
        assert SECRET not in sink.text
        assert SECRET not in caplog.text

    caplog.set_level("DEBUG", "rowtailor")
    team = Team(seed, pipeline, database, sink.options)
    assert team.run() is None
    for _ in range(25):
        team.act()
        look()
    team.write(LAST_ID)
    team.follow_advice()
    team.replay()
    look()
    assert str(LAST_ID) in sink.text


@pytest.mark.parametrize(
    ("seed", "sink"),
    cases(range(8), MAIN_SINKS) + cases(range(200, 208), OTHER_SINKS, marks=pytest.mark.extended),
    indirect=["sink"],
)
def test_a_planted_value_is_found_nowhere(seed, pipeline, database, sink, caplog):
    work_with_a_team(seed, pipeline, database, sink, caplog)


@pytest.mark.proof
@pytest.mark.parametrize(
    ("seed", "sink", "engine"),
    cases(range(8, 200), MAIN_SINKS, "native")
    + cases(range(208, 288), OTHER_SINKS, "native")
    + cases(range(20), MAIN_SINKS, "debezium"),
    indirect=["sink"],
)
def test_a_planted_value_is_found_nowhere_with_many_seeds(seed, pipeline, database, sink, caplog):
    work_with_a_team(seed, pipeline, database, sink, caplog)
