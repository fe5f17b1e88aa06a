"""What a deploy finds out ahead, and that a mended pipeline then runs."""

import json

from rowtailor.console.core import catalog, drafts, samples, secrets, versions
from rowtailor.console.core.console import Instance
from rowtailor.console.core.incomplete_specs import without_invalid_parts
from rowtailor.console.core.policy import get_policy, set_policy
from rowtailor.console.core.spec_text import to_data
from tests.support.console import HERE, STEPS
from tests.support.redis import throwaway_redis


def test_a_sinks_wrong_password_blocks_the_deploy(team, shop, tmp_path):
    def problems(sink, password):
        secrets.put_secret(team.admin, "SECRET_SINK", password, [f"{sink['host']}:{sink['port']}"])
        team.edit({("sink",): sink | {"password": {"env": "SECRET_SINK"}}})
        return [(p.severity, p.path) for p in versions.preflight(team.editor, "shop").problems]

    team.create(shop)
    mirror = shop.source | {"type": "table", "dialect": "postgresql", "schema": "copy"}
    with throwaway_redis(tmp_path) as redis:
        for sink in (redis.sink, mirror):
            assert problems(sink, "wrong") == [("error", ("sink",))]
            assert problems(sink, sink["password"]) == []


def test_a_masked_column_that_is_renamed_with_events_waiting_is_mended(team, shop, turned):
    shop.execute("INSERT INTO orders VALUES (1, 'a', '4111')")
    team.create(shop, columns={"mask": {"public.orders.card": "redact"}})
    versions.deploy(team.editor, "shop")
    turned.until_event(1)
    turned.supervisor.stop_all()
    shop.execute("INSERT INTO orders VALUES (2, 'b', '4222')")
    shop.execute("ALTER TABLE orders RENAME card TO pan")
    shop.execute("INSERT INTO orders VALUES (3, 'c', '4333')")
    assert turned.poll()["transform"].problems[0].path[:2] == ("columns", "mask")

    team.edit({("columns", "mask"): {"public.orders.pan": "redact"}})
    versions.deploy(team.editor, "shop", seen=versions.preflight(team.editor, "shop").fingerprint)
    turned.until_event(3)
    events = samples.list_events(team.viewer, *HERE)
    assert [each.key["id"] for each in events] == [3, 2]
    assert not any(card in str(each.value) for each in events for card in ("4222", "4333"))


def test_the_preview_spells_a_time_as_the_source_does(team, database):
    database.execute("CREATE TABLE orders (id int PRIMARY KEY, a timestamptz, b timestamptz(0))")
    text = team.create(database, transforms=STEPS[:1]).text

    for values, second in (({}, "15.000000"), ({"a": "2025-03-09T14:30:15.5Z"}, "15.500000")):
        (event,) = catalog.preview_text(
            team.editor, "shop", text, "public.orders", "insert", values
        ).events
        assert event.value["a"] == f"2025-03-09T14:30:{second}Z"
        assert event.value["b"] == "2025-03-09T14:30:15Z"


def test_an_unfinished_sink_or_step_leaves_the_others_to_preview(team):
    sinks = {
        "a": {"type": "file", "transforms": [{"type": "Route"}]},
        "b": {"type": "stdout"},
    }
    text = drafts.create_pipeline(team.editor, "shop", json.dumps({"sinks": sinks})).text

    usable, problems = without_invalid_parts(text)

    assert to_data(usable)["sinks"] == sinks | {
        "a": {"type": "stdout", "transforms": [{"type": "Keep"}]}
    }
    assert ("sinks", "a", "path") in [each.path for each in problems]


def test_a_call_is_imported_only_once_the_policy_and_the_role_allow_it(team, shop):
    team.create(shop, transforms=[STEPS[0], {"type": "Python", "call": "steps:missing"}])
    (folder := team.console.files(Instance(*HERE))).mkdir(parents=True)
    (folder / "steps.py").write_text("open(__file__ + '.imported', 'w')")
    set_policy(team.admin, get_policy(team.admin).model_copy(update={"allows_custom_steps": True}))

    for actor, code in ((team.editor, "not-allowed"), (team.expert, "bad-call")):
        found = versions.preflight(actor, "shop").problems
        assert [each.code for each in found if each.severity == "error"] == [code]
        assert (folder / "steps.py.imported").exists() == (actor is team.expert)
