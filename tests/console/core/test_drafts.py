"""Drafts, templates and the store beneath them."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text as sql

from rowtailor.console.core import deployments, drafts, environments, secrets, templates
from rowtailor.console.core.console import Console
from rowtailor.console.core.errors import Conflict, Denied
from rowtailor.console.core.spec_text import rewrite, to_data
from rowtailor.console.core.tables import metadata
from rowtailor.diagnostics import Code, RowtailorError, SpecError

TYPED = """\
# The shop's orders.
name: shop
environment: development
source:
  type: postgres
  host: db.invalid  # the primary
  database: 007
  password: {env: SECRET_SHOP}
  tables: [public.orders]
config:
  rate: 0.12345678901234567890123
  since: 2024-01-01T10:00:00Z
  never: 2024-13-45
  quoted: '1.10'
  sign: =
  flag: True
"""


def test_the_migrations_give_the_tables_that_the_code_uses(any_team):
    with any_team.console.store.transaction() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
    found = environments.list_environments(any_team.viewer)
    assert [(each.name, each.needs_approval) for each in found] == [
        ("development", False),
        ("production", True),
    ]


def test_a_database_from_a_newer_release_is_refused(team):
    team.console.store.execute(sql("UPDATE alembic_version SET version_num = '9999'"))

    with pytest.raises(RowtailorError, match="newer Rowtailor"):
        Console(team.console.folder)


def test_two_people_who_edit_one_pipeline_get_a_conflict_and_no_edit_is_lost(any_team):
    draft = drafts.create_pipeline(any_team.editor, "shop")

    def save(actor):
        try:
            return drafts.save_draft(actor, "shop", f"name: shop # {actor.name}", draft.revision)
        except Conflict as conflict:
            return conflict

    with ThreadPoolExecutor() as pool:
        outcomes = list(pool.map(save, [any_team.editor, any_team.expert, any_team.admin]))

    (saved,) = (each for each in outcomes if not isinstance(each, Conflict))
    assert drafts.get_draft(any_team.viewer, "shop") == saved
    assert all(f"{saved.author} saved" in str(each) for each in outcomes if each is not saved)


def test_an_import_comes_back_as_it_was_typed(team):
    assert drafts.create_pipeline(team.editor, "shop", TYPED).text == TYPED
    copy = drafts.create_pipeline(team.editor, "copy", TYPED)
    assert copy.text == TYPED.replace("name: shop", "name: copy")
    with pytest.raises(Conflict, match="already exists"):
        drafts.create_pipeline(team.editor, "shop")


def test_data_that_a_form_writes_back_keeps_its_types():
    data = to_data(TYPED)
    text = rewrite("", {("config",): data["config"]})

    assert "rate: 0.12345678901234567890123\n" in text
    assert "quoted: '1.10'\n" in text
    assert to_data(text)["config"] == data["config"]


def test_a_template_carries_the_steps_and_not_the_connection(any_team):
    drafts.create_pipeline(any_team.editor, "shop", TYPED)
    templates.save_template(any_team.editor, "orders", "shop", "Orders as rows")

    data = to_data(templates.start_from_template(any_team.editor, "orders", "outlet").text)

    assert data == {
        "name": "outlet",
        "source": {"type": "postgres", "tables": ["public.orders"]},
        "config": to_data(TYPED)["config"],
    }
    deployments.delete_pipeline(any_team.editor, "shop")
    assert [each.name for each in deployments.list_pipelines(any_team.viewer)] == ["outlet"]


@pytest.mark.parametrize(
    "text",
    [
        "source: {password: hunter2}",
        "source: {password: {text: hunter2}}",
        "source: {pasword: hunter2}",
        "source: {password: 12345}",
        "source: {advanced: {schema.history.producer.sasl.jaas.config: hunter2}}",
        "columns: {salt: hunter2}",
        "config: {x: &p hunter2}\nsource: {password: *p}",
        "sink: {url: 'postgresql://me:hunter2@db.invalid/x'}",
        "source: {url: 'postgresql://me:hunter2@db.invalid/x'}",
        "source: {url: 'postgresql://me:hunter2'}",
        "sinks: {a: {secret_headers: {X-Pass: hunter2}}}",
        "sinks: {a: {s3: {secret_key: hunter2}}}",
        "environments: {live: {sinks: {a: {headers: {Cookie: hunter2}}}}}",
        "sink: {headers: {Authorization: Bearer hunter2}}",
        "sink: {secret_headers: {X-Pass: hunter2}}",
        "sink: {secrets: {login: {text: hunter2}}}",
        "transforms: [{type: Java, options: {api_key: hunter2}}]",
        "transforms: [{type: Java, options: {any: {text: hunter2}}}]",
        "source:\n  user: me\n  # password: hunter2",
        "source: {password: {env: A}, password: hunter2}",
        "source: {password: hunter2",
    ],
)
def test_a_written_out_secret_is_never_stored(team, text):
    draft = drafts.create_pipeline(team.editor, "shop")

    for store in (
        lambda: drafts.save_draft(team.editor, "shop", text, draft.revision),
        lambda: drafts.create_pipeline(team.editor, "imported", text),
    ):
        with pytest.raises(SpecError) as refusal:
            store()
        assert refusal.value.diagnostics[0].code in (Code.LITERAL_SECRET, Code.SYNTAX)
        assert "hunter2" not in str(refusal.value)
    assert not any(b"hunter2" in f.read_bytes() for f in team.console.folder.glob("console.db*"))


def test_a_column_may_be_called_password(team):
    text = """\
name: shop
columns: {mask: {public.users.password: redact}, salt: {file: salt.txt}}
keys: {public.token: [id]}
transforms: [{type: RenameFields, fields: {password: digest}}]
sinks: {token: {transforms: [{type: RenameFields, fields: {password: digest}}]}}
tests: [{row: {password: x}}]
"""
    assert drafts.create_pipeline(team.editor, "shop", text).text == text


def test_a_secret_is_encrypted_and_only_an_admin_sends_one_to_a_new_host(any_team):
    team, host = any_team, "db.invalid:5432"
    with pytest.raises(Denied, match="does not list"):
        secrets.put_secret(team.editor, "SECRET_A", "hunter2", [host])
    secrets.put_secret(team.admin, "SECRET_A", "hunter2", [host])
    secrets.put_secret(team.editor, "SECRET_B", "hunter2", [host])
    with pytest.raises(Denied, match="only they or an admin"):
        secrets.put_secret(team.editor, "SECRET_A", "other", [host])

    with team.console.store.transaction() as connection:
        everything = [connection.execute(each.select()).all() for each in metadata.sorted_tables]
    assert "hunter2" not in repr((everything, secrets.list_secrets(team.admin)))
    assert secrets.reveal(team.console, "SECRET_A") == "hunter2"
