"""Which make target runs a new test, and what a skip means in CI."""

import os
import subprocess
import sys
from pathlib import Path

NEW_TESTS = """
import pytest
from tests.conftest import *
from tests.postgres.conftest import engine, pipeline
from tests.sinks.table.conftest import mysql, mysql_database
from tests.support.kafka import throwaway_kafka

def start_broker(): throwaway_kafka()

def test_plain(): pass
def test_postgres(database): pass
def test_engine(database, engine): pass
def test_mirror(target): pass
def test_process(pipeline): pass
def test_helper(): start_broker()
def test_other_version(newest_database): pass
def test_skipped(): pytest.skip("No server.")
"""


def run_pytest(folder, *options):
    (folder / "test_new.py").write_text(NEW_TESTS)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.conftest", *options]
    variables = os.environ | {"CI": "true", "PYTHONPATH": str(Path(__file__).parents[1])}
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True).stdout


def test_a_new_test_is_sorted_by_what_it_uses(tmp_path):
    listed = run_pytest(tmp_path, "--collect-only", "--disable-warnings", "-m", "not extended")
    assert [line.partition("::test_")[2] for line in listed.splitlines() if "::" in line] == [
        *("plain", "mirror[sqlite]", "mirror[duckdb]", "skipped"),
    ]


def test_a_skip_fails_in_ci(tmp_path):
    printed = run_pytest(tmp_path, "-k", "skipped")
    assert "1 failed" in printed
    assert "CI skips no test. Skipped: No server." in printed
