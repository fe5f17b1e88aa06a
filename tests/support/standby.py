"""Real standbys and backups of a throwaway PostgreSQL."""

import shutil
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from rowtailor.demo.postgres import free_port
from rowtailor.programs import server_identity
from tests.support.pipeline import wait_until


def copy_data(source, target):
    """Replace one server's files with the other's. Whichever is running is stopped meanwhile."""
    running = [each for each in (source, target) if each.is_running]
    for server in running:
        server.stop()
    data = target.directory / "data"
    shutil.rmtree(data, ignore_errors=True)
    shutil.copytree(source.directory / "data", data)
    if identity := server_identity():
        for path in (data, *data.rglob("*")):
            shutil.chown(path, identity["user"], identity["group"])
    for server in running:
        server.start()


def value_of(server, query):
    with server.connect() as connection:
        row = connection.execute(query).fetchone()
    return row and row[0]


@contextmanager
def spare_server(like):
    """A server without data, which has the other's programs, settings and login."""
    with tempfile.TemporaryDirectory(prefix="rowtailor-pg-") as folder:
        if identity := server_identity():
            shutil.chown(folder, identity["user"], identity["group"])
        server = replace(like, directory=Path(folder), settings={**like.settings}, port=free_port())
        try:
            yield server
        finally:
            server.stop("immediate")


def follow(server, primary, *, syncs_slots):
    """Make a server the primary's standby, from a base backup. It loses its own data."""
    server.stop("immediate")
    shutil.rmtree(server.directory / "data", ignore_errors=True)
    login = f"host={primary.host} port={primary.port} user={primary.user}"
    server._spawn(
        "pg_basebackup",
        *("--pgdata=data", "--checkpoint=fast", "--no-sync", "--write-recovery-conf"),
        *("--create-slot", "--slot=standby"),
        f"--dbname={login} password={primary.password} dbname=postgres",
    )
    assert server._process.wait() == 0, server.log.read_text()
    if syncs_slots:
        server.settings |= {"sync_replication_slots": "on", "hot_standby_feedback": "on"}
    server.start()


def wait_for_standbys(primary, slots):
    """Have the primary send no change before these standbys' slots have it."""
    with primary.connect() as connection:
        connection.execute(f"ALTER SYSTEM SET synchronized_standby_slots = '{slots}'")
        connection.execute("SELECT pg_reload_conf()")
    wait_until(lambda: value_of(primary, "SHOW synchronized_standby_slots") == slots)


def wait_for_replay(standby, primary):
    end = value_of(primary, "SELECT pg_current_wal_flush_lsn()")
    wait_until(lambda: value_of(standby, f"SELECT pg_last_wal_replay_lsn() >= '{end}'"))


def count_synced_slots(standby):
    query = "SELECT count(*) FROM pg_replication_slots WHERE synced AND NOT temporary"
    return value_of(standby, query)


def promote(standby):
    assert value_of(standby, "SELECT pg_promote()")
