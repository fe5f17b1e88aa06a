import json
import sqlite3
from contextlib import closing, contextmanager

import pytest

from rowtailor import Outage
from rowtailor.testing.contract import LogContract, Target


class JournalFile(Target):
    failure = Outage

    def __init__(self, path):
        self.path, self.sink = path, {"type": "journal", "path": str(path)}

    def events(self, table):
        query = "SELECT key, value FROM journal WHERE destination = ? ORDER BY rowid"
        with closing(sqlite3.connect(self.path)) as database:
            rows = database.execute(query, [table.destination])
            return [(json.loads(key), json.loads(value)) for key, value in rows]

    @contextmanager
    def away(self):
        with closing(sqlite3.connect(self.path)) as database:
            database.execute("BEGIN EXCLUSIVE")
            yield


class TestJournal(LogContract):
    @pytest.fixture
    def target(self, tmp_path):
        return JournalFile(tmp_path / "journal.db")
