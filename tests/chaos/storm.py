"""Kills a pipeline and its two servers at random, and compares the mirror with the source."""

import json
import logging
import random
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, suppress

import psycopg

from rowtailor.demo.postgres import throwaway_postgres
from tests.chaos.workload import CHUNK_ROWS, FILTERED, TABLES, Workload
from tests.support.database import newest_bin_dir
from tests.support.pipeline import rowtailor
from tests.support.standby import copy_data, follow, promote, spare_server, wait_for_standbys

_KILLS_BETWEEN_CHECKS = 10
"""A later truncate or update could hide a wrong row, so the end is not the only check."""
_KILLS_BETWEEN_BACKUPS = 25
_TRANSACTIONS_A_KILL = 40
_PATIENCE_S = 300
_SHAPES = (None, "flag", "flag_and_tombstone", "tombstone")
WITH_SMALL_CHUNKS = f"""
from rowtailor.capture import pace
from rowtailor.cli import main
pace.MOST_ROWS = {CHUNK_ROWS}
main()
"""


def run_storm(folder, *, kills, seed, engine, say=lambda text: None, kind=None):
    """Raises AssertionError at the first difference. Gives the storm, for its counts."""
    # psycopg warns of each transaction that a killed server keeps it from rolling back.
    logging.getLogger("psycopg").setLevel(logging.ERROR)
    with ExitStack() as resources:
        source, sink = (
            resources.enter_context(throwaway_postgres({"fsync": "off"}, bin_dir=bin_dir))
            for bin_dir in (newest_bin_dir(), None)
        )
        standby, backup = (resources.enter_context(spare_server(s)) for s in (source, sink))
        follow(standby, source, syncs_slots=True)
        servers = {"source": source, "standby": standby, "sink": sink, "backup": backup}
        workload = Workload(source, seed)
        workload.prepare()
        storm = (kind or Storm)(folder, servers, workload, seed, engine)
        resources.callback(storm.kill_pipeline)
        resources.enter_context(workload.running())
        for count in range(1, kills + 1):
            storm.strike()
            if count % _KILLS_BETWEEN_BACKUPS == 1:
                storm.back_up_mirror()
            if count % _KILLS_BETWEEN_CHECKS == 0 or count == kills:
                storm.verify_under_writes()
                with workload.paused():
                    rows = storm.compare()
                say(
                    f"{count} kills, {storm.kills_in_snapshots} of them in a snapshot,"
                    f" {workload.transactions} transactions, {workload.aimed_changes} changes aimed"
                    f" at a chunk: {rows} rows are equal"
                )
        return storm


class Storm:
    weights = (("pipeline", 8), ("source", 4), ("sink", 4), ("primary", 1), ("mirror", 1))
    """The primary's standby is promoted, and the mirror is restored from its last backup."""

    def __init__(self, folder, servers, workload, seed, engine):
        self._workload = workload
        self.victims = Counter()
        self._servers = servers
        self._has_backup = self._may_differ = False
        self._random = random.Random(f"kills {seed}")
        # How often the other one is drawn from depends on timing.
        self._victim_random = random.Random(f"victims {seed}")
        self._spec, self._log = folder / "chaos.yaml", folder / "chaos.log"
        self._spec.write_text(json.dumps(self.to_spec(seed, engine)))
        self._process = None
        self._has_streamed = False
        self.kills_in_snapshots = 0
        self._state = folder / ".rowtailor" / "chaos"
        workload.read_up_to = self._read_up_to

    def to_spec(self, seed, engine):
        return _spec_for(self._servers, seed, engine)

    def strike(self):
        if self._process is None:
            self._start("run")
        self._workload.allow(_TRANSACTIONS_A_KILL // 2)
        # Mostly while rows flow, and sometimes while it starts or recovers.
        if self._random.random() < 0.75:
            self._wait_for_progress()
        if self._random.random() < 0.4 and self._read_up_to() is None:
            self._refill_ledger()
        elif self._random.random() < 0.3:
            self._ask_for_a_snapshot(self._random.choice(TABLES))
            time.sleep(0.3)  # Until the pipeline has taken the request up.
        self._workload.allow(_TRANSACTIONS_A_KILL // 2)
        time.sleep(self._random.random() * 0.5)
        (victim,) = self._victim_random.choices(*zip(*self.weights, strict=True))
        self._require_running()
        self.victims[victim] += 1
        self.kills_in_snapshots += self._read_up_to() is not None
        if victim == "pipeline":
            self.kill_pipeline()
            return
        # A pipeline that has not reached its source yet gives up, as for a mistyped address.
        if victim in ("source", "primary") and not self._has_streamed:
            self._wait_for_progress()
        if victim == "primary":
            self._fail_over()
        elif victim == "mirror":
            self._restore_mirror()
        else:
            self._servers[victim].restart("immediate")

    def _fail_over(self):
        """The standby may be behind, and its copy of the slot may be missing."""
        old, new = self._servers["source"], self._servers["standby"]
        if self._random.random() < 0.3:
            new.stop("immediate")
            self._workload.allow(_TRANSACTIONS_A_KILL // 2)
            time.sleep(0.5)
        if self._random.random() < 0.3:
            self.kill_pipeline()
        old.stop("immediate")
        if not new.is_running:
            new.start()
        promote(new)
        self._servers |= {"source": new, "standby": old}
        self._workload.server, self._may_differ = new, True
        follow(old, new, syncs_slots=True)
        wait_for_standbys(new, self._random.choice(("standby", "")))

    def _restore_mirror(self):
        if self._has_backup:
            copy_data(self._servers["backup"], self._servers["sink"])
            self._may_differ = True

    def back_up_mirror(self):
        copy_data(self._servers["sink"], self._servers["backup"])
        self._has_backup = True

    def kill_pipeline(self):
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None

    def compare(self):
        self._require_running()
        self.kill_pipeline()
        self._start("run", "--until-caught-up")
        assert self._process.wait(_PATIENCE_S) == 0, self._log_end()
        self._process = None
        count = 0
        for table in TABLES:
            where = "state = 'open'" if table in FILTERED else "true"
            wanted = _rows(self._servers["source"], table, where)
            found = _rows(self._servers["sink"], table, "true")
            assert wanted == found, _difference(table, wanted, found)
            count += wanted.total()
        reports = self._verify()
        counted = Counter()
        for each in (report for report in reports if report["table"] != "public.pulse"):
            counted[each.get("sink")] += each["rows"]
        assert set(counted.values()) == {count}
        assert not any(each["pending"] or each["in_snapshot"] for each in reports), reports
        return count

    def verify_under_writes(self):
        """The pipeline may be stopped, behind or in a snapshot. No row may be reported."""
        self._workload.allow(_TRANSACTIONS_A_KILL)
        may_differ, self._may_differ = self._may_differ, False
        if not may_differ:  # Until the pipeline has read the tables again, the rows do differ.
            self._verify("--wait", 2)

    def _verify(self, *words):
        done = rowtailor("verify", self._spec, "--json", *words)
        failure = f"`verify` has failed.\n{done.stdout}{done.stderr}"
        assert done.stdout, failure
        reports = json.loads(done.stdout)["tables"]
        assert not any(r["missing"] or r["extra"] or r["different"] for r in reports), failure
        assert done.returncode == any(each["in_snapshot"] for each in reports), failure
        return reports

    def _refill_ledger(self):
        """In a mirror that is right already, a value that the snapshot loses would not show."""
        if not self._has_streamed:
            self._wait_for_progress()
        with self._servers["sink"].connect() as connection, suppress(psycopg.errors.UndefinedTable):
            connection.execute("DELETE FROM ledger")
        self._ask_for_a_snapshot("ledger")
        deadline = time.monotonic() + _PATIENCE_S
        while any(self._state.glob("resnapshot/*.json")) or self._ledger_snapshot() == {}:
            self._require_running()
            assert time.monotonic() < deadline, f"No snapshot begins.\n{self._log_end()}"
            time.sleep(0.02)

    def _ledger_snapshot(self):
        """None if there is none. It is empty until its first chunk is stored."""
        with suppress(FileNotFoundError):
            stored = json.loads((self._state / "state.json").read_text())["source"]
            for each in stored["snapshots"]:
                if each["table"] == "public.ledger":
                    return each if "after" in each else {}
        return None

    def _read_up_to(self):
        return int(snapshot["after"][0]) if (snapshot := self._ledger_snapshot()) else None

    def _start(self, *words):
        self._has_streamed = False
        with self._log.open("a") as log:
            command = [sys.executable, "-c", WITH_SMALL_CHUNKS, *words, self._spec]
            self._process = subprocess.Popen(command, stderr=log)

    def _ask_for_a_snapshot(self, table):
        if not self._has_streamed:
            self._wait_for_progress()
        asked = rowtailor("resnapshot", self._spec, _in_a_spec(table))
        assert asked.returncode == 0, asked.stderr

    def _wait_for_progress(self):
        deadline, first = time.monotonic() + _PATIENCE_S, self._beat()
        while self._beat() == first:
            self._require_running()
            assert time.monotonic() < deadline, f"The mirror stands still.\n{self._log_end()}"
            self._workload.allow(1)
            time.sleep(0.3)
        self._has_streamed = True

    def _beat(self):
        with self._servers["sink"].connect() as connection:
            try:
                return connection.execute("SELECT beat FROM pulse").fetchone()
            except psycopg.errors.UndefinedTable:
                return None

    def _require_running(self):
        is_running = self._process is None or self._process.poll() is None
        assert is_running, f"The pipeline stopped by itself.\n{self._log_end()}"

    def _log_end(self):
        return "\n".join(self._log.read_text().splitlines()[-20:])


def _spec_for(servers, seed, engine):
    source, sink = servers["source"], servers["sink"]

    def login(server):
        return {name: getattr(server, name) for name in ("host", "port", "user", "password")}

    keep = {
        "type": "Keep",
        "tables": list(map(_in_a_spec, FILTERED)),
        "rules": [{"column": "state", "is": "open"}],
        "on_leave": "delete",
    }
    deletes = _SHAPES[seed % len(_SHAPES)]
    hosts = {"host": [source.host] * 2, "port": [source.port, servers["standby"].port]}
    captured = {"database": "postgres", "tables": ["public.*"], "engine": engine}
    return {
        "name": "chaos",
        "source": {"type": "postgres", **captured, **login(source), **hosts},
        "transforms": [keep, *([{"type": "Shape", "deletes": deletes}] if deletes else [])],
        "sink": {"type": "table", "dialect": "postgresql", "database": "postgres", **login(sink)},
    }


def _in_a_spec(table):
    return "public." + table.strip('"')


def _rows(server, table, where):
    """Every value as the server's own text for it, so that 1.10 is not 1.1."""
    with server.connect() as connection:
        cursor = connection.execute(f"SELECT * FROM {table} WHERE {where}")
        result, names = cursor.pgresult, [column.name for column in cursor.description]
        return Counter(
            tuple(sorted((name, result.get_value(row, index)) for index, name in enumerate(names)))
            for row in range(result.ntuples)
        )


def _difference(table, wanted, found):
    def first(rows):
        return [
            {name: cell and cell[:20] for name, cell in row} for row in sorted(rows, key=_id)[:3]
        ]

    missing, extra = wanted - found, found - wanted
    return (
        f"The mirror of {table} lacks {missing.total()} rows, such as {first(missing)},\n"
        f"and has {extra.total()} others, such as {first(extra)}."
    )


def _id(row):
    return int(dict(row).get("id", 0))
