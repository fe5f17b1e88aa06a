"""ClickHouse, as a reader that shares no code with us.

It runs in a process of its own. It replaces the signal handlers that a JVM needs, so a later test
on Debezium's engine would crash.
"""

from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from functools import cache
from multiprocessing import get_context


def clickhouse(folder, query, format_):
    """It reads only files below this folder."""
    return _process().submit(_query, folder, query, format_).result()


@cache
def _process():
    return ProcessPoolExecutor(1, get_context("spawn"))


def _query(folder, query, format_):
    import chdb

    with chdir(folder):
        return str(chdb.query(query, format_))
