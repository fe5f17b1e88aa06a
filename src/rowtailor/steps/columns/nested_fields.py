"""Hiding inside documents, whose fields are known only when an event brings them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from typing import Literal

from rowtailor.diagnostics import EventError
from rowtailor.events.event import Json, Row
from rowtailor.events.table import is_glob_match
from rowtailor.steps.columns.rules import ColumnRule, Treatment

Path = tuple[str, ...]
Verdict = Treatment | Literal["keep", "enter", "enter_or_exclude"]
"""`enter` looks at the members. `enter_or_exclude` also removes a value that has none."""
Reach = Literal["covers", "leads_into"]


class NestedHider:
    """Applies one table's rules to documents, in place. A path passes through arrays."""

    def __init__(
        self,
        rules: Sequence[ColumnRule],
        masks: Mapping[str, Callable[[Json], Json]],
        hashed: Collection[str] = (),
        *,
        may_hold_json_text: bool = False,
    ) -> None:
        """`hashed` are the paths that hold their hashes already."""
        self._rules = [(rule, tuple(rule.column.split("."))) for rule in rules]
        self._has_allow_list = any(rule.action == "include" for rule in rules)
        self._masks = masks
        self._hashed = [tuple(path.split(".")) for path in hashed]
        self._may_hold_json_text = may_hold_json_text
        self.verdict = lru_cache(maxsize=8192)(self._judge)

    def hide(self, document: Row, path: Path = ()) -> None:
        for name in list(document):
            # An update's description spells a nested field as one name with dots.
            inner = (*path, *name.split("."))
            if self._is_removed(inner, document[name]):
                del document[name]
            else:
                document[name] = self.hidden(document[name], inner)

    def hidden(self, value: Json, path: Path) -> Json:
        """The value at a path, with its own mask or those of its members."""
        verdict = self.verdict(path)
        if verdict == "keep" or value is None:
            return value
        if verdict in ("redact", "hash"):
            return self._masks[verdict](value)
        if self._is_removed(path, value):
            return None  # An array keeps its length.
        if isinstance(value, dict):
            self.hide(value, path)
        elif isinstance(value, list):
            value[:] = [self.hidden(item, (*path, str(index))) for index, item in enumerate(value)]
        elif self._may_hold_json_text and str(value).lstrip().startswith(("{", "[")):
            raise EventError(
                f'"{path[0]}" holds JSON as text, and `columns` does not look inside text.',
                "Hide the whole column, or use a RemoveFields step with the schema at hand.",
            )
        return value

    def shows(self, dotted_path: str) -> bool:
        return self.verdict(tuple(dotted_path.split("."))) in ("keep", "enter", "enter_or_exclude")

    def _is_removed(self, path: Path, value: Json) -> bool:
        verdict = self.verdict(path)
        is_plain = not isinstance(value, dict | list)
        return verdict == "exclude" or (verdict == "enter_or_exclude" and is_plain)

    def _judge(self, path: Path) -> Verdict:
        reached = [(rule.action, _reach(pattern, path)) for rule, pattern in self._rules]
        is_listed = not self._has_allow_list or ("include", "covers") in reached
        if ("exclude", "covers") in reached:
            return "exclude"
        if not is_listed and ("include", "leads_into") not in reached:
            return "exclude"
        for action, reach in reversed(reached):
            if action in ("redact", "hash") and reach == "covers":
                is_done = any(_reach(each, path) == "covers" for each in self._hashed)
                return "keep" if action == "hash" and is_done else action
        self._refuse_other_case(path, reached)
        if not is_listed:
            return "enter_or_exclude"
        hides_inside = any(action != "include" and reach for action, reach in reached)
        return "enter" if hides_inside else "keep"

    def _refuse_other_case(self, path: Path, reached: Sequence[tuple[str, Reach | None]]) -> None:
        hiding = [
            (rule, pattern, reach)
            for (rule, pattern), (_, reach) in zip(self._rules, reached, strict=True)
            if rule.action != "include"
        ]
        spelt_right = {_folded(pattern) for _, pattern, reach in hiding if reach}
        for rule, pattern, _ in hiding:
            if _folded(pattern) not in spelt_right and _reach(_folded(pattern), _folded(path)):
                raise EventError(
                    f'"{rule.pattern}" misses the field "{".".join(path)}" only by letter case.',
                    "Spell it as the documents do. If they have both spellings, list both.",
                )


def _folded(path: Path) -> Path:
    return tuple(segment.casefold() for segment in path)


def _reach(pattern: Path, path: Path) -> Reach | None:
    """Whether a pattern names this path or one above it, or else something below it."""
    if not pattern:
        return "covers"
    if not path:
        return "leads_into"
    ways = [_reach(pattern[1:], path[1:])] if is_glob_match(path[0], pattern[0]) else []
    if path[0].isdigit():  # A pattern may leave out the index of an array's item.
        ways.append(_reach(pattern, path[1:]))
    return "covers" if "covers" in ways else next(filter(None, ways), None)
