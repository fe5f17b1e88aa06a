"""The state that the forms on one screen share: the spec, the pickers' choices and the problems."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from nicegui import ui
from pydantic import BaseModel

from rowtailor.console.core import policy
from rowtailor.console.core.access import Actor
from rowtailor.console.core.catalog import CheckResult
from rowtailor.console.core.errors import Problem
from rowtailor.console.core.sink_paths import as_if_one_sink, section_of
from rowtailor.console.core.source_types import has_catalog
from rowtailor.console.core.spec_options import addresses_at
from rowtailor.console.pages.editor import Editor
from rowtailor.console.pages.inputs import FIELD, keep_typed_entry
from rowtailor.console.pages.remedies import allow_button
from rowtailor.console.pages.typed_secrets import TypedSecrets
from rowtailor.console.pages.widgets import box, show_problem, text
from rowtailor.diagnostics import SpecPath, to_path_text
from rowtailor.events.table import is_table_match

_MAX_CHOICES = 5000
_FOCUS = """setTimeout(() => {
    if (document.activeElement.matches("input")) return;
    const place = [...document.querySelectorAll("[data-path]")].find(e => e.dataset.path === %s);
    place?.scrollIntoView({block: %s});
    (place?.querySelector(%s) ?? place?.querySelector("button"))?.focus();
}, 50)"""


class FormState:
    def __init__(self, actor: Actor, editor: Editor) -> None:
        self.actor, self.editor = actor, editor
        self.models: dict[SpecPath, type[BaseModel]] = {}
        self.secrets = TypedSecrets(actor, editor, self._hosts_for)
        self.checked = CheckResult([], [], [])
        self.put_away: dict[SpecPath, Any] = {}
        """What a switch of a type or a shape took out of the spec, for a switch back."""
        self._slots: dict[SpecPath, tuple[ui.element, list[Problem]]] = {}
        self._pickers: list[tuple[ui.select, str, SpecPath]] = []

    @contextmanager
    def place(self, path: SpecPath, classes: str = "stack tight") -> Iterator[ui.element]:
        """A container for the controls of one path in the spec, with its problems below them."""
        with box(classes) as element:
            element.props["data-path"] = to_path_text(path)
            yield element
            self._slots[path] = box("stack tight"), []

    def picker(self, label: str, kind: str, path: SpecPath, value: Any) -> ui.select:
        """A list as `value` makes a multi-select. Typing is allowed if choices may be missing."""
        is_listed = kind.startswith("field") and has_catalog(self.editor.get(("source", "type")))
        select = ui.select(
            self._choices(kind, path, value),
            label=label,
            value=value,
            multiple=isinstance(value, list),
            with_input=True,
            new_value_mode=None if is_listed else "add-unique",
        ).props(f"{FIELD} options-dense")
        keep_typed_entry(select)
        self._pickers.append((select, kind, path))
        return select.props("use-chips" if select.multiple else "")

    def offer(self, checked: CheckResult) -> None:
        self.checked = checked
        self._pickers = [each for each in self._pickers if not each[0].is_deleted]
        for select, kind, path in self._pickers:
            if (choices := self._choices(kind, path, select.value)) != select.options:
                select.set_options(choices)

    def show(self, problems: Iterable[Problem]) -> list[Problem]:
        """Show each problem in the innermost container for its path. Returns those with none."""
        self._slots = {path: slot for path, slot in self._slots.items() if not slot[0].is_deleted}
        placed = defaultdict(list)
        for problem in problems:
            holders = (problem.path[:end] for end in range(len(problem.path), -1, -1))
            placed[next((path for path in holders if path in self._slots), None)].append(problem)
        for path, (slot, shown) in self._slots.items():
            if shown != placed[path]:
                shown[:] = placed[path]
                with slot.clear():
                    for problem in shown:
                        self._show_at(path, problem)
                # A problem must not be folded away with its option.
                for folded in slot.ancestors() if shown else ():
                    if folded.tag == "details":
                        folded.props("open")
        return placed[None]

    def explain(self, problem: Problem) -> None:
        def allowed() -> None:
            shown.set_visibility(False)
            self.editor.on_change()

        with show_problem(problem) as shown:
            allow_button(self.actor, problem.message, allowed)

    def _show_at(self, path: SpecPath, problem: Problem) -> None:
        # A field that is not filled in yet gets a hint instead of an error.
        is_empty = problem.code == "missing-key" or problem.message == "This is empty."
        if is_empty and problem.path == path:
            text("Required", "small muted")
        elif path[-2:-1] == ("rules",) and [*self.editor.get_mapping(path)] == ["column"]:
            fix = 'Type one. Type null to find nulls, or "" for the empty text.'
            self.explain(replace(problem, message="This rule has no value.", fix=fix))
        else:
            self.explain(problem)

    def _hosts_for(self, path: SpecPath) -> list[str]:
        section = section_of(path)
        if (model := self.models.get(section)) is None or as_if_one_sink(path)[0] == "transforms":
            return []
        found = addresses_at(model, self.editor.get_mapping(section), path[len(section) :])
        return [each for each in found if policy.ADDRESS.fullmatch(each)]

    def _choices(self, kind: str, path: SpecPath, value: Any) -> list[str]:
        tables, fields = self.checked.tables, self.checked.fields
        if path[0] == "sinks":
            fields = self.checked.sink_fields.get(str(path[1]), [])
        names: Iterable[str] = ()
        match kind, as_if_one_sink(path):
            case "table", _:
                names = (table.name for table in tables)
            case "column", _:
                names = (f"{table.name}.{name}" for table in tables for name in table.columns)
            case _, ("keys", str(pattern), *_):
                names = (n for t in tables if is_table_match(t.name, pattern) for n in t.columns)
            case _, ("transforms", int(index), *_) if index < len(fields):
                names = fields[index]
        chosen = value if isinstance(value, list) else [value] if value else []
        return list(dict.fromkeys([*[*names][:_MAX_CHOICES], *chosen]))


def focus(path: SpecPath, selector: str = "input", block: str = "nearest") -> None:
    """Move the keyboard's focus to controls that have just been drawn.

    If the user is already in a field, the focus stays there, so that no typing is lost.
    """
    ui.run_javascript(_FOCUS % tuple(map(json.dumps, (to_path_text(path), block, selector))))
