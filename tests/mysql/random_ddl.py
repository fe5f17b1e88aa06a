"""Migrations of a few MySQL tables, between writes. The server refuses those that do not fit."""

from contextlib import suppress

import pymysql

_TYPES = (
    *("int", "bigint", "smallint unsigned", "boolean", "varchar(3)", "varchar(20)", "text"),
    *("char(2)", "varchar(9) CHARSET latin1", "enum('1', '2', '7')", "set('1', '7')"),
)
_COLUMNS = ("a", "b", "c", "d", "e")
_TABLES = ("t", "u", "v")
_DEFINITION = "(id int PRIMARY KEY, a int, b varchar(20), c int NOT NULL DEFAULT 1)"

# `t` and `c` are a table and one of its columns. `other` and `any` are names that may be free.
FORMS = [
    *(
        f"ALTER TABLE {{t}} {clause}"
        for clause in (
            "ADD {any} {type}",
            "ADD {any} {type} NOT NULL FIRST",
            "ADD COLUMN {any} {type} DEFAULT '7' AFTER id",
            "ADD ({any} int DEFAULT 2)",
            "ADD {any} bigint AS (id + 1) STORED",
            "ADD {any} bigint AS (id * 2) VIRTUAL",
            "DROP {c}",
            "DROP COLUMN {c}, ADD {c} {type}",
            "MODIFY {c} {type}",
            "MODIFY {c} {type} NOT NULL AFTER id",
            "MODIFY id bigint",
            "CHANGE {c} {any} {type}",
            "RENAME COLUMN {c} TO {any}",
            "RENAME COLUMN a TO b, RENAME COLUMN b TO a",
            "ALTER {c} SET DEFAULT '2'",
            "ALTER {c} DROP DEFAULT",
            "DROP PRIMARY KEY",
            "ADD PRIMARY KEY (id)",
            "DROP PRIMARY KEY, ADD PRIMARY KEY (id, {c})",
            "ADD INDEX ({c})",
            "ADD UNIQUE (id)",
            "ADD CHECK (id > -99)",
            "CONVERT TO CHARACTER SET ascii",
            "CONVERT TO CHARACTER SET utf8mb4",
            "DEFAULT CHARSET latin1",
            "FORCE",
            "RENAME TO {other}",
            "PARTITION BY RANGE (id) (PARTITION p VALUES LESS THAN (9),"
            " PARTITION q VALUES LESS THAN (20), PARTITION r VALUES LESS THAN MAXVALUE)",
            "PARTITION BY HASH (id) PARTITIONS 2",
            "TRUNCATE PARTITION q",
            "DROP PARTITION p",
            "EXCHANGE PARTITION r WITH TABLE {other} WITHOUT VALIDATION",
            "REMOVE PARTITIONING",
        )
    ),
    "TRUNCATE {t}",
    "OPTIMIZE TABLE {t}",
    "RENAME TABLE {t} TO spare, {other} TO {t}, spare TO {other}",
    "DROP TABLE {t}; CREATE TABLE {t} " + _DEFINITION,
    "CREATE TABLE {other} LIKE {t}",
    "CREATE TABLE IF NOT EXISTS {other} " + _DEFINITION,
    "CREATE TABLE {other} AS SELECT * FROM {t}",
    "CREATE TABLE _{t}_new LIKE {t}; INSERT INTO _{t}_new (id) SELECT id FROM {t} WHERE id % 2;"
    " RENAME TABLE {t} TO _{t}_old, _{t}_new TO {t}; DROP TABLE _{t}_old",
]


class Application:
    def __init__(self, execute, random):
        self._execute, self._random = execute, random
        self.history = []
        for table in _TABLES[:2]:
            self._run(f"CREATE TABLE {table} {_DEFINITION}")
            rows = ", ".join(f"({n}, {n * 1000}, 'é{n}', {n % 3})" for n in range(20))
            self._run(f"INSERT INTO {table} VALUES {rows}")

    def _run(self, sql):
        """Without strict mode, the server converts the values that do not fit."""
        self._execute(f"SET sql_mode = ''; {sql}")
        self.history.append(sql)

    def tables(self):
        return [name for (name,) in self._execute("SHOW TABLES") if name in _TABLES]

    def _pick(self):
        table = self._random.choice(self.tables())
        found = self._execute(f"SHOW COLUMNS FROM {table}")
        return table, self._random.choice([name for name, *_ in found if name != "id"] or ["a"])

    def migrate(self, form):
        choose, (table, column) = self._random.choice, self._pick()
        others = {"other": choose(_TABLES), "any": choose(_COLUMNS), "type": choose(_TYPES)}
        self._run(form.format(t=table, c=column, **others))

    def write(self):
        for _ in range(3):
            (table, column), number = self._pick(), self._random.randrange(30)
            value = self._random.choice(("1", "7", "'é'", "NULL", "70000"))
            statements = (
                f"INSERT IGNORE INTO {table} (id, {column}) VALUES ({number}, {value})",
                f"UPDATE {table} SET {column} = {value} WHERE id % 5 = {number % 5}",
                f"UPDATE IGNORE {table} SET id = id + 1 WHERE id = {number}",
                f"DELETE FROM {table} WHERE id = {number}",
            )
            with suppress(pymysql.DatabaseError):
                self._run(self._random.choice(statements))
