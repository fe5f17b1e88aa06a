"""The columns of a record batch.

An array is a plain sequence of values, a `StructArray` or a `TextArray`. None of them is ever
changed: an operation makes a new one, which shares the parts that it leaves alone.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, reduce
from itertools import chain, count, repeat
from operator import iadd, itemgetter
from typing import Any, NamedTuple, TypeAlias

Array: TypeAlias = "Sequence[Any] | StructArray | TextArray"
Fields: TypeAlias = "dict[str, Array]"

_CONTAINERS = frozenset({dict, list})


class TextArray:
    """A column as PostgreSQL spelled it. It is converted only when something reads its values."""

    __slots__ = ("_values", "convert", "texts")

    def __init__(
        self, texts: Sequence[str | None], convert: Callable[[Sequence[Any]], Sequence[Any]]
    ) -> None:
        self.texts, self.convert = texts, convert
        self._values: Sequence[Any] | None = None

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def values(self) -> Sequence[Any]:
        if self._values is None:
            self._values = self.convert(self.texts)
        return self._values


class Group(NamedTuple):
    """The rows of a `StructArray` that have the same fields in the same order."""

    rows: Sequence[int]
    """Their indices, ascending."""
    fields: Fields
    """An array for each field, with a value for each of these rows."""


class StructArray:
    """A column of objects, held as an array for each field.

    A table's rows make one group. Documents and events without a schema may make several. A row
    that is in no group is null, unless `others` has a value for it, such as a key that is a number.
    """

    __slots__ = ("_locations", "groups", "length", "others")

    def __init__(
        self, length: int, groups: Sequence[Group] = (), others: Mapping[int, Any] | None = None
    ) -> None:
        self.length, self.groups, self.others = length, groups, others or {}
        self._locations: dict[int, tuple[int, int]] | None = None

    @classmethod
    def of(cls, length: int, fields: Fields) -> "StructArray":
        """Objects that all have these fields."""
        return cls(length, [Group(range(length), fields)] if length else ())

    def __len__(self) -> int:
        return self.length

    @property
    def is_uniform(self) -> bool:
        """Whether one group holds every row."""
        return len(self.groups) == 1 and len(self.groups[0].rows) == self.length

    @property
    def locations(self) -> Mapping[int, tuple[int, int]]:
        """Each row's group and its offset there. It is cached, so that small takes stay cheap."""
        if self._locations is None:
            self._locations = {}
            for number, group in enumerate(self.groups):
                self._locations.update(zip(group.rows, zip(repeat(number), count()), strict=False))
        return self._locations

    def field(self, name: str) -> Array:
        """One field of every row. It is null where the row is null or lacks the field."""
        if self.is_uniform and name in self.groups[0].fields:
            return self.groups[0].fields[name]
        parts = [(rows, fields[name]) for rows, fields in self.groups if name in fields]
        return combine(self.length, parts)

    def map_groups(self, change: Callable[[Sequence[int], Fields], Fields]) -> "StructArray":
        groups = [Group(rows, change(rows, fields)) for rows, fields in self.groups]
        return StructArray(self.length, groups, self.others)

    def select(self, names: Iterable[str]) -> "StructArray":
        return self.map_groups(lambda _, fields: {n: fields[n] for n in names if n in fields})

    def build(self, make_objects: Callable[[Fields, int], Iterable[Any]]) -> list[Any]:
        """A value for each row. `make_objects` is given each group's fields and size."""
        if self.is_uniform:
            return list(make_objects(self.groups[0].fields, self.length))
        parts = [(rows, make_objects(fields, len(rows))) for rows, fields in self.groups]
        return _scatter(self.length, [*parts, (self.others, self.others.values())])


def to_struct(array: Array) -> StructArray:
    if isinstance(array, StructArray):
        return array
    values = to_values(array)
    types = set(map(type, values))
    if types <= {type(None)}:
        return StructArray(len(values))
    if types == {dict} and len(shapes := set(map(tuple, values))) == 1:
        return StructArray.of(len(values), _transpose(shapes.pop(), values))
    by_names: dict[tuple[str, ...], list[int]] = defaultdict(list)
    others = {}
    for row, value in enumerate(values):
        if type(value) is dict:
            by_names[tuple(value)].append(row)
        elif value is not None:
            others[row] = value
    groups = [Group(rows, _transpose(n, _picker(rows)(values))) for n, rows in by_names.items()]
    return StructArray(len(values), groups, others)


def _transpose(names: Sequence[str], objects: Sequence[Any]) -> Fields:
    return dict(zip(names, zip(*map(dict.values, objects), strict=True), strict=True))


def to_values(array: Array) -> Sequence[Any]:
    """The array's values, to be read only."""
    if isinstance(array, StructArray):
        return array.build(_make_dicts)
    return array.values if isinstance(array, TextArray) else array


def copy_values(array: Array) -> list[Any]:
    """The array's values, which share no dict or list with the array or with each other."""
    if isinstance(array, StructArray):
        copies = array.build(lambda fields, size: _make_dicts(fields, size, copy_values))
        for row, value in array.others.items():
            copies[row] = _copy(value)
        return copies
    values = to_values(array)
    return list(values if _CONTAINERS.isdisjoint(map(type, values)) else map(_copy, values))


def _copy(value: Any) -> Any:
    if type(value) is dict:
        return {name: _copy(v) if type(v) in _CONTAINERS else v for name, v in value.items()}
    return list(map(_copy, value)) if type(value) is list else value


def _make_dicts(
    fields: Fields, size: int, read: Callable[[Array], Sequence[Any]] = to_values
) -> Iterable[dict[str, Any]]:
    if not fields:
        return ({} for _ in range(size))
    return map(_dict_maker(len(fields))(*fields), *map(read, fields.values()))


@cache
def _dict_maker(width: int) -> Any:
    """Generate a function that builds dicts of this width, twice as fast as `dict(zip())`."""
    names, values = ([f"{letter}{n}" for n in range(width)] for letter in "nv")
    members = ", ".join(map(": ".join, zip(names, values, strict=True)))
    return eval(f"lambda {', '.join(names)}: lambda {', '.join(values)}: {{{members}}}")


def null_rows(array: Array) -> list[int]:
    if not isinstance(array, StructArray):
        return [row for row, value in enumerate(to_values(array)) if value is None]
    if array.is_uniform:
        return []
    present = chain(array.others, *(group.rows for group in array.groups))
    return sorted(set(range(array.length)).difference(present))


def take(array: Array, rows: Sequence[int]) -> Array:
    """The values at these indices, which may repeat."""
    taken: Array = taker(rows)(array)
    return taken


def taker(rows: Sequence[int]) -> Callable[[Any], Any]:
    """Make a function that takes these indices from any array."""
    pick = _picker(rows)

    def take_from(array: Array) -> Array:
        if isinstance(array, TextArray):
            return TextArray(pick(array.texts), array.convert)
        if not isinstance(array, StructArray):
            return pick(array)
        if not array.is_uniform:
            return _take_groups(array, rows)
        fields = array.groups[0].fields
        return StructArray.of(len(rows), {name: take_from(each) for name, each in fields.items()})

    return take_from


def _picker(rows: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    if not rows or len(rows) == 1 or isinstance(rows, range):
        return itemgetter(slice(rows[0], rows[-1] + 1) if rows else slice(0))
    return itemgetter(*rows)


def _take_groups(array: StructArray, rows: Sequence[int]) -> StructArray:
    owners = array.locations
    taken: dict[int, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for new_row, owner in enumerate(map(owners.get, rows) if owners else ()):
        if owner is not None:
            new_rows, offsets = taken[owner[0]]
            new_rows.append(new_row)
            offsets.append(owner[1])
    groups = []
    for number, (new_rows, offsets) in taken.items():
        take_from, fields = taker(offsets), array.groups[number].fields
        groups.append(Group(new_rows, {name: take_from(each) for name, each in fields.items()}))
    others = array.others and {n: array.others[r] for n, r in enumerate(rows) if r in array.others}
    return StructArray(len(rows), groups, others)


def combine(length: int, parts: Sequence[tuple[Sequence[int], Array]]) -> Array:
    """Build one array from parts, each with its row indices. Other rows are null."""
    structs = [(rows, part) for rows, part in parts if isinstance(part, StructArray)]
    if not parts or len(structs) < len(parts):
        return _scatter(length, [(rows, to_values(part)) for rows, part in parts])
    groups = [
        Group(_picker(group.rows)(rows), group.fields)
        for rows, struct in structs
        for group in struct.groups
    ]
    others = {rows[row]: value for rows, struct in structs for row, value in struct.others.items()}
    return StructArray(length, groups, others)


def _scatter(length: int, parts: Iterable[tuple[Iterable[int], Iterable[Any]]]) -> list[Any]:
    result: list[Any] = [None] * length
    for rows, values in parts:
        for row, value in zip(rows, values, strict=True):
            result[row] = value
    return result


def concat(arrays: Sequence[Array]) -> Array:
    if len(arrays) == 1:
        return arrays[0]
    if any(isinstance(array, StructArray) for array in arrays):
        return _concat_structs(list(map(to_struct, arrays)))
    texts = [array for array in arrays if isinstance(array, TextArray)]
    if len(texts) == len(arrays) and all(each.convert == texts[0].convert for each in texts):
        return TextArray(reduce(iadd, (each.texts for each in texts), []), texts[0].convert)
    return reduce(iadd, map(to_values, arrays), [])


def _concat_structs(structs: Sequence[StructArray]) -> StructArray:
    alike: dict[tuple[str, ...], tuple[list[int], list[Fields]]] = defaultdict(lambda: ([], []))
    others: dict[int, Any] = {}
    length = 0
    for struct in structs:
        for group in struct.groups:
            rows, parts = alike[tuple(group.fields)]
            rows += _picker(group.rows)(range(length, length + struct.length))
            parts.append(group.fields)
        others |= {length + row: value for row, value in struct.others.items()}
        length += struct.length
    groups = []
    for names, (rows, parts) in alike.items():
        fields = {name: concat([part[name] for part in parts]) for name in names}
        if rows != (ascending := sorted(rows)):
            take_from = taker(sorted(range(len(rows)), key=rows.__getitem__))
            fields = {name: take_from(each) for name, each in fields.items()}
        groups.append(Group(ascending, fields))
    return StructArray(length, groups, others)


def convert_texts(array: Array) -> None:
    """Convert every `TextArray` inside now, so that a value which cannot be converted raises."""
    if isinstance(array, TextArray):
        to_values(array)
    elif isinstance(array, StructArray):
        for group in array.groups:
            for each in group.fields.values():
                convert_texts(each)
