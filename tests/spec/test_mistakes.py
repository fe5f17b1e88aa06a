import pytest

from rowtailor.diagnostics import SpecError
from rowtailor.spec.load import load_spec, parse_spec

SOURCE = "source: {type: postgres, database: shop, user: cdc, tables: orders, %s}"


def mistakes(text):
    with pytest.raises(SpecError) as failure:
        parse_spec(text, "shop.yaml")
    return failure.value.diagnostics


def test_all_mistakes_come_at_once_with_line_cause_and_fix():
    found = mistakes("""\
name: shop
source:
  type: postgres
  databse: shop
  user: ${USER}
  port: fifty
  tables: [public.orders]
values: {decimals: txt}
transforms:
  - type: RenameField
  - type: Keep
    rules:
      - {column: total, greater_then: 100}
  - type: Flatten
snik: {}
""")
    assert [(each.line, each.code.label, each.fix) for each in found] == [
        (4, "unknown-key", 'Did you mean "database"?'),
        (5, "variable", "Write {env: NAME} in place of the whole value, or write the value out."),
        (6, "invalid-value", "Write a whole number."),
        (8, "invalid-value", 'Did you mean "text"?'),
        (10, "invalid-value", 'Did you mean "RenameFields"?'),
        (13, "unknown-key", 'Did you mean "greater_than"?'),
        (14, "needs-row-shape", "Add the step {type: Shape, as: row}."),
        (15, "unknown-key", 'Did you mean "sink"?'),
    ]
    assert str(found[0]).startswith("shop.yaml:4: error[unknown-key]: source.databse: Unknown key")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("version: 2", "version 2"),
        ("name: again", "duplicate of line 1"),
        ("\tkeys: {}", "tab"),
        ("config: {a: {{ record.id }} }", "quotes around the template"),
        ("keys: {*: id}", "alias"),
        ("config: {a: !!python/object/apply:os.getcwd []}", "tag"),
        ("config: &loop {a: *loop}", "levels deep"),
        ("columns: {mask: {public.orders.card: hash}}", "needs `salt`"),
        ("columns: {exclude: card}", "schema.table.column"),
        ("keys: {public.orders: []}", "at least one"),
        ("keys: {'${table}': id}", "is refused"),
        ("transforms: [{type: Shape, as: envelope, deletes: drop}]", "belongs to the row shape"),
        ("transforms: [{type: Keep, rules: [{column: a}]}]", "exactly one operator"),
        ("transforms: [{type: Keep, rules: {column: a, at_least: }}]", "has no value"),
        ("transforms: [{as: row}]", "`type` is missing"),
        ("transforms: [Keep]", "mapping"),
        ("sink: {type: file}", "`path` is missing"),
        ("sink: {type: file, path: a, rotate: {age: soon}}", "30s, 15m"),
        (SOURCE % "tls: {mode: verify-full}", 'Did you mean "verify_full"?'),
        (SOURCE % "password: {evn: A}", 'Did you mean "env"?'),
        (SOURCE % "password: {env: A, file: b}", "one place"),
        (SOURCE % "advanced: {transforms.a.type: x}", "Use the spec's `transforms`"),
        (SOURCE % "advanced: {debezium.transforms: x}", "cannot be set"),
        (SOURCE % "advanced: {config.providers: env}", "cannot be set"),
        (SOURCE % "advanced: {database.hostname: x}", "under `source`"),
        (SOURCE % "advanced: {offset.storage: x}", "no event is lost"),
    ],
)
def test_one_mistake_gives_one_diagnostic(line, expected):
    (found,) = mistakes(f"name: shop\n{line}\n")
    assert expected in str(found)
    assert found.line == 2


@pytest.mark.parametrize("text", ["", "- a", "just words"])
def test_a_file_that_is_no_spec_says_so(text):
    (found,) = mistakes(text)
    assert "mapping" in found.fix


@pytest.mark.parametrize(
    "password", ['"hunter2', "[hunter2]", "hunter2${", "{hunter2: 1, env: 1}: x"]
)
def test_a_mistake_does_not_show_the_password(password):
    text = f"name: shop\nsource:\n  type: file\n  password: {password}\n"
    assert "hunter2" not in "".join(map(str, mistakes(text)))


def test_aliases_cannot_make_a_spec_huge():
    levels = [f"  a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    (found,) = mistakes("\n".join(["name: shop", "config:", "  a0: &a0 x", *levels]))
    assert found.code.label == "too-large"


def test_a_spec_as_people_type_it(tmp_path, monkeypatch):
    text = """\
# The shop.
name: 2024
config:
  login: &login {user: cdc, port: "5433"}
source:
  <<: *login
  type: postgres
  database: größe
  password: 007
  tables: public.orders
  advanced: {max.batch.size: 10, read.only: true}
transforms:
sink: {type: file, path: out/shop.jsonl, rotate: {size: 1MB, age: 1h}}
"""
    (tmp_path / "shop.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    monkeypatch.chdir("/")
    spec = load_spec(tmp_path / "shop.yaml")
    source = spec.source
    assert (spec.name, source.port, source.database) == ("2024", 5433, "größe")
    assert (source.tables, source.password.reveal(())) == (["public.orders"], "007")
    assert source.advanced == {"max.batch.size": "10", "read.only": "true"}
    assert spec.sink.path == tmp_path / "out" / "shop.jsonl"
    assert "007" not in repr(source.password)
