"""A mirror, a dead letter and a snapshot anew, in Chromium."""

import re
import sqlite3
from contextlib import closing

from rowtailor.console.core import versions
from rowtailor.console.core.console import Instance
from tests.support.console import ORDERS, STEPS
from tests.support.pipeline import wait_until


def test_events_that_were_set_aside_or_discarded_reach_the_mirror_after_all(database, team, log_in):
    def mirrored():
        file = team.console.files(Instance("shop", "development")) / "mirror.db"
        with closing(sqlite3.connect(file)) as mirror:
            return {id_ for (id_,) in mirror.execute("SELECT id FROM orders")}

    database.execute(ORDERS)
    database.execute("INSERT INTO orders VALUES (1, '1'), (2, 'two'), (3, 'three')")
    team.create(database, transforms=STEPS[:1])
    tab = log_in("editor")
    tab.open("/pipelines/shop/edit?step=transform")
    tab.click("Add a field change")
    tab.click(re.compile("^Change types"))
    tab.pick("Pick a field", "email")
    tab.pick("Type", "Integer")
    tab.click("Sink")
    tab.pick("Type", "Tables in a database", tab.card("Sink"))
    tab.pick("Kind of database", "SQLite")
    tab.fill(Path="mirror.db")
    tab.pick("An event that fails", "Is set aside as a dead letter")
    tab.click("Review")
    tab.click("Deploy")
    tab.see("Events were set aside")
    tab.click("Show them")
    tab.arrive("/pipelines/shop/dead-letters*")
    last = tab.page.get_by_role("listitem").nth(1)
    tab.see('{"id":3}', last)
    tab.click("Replay all")
    tab.see("Replayed: 2 failed again.")
    tab.click("Show", last)
    tab.see('"email": "three"')
    tab.click("Close")
    tab.click("Discard", last)
    tab.click("Discard", tab.page.get_by_role("dialog"))
    tab.see("1 event. A replay")
    wait_until(lambda: mirrored() == {1})

    counted = {
        "type": "AddFields",
        "fields": [{"path": ["email"], "value": "{{ record.email | length }}"}],
    }
    team.edit({("transforms",): lambda steps: steps.insert(1, counted)})
    team.edit({("source", "snapshot"): "never"})  # Or the new step would bring every row again.
    versions.deploy(team.editor, "shop", seen=versions.preflight(team.editor, "shop").fingerprint)
    tab.open("/pipelines/shop")
    tab.see("Running")
    tab.click("Dead letters")
    tab.click("Replay all")
    tab.see("Replayed: 1 delivered.")
    tab.see("No dead letters")
    assert mirrored() == {1, 2}

    tab.click("Overview")
    tab.click("Snapshot again")
    tab.click("Snapshot")
    tab.see("Asked for a snapshot of 1 table.")
    wait_until(lambda: mirrored() == {1, 2, 3})
