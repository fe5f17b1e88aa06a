"""Databases as SQL text, and back."""

import re
import sqlite3
import subprocess
from contextlib import closing

from tests.support.console import url_of


def dump_sqlite(path):
    def to_text(blob):
        return f"CAST({_to_literal(bytes.fromhex(blob[1]).decode())} AS BLOB)"

    with closing(sqlite3.connect(path)) as connection:
        ((version,),) = connection.execute("PRAGMA user_version")
        lines = [*connection.iterdump(), f"PRAGMA user_version = {version};"]
    return re.sub(r"\bX'([0-9A-F]+)'", to_text, "\n".join(lines) + "\n")


def restore_sqlite(path, sql):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(sql)


def dump_mirror(mirror):
    if mirror.dialect == "sqlite":
        return dump_sqlite(mirror.path)
    if mirror.dialect == "postgresql":
        program = mirror.database.server.bin_dir / "pg_dump"
        command = [program, "--inserts", "--no-owner", url_of(mirror.database)]
        lines = subprocess.check_output(command, text=True).splitlines(keepends=True)
        is_noise = re.compile(r"--|\\|SET |SELECT pg_catalog.set_config|\n").match
        return "".join(line for line in lines if not is_noise(line))
    statements = []
    for name, definition in _definitions(mirror):
        rows = (", ".join(map(_to_literal, row)) for row in mirror.tuples(name))
        statements += [definition.rstrip(";"), *(f"INSERT INTO {name} VALUES ({r})" for r in rows)]
    return "".join(f"{statement};\n" for statement in statements)


def restore_mirror(mirror, sql):
    if mirror.dialect == "sqlite":
        restore_sqlite(mirror.path, sql)
    elif mirror.dialect == "duckdb":
        with mirror.connect() as connection:
            connection.execute(sql)
    else:
        mirror.database.execute(sql)


def _definitions(mirror):
    if mirror.dialect == "duckdb":
        return [row.values() for row in mirror.query("SELECT table_name, sql FROM duckdb_tables()")]
    execute = mirror.database.execute
    return [execute(f"SHOW CREATE TABLE {name}")[0] for (name,) in execute("SHOW TABLES")]


def _to_literal(cell):
    text = cell.decode() if isinstance(cell, bytes) else str(cell)
    return "NULL" if cell is None else "'" + text.replace("'", "''") + "'"
