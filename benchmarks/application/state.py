"""What it costs to keep the state in PostgreSQL, and not in a directory."""

import sys
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.application import files
from benchmarks.application.mirrors import mirror_server
from benchmarks.application.workload import Workload
from benchmarks.harness import Bench, Usage
from benchmarks.orders import login_of
from benchmarks.report import Row, speed_row
from rowtailor.connectors.state import SCHEMA
from rowtailor.demo.postgres import Postgres, throwaway_postgres


def measure(bench: Bench, workload: Workload) -> Iterator[Row]:
    """The state has a server of its own, which syncs each commit as the directory does."""
    with mirror_server(workload) as mirrors, throwaway_postgres({"fsync": "on"}) as server:
        sinks: dict[str, Callable[..., Usage]] = {
            "a file": partial(files.run, workload, has_template=False),
            "a PostgreSQL mirror": mirrors.run_rowtailor,
        }
        for sink, run in sinks.items():
            ours, peer = bench.race(
                database=partial(_run_with_state, run, server),
                directory=partial(_run_with_state, run, None),
            )
            title = f"{workload.transactions:,} transactions to {sink}, state in PostgreSQL"
            yield speed_row(title, ours, "with a state directory", peer, at_least=0.95)


def _run_with_state(run: Callable[..., Usage], server: Postgres | None, lap: int) -> Usage:
    if server is None:
        return run()
    usage = run(state={"database": "postgres", **login_of(server)})
    with server.connect("postgres") as connection:
        if not connection.execute(f"SELECT FROM {SCHEMA}.files WHERE name = 'state.json'").rowcount:
            sys.exit("The run has stored no position in PostgreSQL.")
        connection.execute(f"DROP SCHEMA {SCHEMA} CASCADE")
    return usage
