"""The console in Chromium: the preview after an edit, the table picker and the pipeline list."""

from collections.abc import Iterator
from itertools import cycle, islice
from statistics import median
from time import perf_counter, sleep

from benchmarks.harness import Bench
from benchmarks.report import Row
from rowtailor.console.core import deployments, versions
from rowtailor.console.core.service import POLL_INTERVAL_S
from rowtailor.demo.postgres import throwaway_postgres
from tests.support.browser import Tab, launched, served
from tests.support.console import ORDERS, Team, staffed_console
from tests.support.database import Database, fresh_database

COLUMNS, TABLES, PIPELINES = 200, 5_000, 200
KEYSTROKE_AT_MOST_MS, LIST_AT_MOST_MS, PICKER_AT_MOST_MS = 200, 2_000, 5_000

_TYPES = ("text", "int", "numeric(10,2)", "timestamptz", "boolean", "date", "uuid", "jsonb")
_EDITS = 7
_PAUSE_S = 0.3
# Timed inside the page, from the input event to the frame that shows its result.
_TYPE_AND_WAIT = """async (input, [typed, selector]) => {
    const start = performance.now();
    input.value = typed;
    input.dispatchEvent(new Event("input", {bubbles: true}));
    do await new Promise(requestAnimationFrame);
    while (!document.querySelector(selector)?.textContent.includes(typed));
    return performance.now() - start;
}"""


def measure(bench: Bench) -> Iterator[Row]:
    tables, pipelines = bench.size(TABLES), bench.size(PIPELINES)
    with (
        throwaway_postgres({"fsync": "off"}) as server,
        fresh_database(server) as database,
        staffed_console(bench.directory) as team,
        launched() as browser,
    ):
        _deploy_paused(team, database, pipelines)
        _create_tables(team, database, tables)
        with served(bench.directory, POLL_INTERVAL_S) as url:
            tab = Tab(browser, url, "editor")
            laps = range(_EDITS * bench.repeats)

            _open(tab, "/pipelines/wide/edit?step=transform", "Delivered")
            names = [f"name_{lap}_" for lap in laps]
            work = f"console, preview after an edit, {COLUMNS} columns"
            yield _typing_row(work, tab, "New name", names, "[data-delivered]")

            work = f"console, picker of {tables:,} tables"
            opened = _opening_ms(bench, tab, "/pipelines/wide/edit?step=tables", "many.t0")
            yield _row(f"{work}, opened", opened, PICKER_AT_MOST_MS)
            names = [f"many.t{tables - 1 - lap % tables}" for lap in laps]
            yield _typing_row(f"{work}, search", tab, "Search", names, ".picks")

            work = f"console, list of {pipelines:,} pipelines"
            yield _row(f"{work}, opened", _opening_ms(bench, tab, "/", "shop0"), LIST_AT_MOST_MS)
            names = [f"shop{pipelines - 1 - lap % pipelines}" for lap in laps]
            yield _typing_row(f"{work}, search", tab, "Search", names, ".records")


def _deploy_paused(team: Team, database: Database, count: int) -> None:
    """They have no process, and the console polls their source all the same."""
    database.execute(ORDERS)
    for name in (f"shop{number}" for number in range(count)):
        team.create(database, name)
        versions.deploy(team.editor, name)
        deployments.pause(team.editor, name, "development")


def _create_tables(team: Team, database: Database, count: int) -> None:
    def columns(width: int) -> str:
        others = (f"c{n} {type_}" for n, type_ in enumerate(islice(cycle(_TYPES), width - 2)))
        return f"(id int PRIMARY KEY, email text, {', '.join(others)})"

    with database.connect() as connection:
        connection.execute(f"CREATE TABLE wide {columns(COLUMNS)}; CREATE SCHEMA many")
        for number in range(count):
            connection.execute(f"CREATE TABLE many.t{number} {columns(12)}")
        connection.execute("ANALYZE pg_class, pg_attribute, pg_type, pg_index, pg_constraint")
    team.create(database, "wide")
    team.edit({("source", "tables"): ["public.wide"]}, "wide")


def _open(tab: Tab, path: str, words: str) -> float:
    start_s = perf_counter()
    tab.open(path)
    tab.page.wait_for_function("words => document.body.innerText.includes(words)", arg=words)
    return 1000 * (perf_counter() - start_s)


def _opening_ms(bench: Bench, tab: Tab, path: str, words: str) -> float:
    return median(_open(tab, path, words) for _ in range(bench.repeats))


def _typing_row(work: str, tab: Tab, label: str, texts: list[str], selector: str) -> Row:
    def time_ms(typed: str) -> float:
        sleep(_PAUSE_S)
        return tab.page.get_by_label(label).evaluate(_TYPE_AND_WAIT, [typed, selector])

    return _row(work, median(map(time_ms, texts)), KEYSTROKE_AT_MOST_MS)


def _row(work: str, ms: float, at_most_ms: int) -> Row:
    return Row(work, f"{ms:,.0f} ms", "", "", f"<= {at_most_ms:,} ms", ms <= at_most_ms)
