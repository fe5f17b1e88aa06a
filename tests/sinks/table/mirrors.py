"""A mirror in each database, as a test reads it and gets in its way."""

import resource
import signal
import sqlite3
from contextlib import closing, contextmanager

import duckdb

from rowtailor.diagnostics import Outage
from rowtailor.testing.contract import Target


class Mirror(Target):
    failure = Outage
    dialect: str

    def connect(self):
        raise NotImplementedError

    def quote(self, name):
        return '"' + name.replace('"', '""') + '"'

    def query(self, sql):
        """Run one statement, and give its rows as dicts."""
        with closing(self.connect()) as connection:
            cursor = connection.cursor()
            cursor.execute(sql)
            names = [column[0] for column in cursor.description or ()]
            return (
                [dict(zip(names, row, strict=True)) for row in cursor.fetchall()] if names else []
            )

    def rows(self, table):
        return self.query(f"SELECT * FROM {self.quote(table.name)}")

    def tuples(self, name="items"):
        """A table's rows, in the order of its first column."""
        rows = self.query(f"SELECT * FROM {self.quote(name)} ORDER BY 1")
        return [tuple(row.values()) for row in rows]


class FileMirror(Mirror):
    def __init__(self, path):
        self.path = path
        self.sink = {"type": "table", "url": f"{self.dialect}:///{path}"}

    @contextmanager
    def away(self):
        """No file can grow, as on a full disk."""
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            signal.signal(signal.SIGXFSZ, handler)


class SqliteMirror(FileMirror):
    dialect = "sqlite"

    def connect(self):
        return sqlite3.connect(self.path, isolation_level=None)


class DuckDbMirror(FileMirror):
    dialect = "duckdb"

    def connect(self):
        return duckdb.connect(self.path)


class ServerMirror(Mirror):
    def __init__(self, database):
        self.database, server = database, database.server
        url = f"{self.dialect}://{server.user}@{server.host}:{server.port}/{database.name}"
        self.sink = {"type": "table", "url": url, "password": server.password}

    def connect(self):
        return self.database.connect()

    @contextmanager
    def away(self):
        self.database.server.stop("immediate")
        try:
            yield
        finally:
            self.database.server.start()


class PostgresMirror(ServerMirror):
    dialect = "postgresql"


class MySqlMirror(ServerMirror):
    dialect = "mysql"

    def quote(self, name):
        return "`" + name.replace("`", "``") + "`"
