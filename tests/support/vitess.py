"""A throwaway Vitess on loopback: vtcombo, built from its Go module, in front of a real MySQL."""

import json
import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import pymysql
from filelock import FileLock

from rowtailor.demo.postgres import HOST, free_port
from rowtailor.programs import cache_dir, server_identity
from tests.support.mysql import MySql, throwaway_mysql
from tests.support.pipeline import wait_until

_MODULE, _VERSION = "vitess.io/vitess", "v0.24.4"
KEYSPACE, SHARDS = "lab", ("-80", "80-")


def build_vtcombo():
    """It needs Go, and takes some ten minutes the first time. Optimising would take longer."""
    program = cache_dir() / "programs" / f"vitess-{_VERSION}" / "vtcombo"
    program.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{program.parent}.lock"):
        if not program.exists():
            download = ["go", "mod", "download", "-json", f"{_MODULE}@{_VERSION}"]
            module = json.loads(subprocess.check_output(download, cwd=program.parent))["Dir"]
            draft = program.with_suffix(".draft")
            options = ["-p", "1", "-gcflags=all=-N -l", "-o", draft]
            command = ["nice", "-n", "19", "go", "build", *options, "./go/cmd/vtcombo"]
            subprocess.run(command, cwd=module, env=os.environ | {"CGO_ENABLED": "0"}, check=True)
            draft.rename(program)
    return program


@dataclass
class Vitess:
    """One keyspace of two shards. A table's rows are spread by a hash of their `id`."""

    mysql: MySql
    folder: Path
    port: int = field(default_factory=free_port)
    sql_port: int = field(default_factory=free_port)
    _process: subprocess.Popen | None = None

    @property
    def source(self):
        """The spec's `source`, less its tables."""
        return {"type": "vitess", "host": HOST, "port": self.port, "database": KEYSPACE}

    def execute(self, sql, params=None, shard=None):
        target = f"{KEYSPACE}:{shard}" if shard else KEYSPACE
        login = {"host": HOST, "port": self.sql_port, "user": "tester", "autocommit": True}
        with pymysql.connect(database=target, **login) as connection, connection.cursor() as cursor:
            cursor.execute(sql, params)
            return list(cursor.fetchall())

    def start(self, tables):
        mysql, folder = self.mysql, self.folder
        by_id = {"column_vindexes": [{"column": "id", "name": "hash"}]}
        vschema = {"sharded": True, "vindexes": {"hash": {"type": "xxhash"}}}
        (folder / KEYSPACE).mkdir(exist_ok=True)
        text = json.dumps(vschema | {"tables": dict.fromkeys(tables, by_id)})
        (folder / KEYSPACE / "vschema.json").write_text(text)
        shards = [{"name": each} for each in SHARDS]
        # One primary a shard. A count of 0 would stand for the default.
        keyspace = {"name": KEYSPACE, "shards": shards, "replicaCount": 1, "rdonlyCount": -1}
        settings = {
            "json-topo": json.dumps({"keyspaces": [keyspace]}),
            "tablet-types-to-wait": "primary",
            "schema-dir": folder,
            **dict.fromkeys(
                ("bind-address", "grpc-bind-address", "mysql-server-bind-address"), HOST
            ),
            "tablet-hostname": HOST,
            "port": free_port(),
            "grpc-port": self.port,
            "mysql-server-port": self.sql_port,
            "service-map": "grpc-vtgateservice",
            "mysql-auth-server-impl": "none",
            "db-host": mysql.host,
            "db-port": mysql.port,
            **{f"db-{role}-user": mysql.user for role in _ROLES},
            **{f"db-{role}-password": mysql.password for role in _ROLES},
            "db-charset": "utf8mb4",
            "mycnf-server-id": 1,
            "log-level": "warn",
        }
        command = [build_vtcombo(), *(f"--{name}={value}" for name, value in settings.items())]
        environment = os.environ | {"VTDATAROOT": str(folder)}
        # It refuses to run as root.
        with (folder / "vtcombo.log").open("ab") as log:
            self._process = subprocess.Popen(
                command, env=environment, cwd=folder, stdout=log, stderr=log, **server_identity()
            )
        wait_until(self._is_serving, 90, 0.3)

    def _is_serving(self):
        assert self._process.poll() is None, (self.folder / "vtcombo.log").read_text()[-800:]
        try:
            return all(
                self.execute("SELECT 1 FROM information_schema.tables LIMIT 1", shard=s)
                for s in SHARDS
            )
        except pymysql.Error:
            return False

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()


_ROLES = ("app", "dba", "allprivs", "filtered", "repl")


@contextmanager
def throwaway_vitess(tables):
    """`tables` are the names that its VSchema knows."""
    settings = {"gtid-mode": "ON", "enforce-gtid-consistency": "ON", "default-time-zone": "+03:00"}
    settings["performance-schema"] = "ON"
    with throwaway_mysql(settings, "8.4") as mysql, TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        for shard in SHARDS:
            mysql.execute(f"CREATE DATABASE `vt_{KEYSPACE}_{shard}` CHARSET utf8mb4")
        vitess = Vitess(mysql, Path(folder))
        try:
            vitess.start(tables)
            yield vitess
        finally:
            vitess.kill()
