"""The spec that is being edited. Its YAML text is the only state, which forms edit by path."""

from collections.abc import Callable
from typing import Any

from rowtailor.console.core.errors import Problem, to_problems
from rowtailor.console.core.spec_text import rewrite, to_data
from rowtailor.diagnostics import SpecError, SpecPath


class Editor:
    def __init__(self, text: str, on_change: Callable[[], object] = lambda: None) -> None:
        self.text, self._data, self.on_change = text, to_data(text), on_change
        self.typed = text
        """What the user sees. It differs from `text` while it is not valid YAML."""
        self.syntax_problems: list[Problem] = []

    def replace(self, text: str) -> None:
        """Raises SpecError, and changes nothing, if the text is not valid YAML."""
        self._data = to_data(text)
        self.text, self.typed, self.syntax_problems = text, text, []
        self.on_change()

    def type(self, typed: str) -> None:
        """Take any text. The forms and the preview keep the last that was valid YAML."""
        try:
            self.replace(typed)
        except SpecError as error:
            self.typed, self.syntax_problems = typed, to_problems(error.diagnostics)
            self.on_change()

    def get(self, path: SpecPath) -> Any:
        """The value at this path, or None."""
        value: Any = self._data
        for part in path:
            if isinstance(part, int):
                items = value if isinstance(value, list) else [value]
                value = items[part] if part < len(items) else None
            elif isinstance(value, dict):
                value = value.get(part)
            else:
                return None
        return value

    def get_list(self, path: SpecPath) -> list[Any]:
        """In a spec, one value may stand for a list."""
        value = self.get(path)
        return value if isinstance(value, list) else [] if value is None else [value]

    def get_mapping(self, path: SpecPath) -> dict[str, Any]:
        value = self.get(path)
        return value if isinstance(value, dict) else {}

    def set(self, path: SpecPath, value: Any) -> None:
        """None removes the value, and its list or section too if that is left empty."""
        parent = self.get(path[:-1])
        if value is None and len(path) > 1:
            is_last_item = isinstance(path[-1], int) and len(self.get_list(path[:-1])) == 1
            is_last_key = len(path) == 2 and isinstance(parent, dict) and [*parent] == [path[1]]
            path = path[:-1] if is_last_item or is_last_key else path
            if is_last_item and path[0] == "sinks" and path[2:] == ("transforms",):
                value = []  # A sink without the key would get the shared steps.
        self.replace(rewrite(self.text, {path: value}))

    def insert(self, path: SpecPath, index: int, item: Any) -> None:
        if (listed := self.get(path)) and isinstance(listed, list):
            self.set(path, lambda items: items.insert(index, item))
        else:
            self.set(path, [*self.get_list(path), item])

    def move(self, path: SpecPath, index: int, new_index: int) -> None:
        self.set(path, lambda items: items.insert(new_index, items.pop(index)))
