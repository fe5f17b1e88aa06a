"""The state that the forms on one screen share: the spec, the pickers' choices and the problems."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from nicegui import ui
from pydantic import BaseModel

from rowtailor.console.core import policy, secrets
from rowtailor.console.core.access import Actor
from rowtailor.console.core.catalog import CheckResult
from rowtailor.console.core.errors import Problem
from rowtailor.console.core.source_types import has_catalog
from rowtailor.console.core.spec_options import SERVER_KINDS, addresses_at
from rowtailor.console.pages.editor import Editor
from rowtailor.console.pages.inputs import FIELD, button
from rowtailor.console.pages.widgets import box, show_problem, text
from rowtailor.diagnostics import SpecPath, to_path_text
from rowtailor.events.table import is_table_match
from rowtailor.options import options_of_kind

_MAX_CHOICES = 5000
_FOCUS = """setTimeout(() => {
    if (document.activeElement.matches("input")) return;
    const place = [...document.querySelectorAll("[data-path]")].find(e => e.dataset.path === %s);
    place?.scrollIntoView({block: %s});
    (place?.querySelector(%s) ?? place?.querySelector("button"))?.focus();
}, 50)"""


class FormState:
    def __init__(
        self, actor: Actor, editor: Editor, on_secret: Callable[[], object] = lambda: None
    ) -> None:
        """`on_secret` is called when a secret is typed, since that does not change the spec."""
        self.actor, self.editor, self._on_secret = actor, editor, on_secret
        self.models: dict[SpecPath, type[BaseModel]] = {}
        self.typed_secrets: dict[SpecPath, str] = {}
        """These never enter the spec. `store_secrets` stores them and writes their names there."""
        self.checked = CheckResult([], [], [])
        self._own_secrets: dict[SpecPath, str] = {}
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
        return placed[None]

    def explain(self, problem: Problem) -> None:
        """Show a problem. If it is a server that the policy lacks, let an admin add it here."""

        def allow() -> None:
            policy.allow_hosts(self.actor, hosts)
            shown.set_visibility(False)
            self.editor.replace(self.editor.text)

        model = self.models.get(problem.path[:1])
        server_options = options_of_kind(model, *SERVER_KINDS) if model else []
        is_about_host = problem.code == "not-allowed" and {*problem.path[-1:]} & {*server_options}
        hosts = self._hosts_for(problem.path) if is_about_host else []
        with show_problem(problem) as shown:
            if hosts and self.actor.may(policy.allow_hosts):
                button("Allow it", allow)

    def _show_at(self, path: SpecPath, problem: Problem) -> None:
        # A field that is not filled in yet gets a hint instead of an error.
        is_empty = problem.code == "missing-key" or problem.message == "This is empty."
        if is_empty and problem.path == path:
            text("Required", "small muted")
        else:
            self.explain(problem)

    def type_secret(self, path: SpecPath, value: str) -> None:
        self.typed_secrets[path] = value
        self._on_secret()

    def store_secrets(self) -> None:
        """Store each typed secret under a new name, restricted to the form's server."""
        for path, value in list(self.typed_secrets.items()):
            # An entry may have been removed since its secret was typed.
            if value and path in self._slots and not self._slots[path][0].is_deleted:
                name = self._own_secrets.get(path) or self._unused_name(path)
                secrets.put_secret(self.actor, name, value, self._hosts_for(path))
                self._own_secrets[path] = name
                self.editor.set(path, {"env": name})
            del self.typed_secrets[path]

    def forget_secrets(self, path: SpecPath) -> None:
        """Discard the secrets that were typed under this path and are not stored yet."""
        typed = self.typed_secrets.items()
        self.typed_secrets = {at: value for at, value in typed if at[: len(path)] != path}

    def _unused_name(self, path: SpecPath) -> str:
        instance = (self.editor.get((key,)) for key in ("name", "environment"))
        words = (*instance, "sink" if path[0] == "sink" else None, path[-1])
        first = secrets.to_secret_name(*map(str, filter(None, words)))
        taken = {each.name for each in secrets.list_secrets(self.actor)}
        names = (f"{first}_{number}" if number > 1 else first for number in count(1))
        return next(name for name in names if name not in taken)

    def _hosts_for(self, path: SpecPath) -> list[str]:
        model, written = self.models.get(path[:1]), self.editor.get_mapping(path[:1])
        return [*addresses_at(model, written, path[1:])] if model else []

    def _choices(self, kind: str, path: SpecPath, value: Any) -> list[str]:
        tables, fields = self.checked.tables, self.checked.fields
        names: Iterable[str] = ()
        match kind, path:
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
