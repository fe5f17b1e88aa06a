"""SIGTERM ends the process, whatever a user's sink does."""

import json
import subprocess
import sys

import pytest

from tests.on_call.harness import write_spec
from tests.support.pipeline import rowtailor, wait_until
from tests.support.saved import Table

HANGS = {
    "in Python": "time.sleep(3600)",
    # SQLite runs no signal handler, as a driver or the JVM does not.
    "in a driver": "sqlite3.connect('').execute(ENDLESS).fetchall()",
    "with the interpreter's lock": "re.match('(a+)+b', 'a' * 99)",
}
RECEIVER = """
import pathlib, re, sqlite3, time
ENDLESS = "WITH RECURSIVE n AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT count(*) FROM n"

def receive(events):
    mark = pathlib.Path(__file__).with_name("mark")
    if not mark.exists():
        mark.touch()
        {}
    mark.write_text(str(len(events)))
"""
QUICK = "from rowtailor.cli import main, stop; stop.DEADLINE_S = stop._LAST_RESORT_S = 0.3; main()"
DEFAULTS = "from rowtailor.cli import main; main()"


@pytest.mark.extended
@pytest.mark.parametrize(
    ("hang", "program"),
    [
        *(pytest.param(each, QUICK, id=each) for each in HANGS),
        pytest.param("in Python", DEFAULTS, id="defaults", marks=pytest.mark.proof),
    ],
)
def test_a_sink_that_hangs_is_left_and_gets_its_batch_again(tmp_path, hang, program):
    (tmp_path / "in.jsonl").write_text(json.dumps(Table().insert(id=1)) + "\n")
    (tmp_path / "receiver.py").write_text(RECEIVER.format(HANGS[hang]))
    sink = {"type": "python", "call": "receiver:receive"}
    write_spec(tmp_path, source={"type": "file", "paths": ["in.jsonl"]}, sink=sink)
    command = [sys.executable, "-c", program, "run", tmp_path / "shop.yaml"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        try:
            wait_until((tmp_path / "mark").exists, step_s=0.1)
            run.terminate()
            assert run.wait(29) == 1
            assert "lock" in hang or "Still busy" in run.stderr.read()
        finally:
            run.kill()
    assert rowtailor("run", tmp_path / "shop.yaml").returncode == 0
    assert (tmp_path / "mark").read_text() == "1"


@pytest.mark.extended
def test_a_process_ends_after_one_of_its_threads_has_started_the_jvm():
    program = (
        "from concurrent.futures import ThreadPoolExecutor\n"
        "from rowtailor.connectors.debezium.jvm import start_jvm\n"
        "ThreadPoolExecutor().submit(start_jvm).result()"
    )
    assert subprocess.run([sys.executable, "-c", program], timeout=120).returncode == 0
