"""A database of its own for each test."""

import itertools
import time
from contextlib import contextmanager
from dataclasses import dataclass

import psycopg

from rowtailor.demo.postgres import Postgres
from rowtailor.programs import install

_numbers = itertools.count(1)


def newest_bin_dir():
    return install("postgres-with-extensions", ["postgresql 18.*", "postgis", "pgvector"]) / "bin"


@dataclass
class Database:
    server: Postgres
    name: str

    @property
    def source(self):
        """The spec's `source`, less its tables."""
        return {
            "type": "postgres",
            "host": self.server.host,
            "port": self.server.port,
            "database": self.name,
            "user": self.server.user,
            "password": self.server.password,
        }

    def connect(self, **options):
        """A superuser's connection with autocommit, unless `options` say otherwise."""
        return self.server.connect(self.name, **options)

    def execute(self, sql, params=None):
        """Run SQL on a connection of its own, and return its rows if it has any."""
        with self.connect() as connection:
            cursor = connection.execute(sql, params)
            return cursor.fetchall() if cursor.description else None


@contextmanager
def fresh_database(server):
    name = f"test_{next(_numbers)}"
    with server.connect() as admin:
        admin.execute(f"CREATE DATABASE {name}")
    try:
        yield Database(server, name)
    finally:
        if not server.is_running:
            server.start()
        with server.connect() as admin:
            _drop(admin, name)


def _drop(admin, name):
    """Drop a database, and its slots with it: their names are shared by the whole server."""
    admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    while True:
        admin.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name]
        )
        try:
            admin.execute(f"DROP DATABASE {name}")
            return
        except psycopg.errors.ObjectInUse:
            time.sleep(0.05)
