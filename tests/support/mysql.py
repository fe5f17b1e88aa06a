"""A throwaway MySQL or MariaDB on loopback. Import the fixtures `mysql` and `mysql_database`."""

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
from tests.support.debian import ensure_program

_START_TIMEOUT_S = 180
_SETTINGS = {
    "bind-address": HOST,
    "loose-mysqlx": "OFF",
    "skip-name-resolve": "ON",
    "default-time-zone": "+00:00",
    "performance-schema": "OFF",
    "innodb-buffer-pool-size": "128M",
    # Written at each commit and never synced: enough to outlive a kill of the server.
    "innodb-flush-log-at-trx-commit": 2,
    "innodb-doublewrite": "OFF",
    "sync-binlog": 0,
}
_MARIADB_SETTINGS = {
    "log-bin": "binlog",
    "binlog-format": "ROW",
    "log-slave-updates": "ON",
    "character-set-server": "utf8mb4",
    "max-allowed-packet": "64M",
}
_numbers = itertools.count(1)


@dataclass
class MySql:
    """`user` may do anything. `settings` are read at each start."""

    program: Path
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
    def is_mariadb(self):
        return self.program.name == "mariadbd"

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
            "FLUSH PRIVILEGES;\n"
            * self.is_mariadb
            + f"CREATE USER {self.user} IDENTIFIED BY '{self.password}';\n"
            f"GRANT ALL ON *.* TO {self.user} WITH GRANT OPTION;\n"
        )
        if self.is_mariadb:
            options = [f"--datadir={self.data}", f"--extra-file={setup}", "--skip-test-db"]
            command = ["mariadb-install-db", "--no-defaults", *options]
            subprocess.run(command, check=True, capture_output=True)
        else:
            self._spawn("--initialize", f"--init-file={setup}", "--skip-log-bin")
            assert self._process.wait() == 0, self._log.read_text()

    def follow(self, primary):
        """Replicate all that the primary's log has. Both need GTIDs."""
        settings = {"HOST": HOST, "PORT": primary.port, "CONNECT_RETRY": 1}
        settings |= {"USER": primary.user, "PASSWORD": primary.password}
        if self.is_mariadb:
            sql, prefix = "MASTER TO MASTER_USE_GTID = current_pos", "MASTER"
        else:
            sql, prefix = "REPLICATION SOURCE TO SOURCE_AUTO_POSITION = 1, SOURCE_SSL = 1", "SOURCE"
        listed = ", ".join(f"{prefix}_{name} = {value!r}" for name, value in settings.items())
        self.execute(f"CHANGE {sql}, {listed}; START REPLICA")

    def catch_up_with(self, primary):
        executed, wait = "@@gtid_executed", "WAIT_FOR_EXECUTED_GTID_SET"
        if self.is_mariadb:
            executed, wait = "@@gtid_binlog_pos", "MASTER_GTID_WAIT"
        (gtids,) = primary.execute(f"SELECT {executed}")
        assert self.execute(f"SELECT {wait}(%s, 120)", gtids) == [(0,)], self._log.read_text()

    def take_over_from(self, primary):
        """Kill the primary, stop following it, and take its port as a moved address would."""
        primary.stop("immediate")
        self.execute("STOP REPLICA; RESET REPLICA ALL")
        self.stop()
        self.port, primary.port = primary.port, self.port
        self.start()

    def reset_log(self):
        has_old_name = self.is_mariadb or self.execute("SELECT @@version LIKE '8.0.%'")[0][0]
        self.execute("RESET MASTER" if has_old_name else "RESET BINARY LOGS AND GTIDS")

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
                [self.program, "--no-defaults", *places, *identity, *arguments],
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
def throwaway_mysql(settings=None, version="9"):
    """The versions are MySQL's, and `mariadb`. Of MySQL's, only 9 has GTIDs by default."""
    if version == "mariadb":
        ensure_program("mariadb-install-db", package="mariadb-server-core")
        ensure_program("my_print_defaults", package="mariadb-client-core")
        program, settings = Path("/usr/sbin/mariadbd"), _MARIADB_SETTINGS | (settings or {})
    else:
        name = "mysql" if version == "9" else f"mysql-{version}"
        program = install(name, [f"mysql-server {version}.*"]) / "bin" / "mysqld"
    with tempfile.TemporaryDirectory(prefix="rowtailor-mysql-") as folder:
        server = MySql(program, Path(folder), _SETTINGS | (settings or {}))
        try:
            server.initialize()
            server.start()
            yield server
        finally:
            server.stop("immediate")


@contextmanager
def primary_and_replica(version="9"):
    gtids = {} if version == "mariadb" else {"gtid-mode": "ON", "enforce-gtid-consistency": "ON"}
    with (
        throwaway_mysql(gtids | {"server-id": 1}, version) as primary,
        throwaway_mysql(gtids | {"server-id": 2}, version) as replica,
    ):
        sql = f"SET sql_log_bin = 0; ALTER USER tester IDENTIFIED BY '{primary.password}'"
        replica.execute(sql)
        replica.password = primary.password
        replica.follow(primary)
        yield primary, replica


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
