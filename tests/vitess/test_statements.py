import pytest

from rowtailor.connectors.vitess.catalog import may_change_rows
from rowtailor.connectors.vitess.vgtids import advanced, covers


@pytest.mark.parametrize(
    "statement",
    [
        "TRUNCATE `pets`",
        "drop table toys, lab.pets",
        "rename table pets to old, _vt_vrp_1 to pets",
        "alter table toys rename to pets",
        "alter table pets add legs int not null",
        "alter table pets add index (a, b), add legs decimal(4,1) default 4",
        "alter table pets add (a int, b int default 4)",
        "alter table pets modify n tinyint",
        "alter table pets drop partition p1",
        "alter table pets drop primary key",
    ],
)
def test_a_statement_may_change_a_table_s_rows(statement):
    assert may_change_rows(statement, "pets")


@pytest.mark.parametrize(
    "statement",
    [
        "truncate table pets_old",
        "create table pets (id int)",
        "create index by_name on pets (name)",
        "/* pets */ drop table toys",
        "alter table pets add column memo text comment 'as is', algorithm = instant",
        "alter table pets add unique key k (a, b), drop index j",
    ],
)
def test_a_statement_leaves_a_table_s_rows_alone(statement):
    assert not may_change_rows(statement, "pets")


def test_a_position_covers_another_only_if_each_shard_does():
    ahead, behind = {"-80": "a:1-9,b:1-2:tag:1", "80-": "c:1"}, {"-80": "a:1-3:5", "80-": "c:1-2"}
    assert not covers(ahead, behind)
    assert not covers(ahead, {"-80": "b:tag:2"})
    assert covers(ahead, {"-80": "b:2:tag:1", "80-": ""})
    assert advanced(ahead, behind) == {"-80": ahead["-80"], "80-": "c:1-2"}
