import inspect
import json

import pytest

from rowtailor.cli import COMMANDS, load_command
from rowtailor.connectors.postgres.state import PostgresState
from rowtailor.diagnostics import RowtailorError, SpecError
from rowtailor.spec.load import load_spec
from rowtailor.spec.pipeline import pipeline_of
from tests.support.pipeline import rowtailor

SPEC = """\
name: shop
source:
  type: postgres
  host: {env: DB_HOST, default: localhost}
  port: 5433
  database: shop
  user: cdc
  password: {env: DB_PASSWORD}
  tables: [public.a, public.b]
sink: {type: file, path: out.jsonl}
environments:
  dev:
  production:
    source:
      host: db.internal
      port: null
      password: {file: secret}
      tables: [public.c]
    sink: {type: stdout}
  staging:
    source: {database: {env: STAGING_ONLY}}
    sinks: {log: {type: stdout}}
"""


@pytest.fixture
def load(tmp_path):
    def load(env=None, text=SPEC):
        (tmp_path / "shop.yaml").write_text(text)
        return load_spec(tmp_path / "shop.yaml", env=env)

    return load


def problem_of(load, *arguments):
    with pytest.raises(SpecError) as raised:
        load(*arguments)
    [problem] = raised.value.diagnostics
    return problem


def test_maps_merge_and_lists_variables_and_other_types_replace(load):
    spec = load("production")
    source = spec.source
    assert (spec.environment, spec.sink.type) == ("production", "stdout")
    assert (source.host, source.port, source.user) == ("db.internal", 5432, "cdc")
    assert source.tables == ["public.c"]
    assert (source.password.env, source.password.file.name) == (None, "secret")


@pytest.mark.parametrize("env", [None, "dev"])
def test_the_other_overlays_and_their_variables_are_left_alone(load, env):
    spec = load(env)
    assert (spec.environment, spec.source.host, spec.source.port) == (env, "localhost", 5433)


def test_sinks_replace_a_single_sink(load, monkeypatch):
    monkeypatch.setenv("STAGING_ONLY", "stage")
    spec = load("staging")
    assert (spec.source.database, list(spec.sinks)) == ("stage", ["log"])


def test_environment_picks_an_overlay_unless_another_is_asked_for(load, monkeypatch):
    text = SPEC + "environment: {env: STAGE}\n"
    assert load("dev", text).environment == "dev"
    monkeypatch.setenv("STAGE", "production")
    assert load(None, text).source.host == "db.internal"
    assert load("dev", SPEC + "environment: production\n").source.host == "localhost"


def test_a_mistyped_environment_is_refused(load):
    assert problem_of(load, "prodution").fix == 'Did you mean "production"?'
    assert "no environment" in problem_of(load, None, SPEC + "environment: prod\n").message
    assert "`dev: {}`" in problem_of(load, "dev", "name: shop").fix
    assert load("dev", "name: shop\nenvironment: dev").environment == "dev"


@pytest.mark.parametrize("env", [None, "dev", "production"])
def test_a_typo_in_any_overlay_is_reported_once_on_its_line(load, env):
    problem = problem_of(load, env, SPEC.replace("host: db", "hots: db"))
    assert (problem.line, problem.fix) == (15, 'Did you mean "host"?')


@pytest.mark.parametrize("overlay", ["[a]", "{environment: other}", "{environments: {a: {}}}"])
@pytest.mark.parametrize("env", [None, "dev"])
def test_a_malformed_overlay_is_refused(load, overlay, env):
    problem = problem_of(load, env, f"name: shop\nenvironments:\n  dev: {overlay}\n")
    assert problem.path == ("environments", "dev")


def test_every_command_that_reads_a_spec_takes_env():
    commands = [load_command(name) for name in COMMANDS.keys() - {"init"}]
    leaves = [leaf for each in commands for leaf in getattr(each, "commands", {0: each}).values()]
    signatures = [inspect.signature(leaf.callback).parameters for leaf in leaves]
    with_spec = [each for each in signatures if {"spec_file", "old_file"} & each.keys()]
    assert len(with_spec) > 15
    assert all("env" in each for each in with_spec)


def state_of(spec, state_dir=None):
    return pipeline_of(spec, state_dir)[1].state


def store_position(state):
    with state.store.locked():
        state.save(PostgresState("shop", "slot", "publication"))


@pytest.mark.parametrize("order", [[None, "dev", "production"], ["production", "dev", None]])
def test_environments_share_no_state(load, tmp_path, order):
    for env in order:
        assert state_of(load(env)).load(PostgresState) is None
        store_position(state_of(load(env)))
    assert all(state_of(load(env)).load(PostgresState) for env in order)
    store_position(state_of(load("dev"), tmp_path / "given"))
    with pytest.raises(RowtailorError, match='belongs to the environment "dev"'):
        state_of(load("production"), tmp_path / "given")


@pytest.mark.parametrize(
    ("slot", "written", "owner"),
    [
        ("rowtailor_shop", "", None),
        ("rowtailor_shop_production", "", "production"),
        ("chosen", "environment: production", "production"),
    ],
)
def test_the_first_release_s_state_is_found_by_its_own_environment(
    load, tmp_path, slot, written, owner
):
    (released := tmp_path / ".rowtailor/shop").mkdir(parents=True)
    (released / "state.json").write_text(json.dumps({"version": 1, "source": {"slot": slot}}))
    assert state_of(load("dev", SPEC + written)).path != released
    state = state_of(load(owner, SPEC + written))
    assert state.path == released
    store_position(state)
    for env in (None, "dev", "production"):
        assert (state_of(load(env)).path == released) == (env == owner)


def test_a_state_that_may_be_any_environment_s_is_not_passed_over(load, tmp_path):
    (released := tmp_path / ".rowtailor/shop").mkdir(parents=True)
    (released / "state.json").write_text(json.dumps({"version": 1, "source": {"type": "mysql"}}))
    with pytest.raises(RowtailorError, match="rename it to shop@dev"):
        state_of(load("dev"))
    assert state_of(load()).path == released


@pytest.mark.parametrize(
    ("overlay", "is_removed"),
    [("columns:", False), ("columns: {exclude: }", False), ("columns: null", True)],
)
def test_rules_that_are_commented_out_leave_the_spec_s_own(load, overlay, is_removed):
    base = "name: shop\ncolumns: {exclude: [public.a.card]}\ntransforms: [{type: Shape}]\n"
    spec = load("dev", f"{base}environments:\n  dev:\n    {overlay}\n    transforms: # none\n")
    assert (not spec.columns.exclude, len(spec.transforms)) == (is_removed, 1)


def test_advice_has_the_environment_and_a_forgotten_one_is_pointed_out(tmp_path):
    spec, source = tmp_path / "shop.yaml", {"type": "file", "paths": "events.jsonl"}
    spec.write_text(json.dumps({"name": "shop", "source": source, "environments": {"dev": {}}}))
    said = rowtailor("dead-letters", "show", spec, "none", "--env", "dev").stderr
    assert "`rowtailor dead-letters list --env dev`" in said
    assert "without an environment" not in said
    said = rowtailor("dead-letters", "show", spec, "none").stderr
    assert "`rowtailor dead-letters list`" in said
    assert "without an environment. --env chooses one of: dev." in said
