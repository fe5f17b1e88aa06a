"""The list of alerts."""

from rowtailor.console.core import alerts, drafts, tables


def test_an_open_alert_is_listed_however_many_have_cleared_since(any_team):
    drafts.create_pipeline(any_team.editor, "shop")
    row = {"pipeline": "shop", "environment": "development", "message": "", "problems": []}
    cleared = row | {"kind": "lagging", "cleared_at": tables.now()}
    store = any_team.console.store
    store.add(tables.alerts, **row, kind="wal_growing")
    store.execute(tables.alerts.insert().values([cleared] * 201))
    listed = alerts.list_alerts(any_team.viewer, with_cleared=True)
    assert [each.kind for each in listed] == ["lagging"] * 200 + ["wal_growing"]
