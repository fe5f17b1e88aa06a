"""Diagnostics, which describe a spec's problems, and the exceptions that Rowtailor raises."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from enum import Enum
from typing import Literal

Severity = Literal["error", "warning", "unknown"]
SpecPath = tuple[str | int, ...]


class Code(Enum):
    """Every kind of diagnostic. The label is stable: programs may match on it."""

    SYNTAX = "error", "The file cannot be read as YAML."
    TOO_LARGE = "error", "The spec is past a stated limit."
    UNKNOWN_KEY = "error", "The spec has a key that means nothing in that place."
    MISSING_KEY = "error", "A required key is left out."
    INVALID_VALUE = "error", "A value is not one that its key takes."
    VARIABLE = "error", "A name or value holds `${`, which Kafka Connect reads as a variable."
    RESERVED_PROPERTY = "error", "`advanced` sets a property that Rowtailor or the spec decides."
    SECRET_UNREADABLE = "error", "A secret's variable is not set, or its file cannot be read."
    NOT_ALLOWED = "error", "In the console, a spec reaches for what no admin has allowed."
    LITERAL_SECRET = "error", "In the console, a secret is written out in a spec."
    NEEDS_ROW_SHAPE = "error", "A field change is applied to the envelope."
    SHAPED_TWICE = "error", "Two Shape steps apply to one table."
    FIELD_CLASH = "error", "A field is added, renamed or flattened onto one that the event has."
    BAD_PATH = "error", "A field is added inside a value that is no object or list."
    TEMPLATE_FAILS = "error", "A template that reads only `config` and `pipeline` fails."
    UNKNOWN_METADATA = "error", "Shape asks for metadata that the events do not carry."
    KEY_HIDDEN = "error", "A key column is excluded or redacted, so rows would share a key."
    HIDES_NOTHING = "error", "A pattern or step that hides values misses its table or column."
    HIDDEN_COLUMN_MOVED = "error", "A hidden column has a new name or table, which is not hidden."
    KEY_NOT_IN_DELETES = "error", "Deletes will not carry a column of the message key."
    BAD_ROUTE = "error", "Route, Merge or Outbox lacks a column, or gives no usable name."
    ROUTE_NOT_IN_DELETES = "error", "Deletes will not carry a column that a Route reads."
    RULE_WITHOUT_COLUMN = "error", "A Keep rule names a column that none of its tables has."
    SCHEMA_DRIFT = "error", "A table has changed since the last run, so that a step breaks."
    UNKNOWN_TABLE = "error", "Events do not name their table, and the spec goes by table."
    UNSUPPORTED = "error", "This kind of source lacks a value format, `keys`, rules or capture."
    UNREADABLE_SOURCE = "error", "The database, its state or the schema file cannot be read."
    JAVA_POSITION = "error", "A Java step would have to run after another step, or after a mask."
    NO_EQUIVALENT = "error", "`export` or `import` left out something that changes the events."
    SERVER_SETTING = "error", "The server's version or one of its settings stops capture."
    MISSING_PRIVILEGE = "error", "The database user lacks a privilege that capture needs."
    NO_SUCH_TABLE = "error", "A table pattern matches nothing."
    NOT_CAPTURABLE = "error", "A table cannot be captured as it is."
    NO_REPLICA_IDENTITY = "error", "Publishing a table would make its UPDATEs and DELETEs fail."
    ROWS_CHANGED = "error", "A table's rows changed without events, and may not be read again."
    PUBLICATION = "error", "The publication is missing, or does not publish what is needed."
    SLOT = "error", "The replication slot is missing or someone else's, or has missed changes."
    BAD_CALL = "error", "A `call` cannot be imported, or names nothing that can be called."
    SINK_MISFIT = "error", "The sink cannot take the events as the spec shapes them."
    SINK_NOT_OWNED = "error", "A mirror would write a table that is captured, or is not its own."
    INCOMPATIBLE_SCHEMA = "error", "The schema registry would not take a table's Avro schema."
    DESTINATION_CLASH = "error", "Two tables would share a destination, where their keys collide."
    INSECURE_CONNECTION = "error", "A connection would be less safe than the spec seems to ask."
    SINK_NAME_CLASH = "error", "Two tables or columns would have one name in the sink."

    MISSING_COLUMN = "warning", "A step names a column that the event does not have by then."
    TABLE_SET_ASIDE = "warning", "A table cannot be captured for now, and the others go on."
    PUBLICATION_SKIPS = "warning", "The publication leaves out some operations."
    UNUSED_PATTERN = "warning", "A step goes by a table that the source does not capture."
    MASKED_COLUMN = "warning", "A step reads a masked column, and so sees the mask."
    RULE_NEVER_MATCHES = "warning", "A rule does not fit its column's type, so events fail."
    RULE_BLIND_ON_DELETE = "warning", "Deletes lack a column that a rule needs, so all are kept."
    RETURNS_WITHOUT_TOAST = "warning", "A row that comes back into a filter may lack large values."
    CLASS_NOT_SHIPPED = "warning", "A Java step names a class that Debezium 3.7 does not ship."
    CONVERSION_NOTE = "warning", "`export` or `import` leaves something for you to do or to know."
    KEY_UNVERIFIED = "warning", "Saved deletes may hold invented values in a key column."
    FORMAT_NEEDS_SCHEMA = "warning", "A value format cannot apply to events without a schema."
    UNDEFINED_VALUE = "warning", "A template names something that `config` or `pipeline` lacks."
    LOSES_PRECISION = "warning", "A decimal has more digits than readers of a JSON number keep."
    COLUMN_MISSTATED = "warning", "The engine drops or misstates a column's ordinary values."
    EVENTS_DISCARDED = "warning", "In the console, nobody reads a pipeline's standard output."
    TEXT_SPELLS_JSON = "warning", "A template spells a list or object, but gives text."
    SINK_MISSES_DELETES = "warning", "Deletes will not reach a mirror, so stale rows stay in it."
    SINK_TRUNCATES = (
        "warning",
        "Truncates reach the sink's consumers in a form they may not expect.",
    )
    SINK_NOTE = "warning", "The sink cannot hold a table or column quite as the source does."
    SOURCE_NOTE = "warning", "A setting of the source leaves something out of its events."
    UNSAFE_FAILOVER = "warning", "A failover of the source would miss or undo changes."
    READ_AGAIN = "warning", "The stream cannot go on, so the mirror will be read again."
    UNPROVEN_SOURCE = "warning", "This kind of source has never been run against a real server."

    CUSTOM_STEP = "unknown", "A custom step runs code, so what follows it cannot be checked."
    UNSEEN_TABLES = "unknown", "The source cannot be asked for its tables, so no step is checked."

    def __init__(self, severity: Severity, meaning: str) -> None:
        self.severity = severity
        self.meaning = meaning

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", "-")


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """One problem. `file` and `line` are filled in by the spec that `path` points into."""

    code: Code
    path: SpecPath
    message: str
    fix: str
    file: str | None = None
    line: int | None = None
    missing: str | None = None
    """The column's name, if the problem is that a step names a column the table lacks."""
    is_needed: bool = False
    """Whether the step may fail without that column, rather than do nothing."""
    sink: str | None = None
    """Which of several sinks it is about. `path` is then as if that were the spec's one `sink`."""
    path_in_sink: SpecPath | None = None
    """The rest of the path, if it leads into that sink's entry."""

    @property
    def written_path(self) -> SpecPath:
        if self.sink is None or self.path_in_sink is None:
            return self.path
        return "sinks", self.sink, *self.path_in_sink

    @property
    def is_error(self) -> bool:
        return self.code.severity == "error"

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        heading = f"{self.code.severity}[{self.code.label}]"
        sink = f"for the sink {self.sink}" if self.sink and self.path_in_sink is None else ""
        parts = (place, heading, to_path_text(self.written_path), sink, self.message)
        return ": ".join(filter(None, parts)) + f"\n  fix: {self.fix}"


def to_path_text(path: SpecPath) -> str:
    """Format a path in the spec, such as `transforms[2].fields`."""
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
    return "".join(parts).removeprefix(".")


def to_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def closest(word: str, choices: Iterable[str]) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word.lower(), by_lower_case, n=1)
    return by_lower_case[matches[0]] if matches else None


def did_you_mean(word: str, choices: Iterable[str], otherwise: str) -> str:
    match = closest(word, choices)
    return otherwise if match is None else f'Did you mean "{match}"?'


class RowtailorError(Exception):
    """An error whose text names the cause and the fix, and holds no row value or secret."""

    def __init__(self, message: str, fix: str = "") -> None:
        super().__init__(message, fix)
        self.message = message
        self.fix = fix

    def name_sink(self, name: str | None) -> None:
        """Say which of several sinks it is about."""
        if name and not self.message.startswith(prefix := f"The sink {name}: "):
            self.message = prefix + self.message

    def __str__(self) -> str:
        return f"{self.message}\n  fix: {self.fix}" if self.fix else self.message


class SpecError(RowtailorError):
    """The spec, or the database that it names, has to be fixed."""

    def __init__(self, diagnostics: Sequence[Diagnostic]) -> None:
        super().__init__("\n".join(map(str, diagnostics)))
        self.diagnostics = tuple(diagnostics)


class EventError(RowtailorError, ValueError):
    """This event cannot be read or shaped. Trying it again gives the same result."""


class ConversionError(EventError):
    """A value's text cannot be converted to the column's type."""


class Outage(RowtailorError):
    """A source or a sink is unavailable for now, so the caller should retry."""

    def __init__(self, message: str, fix: str = "", *, retry_after_s: float = 0) -> None:
        super().__init__(message, fix)
        self.retry_after_s = retry_after_s


class Unreachable(Outage):
    """No connection could be made, or it gave no answer."""


def missing_extra(extra: str, purpose: str) -> RowtailorError:
    return RowtailorError(
        f'{purpose} needs Rowtailor\'s "{extra}" extra, which is not installed.',
        f"In the clone, run: pip install '.[{extra}]'",
    )
