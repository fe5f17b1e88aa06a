"""A NaN in a decimal becomes a dead letter, and is replayed once the spec can deliver it."""

import json

import pytest

from rowtailor.runtime.dead_letters.commands import list_dead_letters, replay_dead_letters
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import validate_spec
from tests.support.pipeline import ROW

READS_THE_PRICE = {"type": "Keep", "when": "{{ record.price is not none }}"}


class Shop:
    def __init__(self, database, folder, sink, transforms=()):
        source = database.source | {"tables": ["public.items"]}
        self.sections = {"name": "nan", "source": source, "sink": sink, "on_error": "dead_letter"}
        self.sections["transforms"], self.state = list(transforms), folder / "state"

    def run(self):
        spec = validate_spec(self.sections)
        run_pipeline(spec, self.state, until_caught_up=True)
        return list(list_dead_letters(spec, self.state))

    def replay(self, **more):
        spec = validate_spec(self.sections | more)
        return len(replay_dead_letters(spec, self.state, None).delivered)


@pytest.mark.parametrize("transforms", [[], [ROW], [ROW, READS_THE_PRICE]])
def test_in_a_file(database, tmp_path, transforms):
    database.execute("""
        CREATE TABLE items (id int PRIMARY KEY, price numeric, steps numeric(4, 1)[]);
        INSERT INTO items VALUES (1, 'Infinity', NULL), (2, 1, '{}')
    """)
    output = tmp_path / "out.jsonl"
    shop = Shop(database, tmp_path, {"type": "file", "path": str(output)}, transforms)

    def rows():
        values = (json.loads(line)["value"] for line in output.read_text().splitlines())
        return [tuple(value.get("after", value).values())[:3] for value in values]

    shop.run()
    database.execute("INSERT INTO items VALUES (3, 'NaN', '{1.5,NaN,NULL}'), (4, 1, NULL)")
    letters = shop.run()
    assert len(letters) == 2
    assert all("at LSN" in each.reason and "public.items." in each.reason for each in letters)
    assert shop.replay() == 0
    assert [row[0] for row in rows()] == [2, 4]
    assert shop.replay(values={"decimals": "text"}) == 2
    assert rows()[2:] == [(1, "POSITIVE_INFINITY", None), (3, "NAN", ["1.5", "NAN", None])]


def test_a_hidden_nan_is_not_stored(database, tmp_path):
    database.execute("""
        CREATE TABLE items (id int PRIMARY KEY, price numeric(12, 2));
        INSERT INTO items VALUES (1, 'NaN')
    """)
    shop = Shop(database, tmp_path, {"type": "file", "path": str(tmp_path / "out.jsonl")})
    shop.sections["columns"] = {"mask": {"public.items.price": "hash"}, "salt": "pepper"}
    (letter,) = shop.run()
    assert len(letter.event.value["after"]["price"]) == 64
    assert shop.replay() == 1
