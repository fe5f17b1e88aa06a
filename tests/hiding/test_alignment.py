"""Matching an event's columns to the table's, by their order and the names that they have had."""

from hypothesis import given
from hypothesis import strategies as st

from rowtailor.connectors.postgres.alignment import Candidate, align


def live(number, *names):
    return Candidate(number, names, may_be_skipped=False, may_be_too_new=False)


def dropped(number, *names):
    return Candidate(number, names, may_be_skipped=True, may_be_too_new=False)


def new(number, *names):
    return Candidate(number, names, may_be_skipped=False, may_be_too_new=True)


def test_without_a_drop_the_order_decides_whatever_the_names():
    table = [live(1, "a"), live(2, "b"), new(3, "c")]
    assert align(["b", "a"], table, by_name=False) == [{1}, {2}]


def test_after_a_drop_only_a_known_name_decides():
    table = [live(1, "id"), dropped(2, "ssn"), new(3, "note")]
    assert align(["id", "ssn"], table, by_name=True) == [{1}, {2}]
    assert align(["id", "note"], table, by_name=True) == [{1}, {3}]
    assert align(["id", "tmp"], table, by_name=True) == []
    assert align(["id", "tmp"], table, by_name=False) == [{1}, {2, 3}]


def test_too_few_or_too_many_columns_fit_nothing():
    table = [live(1, "id"), live(2, "note")]
    for names in (["id"], ["id", "note", "more"]):
        assert align(names, table, by_name=False) == []


@given(st.lists(st.tuples(st.booleans(), st.booleans()), max_size=12), st.data())
def test_the_true_column_is_among_those_found(columns, data):
    count = data.draw(st.integers(0, len(columns)))
    table, truth = [], []
    for number, (is_dropped, was_there) in enumerate(columns):
        table.append(Candidate(number, (), is_dropped, may_be_too_new=number >= count))
        truth += [number] if number < count and (was_there or not is_dropped) else []
    found = align([f"c{number}" for number in truth], table, by_name=False)
    assert all(number in numbers for number, numbers in zip(truth, found, strict=True))
