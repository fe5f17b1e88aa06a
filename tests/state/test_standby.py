"""Two processes share a pipeline under writes, and are killed, paused and cut off in turn."""

import json
import signal
import subprocess
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, closing, suppress
from itertools import cycle, islice
from statistics import median

import psycopg
import pytest

from rowtailor.runtime.resnapshot import request_resnapshot
from rowtailor.spec.load import load_spec
from tests.chaos.workload import TABLES, Workload
from tests.state.homes import url_of
from tests.support.pipeline import ROWTAILOR, wait_until
from tests.support.proxy import Proxy

FAULTS = ("killed", "paused", "cut off", "cut off from the state")
COUNTERS = "CREATE TABLE counters (turn int PRIMARY KEY, n int)"


class Replica:
    """A process on a machine of its own, with a network of its own."""

    def __init__(self, folder, source, mirror):
        server = source.server
        self.to_data, self.to_state = (Proxy(server.host, server.port) for _ in range(2))
        spec = {
            "name": "shop",
            "source": source.source | {"port": self.to_data.port, "tables": "*.*"},
            "state": {"url": url_of(source, self.to_state.port)},
            "sink": {"type": "table", "url": url_of(mirror, self.to_data.port)},
        }
        folder.mkdir()
        self.spec, self._log, self._seen = folder / "shop.yaml", folder / "log.txt", 0
        self.spec.write_text(json.dumps(spec))
        self.start()

    def start(self):
        with self._log.open("a") as log:
            self.process = subprocess.Popen([ROWTAILOR, "run", self.spec, "--standby"], stderr=log)

    def wait_for(self, words):
        def has_said():
            text = self._log.read_text()
            assert self.process.poll() is None, text[-3000:]
            return text.find(words, self._seen) + 1

        self._seen = wait_until(has_said, step_s=0.05)

    def suffer(self, fault):
        if fault == "killed":
            self.process.kill()
        elif fault == "paused":
            self.process.send_signal(signal.SIGSTOP)
        else:
            self.to_state.cut()
            if fault == "cut off":
                self.to_data.cut()

    def recover(self, fault):
        if fault == "killed":
            self.process.wait()
            self.start()
        self.process.send_signal(signal.SIGCONT)
        self.to_state.heal()
        self.to_data.heal()

    def close(self):
        self.process.kill()
        self.process.wait()
        self.to_data.close()
        self.to_state.close()


class Counter:
    """Counts a row up for one turn. Nothing would mend a late write of an older count."""

    def __init__(self, source, turn):
        self._turn, self._has_ended, self.n = turn, threading.Event(), 0
        self._thread = threading.Thread(target=self._count, args=[source], daemon=True)
        self._thread.start()

    def _count(self, source):
        upsert = "INSERT INTO counters VALUES (%s, %s) ON CONFLICT (turn) DO UPDATE SET n = %s"
        with source.connect() as connection:
            while not self._has_ended.wait(0.005):
                connection.execute(upsert, [self._turn, self.n + 1, self.n + 1])
                self.n += 1

    def wait_for_mirror(self, mirror):
        """Until it has the count of this moment."""
        query, values = "SELECT FROM counters WHERE turn = %s AND n >= %s", [self._turn, self.n]
        wait_until(lambda: mirror.execute(query, values).rowcount, step_s=0.02)

    def close(self):
        self._has_ended.set()
        self._thread.join()


def rows_of(database, table):
    try:
        return database.execute(f"SELECT to_jsonb(t)::text FROM {table} t ORDER BY 1")
    except psycopg.errors.UndefinedTable:
        return None


def differing(source, mirror):
    return [t for t in (*TABLES, "counters") if rows_of(source, t) != rows_of(mirror, t)]


@pytest.mark.parametrize(
    "turns", [3, pytest.param(100, marks=[pytest.mark.proof, pytest.mark.timeout(3600)])]
)
def test_a_standby_takes_over_and_the_mirror_stays_equal(database, other_database, tmp_path, turns):
    source, mirror, seconds = database, other_database, defaultdict(list)
    (workload := Workload(source, seed=1)).prepare()
    source.execute(f"{COUNTERS}; INSERT INTO counters VALUES (-1, 0)")
    with ExitStack() as stack:
        reading = stack.enter_context(mirror.connect())
        holder = stack.enter_context(closing(Replica(tmp_path / "a", source, mirror)))
        holder.wait_for("Streaming from")
        standby = stack.enter_context(closing(Replica(tmp_path / "b", source, mirror)))
        standby.wait_for("Standing by")
        stack.enter_context(workload.running())
        for turn, fault in enumerate(islice(cycle(FAULTS), turns)):
            workload.allow(40)
            with closing(Counter(source, turn)) as counter:
                counter.wait_for_mirror(reading)
                if turn % 3 == 1:
                    request_resnapshot(load_spec(standby.spec), None, "public.ledger")
                time.sleep(turn % 7 / 20)
                began = time.monotonic()
                holder.suffer(fault)
                standby.wait_for("Taking over")
                seconds[f"{fault}, to the lock"].append(time.monotonic() - began)
                counter.wait_for_mirror(reading)
                seconds[f"{fault}, to a current mirror"].append(time.monotonic() - began)
            counter.wait_for_mirror(reading)
            holder.recover(fault)
            holder.wait_for("Standing by")
            holder, standby = standby, holder
            if turn % 10 == 9 or turn == turns - 1:
                with workload.paused():
                    with suppress(AssertionError):
                        wait_until(lambda: not differing(source, mirror), step_s=0.5)
                    assert differing(source, mirror) == []
    for fault, times in seconds.items():
        print(f"{fault}: {len(times)} times, median {median(times):.1f} s, most {max(times):.1f} s")
    print(f"{workload.transactions:,} transactions")
