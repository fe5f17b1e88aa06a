"""`rowtailor demo --console`: a console whose one pipeline captures a busy shop."""

import random
import secrets as randomness
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psycopg

from rowtailor.console.core import accounts, drafts, secrets, versions
from rowtailor.console.core.access import Role, host_admin
from rowtailor.console.core.console import Console
from rowtailor.console.core.spec_text import rewrite
from rowtailor.demo import shop
from rowtailor.demo.postgres import Postgres, throwaway_postgres

POLL_INTERVAL_S = 2.0
_SECRET = secrets.to_secret_name(shop.PASSWORD_VARIABLE)
# It names no columns, so that it still works after the user renames one.
_SALE = """INSERT INTO orders
SELECT id, 'buyer' || id || '@example.com', '4000-' || id, 'paid', round(random()::numeric * 200, 2)
FROM (SELECT nextval('sales') FROM generate_series(1, %s)) AS new (id)"""
_WELCOME = """
Log in as admin, or as reviewer to approve. The password of both is {password}

To see an alert, rename a column that the pipeline uses:
  PGPASSWORD={server.password} {server.bin_dir}/psql -h {server.host} -p {server.port} \
-U {server.user} -c 'ALTER TABLE orders RENAME email TO mail'
To promote, give the same host, port and user, the database production and the secret {secret}.
Ctrl-C stops it all, and leaves nothing behind.
"""


@contextmanager
def demo_console() -> Iterator[Console]:
    print("Starting a throwaway PostgreSQL", file=sys.stderr)
    with (
        throwaway_postgres() as server,
        tempfile.TemporaryDirectory(prefix="rowtailor-console-") as folder,
        closing(Console(Path(folder))) as console,
    ):
        _open_shops(server)
        password = randomness.token_urlsafe(12)
        _deploy_shop(console, server, password)
        print(_WELCOME.format(password=password, server=server, secret=_SECRET), file=sys.stderr)
        stopping = threading.Event()
        threading.Thread(target=_sell, args=(server, stopping), daemon=True).start()
        try:
            yield console
        finally:
            stopping.set()


def _open_shops(server: Postgres) -> None:
    with server.connect() as connection:
        connection.execute(shop.TABLE)
        connection.execute("CREATE SEQUENCE sales START 100")
        connection.execute("CREATE DATABASE production")
    with server.connect("production") as connection:
        connection.execute(shop.TABLE)


def _deploy_shop(console: Console, server: Postgres, password: str) -> None:
    accounts.add_user(host_admin(console), "admin", password, Role.ADMIN)
    admin = accounts.authenticate(console, accounts.log_in(console, "admin", password))
    accounts.add_user(admin, "reviewer", password, Role.EDITOR)
    secrets.put_secret(admin, _SECRET, server.password, [f"{server.host}:{server.port}"])
    sink = {"type": "file", "path": "shop.jsonl"}
    text = rewrite(shop.spec_for(server), {("source", "password", "env"): _SECRET, ("sink",): sink})
    drafts.create_pipeline(admin, "shop", text)
    versions.deploy(admin, "shop", seen=versions.preflight(admin, "shop").fingerprint)


def _sell(server: Postgres, stopping: threading.Event) -> None:
    while not stopping.wait(1):
        # Whoever tries the demo may change the table so that a sale no longer fits.
        with suppress(psycopg.Error), server.connect() as connection:
            connection.execute(_SALE, [random.randint(1, 4)])
