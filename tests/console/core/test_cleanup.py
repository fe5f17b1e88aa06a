"""What one deployment or version stored never reaches the next."""

import shutil

import pytest

from rowtailor.console.core import alerts, audit, catalog, deployments, recovery, samples, versions
from rowtailor.console.core.console import Instance
from tests.support.console import HERE, ORDERS, STEPS
from tests.support.database import fresh_database

INSTANCE = Instance(*HERE)
MARKER = "marker-4111"
FAILING = [STEPS[0], {"type": "CastFields", "fields": {"email": "integer"}}]


def files_with_marker(team):
    """Among the console's own files. What a sink has delivered is the user's."""
    files = (each for each in team.console.folder.rglob("*") if each.is_file())
    own = (each for each in files if not each.is_relative_to(team.console.files(INSTANCE)))
    return [each.name for each in own if MARKER.encode() in each.read_bytes()]


def pause(team, turned):
    deployments.pause(team.editor, *HERE)
    turned.until_state("paused")


@pytest.mark.parametrize("is_left_by_0_1_0", [False, True])
def test_a_new_pipeline_of_an_old_name_gets_none_of_its_dead_letters(
    team, shop, postgres, turned, tmp_path, is_left_by_0_1_0
):
    team.create(shop, transforms=FAILING, on_error="dead_letter")
    shop.execute("INSERT INTO orders VALUES (1, %s), (2, '2')", [MARKER])
    versions.deploy(team.editor, "shop")
    turned.until_event(2)
    pause(team, turned)
    assert len(recovery.replay_dead_letters(team.editor, *HERE)) == 1
    state, copy = team.console.state(INSTANCE), tmp_path / "copy"
    shutil.copytree(state, copy, ignore=shutil.ignore_patterns("*.json"))

    deployments.undeploy(team.admin, *HERE)
    deployments.delete_pipeline(team.editor, "shop")
    assert [each.name for each in team.console.home(INSTANCE).iterdir()] == ["files"]
    if is_left_by_0_1_0:
        copy.rename(state)

    with fresh_database(postgres) as other:
        other.execute(f"{ORDERS}; INSERT INTO orders VALUES (3, '3')")
        team.create(other, on_error="dead_letter")
        versions.deploy(team.editor, "shop")
        assert samples.list_events(team.viewer, *HERE) == []
        assert recovery.list_dead_letters(team.viewer, *HERE) == []
        assert recovery.replay_dead_letters(team.editor, *HERE) == []
        assert [each.key for each in turned.until_event(3)] == [{"id": 3}]
        pause(team, turned)
    assert MARKER not in (team.console.files(INSTANCE) / "out.jsonl").read_text()
    assert files_with_marker(team) == []


@pytest.mark.parametrize(
    ("columns", "is_paused"),
    [
        ({"exclude": ["public.orders.card"]}, False),
        ({"mask": {"public.orders.card": "redact"}}, True),
    ],
)
def test_no_sample_outlives_a_deploy_that_hides_its_column(team, shop, turned, columns, is_paused):
    team.create(shop)
    shop.execute("INSERT INTO orders VALUES (1, 'a', %s)", [MARKER])
    versions.deploy(team.editor, "shop")
    assert turned.until_event(1)[0].value["card"] == MARKER
    if is_paused:
        pause(team, turned)

    text = team.edit({("columns",): columns}).text
    versions.deploy(team.editor, "shop")

    assert samples.list_events(team.viewer, *HERE) == []
    if is_paused:
        assert files_with_marker(team) == []
    else:
        # The old process writes its report once more as it stops, and no new one starts.
        pause(team, turned)
        assert files_with_marker(team) == []
    deployments.resume(team.editor, *HERE)
    shop.execute("INSERT INTO orders VALUES (2, 'b', %s)", [MARKER])
    shown = [
        turned.until_event(2),
        turned.poll(),
        alerts.list_alerts(team.viewer, with_cleared=True),
        audit.read_audit_log(team.admin),
        versions.list_versions(team.viewer, "shop"),
        catalog.preview_text(team.editor, "shop", text, "public.orders"),
    ]
    pause(team, turned)
    assert MARKER not in repr(shown)
    assert files_with_marker(team) == []


def test_a_dead_letter_hides_what_a_later_version_hides(team, shop, turned):
    team.create(shop, transforms=FAILING, on_error="dead_letter")
    shop.execute("INSERT INTO orders VALUES (1, 'one', %s), (2, '2', '')", [MARKER])
    versions.deploy(team.editor, "shop")
    turned.until_event(2)
    pause(team, turned)
    (letter,) = recovery.list_dead_letters(team.viewer, *HERE)
    assert MARKER in repr(recovery.show_dead_letter(team.editor, *HERE, letter.id))

    team.edit({("columns",): {"include": ["public.orders.id", "public.orders.email"]}})
    versions.deploy(team.editor, "shop")

    shown = repr(recovery.show_dead_letter(team.editor, *HERE, letter.id))
    assert ("'one'" in shown, MARKER in shown) == (True, False)
    deployments.resume(team.editor, *HERE)
    turned.until_state("running")
    pause(team, turned)
    assert files_with_marker(team) == []
