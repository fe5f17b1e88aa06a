"""python -m tests.compatibility.record: record this release's surface, and what it stores.

The samples come from real runs. Those of other releases are left as they are.
"""

import json
import shutil
import sys
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from rowtailor.console.core import accounts, deployments, templates, versions
from rowtailor.demo.postgres import throwaway_postgres
from tests.compatibility import stored
from tests.compatibility.dumps import dump_mirror, dump_sqlite
from tests.compatibility.shown import read_manual, shown
from tests.compatibility.surface import RECORD, broken, current_facts
from tests.sinks.table.mirrors import DuckDbMirror, MySqlMirror, PostgresMirror, SqliteMirror
from tests.support.console import ORDERS, staffed_console
from tests.support.database import fresh_database
from tests.support.jdk import ensure_jdk
from tests.support.mongodb import MongoDbDatabase, throwaway_mongodb
from tests.support.mysql import fresh_mysql_database, throwaway_mysql
from tests.support.pipeline import Pipeline, rowtailor

EXAMPLES = Path(__file__).parents[2] / "examples"


def record_surface():
    facts = current_facts()
    recorded = RECORD.read_text("utf-8").splitlines() if RECORD.exists() else []
    for fact in broken(recorded, facts):
        print(f"No longer true, which breaks programs if it was released: {fact}", file=sys.stderr)
    RECORD.write_text("".join(f"{fact}\n" for fact in shown(facts, read_manual())), "utf-8")


def spec_samples():
    for spec in EXAMPLES.glob("*/shop.yaml"):
        if spec.parent.name != "kubernetes":  # That one is a manifest.
            yield f"specs/{spec.parent.name}.yaml", spec.read_text("utf-8")


def mirror_samples(folder, mirror):
    """Saved events into a mirror. One of them becomes a dead letter."""
    (folder / "events.jsonl").write_text(stored.to_text(stored.EVENTS))
    stored.write_spec(folder, stored.SPEC, mirror)
    stored.succeed("run", folder / "shop.yaml", "--until-caught-up")
    yield f"mirrors/{mirror.dialect}.sql", dump_mirror(mirror)
    if mirror.dialect == "sqlite":
        yield "file/shop.yaml", stored.SPEC
        yield "file/events.jsonl", (folder / "events.jsonl").read_text()
        yield from state_samples(folder, "file")


def history_samples(folder, mirror):
    """A history table, and the state directory of an environment."""
    (folder / "events.jsonl").write_text(stored.to_text(stored.HISTORY_EVENTS))
    stored.write_spec(folder, stored.HISTORY_SPEC, mirror, mode="history")
    stored.succeed("run", folder / "shop.yaml", "--until-caught-up")
    yield "history/shop.yaml", stored.HISTORY_SPEC
    yield "history/events.jsonl", (folder / "events.jsonl").read_text()
    yield "history/sqlite.sql", dump_mirror(mirror)
    yield from state_samples(folder, "history", stored.ENVIRONMENT_STATE)


def state_in_postgres_samples(folder, mirror):
    """The run of `mirror_samples`, with its state and its dead letter in the mirror's database."""
    (folder / "events.jsonl").write_text(stored.to_text(stored.EVENTS))
    stored.write_spec(folder, stored.with_state_in(stored.SPEC, mirror), mirror)
    stored.succeed("run", folder / "shop.yaml", "--until-caught-up")
    yield "state-in-postgres.sql", dump_mirror(mirror)


def source_samples(folder, database, table):
    pipeline = Pipeline(folder, database).write(table)
    pipeline.catch_up()
    assert rowtailor("resnapshot", pipeline.file, table).returncode == 0
    yield from state_samples(folder, database.source["type"])


def state_samples(folder, source, directory=stored.STATE):
    state = folder / directory
    for file in state.rglob("*"):
        name = f"{source}/state/{file.relative_to(state)}"
        if file.suffix == ".db":
            yield f"{name}.sql", dump_sqlite(file)
        elif file.is_file() and file.stat().st_size and file.name != "lock":
            yield name, file.read_text("utf-8")


def console_samples(folder, database):
    (folder / "secret.key").write_bytes(stored.CONSOLE_KEY)
    with staffed_console(folder) as team:
        team.create(database)
        versions.deploy(team.editor, "shop", note="First")
        deployments.pause(team.editor, "shop", "development")
        templates.save_template(team.admin, "orders", "shop", "Orders as rows")
        accounts.create_token(team.viewer, "dashboard")
        answers = stored.console_answers(team.admin)
    yield "console/console.db.sql", dump_sqlite(folder / "console.db")
    yield "console/answers.json", json.dumps(answers, indent=1) + "\n"


def make_samples(resources):
    scratch = Path(resources.enter_context(TemporaryDirectory()))
    postgres = resources.enter_context(throwaway_postgres())
    mysql = resources.enter_context(throwaway_mysql())
    mongodb = MongoDbDatabase(resources.enter_context(throwaway_mongodb()), "shop")
    shop, copy, state = (resources.enter_context(fresh_database(postgres)) for _ in range(3))
    my_shop, my_copy = (resources.enter_context(fresh_mysql_database(mysql)) for _ in range(2))
    for database in (shop, my_shop):
        database.execute(f"{ORDERS}; INSERT INTO orders (id) VALUES (1)")
    mongodb.db.orders.insert_one({"_id": 1})
    jobs = [
        (mirror_samples, SqliteMirror(scratch / "mirror.db")),
        (mirror_samples, DuckDbMirror(scratch / "mirror.duckdb")),
        (mirror_samples, PostgresMirror(copy)),
        (mirror_samples, MySqlMirror(my_copy)),
        (history_samples, SqliteMirror(scratch / "history.db")),
        (state_in_postgres_samples, PostgresMirror(state)),
        (console_samples, shop),
        (source_samples, shop, "public.orders"),
        (source_samples, my_shop, f"{my_shop.name}.orders"),
        (source_samples, mongodb, "shop.orders"),
    ]
    yield from spec_samples()
    for samples, *arguments in jobs:
        with TemporaryDirectory() as folder:
            for name, text in samples(Path(folder), *arguments):
                yield name, text.replace(folder, "/srv/shop")


def record_stored():
    ensure_jdk()
    with ExitStack() as resources:
        samples = dict(make_samples(resources))
    release = stored.RELEASES / version("rowtailor")
    shutil.rmtree(release, ignore_errors=True)
    for name, text in samples.items():
        (release / name).parent.mkdir(parents=True, exist_ok=True)
        (release / name).write_text(text, "utf-8")


if __name__ == "__main__":
    record_surface()
    record_stored()
