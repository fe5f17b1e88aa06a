"""How long a change takes from its commit to the file, under steady traffic."""

import json
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median, quantiles
from subprocess import Popen
from typing import BinaryIO

from benchmarks.application.workload import CHANGES_PER_TRANSACTION, Workload
from benchmarks.harness import ROWTAILOR, Bench, Usage, peak_mib_of, running, wait_for
from benchmarks.orders import Shop
from benchmarks.report import Row, peak_row

CHANGES_PER_SECOND = 1000
_TRANSACTIONS_PER_SECOND = CHANGES_PER_SECOND // CHANGES_PER_TRANSACTION
_TRANSACTIONS = 20 * _TRANSACTIONS_PER_SECOND
_MOST_MS = 10


def measure(bench: Bench, workload: Workload) -> Iterator[Row]:
    shop, first = workload.shop, workload.transactions + 1
    orders = range(first + 1, first + 1 + max(bench.size(_TRANSACTIONS), 100))
    output = bench.directory / "steady.jsonl"
    output.touch()
    shop.create_slot("steady")
    # The gigabytes that earlier parts wrote would otherwise reach the disk now, and hold up fsync.
    os.sync()
    spec = workload.write_spec("steady", sink={"type": "file", "path": str(output)})
    with (
        output.open("rb") as lines,
        running([ROWTAILOR, "run", spec]) as process,
        ThreadPoolExecutor() as pool,
    ):
        # One transaction that is not timed shows that the pipeline has started.
        _place_orders(shop, range(first, first + 1))
        _await_transaction(lines, first, process)
        committing = pool.submit(_place_orders, shop, orders)
        arrivals = [_await_transaction(lines, order, process) for order in orders]
        commits = committing.result()
        usage = Usage(arrivals[-1] - commits[0], peak_mib_of(process.pid))
    delays_ms = [1000 * (end - start) for start, end in zip(commits, arrivals, strict=True)]
    p99 = quantiles(delays_ms, n=100)[-1]
    rate = CHANGES_PER_TRANSACTION * (len(orders) - 1) / (commits[-1] - commits[0])
    figures = f"p99 {p99:.1f} ms, median {median(delays_ms):.1f} ms"
    title = f"commit to file, {rate:,.0f} changes a second"
    yield Row(title, figures, "", "", f"p99 < {_MOST_MS} ms", p99 < _MOST_MS)
    yield peak_row(title, usage)


def _place_orders(shop: Shop, orders: range) -> list[float]:
    """The time just before each COMMIT was sent."""
    commits = []
    with shop.server.connect() as connection:
        began = time.monotonic()
        for number, order in enumerate(orders):
            time.sleep(max(began + number / _TRANSACTIONS_PER_SECOND - time.monotonic(), 0))
            with connection.transaction():
                connection.execute("CALL place_order(%s)", (order,))
                commits.append(time.monotonic())
    return commits


def _await_transaction(lines: BinaryIO, order: int, process: Popen[bytes]) -> float:
    """The time at which all of the transaction's lines were in the file."""
    text = bytearray()

    def read_more() -> bool:
        while text.count(b"\n") < CHANGES_PER_TRANSACTION:
            if not (more := lines.readline()):
                return False
            text.extend(more)
        return True

    wait_for(read_more, f"the lines of order {order}", process, every_s=0.0005)
    arrived = time.monotonic()
    events = [json.loads(line) for line in text.splitlines()]
    tables = [event["value"]["__table"] for event in events]
    if events[0]["key"]["id"] != order or tables != ["orders", "items", "items", "stock", "orders"]:
        sys.exit(f"These are not the changes of order {order}:\n{text.decode()}")
    return arrived
