"""A run's Prometheus metrics and its health, over HTTP."""

import math
import socket
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import get_args

from rowtailor.capture.source import Measurement
from rowtailor.connectors.watchdog import Watchdog
from rowtailor.diagnostics import Outage, RowtailorError, missing_extra
from rowtailor.events.batch import Batch
from rowtailor.events.event import MESSAGE, OPERATIONS, TOMBSTONE
from rowtailor.events.jsontext import ENCODER
from rowtailor.runtime.dead_letters.record import Cause, DeadLetter
from rowtailor.runtime.lag import Lag
from rowtailor.runtime.progress import SnapshotSummary
from rowtailor.runtime.retry import Side
from rowtailor.runtime.watcher import Watcher

try:
    import prometheus_client as prometheus
except ImportError as error:
    raise missing_extra("metrics", "--metrics-port") from error

Answer = tuple[HTTPStatus, str, bytes]

MOST_LABELS = 1000
"""Tables and destinations beyond this many are counted together, since each costs a time series."""
_READY = ("ok", "standby")
_OTHERS = "(others)"
_OPERATIONS = {op: name for name, op in OPERATIONS.items()} | {
    MESSAGE: "message",
    TOMBSTONE: "tombstone",
}


class Monitor(Watcher):
    def __init__(self, pipeline: str, environment: str | None, stuck_after_s: float = 60) -> None:
        self._stuck_after_s, self._alive_at_s = stuck_after_s, time.monotonic()
        self._away: frozenset[Side] = frozenset()
        self._is_reading = self._is_standby = False
        self._lag, self._tables, self._destinations = Lag(), set[str](), set[str]()
        self._register(pipeline, environment)

    def _register(self, pipeline: str, environment: str | None) -> None:
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> prometheus.Counter:
            return prometheus.Counter(name, meaning, labels, "rowtailor", registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> prometheus.Gauge:
            return prometheus.Gauge(name, meaning, labels, "rowtailor", registry=registry)

        info = gauge("pipeline_info", "The pipeline that this is.", "pipeline", "environment")
        info.labels(pipeline, environment or "").set(1)
        self._delivered = counter("events_delivered", "Events that the sink took.", "destination")
        self._by_table = counter("table_events", "The same, by table.", "table", "operation")
        self._waiting = gauge("dead_letters_waiting", "Dead letters that are not dealt with.")
        self._retained = gauge("retained_wal_bytes", "The WAL that the slot keeps.")
        self._dead_letters = counter("dead_letters", "Events that were set aside.", "cause")
        self._passed_over = counter("passed_over", "What was read and left out.", "kind")
        self._retries = counter("retries", "Attempts that met an outage.", "side")
        self._outage = gauge("outage", "1 while that side is away.", "side")
        for name, meaning, read in (
            ("lag_seconds", "The age of the oldest change that is not delivered.", self._lag_s),
            ("alive", "0 while the run is stuck.", lambda: self._status() != "stuck"),
            ("ready", "1 while it delivers or stands by.", lambda: self._status() in _READY),
            ("standby", "1 while another process runs the pipeline.", lambda: self._is_standby),
        ):
            gauge(name, meaning).set_function(read)
        self._stored_at = gauge("position_timestamp_seconds", "When a position was last stored.")
        self._set_aside = gauge("tables_set_aside", "How many tables cannot be captured.")
        self._each_set_aside = gauge("table_set_aside", "1 for each of those tables.", "table")
        self._sink_seconds = counter("sink_seconds", "Time spent waiting for a sink.", "sink")
        self._slowest_sink = gauge("slowest_sink", "1 for the sink that sets the pace.", "sink")
        self._snapshot = (
            gauge("snapshot_tables", "Tables whose snapshot is unfinished."),
            gauge("snapshot_rows", "Rows that the current snapshots have delivered."),
            gauge("snapshot_estimated_rows", "About how many rows they have in all."),
            gauge("snapshot_rows_per_second", "Their rate over the last minute."),
            gauge("snapshot_remaining_seconds", "About how long they will still take."),
        )
        for cause in get_args(Cause):
            self._dead_letters.labels(cause)
        for side in get_args(Side):
            self._retries.labels(side)
            self._outage.labels(side)
        self.on_sample(None, None)

    def on_alive(self) -> None:
        self._alive_at_s = time.monotonic()

    def on_standby(self, is_waiting: bool) -> None:
        self._is_standby, self._is_reading = is_waiting, False
        self._lag.restart()

    def on_read(self, batch: Batch) -> None:
        self._lag.on_read(batch)

    def on_behind(self, read_until_s: float | None) -> None:
        self._lag.on_behind(read_until_s)

    def on_acknowledged(self, position: object) -> None:
        self._lag.on_acknowledged(position)
        self._stored_at.set_to_current_time()

    def on_sample(self, source: Measurement | None, waiting_letters: int | None) -> None:
        if source and source.clock_s is not None:
            self._lag.clock_ahead_s = source.clock_s - source.our_clock_s
        retained = source.retained_bytes if source else None
        self._retained.set(math.nan if retained is None else retained)
        self._waiting.set(math.nan if waiting_letters is None else waiting_letters)

    def on_delivered(self, batch: Batch) -> None:
        self._is_reading = True
        for records in batch.records:
            destination = _bounded(records.destination, self._destinations)
            self._delivered.labels(destination).inc(len(records))
            table = _bounded(records.table.name, self._tables)
            for op, count in _count_operations(records.ops).items():
                self._by_table.labels(table, _OPERATIONS.get(op, _OTHERS)).inc(count)
        for kind, count in batch.passed_over.items():
            self._passed_over.labels(kind).inc(count)

    def on_outage(self, side: Side, outage: Outage | None) -> None:
        self._away = self._away | {side} if outage else self._away - {side}
        self._outage.labels(side).set(outage is not None)
        self._retries.labels(side).inc(outage is not None)

    def on_dead_letters(self, letters: Sequence[DeadLetter]) -> None:
        for letter in letters:
            self._dead_letters.labels(letter.cause).inc()

    def on_tables_set_aside(self, names: Collection[str]) -> None:
        self._set_aside.set(len(names))
        self._each_set_aside.clear()
        for name in names:
            self._each_set_aside.labels(name).set(1)

    def on_sink_times(self, seconds: Mapping[str, float], slowest: str) -> None:
        for name, waited_s in seconds.items():
            self._sink_seconds.labels(name).inc(waited_s)
            self._slowest_sink.labels(name).set(name == slowest)

    def on_snapshot(self, summary: SnapshotSummary | None) -> None:
        values: Sequence[float | None] = [0] * len(self._snapshot)
        if summary:
            counts = len(summary.tables), summary.rows, summary.estimated_rows
            values = *counts, summary.rows_per_second, summary.seconds_left
        for gauge, value in zip(self._snapshot, values, strict=True):
            gauge.set(math.nan if value is None else value)

    def answer(self, path: str, accepted: str = "") -> Answer:
        if path == "/metrics":
            encode, content_type = prometheus.exposition.choose_encoder(accepted)
            return HTTPStatus.OK, content_type, encode(self._registry)
        if path in ("/healthz", "/readyz"):
            status, away = self._status(), sorted(self._away)
            is_well = status != "stuck" if path == "/healthz" else status in _READY
            code = HTTPStatus.OK if is_well else HTTPStatus.SERVICE_UNAVAILABLE
            return code, "application/json", ENCODER.encode({"status": status, "away": away})
        return HTTPStatus.NOT_FOUND, "text/plain", b"Ask for /metrics, /healthz or /readyz.\n"

    def _status(self) -> str:
        if time.monotonic() - max(self._alive_at_s, Watchdog.active_at_s) > self._stuck_after_s:
            return "stuck"
        if self._away:
            return "outage"
        return "standby" if self._is_standby else "ok" if self._is_reading else "starting"

    def _lag_s(self) -> float:
        return 0 if self._is_standby else self._lag.seconds()


def _bounded(label: str, known: set[str]) -> str:
    if len(known) < MOST_LABELS:
        known.add(label)
    return label if label in known else _OTHERS


def _count_operations(ops: Sequence[str]) -> Mapping[str, int]:
    """Both ways run in C. A bulk of one operation takes the quicker one."""
    return {ops[0]: len(ops)} if ops and ops.count(ops[0]) == len(ops) else Counter(ops)


@contextmanager
def serving(monitor: Monitor, host: str, port: int) -> Iterator[int]:
    """Serve on another thread. Gives the port, which the system chooses if it is 0."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path, accepted = self.path.partition("?")[0], self.headers.get("Accept", "")
            status, content_type, body = monitor.answer(path, accepted)
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def handle_error(self, request: object, client_address: object) -> None:
            """Ignore errors, such as a scraper that hangs up."""

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise RowtailorError(
            f"Cannot serve metrics on {host}, port {port}: {error.strerror}.",
            "Choose another --metrics-port or --metrics-host. Each worker needs a port of its own.",
        ) from error
    with server:
        Thread(target=server.serve_forever, args=(0.1,), name="metrics", daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
