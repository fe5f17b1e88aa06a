"""The properties that an import has not converted yet."""

from rowtailor.compiler.equivalent import Properties, parse_list_option
from rowtailor.events.patterns import to_globs
from rowtailor.interop.config import Notes
from rowtailor.interop.formats import without_salt
from rowtailor.options import Secret

BY_HAND = "Add it to the spec by hand, or do without."


class Remaining:
    """Each property is taken out as it is converted, so what is left at the end can be reported."""

    def __init__(self, properties: Properties, notes: Notes) -> None:
        self.left, self.notes = properties, notes

    def take(self, name: str) -> str | None:
        value = self.take_or_refer(name)
        if isinstance(value, Secret):
            message = "It is a variable, and the import needs its value."
            self.notes.left_out(without_salt(name), message, "Write the value into the spec.")
            return None
        return value

    def take_or_refer(self, name: str) -> str | Secret | None:
        """For a value that the spec can take from a variable too."""
        value = self.left.pop(name, None)
        return value.strip() if isinstance(value, str) else value

    def take_flag(self, name: str, *, default: bool) -> bool:
        return (self.take(name) or str(default)).lower() == "true"

    def take_choice(self, name: str, choices: dict[str, str]) -> str | None:
        text = self.take(name)
        if text and text.lower() not in choices:
            fix = f"Do with the default. These are imported: {', '.join(choices)}."
            self.notes.gap((name,), f'Rowtailor has nothing for "{text}".', fix)
        return choices.get((text or "").lower())

    def take_globs(self, name: str, dots: int) -> list[str]:
        regexes = parse_list_option(self.take(name) or "")
        return [glob for regex in regexes for glob in self.to_globs(name, regex, dots)]

    def to_globs(self, name: str, regex: str, dots: int) -> list[str]:
        globs = to_globs(regex, dots)
        if globs is None:
            message = f"No glob says what {regex} says."
            self.notes.gap((without_salt(name),), message, "List the names that it matches.")
        return globs or []
