"""Kills a pipeline and its MySQL or MariaDB server at random, fails over to a replica, restores
the mirror, and compares the mirror with the source."""

import json
import random
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager, suppress

import pymysql

from tests.chaos.storm import WITH_SMALL_CHUNKS
from tests.sources.harness import Copy, MySqlSource
from tests.support.mysql import MySqlDatabase, primary_and_replica
from tests.support.pipeline import rowtailor, wait_until

_VICTIMS = {"pipeline": 6, "source": 2, "primary": 2, "mirror": 1}
_KILLS_BETWEEN_CHECKS = 10
_PATIENCE_S = 300
_IDS = 3000
_SETUP = """
    CREATE DATABASE shop; USE shop;
    CREATE TABLE pulse (id int PRIMARY KEY, beat bigint); INSERT INTO pulse VALUES (1, 0);
    CREATE TABLE ledger (id int PRIMARY KEY, n int, note text CHARSET latin1);
    CREATE TABLE entries (id int, n int, note varchar(9), PRIMARY KEY (note, id));
    CREATE TABLE visits (id int, n int, note text)
"""
_TABLES = ("ledger", "entries", "visits")


def run_mysql_storm(folder, *, kills, seed, version, say=lambda text: None):
    """Raises AssertionError at the first difference. Gives the storm, for its counts."""
    with primary_and_replica(version) as (primary, replica):
        primary.execute(_SETUP)
        with closing(MySqlStorm(folder, primary, replica, seed)) as storm, storm.writing():
            for count in range(1, kills + 1):
                storm.strike()
                if count % _KILLS_BETWEEN_CHECKS == 0 or count == kills:
                    storm.compare()
                    say(f"{count} kills, {storm.kills_in_snapshots} of them in a snapshot: equal")
            return storm


class MySqlStorm:
    def __init__(self, folder, primary, replica, seed):
        self.victims, self.kills_in_snapshots = Counter(), 0
        self._db, self._replica = MySqlDatabase(primary, "shop"), replica
        self._copy = Copy(folder, MySqlSource(self._db))
        self._spec, self._log = folder / "chaos.yaml", folder / "chaos.log"
        sink = {"type": "table", "url": f"sqlite:///{self._copy.file}"}
        self._spec.write_text(
            json.dumps({"name": "chaos", "source": self._db.source, "sink": sink})
        )
        self._state, self._backup = folder / ".rowtailor/chaos/state.json", folder / "backup.db"
        self._random, self._writes = random.Random(f"kills {seed}"), random.Random(seed)
        self._turn, self._process, self._failure = threading.Lock(), None, None
        self._copy.source.insert("ledger", range(0, _IDS, 3), note="é")
        for table in _TABLES[1:]:
            self._copy.source.insert(table, range(0, 300, 3))

    @contextmanager
    def writing(self):
        def write():
            while not (ended.wait(0.03) or self._failure):
                with self._turn:
                    try:
                        self._transact()
                    except pymysql.IntegrityError:
                        pass  # The key is taken.
                    except Exception as failure:
                        self._failure = failure

        ended, thread = threading.Event(), threading.Thread(target=write)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def _transact(self):
        """Most changes are aimed at the chunk that is being read."""
        choose, table = self._writes.choice, self._writes.choice(("ledger", *_TABLES))
        low = (self._read_up_to() or self._writes.randrange(_IDS)) if table == "ledger" else 0
        near, far = low + self._writes.randrange(200), self._writes.randrange(_IDS)
        statements = (
            f"INSERT INTO {table} (id, n, note) VALUES ({near}, 0, '{choose('aAé')}')",
            f"UPDATE {table} SET n = n + 1 WHERE id BETWEEN {near} AND {near + 30}",
            f"UPDATE {table} SET id = {far} WHERE id = {near}",
            f"UPDATE {table} SET id = {near} WHERE id = {far}",
            f"DELETE FROM {table} WHERE id = {near}",
        )
        body = f"{choose(statements)}; {choose(statements)}; UPDATE pulse SET beat = beat + 1"
        if (kind := self._writes.random()) < 0.002:
            with suppress(pymysql.OperationalError):  # It has that column already.
                self._db.execute(f"ALTER TABLE {table} ADD c{choose('12345')} int DEFAULT 7")
        elif kind < 0.2:
            end = choose(("COMMIT", "ROLLBACK"))
            self._db.execute(f"XA START 'x'; {body}; XA END 'x'; XA PREPARE 'x'; XA {end} 'x'")
        else:
            self._db.execute(f"BEGIN; {body}; COMMIT")

    def strike(self):
        (victim,) = self._random.choices(list(_VICTIMS), list(_VICTIMS.values()))
        asks, waits, pause_s = (self._random.random() for _ in range(3))
        if self._process is None:
            self._start()
        # A pipeline that has not reached its source yet gives up, as for a mistyped address.
        if victim != "pipeline" or waits < 0.75 or asks < 0.5:
            first = self._beat()
            self._wait_for(lambda: self._beat() != first)
        if asks < 0.5 and self._read_up_to() is None:
            asked = rowtailor("resnapshot", self._spec, "*" if asks < 0.2 else "ledger")
            assert asked.returncode == 0, asked.stderr
            self._wait_for(lambda: not any(self._state.parent.glob("resnapshot/*.json")))
        time.sleep(pause_s)
        self.victims[victim] += 1
        self.kills_in_snapshots += self._read_up_to() is not None
        with self._turn:
            getattr(self, f"_kill_{victim}")()

    def _kill_pipeline(self):
        if self._process is not None:
            assert self._process.poll() is None, self._log_end()
            self.close()

    def _kill_source(self):
        self._db.server.restart("immediate")

    def _kill_primary(self):
        old, new = self._db.server, self._replica
        new.catch_up_with(old)
        new.take_over_from(old)
        self._db.server, self._replica = new, old
        old.start()
        old.follow(new)

    def _kill_mirror(self):
        """The first time, this takes the backup that later times restore."""
        self._kill_pipeline()
        self._beat()  # SQLite rolls back what the kill has left unfinished.
        if self._backup.exists():
            shutil.copy(self._backup, self._copy.file)
        else:
            shutil.copy(self._copy.file, self._backup)

    def compare(self):
        with self._turn:
            assert self._failure is None, self._failure
            self._kill_pipeline()
            self._start("--until-caught-up")
            assert self._process.wait(_PATIENCE_S) == 0, self._log_end()
            self._process = None
            for table in _TABLES:
                self._copy.assert_equal(table, *self._copy.source.columns(table))
            verified = rowtailor("verify", self._spec)
            assert verified.returncode == 0, verified.stdout + verified.stderr

    def close(self):
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None

    def _start(self, *words):
        with self._log.open("a") as log:
            command = [sys.executable, "-c", WITH_SMALL_CHUNKS, "run", *words, self._spec]
            self._process = subprocess.Popen(command, stderr=log)

    def _wait_for(self, condition):
        wait_until(lambda: condition() or self._process.poll() or self._failure, _PATIENCE_S, 0.1)
        assert self._process.poll() is None, f"The pipeline stopped by itself.\n{self._log_end()}"
        assert self._failure is None, self._failure

    def _beat(self):
        with suppress(sqlite3.OperationalError):
            return self._copy.in_mirror("SELECT beat FROM pulse")
        return []

    def _read_up_to(self):
        with suppress(FileNotFoundError):
            for each in json.loads(self._state.read_text())["source"]["snapshots"]:
                if each["table"] == "shop.ledger":
                    return int(each.get("after", [0])[0])
        return None

    def _log_end(self):
        return "\n".join(self._log.read_text().splitlines()[-20:])
