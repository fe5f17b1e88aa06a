"""Every operation on arrays agrees with the same operation on a plain list."""

import json

from hypothesis import given
from hypothesis import strategies as st

from rowtailor.events import arrays
from rowtailor.events.arrays import StructArray, TextArray
from rowtailor.events.jsontext import ENCODER
from rowtailor.formats.lines import Line
from rowtailor.formats.writer import to_encodable

cells = st.none() | st.integers(0, 9) | st.lists(st.integers(0, 9), max_size=1)
objects = st.dictionaries(st.sampled_from(["a", "b", 'c"']), cells, max_size=3)
values = st.lists(objects | st.none() | st.just("bare"), max_size=30)


def assert_holds(array, expected):
    # JSON, because the order of fields counts too.
    assert json.dumps(list(arrays.to_values(array))) == json.dumps(expected)
    assert ENCODER.encode(list(to_encodable(array))) == ENCODER.encode(expected)
    assert arrays.null_rows(array) == [n for n, each in enumerate(expected) if each is None]


@given(values, st.data())
def test_taking_joining_and_reading_a_field(rows, data):
    struct = arrays.to_struct(rows)
    assert_holds(struct, rows)
    assert_holds(struct.field("a"), [r.get("a") if type(r) is dict else None for r in rows])
    indices = data.draw(st.lists(st.sampled_from(range(len(rows))))) if rows else []
    assert_holds(arrays.take(struct, indices), [rows[n] for n in indices])
    more = data.draw(values)
    assert_holds(arrays.concat([struct, more, struct]), [*rows, *more, *rows])


@given(values)
def test_groups_that_come_to_have_the_same_fields_are_joined_in_order(rows):
    narrow = [{n: r[n] for n in "a" if n in r} if type(r) is dict else r for r in rows]
    assert_holds(arrays.concat([arrays.to_struct(rows).select("a"), []]), narrow)


def test_copies_share_nothing():
    shared = [{"deep": []}]
    first, second = arrays.copy_values(StructArray.of(2, {"a": [shared] * 2}))
    first["a"][0]["deep"].append(1)
    assert second == {"a": shared} == {"a": [{"deep": []}]}


def test_only_the_texts_that_are_read_are_converted_and_only_once():
    seen = []

    def convert(texts):
        seen.extend(texts)
        return list(map(int, texts))

    texts = arrays.concat([TextArray(["1", "bad"], convert), TextArray(["3"], convert)])
    taken = arrays.take(texts, [0, 2])
    assert arrays.to_values(taken) == arrays.to_values(taken) == [1, 3]
    assert seen == ["1", "3"]


def test_taking_each_of_many_different_documents_reads_every_group_once():
    reads = []

    class Rows(list):
        def __iter__(self):
            reads.append(self)
            return super().__iter__()

    struct = StructArray(200, [arrays.Group(Rows([n]), {f"f{n}": [n]}) for n in range(200)])
    for n in range(200):
        assert arrays.to_values(arrays.take(struct, [n])) == [{f"f{n}": n}]
    assert len(reads) <= 200


def test_a_copy_shares_no_list_that_stands_in_place_of_an_object():
    rows = [{"a": 1}, [2]]
    arrays.copy_values(arrays.to_struct(rows))[1].clear()
    assert rows[1] == [2]


def test_a_lone_surrogate_is_written_escaped():
    rows = [{"a": ["é", "x\ud800"], "\udc00": 1}, *({"a": f"\ud800{n}"} for n in range(9))]
    lines = [Line("to", 1, value) for value in to_encodable(arrays.to_struct(rows))]
    written = [json.loads(line.decode()) for line in ENCODER.encode_lines(lines).splitlines()]
    assert written == [{"destination": "to", "key": 1, "value": row} for row in rows]
