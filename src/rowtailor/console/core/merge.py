"""A three-way merge of two edits of one spec, or of other plain data."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from difflib import SequenceMatcher
from typing import Any, Literal

from rowtailor.console.core.spec_text import rewrite, to_data
from rowtailor.diagnostics import SpecError, SpecPath
from rowtailor.options import Unquoted

Side = Literal["mine", "theirs"]
Hunk = tuple[int, int, list[Any]]
"""A range of a list's items, and what replaces it."""

_ABSENT: Any = object()


def merge_texts(base: str, mine: str, theirs: str, winner: Side) -> tuple[str, list[SpecPath]]:
    """The spec with both edits, and the paths that both changed. There, `winner` counts."""
    if theirs in (base, mine) or mine == base:
        return theirs if mine == base else mine, []
    own = to_data(mine)
    data, conflicts = merge_data(to_data(base), own, to_data(theirs), winner)
    # A merge by lines keeps both sides' comments, but can put a line under the wrong key.
    lines, _ = merge_data(base.split("\n"), mine.split("\n"), theirs.split("\n"), winner)
    with suppress(SpecError):
        if _identity(to_data(text := "\n".join(lines))) == _identity(data):
            return text, conflicts
    return rewrite(mine, dict(_changes(own, data, ()))), conflicts


def merge_data(base: Any, mine: Any, theirs: Any, winner: Side) -> tuple[Any, list[SpecPath]]:
    merger = _Merger(winner)
    return merger.merge(base, mine, theirs, ()), merger.conflicts


class _Merger:
    def __init__(self, winner: Side) -> None:
        self._winner = winner
        self.conflicts: list[SpecPath] = []

    def merge(self, base: Any, mine: Any, theirs: Any, path: SpecPath) -> Any:
        if _identity(theirs) in (_identity(base), _identity(mine)):
            return mine
        if _identity(mine) == _identity(base):
            return theirs
        present = [each for each in (base, mine, theirs) if each is not _ABSENT]
        # The options of one type of sink or step mean nothing to another.
        if all(isinstance(each, dict) for each in present) and _have_one_type(base, mine, theirs):
            sides: list[Any] = [{} if each is _ABSENT else each for each in (base, mine, theirs)]
            return self._merge_mappings(*sides, path=path)
        if all(isinstance(each, list) for each in present):
            lists: list[Any] = [[] if each is _ABSENT else each for each in (base, mine, theirs)]
            return self._merge_lists(*lists, path=path)
        return self._conflict(mine, theirs, path)

    def _merge_mappings(self, *sides: dict[str, Any], path: SpecPath) -> dict[str, Any]:
        merged = {}
        for key in sides[1] | sides[2]:
            base, mine, theirs = (side.get(key, _ABSENT) for side in sides)
            merged[key] = self.merge(base, mine, theirs, (*path, key))
        return {key: value for key, value in merged.items() if value is not _ABSENT}

    def _merge_lists(self, *sides: list[Any], path: SpecPath) -> list[Any]:
        base, mine, theirs = sides
        hunks = [*_hunks(base, mine)], [*_hunks(base, theirs)]
        # A move looks like a removal and an insertion. Merged apart, they could double a step.
        # The lines of a text, which have no path, repeat too often for this.
        gone = [{_identity(x) for a, b, _ in each for x in base[a:b]} for each in hunks]
        added = {_identity(x) for each in hunks for _, _, items in each for x in items}
        if path and gone[0] & gone[1] & added:
            return list(self._conflict(mine, theirs, path))
        merged: list[Any] = []
        done = 0
        for start, end, own, other in _regions(*hunks):
            merged += base[done:start]
            old, at = base[start:end], (*path, start)
            ours, others = (_applied(base, start, end, each) for each in (own, other))
            if not (own and other) or _identity(ours) == _identity(others):
                merged += ours if own else others
            elif not old:
                merged += [*others, *(each for each in ours if each not in others)]
            elif len(old) == len(ours) == len(others) == 1:
                merged.append(self.merge(old[0], ours[0], others[0], at))
            else:
                merged += self._conflict(ours, others, at)
            done = end
        merged += base[done:]
        most = Counter(_identity(mine)) | Counter(_identity(theirs))
        if path and any(n > max(most[x], 1) for x, n in Counter(_identity(merged)).items()):
            return list(self._conflict(mine, theirs, path))
        return merged

    def _conflict(self, mine: Any, theirs: Any, path: SpecPath) -> Any:
        self.conflicts.append(path)
        return mine if self._winner == "mine" else theirs


def _have_one_type(base: Any, mine: Any, theirs: Any) -> bool:
    sides = (mine, theirs) if base is _ABSENT else (base, mine, theirs)
    return len({_identity(None if each is _ABSENT else each.get("type")) for each in sides}) == 1


def _identity(value: Any) -> Any:
    """Tells `1.5` from `"1.5"` and `1` from `true`, which Python finds equal."""
    if isinstance(value, dict):
        return frozenset((key, _identity(part)) for key, part in value.items())
    return tuple(map(_identity, value)) if isinstance(value, list) else (type(value), value)


def _hunks(old: list[Any], new: list[Any]) -> Iterator[Hunk]:
    matcher = SequenceMatcher(None, _identity(old), _identity(new), autojunk=False)
    for kind, start, end, new_start, new_end in matcher.get_opcodes():
        if kind == "replace" and end - start == new_end - new_start:
            yield from (
                (start + n, start + n + 1, [new[new_start + n]]) for n in range(end - start)
            )
        elif kind != "equal":
            yield start, end, new[new_start:new_end]


def _regions(*sides: list[Hunk]) -> list[tuple[int, int, list[Hunk], list[Hunk]]]:
    """The ranges that either side changed, each with the hunks of both that overlap in it."""
    regions: list[tuple[int, int, list[Hunk], list[Hunk]]] = []
    tagged = [(hunk, side) for side, hunks in enumerate(sides) for hunk in hunks]
    for hunk, side in sorted(tagged, key=lambda each: each[0][:2]):
        start, end, _ = hunk
        if not regions or (start >= regions[-1][1] and (start, end) != regions[-1][:2]):
            regions.append((start, end, [], []))
        first, last, own, other = regions[-1]
        (other if side else own).append(hunk)
        regions[-1] = first, max(last, end), own, other
    return regions


def _applied(base: list[Any], start: int, end: int, hunks: list[Hunk]) -> list[Any]:
    items = base[start:end]
    for first, last, replacement in reversed(hunks):
        items[first - start : last - start] = replacement
    return items


def _changes(old: Any, new: Any, path: SpecPath) -> Iterator[tuple[SpecPath, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _changes(old.get(key, _ABSENT), new.get(key, _ABSENT), (*path, key))
    elif _identity(old) != _identity(new):
        yield path, None if new is _ABSENT else Unquoted("null") if new is None else new
