"""Sorts tests by what they use, so that a new test needs no marker.

`make test` runs the tests that have no marker, `make test-all` adds those marked `extended`, and
`make proofs` runs those marked `proof`.
"""

import inspect
import re
from functools import cache
from pathlib import Path
from types import CodeType

_TESTS = Path(__file__).parent
_OTHER_PROGRAMS = {
    *("throwaway_mysql", "throwaway_mongodb", "throwaway_kafka", "throwaway_redis"),
    *("throwaway_s3", "throwaway_opensearch", "throwaway_vitess"),
    *("mysql_database", "mongodb_database", "newest_postgres", "oldest_postgres"),
    *("ensure_jdk", "find_jdk", "launched"),
    *("install", "ensure_postgres", "ensure_program", "find_uv_bin"),
}
"""The helpers and fixtures that start or install anything but the one PostgreSQL server."""
_ON_THE_JVM = {"debezium", "Java"}
"""The engine and the step that make a PostgreSQL pipeline start the JVM."""
_MAIN_PATHS = (
    "postgres/test_capture.py",
    "sources/test_contract.py",
    "sinks/table/test_contract.py",
    "sinks/table/test_rows.py",
)
"""Of the tests that use PostgreSQL, `make test` has time for only these."""


def tier_of(item):
    """The marker that a test gets, if any."""
    if item.path.is_relative_to(_TESTS / "chaos"):
        return "proof"
    fixtures = (defs[-1].func for defs in item._fixtureinfo.name2fixturedefs.values())
    words = set().union(*map(_words_in, (item.function, *fixtures)))
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    chosen = {each for each in parameters if isinstance(each, str)}
    words |= chosen
    if chosen & {"sqlite", "duckdb", "postgresql"}:
        # A fixture with a parameter for each database names MySQL's, but asks only for its own.
        words -= {"mysql_database"}
    if words & _OTHER_PROGRAMS:
        return "extended"
    if "throwaway_postgres" not in words and not ("postgresql" in chosen and "database" in words):
        return None
    is_main_path = any(item.path == _TESTS / each for each in _MAIN_PATHS)
    return None if is_main_path and not words & _ON_THE_JVM else "extended"


@cache
def _words_in(function):
    """The names and texts in a function, and in the tests' helper functions that it calls."""
    words, seen, unread = set(), set(), [inspect.unwrap(function)]
    while unread:
        seen.add(current := unread.pop())
        own = set(_words_in_code(current.__code__))
        words |= own
        for named in (inspect.unwrap(current.__globals__[n]) for n in own & {*current.__globals__}):
            if inspect.isfunction(named) and named.__module__.startswith("test"):
                unread += {named} - seen
    return words


def _words_in_code(code):
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _words_in_code(constant)
        elif isinstance(constant, str):
            is_program = re.search(r"\bfrom \S+ import ", constant)  # As given to `python -c`.
            yield from re.findall(r"\w+", constant) if is_program else [constant]
