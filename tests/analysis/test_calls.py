"""`check` imports what a `call` names."""

import pytest

from rowtailor.analysis.check import check_file
from rowtailor.diagnostics import Code
from tests.support.shop import ID, table_of, write_schemas, write_spec

MODULE = """
print("noise")
def good(record): ...
class Sink:
    def write(self, events): ...
"""


@pytest.fixture
def check(tmp_path):
    (tmp_path / "mine.py").write_text(MODULE)
    (tmp_path / "needy.py").write_text("import not_installed")
    (tmp_path / "leaves.py").write_text("raise SystemExit")
    schemas = write_schemas(tmp_path / "schemas.json", table_of({"id": ID}))

    def check(step, sink, **options):
        steps = [{"type": "Shape"}, {"type": "Python", "call": step}]
        spec = write_spec(
            tmp_path / "s.yaml", transforms=steps, sink={"type": "python", "call": sink}
        )
        found = check_file(spec, schemas, **options)
        return {each.path: each.message for each in found if each.code is Code.BAD_CALL}

    return check


def test_right_calls_pass_and_wrong_ones_only_without_imports(check):
    assert check("mine:good", "mine:Sink", imports_code=True) == {}
    assert check("absent:f", "absent:f") == {}


@pytest.mark.parametrize(
    ("step", "sink", "said"),
    [
        ("mine:god", "needy:f", ["no attribute 'god'", "not_installed"]),
        ("mine:Sink", "leaves:f", ["cannot be called", "ends the process"]),
    ],
)
def test_a_wrong_call_is_named_at_its_place(check, step, sink, said):
    found = check(step, sink, imports_code=True)
    assert list(found) == [("transforms", 1, "call"), ("sink", "call")]
    assert all(words in message for words, message in zip(said, found.values(), strict=True))
