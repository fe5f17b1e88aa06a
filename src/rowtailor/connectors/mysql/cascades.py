"""Which captured tables a foreign key changes. Only MySQL 9.6 and later log that."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from rowtailor.connectors.mysql import catalog
from rowtailor.connectors.mysql.connection import Connection

# MariaDB shows a user who may only read nothing in REFERENTIAL_CONSTRAINTS, which has the rules.
_CHILDREN = """
    SELECT DISTINCT CONCAT(TABLE_SCHEMA, '.', TABLE_NAME) FROM information_schema.KEY_COLUMN_USAGE
    WHERE REFERENCED_TABLE_NAME IS NOT NULL
"""
_NAME = r"`(?:[^`]|``)+`"
_NAMES = rf"\(((?:{_NAME},? ?)+)\)"
_FOREIGN_KEY = re.compile(
    rf"^  CONSTRAINT {_NAME} FOREIGN KEY {_NAMES} REFERENCES ((?:{_NAME}\.?)+) {_NAMES}(.*)", re.M
)


class Cascade(NamedTuple):
    """A delete of the parent's rows, or an update of these columns, changes the child."""

    parent: str
    columns: list[str]
    child: str
    child_columns: list[str]
    """Empty if the child's rows are deleted."""


class Cascades:
    def __init__(self, connection: Connection, captured: Collection[str]) -> None:
        self._captured = set(captured)
        self._all: list[Cascade] = []
        self.unreadable: set[str] = set()
        """The parents of which it is not known what cascades to them in turn."""
        children = {name for (name,) in connection.query(_CHILDREN)}
        unread, seen = sorted(children & self._captured), set(captured)
        while unread:
            if (sql := catalog.read_create_statement(connection, name := unread.pop())) is None:
                self.unreadable.add(name)
                continue
            self._all += (found := list(_cascades_to(name, sql)))
            unread += (parents := {each.parent for each in found} - seen)
            seen |= parents

    @property
    def children(self) -> list[str]:
        return sorted({each.child for each in self._all} & self._captured)

    def below(self, parent: str) -> set[str]:
        return set().union(*(self._reach(each) for each in self._all if each.parent == parent))

    def to_settings(self) -> list[dict[str, object]]:
        """For BinlogGaps.java."""
        return [
            {"parent": each.parent, "columns": each.columns, "tables": sorted(tables)}
            for each in self._all
            if (tables := self._reach(each))
        ]

    def _reach(self, first: Cascade) -> set[str]:
        reached = [first]
        for each in reached:
            changed = {name.casefold() for name in each.child_columns}
            reached += (
                further
                for further in self._all
                if further.parent == each.child and further not in reached
                if changed & set(map(str.casefold, further.columns))
                or not (changed or further.columns)
            )
        return {each.child for each in reached} & self._captured


def _cascades_to(child: str, sql: str) -> Iterator[Cascade]:
    for own, table, referenced, rules in _FOREIGN_KEY.findall(sql):
        parent = ".".join([child.partition(".")[0], *_to_names(table)][-2:])
        if rule := re.search("ON DELETE (CASCADE|SET)", rules):
            yield Cascade(parent, [], child, _to_names(own) if rule[1] == "SET" else [])
        if re.search("ON UPDATE (CASCADE|SET)", rules):
            yield Cascade(parent, _to_names(referenced), child, _to_names(own))


def _to_names(listed: str) -> list[str]:
    return [each[1:-1].replace("``", "`") for each in re.findall(_NAME, listed)]
