"""The example plug-in, installed outside the checkout."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing

import pytest

from tests.manual.page import ROOT, follows

WIZARD = """
from rowtailor.console.pages import connector_steps, sink_step, transform_step
offered = connector_steps.SOURCES, transform_step.TRANSFORMS, sink_step.SINKS
print(*(each[-1].__name__ for each in offered))
"""
BROKEN = "[rowtailor.sinks]\na = absent:Sink\nb = json:loads\nc = rowtailor_notes:JournalOptions\n"


@pytest.mark.extended
@follows("docs/plugins.md")
def test_plugins(page):
    shutil.copytree(ROOT / "examples/plugin", page.folder, dirs_exist_ok=True)
    site = page.folder.parent / "site"
    install = f"{sys.executable} -m pip install --quiet --no-deps --target {site} ."
    page.stand_ins["pip install ."] = install
    page.variables["PYTHONPATH"] = str(site)
    page.run("pip install")
    (page.folder / "rowtailor_notes.py").unlink()
    page.run("echo")
    page.run("rowtailor run")
    assert "failed" not in page.run("pytest").stdout

    page.write("notes.txt", "buy more tea\ncall\nhalf a li")
    page.shell("rowtailor run notes.yaml --until-caught-up")
    with closing(sqlite3.connect(page.folder / "journal.db")) as journal:
        rows = [json.loads(each) for (each,) in journal.execute("SELECT value FROM journal")]
    assert [(row["number"], row["words"]) for row in rows] == [(1, 3), (2, 1)]
    assert '"position": 2' in page.shell("rowtailor status notes.yaml --json").stdout
    assert "(CountWords)" in page.shell("rowtailor preview notes.yaml").stdout

    page.write("wizard.py", WIZARD)
    assert page.shell("python wizard.py").stdout == "NotesSource CountWords JournalOptions\n"

    (broken := site / "broken-1.dist-info").mkdir()
    (broken / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (broken / "entry_points.txt").write_text(BROKEN)
    page.write("notes.yaml", page.read("notes.yaml").replace("field:", "feld:"))
    said = page.shell("rowtailor check notes.yaml", status=1).stderr
    for words in ("No module named 'absent'", "no subclass", "is taken", 'Did you mean "field"?'):
        assert words in said
