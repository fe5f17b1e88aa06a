"""One table's events on their way through the steps, at compile time.

The code that steps write works on these variables, and changes them in place:

    op              the operation's code
    key, headers    dicts, or None
    value           the envelope, or None for a tombstone
    before, after   the envelope's row images, or None
    row             the row to deliver; never None; from the row shape on
    count           over 1 for a bundle, which only comes if every step `takes_bundles`
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from rowtailor.compiler.writer import Writer
from rowtailor.diagnostics import Code, Diagnostic, EventError, SpecPath, did_you_mean, to_path_text
from rowtailor.events.bundles import for_each_row, to_rows
from rowtailor.events.codecs import decoder_for
from rowtailor.events.event import DELETE, NEW_KEY_HEADER, OLD_KEY_HEADER, Event, Json, Row
from rowtailor.events.fallback_values import fallback_values_for
from rowtailor.events.table import EventShape, TableSchema, to_sql_name
from rowtailor.events.types import ANY, OPEN_STRUCT, FieldType
from rowtailor.events.unavailable import UNAVAILABLE

_MISSING_FIX = "Correct the name, or list the step's `tables`."

Change = tuple[FieldType, Callable[[Json], Json]]
Changes = Mapping[str, Change]
Recipe = tuple[tuple[Any, ...], ...]
ORIGIN = "column"
"""In a recipe, `(ORIGIN, name)` is a column of the table."""
PUT = "put"
"""In a recipe, starts `(PUT, path, ...)`: a value was put at that path inside the field."""


@dataclass(frozen=True, slots=True)
class Column:
    """A field of the row, and its lineage."""

    type: FieldType
    origins: frozenset[str] = frozenset()
    """The table's columns that the value comes from."""
    is_masked: bool = False
    recipe: Recipe = ()
    """How the value is made. Fields with equal recipes hold equal values."""

    def after(self, *treatment: object) -> "Column":
        return replace(self, recipe=(*self.recipe, treatment))

    def member(self, name: str) -> "Column":
        """A field of this struct. What was put beside it is no part of its recipe."""
        recipe = tuple(
            (PUT, part[1][1:], *part[2:]) if part[0] == PUT else part
            for part in self.recipe
            if part[0] != PUT or part[1][:1] in ((), (name,))
        )
        return replace(self, type=self.type.fields[name], recipe=(*recipe, ("member", name)))


@dataclass(frozen=True, slots=True)
class Context:
    """What a spec tells all of its steps."""

    pipeline: Mapping[str, Any]
    """Its `name` and `environment`."""
    config: Mapping[str, Any]
    key_columns: tuple[str, ...] | None = None
    """What `keys` says for this table."""
    needs_unique_keys: bool = False
    """Whether the sink keeps one row for each key, as a mirror does."""
    has_secrets: bool = True
    """False where a plan is only looked at, so that it needs no salt."""
    has_drifted: bool = False
    """True where the schema has changed under the steps."""
    lets_drift_pass: bool = False
    """True where it has, and the spec says that a step which no longer fits lets events pass."""
    is_reshaped: bool = False
    """True where Java steps have seen the row, so that its fields are no longer the columns."""
    parameters: Mapping[SpecPath, Mapping[str, Any]] | None = None
    """For plain records only: Airbyte's `parameters`, by place in the step; `()` is its own."""

    @property
    def is_plain(self) -> bool:
        """Whether rows are plain records, which have no encoding and keep Airbyte's rules."""
        return self.parameters is not None


class Flow:
    def __init__(
        self, code: Writer, table: TableSchema, context: Context, *, has_taps: bool = False
    ) -> None:
        self.code = code
        self.table = table
        self.context = context
        self.has_taps = has_taps
        self.path: SpecPath = ()
        """The place in the spec of the step being compiled."""
        self.diagnostics: list[Diagnostic] = []

        row = table.row if table.row.wire == "struct" else OPEN_STRUCT
        self.image_type = row
        self.shape: EventShape = "envelope"
        self.key = table.key
        self.columns = {
            name: Column(type_, frozenset({name}), recipe=((ORIGIN, name),))
            for name, type_ in row.fields.items()
        }
        self.image_columns = self.columns
        """The columns of `before` and `after`. They part from `columns` at the row shape."""
        self.is_open = row.is_open
        """Whether the row may hold fields beyond `columns`. Clashes then show only at run time."""
        self.gone: dict[str, str] = {}
        """What became of each column that the row no longer has."""
        self.excused: set[str] = set()
        """Fields that are missing only because of a mistake that is already reported."""
        self.identity = table.identity
        self.metadata_read: set[str] = set()
        """What the code reads of the envelope beside its images, such as `source.table`."""
        self.origins_read: set[str] = set()
        """The table's columns behind every `true_value`."""
        self.origins_named: set[str] = set()
        """The table's columns behind the fields that steps ask for by name."""
        self.origins_judged: set[str] = set()
        """The table's columns that decide whether a row is delivered."""
        self.formatted: Callable[[FieldType], FieldType] = lambda type_: type_
        """The type in which the spec's value formats deliver values of a type."""
        self.recall: Callable[[str, Json], Any] = lambda name, cell: cell
        """At run time, the true value of a field whose type a custom step has made unknown."""

    @property
    def subject(self) -> str:
        return self.table.name or self.table.destination

    @property
    def key_columns(self) -> tuple[str, ...]:
        """The columns that the delivered key will have."""
        chosen = self.context.key_columns or ()
        known = tuple(name for name in chosen if name in self.table.row.fields or self.is_open)
        return known or tuple(self.table.key.fields if self.table.key else ())

    # Diagnostics

    def report(self, code: Code, message: str, fix: str, *at: str | int) -> None:
        """Note a problem at a place inside the current step."""
        self.diagnostics.append(Diagnostic(code, (*self.path, *at), message, fix))

    def find(
        self, name: str, *at: str | int, fix: str = _MISSING_FIX, is_needed: bool = False
    ) -> Column | None:
        """Look up a column that a step names, and warn if it is missing."""
        if name in self.columns:
            self.origins_named |= self.columns[name].origins
            return self.columns[name]
        if name in self.gone:
            message = f'{self.subject} has no column "{name}" here: it was {self.gone[name]}.'
            fix = "Use the column before that step, or change that step."
            self.report(Code.MISSING_COLUMN, message, fix, *at)
        elif self.is_open:
            return Column(ANY)
        elif name not in self.excused:
            message, path = f'{self.subject} has no column "{name}".', (*self.path, *at)
            fix = did_you_mean(name, self.columns, fix)
            self.diagnostics.append(
                Diagnostic(
                    Code.MISSING_COLUMN, path, message, fix, missing=name, is_needed=is_needed
                )
            )
        return None

    def find_to_read(self, name: str, *at: str | int, is_needed: bool = False) -> Column | None:
        """Look up a column whose value a step needs."""
        column = self.find(name, *at, is_needed=is_needed)
        if column is not None and column.is_masked:
            message = f'"{name}" of {self.subject} is masked, so this step sees only the mask.'
            self.report(Code.MASKED_COLUMN, message, "Use another column, or unmask it.", *at)
        return column

    def claim(self, name: str, fix: str, *at: str | int) -> None:
        """Make it an error for the row to have this field already."""
        message = f'{self.subject} already has a field "{name}".'
        if name in self.columns:
            self.report(Code.FIELD_CLASH, message, fix, *at)
        elif self.is_open:
            with self.code.block(f"if {self.code.literal(name)} in row"):
                self.fail(message, fix)

    # The schema

    def remove(self, name: str, how: str) -> None:
        """Take a column out of the schema. `how` is a participle, such as "removed"."""
        self.columns.pop(name, None)
        self.gone[name] = f"{how} by {to_path_text(self.path)}"

    def make_optional(self, name: str) -> None:
        column = self.columns[name]
        self.columns[name] = replace(column, type=column.type.to_optional())

    def is_in_deletes(self, column: Column) -> bool:
        return self.identity is not None and column.origins <= self.identity

    @property
    def full_identity_fix(self) -> str:
        return f"Run: ALTER TABLE {to_sql_name(self.subject)} REPLICA IDENTITY FULL;"

    @property
    def row_type(self) -> FieldType:
        fields = {name: column.type for name, column in self.columns.items()}
        return FieldType("struct", fields=fields, is_open=self.is_open)

    @property
    def output(self) -> TableSchema:
        """The schema of the events as they now stand."""
        row = self.image_type
        if row.wire == "struct":
            fields = {name: column.type for name, column in self.columns.items()}
            row = replace(row, fields=fields, is_open=self.is_open)
        origins = {name: column.origins for name, column in self.columns.items()}
        table = replace(self.table, key=self.key, origins=origins)
        if self.shape == "row" or table.shape == "row":
            return replace(table, value=row, shape="row")
        images = {"before": row, "after": row}
        return replace(table, value=table.value.with_fields({**table.value.fields, **images}))

    # The code

    def true_value(self, image: str, name: str, column: Column) -> str:
        """An expression for a column's Python value in the dict `image`.

        It gives None for a null, and UNAVAILABLE for what is absent or was not sent.
        """
        code = self.code
        self.origins_read |= column.origins
        unavailable = code.bind(UNAVAILABLE, "UNAVAILABLE")
        encoded = f"{image}.get({code.literal(name)}, {code.literal(UNAVAILABLE.value)})"
        decoded = f"{code.bind(decoder_for(column.type), f'decode_{name}')}({encoded})"
        if image == "after" or self.is_in_deletes(column) or not column.origins:
            return decoded
        conditions = [] if image == "before" else [f"op == {DELETE!r}"]
        if self.identity is None:
            conditions.append(f"{encoded} in {code.bind(fallback_values_for(column.type))}")
        if not conditions:
            return unavailable
        return f"({unavailable} if {' and '.join(conditions)} else {decoded})"

    def metadata(self, *names: str) -> str:
        """An expression for a field of the envelope, or of one of its blocks."""
        self.metadata_read.add(".".join(names))
        *block, field = map(self.code.literal, names)
        return f"(value.get({block[0]}) or {{}}).get({field})" if block else f"value.get({field})"

    def convert(self, changes: Changes, key_changes: Changes | None = None) -> None:
        """Give columns new types and values, in both images and in the key. Nulls stay null.

        `key_changes` is for a key that does not hold columns as the row does.
        """
        in_key = {
            name: change
            for name, change in (changes if key_changes is None else key_changes).items()
            if self.key and name in self.key.fields
        }
        targets = {"(before, after)": changes}
        if in_key:
            targets[f"{self.code.bind(_keys_of)}(key, headers)"] = in_key
        for images, wanted in targets.items():
            if wanted:
                with self.each_image(images):
                    for name, (_, convert) in wanted.items():
                        self._convert_cell(name, convert)
        for name, (type_, _) in changes.items():
            self.columns[name] = replace(self.columns.get(name, Column(ANY)), type=type_)
        if self.key:
            retyped = {name: replace(type_, optional=False) for name, (type_, _) in in_key.items()}
            self.key = self.key.with_fields({**self.key.fields, **retyped})

    def _convert_cell(self, name: str, convert: Callable[[Json], Json]) -> None:
        code = self.code
        field, one = code.literal(name), code.bind(convert)
        many = f"{code.bind(for_each_row)}({one}, cell)"
        with code.block(f"if (cell := image.get({field})) is not None"), self.about(name):
            code.line(f"image[{field}] = {one}(cell) if count == 1 else {many}")

    @contextmanager
    def about(self, name: str) -> Iterator[None]:
        """Name this column if the code written inside meets a value that it cannot handle."""
        with self.code.block("try"):
            yield
        with self.code.block("except Exception as error"):
            self.code.line(
                f"raise {self.code.bind(_in_column)}(error, {self.code.literal(name)}) from error"
            )

    @contextmanager
    def each_image(self, images: str = "(before, after)") -> Iterator[None]:
        """Run the code written inside once for each row image there is, as `image`."""
        with self.code.block(f"for image in {images}"), self.code.block("if image is not None"):
            yield

    def each_key(self) -> AbstractContextManager[None]:
        """The same for the key, and for the other key that a key change has in a header."""
        return self.each_image(f"{self.code.bind(_keys_of)}(key, headers)")

    @contextmanager
    def each_bundled_row(self, image: str, names: Iterable[str]) -> Iterator[None]:
        """Run the code written inside for each row of a bundle, as an `image` of these fields."""
        code, wanted = self.code, frozenset(names)
        narrow = f"{{name: cell for name, cell in whole.items() if name in {code.bind(wanted)}}}"
        code.line(f"whole = {image}")
        with code.block(f"for {image} in {code.bind(to_rows)}({narrow}, count)"):
            yield
        code.line(f"{image} = whole")

    def split(self, changes: str) -> None:
        """Run all later steps once for each `(op, key, value, headers)` in an expression."""
        self.code.enter(f"for op, key, value, headers in {changes}")
        self.read_images()

    def read_images(self) -> None:
        with self.code.block("if value is None"):
            self.code.line("before = after = None")
        with self.code.block("else"):
            self.code.line("before = value.get('before')", "after = value.get('after')")

    def drop(self, reason: str) -> None:
        """End this event here, undelivered. `reason` is an expression that gives a sentence."""
        if self.has_taps:
            self.code.line(f"tap({self.code.bind(self.path, 'path')}, None, {reason})")
        self.code.line("continue")

    def deliver(self, value: str, table: str = "output") -> None:
        """End this event here, delivered with this value. Later steps leave it alone."""
        self.tap(value)
        self.emit(value, table)
        self.code.line("continue")

    def emit(self, value: str, table: str = "output") -> None:
        arguments = f"event.destination, key, {value}, headers, op, {table}, value"
        self.code.line(f"emit({self.code.bind(Event)}({arguments}, event.place, count))")

    def tap(self, value: str) -> None:
        if self.has_taps:
            path = self.code.bind(self.path, "path")
            self.code.line(f"tap({path}, (op, key, {value}, headers), None)")

    def fail(self, message: str, fix: str) -> None:
        code = self.code
        code.line(f"raise {code.bind(EventError)}({code.literal(message)}, {code.literal(fix)})")


def _keys_of(key: Json, headers: Row | None) -> tuple[Json, ...]:
    """A key change repeats the other key in a header, which must not escape a mask."""
    others = (headers.get(NEW_KEY_HEADER), headers.get(OLD_KEY_HEADER)) if headers else ()
    return tuple(each for each in (key, *others) if type(each) is dict)


def _in_column(error: Exception, name: str) -> EventError:
    if isinstance(error, EventError):
        return EventError(f'column "{name}": {error.message}', error.fix)
    # Other exceptions may quote the value.
    return EventError(
        f'column "{name}" holds a value that does not fit its type ({type(error).__name__}).',
        "Check that the event's schema is the one it was written with.",
    )
