"""A throwaway MySQL server on loopback. Import the fixtures `mysql` and `mysql_database`."""

import getpass
import itertools
import secrets
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pymysql
import pytest
from pymysql.constants import CLIENT

from rowtailor.demo.postgres import HOST, free_port
from rowtailor.programs import install

_START_TIMEOUT_S = 180
_SETTINGS = {
    "bind-address": HOST,
    "mysqlx": "OFF",
    "skip-name-resolve": "ON",
    "default-time-zone": "+00:00",
    "performance-schema": "OFF",
    "innodb-buffer-pool-size": "128M",
    # Written at each commit and never synced: enough to outlive a kill of the server.
    "innodb-flush-log-at-trx-commit": 2,
    "innodb-doublewrite": "OFF",
    "sync-binlog": 0,
}
_numbers = itertools.count(1)


@dataclass
class MySql:
    """`user` may do anything. `settings` are read at each start."""

    bin_dir: Path
    directory: Path
    settings: dict
    host: str = HOST
    port: int = field(default_factory=free_port)
    user: str = "tester"
    password: str = field(default_factory=lambda: "pw" + secrets.token_hex(12), repr=False)
    _process: subprocess.Popen | None = None

    @property
    def data(self):
        """Holds the certificates that the server makes for itself too, such as `ca.pem`."""
        return self.directory / "data"

    @property
    def is_running(self):
        return self._process is not None and self._process.poll() is None

    def connect(self, database=None, **options):
        """A connection with autocommit that takes several statements at once."""
        login = {"host": self.host, "port": self.port, "user": self.user, "password": self.password}
        usual = {"autocommit": True, "client_flag": CLIENT.MULTI_STATEMENTS}
        return pymysql.connect(database=database, **login | usual | options)

    def execute(self, sql, params=None, database=None):
        """Run SQL on a connection of its own, and return the rows of its last statement."""
        with self.connect(database) as connection, connection.cursor() as cursor:
            cursor.execute(sql, params)
            rows = cursor.fetchall()
            while cursor.nextset():
                rows = cursor.fetchall()
            return list(rows)

    def initialize(self):
        setup = self.directory / "setup.sql"
        setup.write_text(
            f"CREATE USER {self.user} IDENTIFIED BY '{self.password}';\n"
            f"GRANT ALL ON *.* TO {self.user} WITH GRANT OPTION;\n"
        )
        self._spawn("--initialize", f"--init-file={setup}")
        assert self._process.wait() == 0, self._log.read_text()

    def start(self):
        """Return once the server takes connections."""
        self._spawn(*(f"--{name}={value}" for name, value in self.settings.items()))
        deadline = time.monotonic() + _START_TIMEOUT_S
        while self.is_running and time.monotonic() < deadline:
            try:
                return self.connect().close()
            except pymysql.OperationalError:
                time.sleep(0.1)
        raise AssertionError(f"MySQL did not start:\n{self._log.read_text()}")

    def stop(self, mode="fast"):
        """`immediate` is a kill."""
        if self.is_running:
            self._process.kill() if mode == "immediate" else self._process.terminate()
            self._process.wait()

    def restart(self, mode="fast"):
        self.stop(mode)
        self.start()

    @property
    def _log(self):
        return self.directory / "server.log"

    def _spawn(self, *arguments):
        places = [f"--datadir={self.data}", f"--socket={self.directory / 'socket'}"]
        identity = [f"--user={getpass.getuser()}", f"--port={self.port}"]
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [self.bin_dir / "mysqld", "--no-defaults", *places, *identity, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )


@dataclass
class MySqlDatabase:
    server: MySql
    name: str

    @property
    def source(self):
        """The spec's `source`, less its tables."""
        server = self.server
        login = {"user": server.user, "password": server.password, "database": self.name}
        return {"type": "mysql", "host": server.host, "port": server.port, **login}

    @property
    def url(self):
        server = self.server
        return f"mysql://{server.user}:{server.password}@{server.host}:{server.port}/{self.name}"

    def connect(self, **options):
        return self.server.connect(self.name, **options)

    def execute(self, sql, params=None):
        return self.server.execute(sql, params, self.name)


@contextmanager
def throwaway_mysql(settings=None):
    bin_dir = install("mysql", ["mysql-server 9.*"]) / "bin"
    with tempfile.TemporaryDirectory(prefix="rowtailor-mysql-") as folder:
        server = MySql(bin_dir, Path(folder), _SETTINGS | (settings or {}))
        try:
            server.initialize()
            server.start()
            yield server
        finally:
            server.stop("immediate")


@contextmanager
def fresh_mysql_database(server):
    name = f"test_{next(_numbers)}"
    server.execute(f"CREATE DATABASE {name}")
    try:
        yield MySqlDatabase(server, name)
    finally:
        if not server.is_running:
            server.start()
        server.execute(f"DROP DATABASE IF EXISTS {name}")


@pytest.fixture(scope="session")
def mysql(shared_mysql):
    return shared_mysql


@pytest.fixture
def mysql_database(mysql):
    with fresh_mysql_database(mysql) as database:
        yield database
