"""One table's records on their way through the steps, at compile time.

The generated function has a `RecordBatch` in the variable `batch`, and steps give it new arrays.
Code that needs one row at a time goes inside `Flow.each_row`, where it has these variables:

    index, op       the row's place in the batch, and its operation's code
    before, after   the envelope's images, or None
    row             the row to deliver, from the row shape on
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count

from rowtailor.compiler import kernels
from rowtailor.compiler.context import Context
from rowtailor.compiler.lineage import ORIGIN, Column
from rowtailor.compiler.true_values import CustomStep
from rowtailor.compiler.varying import is_varying
from rowtailor.compiler.writer import Writer
from rowtailor.diagnostics import Code, Diagnostic, EventError, SpecPath, did_you_mean, to_path_text
from rowtailor.events.arrays import Array, copy_values, to_values
from rowtailor.events.codecs import decoder_for
from rowtailor.events.event import DELETE, Json
from rowtailor.events.fallback_values import fallback_values_for
from rowtailor.events.table import EventShape, Routing, TableSchema, to_sql_name
from rowtailor.events.types import ANY, OPEN_STRUCT, FieldType
from rowtailor.events.unavailable import PLACEHOLDER, UNAVAILABLE

_MISSING_FIX = "Correct the name, or list the step's `tables`."

Change = tuple[FieldType, Callable[[Json], Json]]
Changes = Mapping[str, Change]


@dataclass(slots=True)
class _Loop:
    """The inputs that the code inside `Flow.each_row` needs."""

    inputs: dict[str, str]
    """An array's expression for each variable."""
    fields: dict[str, set[str] | None] = field(default_factory=dict)
    """The fields that it reads of each image. None stands for all."""


def new_stage(number: int) -> Writer:
    return Writer(f"shape_{number + 1}" if number else "shape", "batch", "memory", "tap")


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
        self._loop: _Loop | None = None
        self._varying: frozenset[str] = frozenset()

        row = table.row if table.row.wire == "struct" else OPEN_STRUCT
        self.image_type = row
        self.envelope_type = table.value
        self.message_type: FieldType | None = None
        """The type of the values, once they are an outbox's messages and no longer rows."""
        self.destination = table.destination
        self.routing: Routing | None = None
        self.name = (context.is_for_mirror and table.later_name) or table.name
        """The table's name for routing. A mirror has the older events under today's name too."""
        self.shape: EventShape = "envelope"
        self.key = table.key
        self.columns = {
            name: Column(type_, frozenset({name}), derivation=((ORIGIN, name),))
            for name, type_ in row.fields.items()
        }
        self.image_columns = self.columns
        """The columns of `before` and `after`. From the row shape on, `columns` may differ."""
        self.is_open = row.is_open
        """Whether the row may hold fields beyond `columns`. Clashes then show only at run time."""
        self.gone: dict[str, str] = {}
        """What became of each column that the row no longer has."""
        self.treatment_of: Callable[[tuple[str, ...]], str] = lambda path: "keep"
        """What `columns` has done to a path in a document, such as `exclude` or `hash`."""
        self.already_reported: set[str] = set()
        """Fields that are missing only because of a mistake that is already reported."""
        self.identity = table.identity
        self.metadata_read: set[str] = set()
        """What the code reads of the envelope beside its images, such as `source.table`."""
        self.stages = [code]
        """The functions of the plan. `code` is the last."""
        self.custom_steps: dict[int, tuple[SpecPath, CustomStep]] = {}
        """The custom steps, each under the number of the stage that follows it."""
        self.origins_named: set[str] = set()
        """The table's columns behind the fields that steps ask for by name."""
        self.origins_judged: set[str] = set()
        """The table's columns that decide whether a row is delivered."""
        self.formatted: Callable[[FieldType], FieldType] = lambda type_: type_
        """The type in which the spec's value formats deliver values of a type."""

    @property
    def subject(self) -> str:
        return self.table.name or self.table.destination

    @property
    def key_columns(self) -> tuple[str, ...]:
        """The columns that the delivered key will have."""
        chosen = self.context.key_columns or ()
        known = tuple(name for name in chosen if name in self.table.row.fields or self.is_open)
        return known or tuple(self.table.key.fields if self.table.key else ())

    @property
    def matches_whole_rows(self) -> bool:
        """Whether the sink finds a row by all of its values, as a mirror does without a key."""
        return self.key is None and self.context.is_for_mirror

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
        elif name not in self.already_reported:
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
            with self.code.block(f"if {self._has_field(name)}"):
                self.fail(message, fix)

    # The schema

    def remove(self, name: str, how: str) -> None:
        """Take a column out of the schema. `how` is a participle, such as "removed"."""
        self.columns.pop(name, None)
        self.gone[name] = f"{how} by {to_path_text(self.path)}"

    def make_optional(self, name: str) -> None:
        column = self.columns[name]
        if not column.type.optional:
            self.columns[name] = replace(column, type=column.type.to_optional(), is_blanked=True)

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
        table = replace(self.table, key=self.key, origins=origins, varying=self._varying_fields())
        if table.is_known_by_name and self.context.is_for_mirror:
            ids = {name: (f"{table.name}.{name}",) for name in table.row.fields}
            table = replace(table, table_id=table.name, column_ids=ids)
        if blanked := frozenset(name for name, each in self.columns.items() if each.is_blanked):
            table = replace(table, blanked=blanked)
        if self.shape == "row" and table.shape == "envelope":
            row = replace(row, optional=False)  # As ExtractNewRecordState leaves it.
        if routing := self.routing:
            table = replace(table, destination=self.destination, routing=routing)
            # A sink cannot follow such a table by its id, since it has no one table for it.
            table = replace(table, table_id=None) if table.is_shared else table
            table = replace(table, keeps_removed_rows=True) if routing.is_outbox else table
        if self.shape == "row" or table.shape == "row":
            return replace(table, value=self.message_type or row, shape="row")
        fields = {**table.value.fields, "before": row, "after": row}
        return replace(table, value=self.envelope_type.with_fields(fields))

    def _varying_fields(self) -> frozenset[str]:
        if self.matches_whole_rows:
            # After a step that declares no fields, one is known only by the name that it had.
            self._varying = (self._varying if self.is_open else frozenset()) | {
                name
                for name, column in self.columns.items()
                # A row that came unwrapped has its event's metadata in such fields.
                if is_varying(column, self.context)
                or (self.table.shape == "row" and any(n.startswith("__") for n in column.origins))
            }
        return self._varying

    # Code for whole arrays

    def change_rows(self, kernel: Callable[..., Array], *arguments: object) -> None:
        """Pass the rows to deliver through a function of `kernels`."""
        self._assign("rows", kernel, arguments)

    def change_images(self, kernel: Callable[..., Array], *arguments: object) -> None:
        self._assign("before", kernel, arguments)
        self._assign("after", kernel, arguments)

    def change_keys(
        self, kernel: Callable[..., Array], *arguments: object, in_headers: bool = True
    ) -> None:
        """Pass the keys through a kernel, including the other key in a key change's header."""
        code = self.code
        self._assign("keys", kernel, arguments)
        if not in_headers:
            return
        with code.block("if batch.headers"):
            call = "batch", code.bind(kernel), *map(code.literal, arguments)
            code.line(f"batch.headers = {code.call(kernels.change_header_keys, *call)}")

    def _assign(self, part: str, kernel: Callable[..., Array], arguments: Iterable[object]) -> None:
        call = self.code.call(kernel, f"batch.{part}", *map(self.code.literal, arguments))
        self.code.line(f"batch.{part} = {call}")

    def set_field(self, name: str, array: str) -> None:
        call = self.code.call(kernels.set_field, "batch.rows", self.code.literal(name), array)
        self.code.line(f"batch.rows = {call}")

    def set_constant(self, name: str, value: Json) -> None:
        # The value is bound and not written as a literal, since it may be a secret from `config`.
        arguments = "batch.rows", self.code.literal(name), self.code.bind(value, "constant")
        self.code.line(f"batch.rows = {self.code.call(kernels.set_constant, *arguments)}")

    def drop_field(self, name: str) -> None:
        self.change_rows(kernels.drop_field, name)

    def metadata_array(self, *names: str) -> str:
        """An expression for a field of the envelope, or of one of its blocks."""
        self.metadata_read.add(".".join(names))
        return self.code.call(kernels.get_field, "batch.metadata", *map(self.code.literal, names))

    def convert(self, changes: Changes, key_changes: Changes | None = None) -> None:
        """Give columns new types and values, in both images and in the key. Nulls stay null.

        `key_changes` is for a key that does not hold columns as the row does.
        """
        for name, (type_, convert) in changes.items():
            self.change_images(kernels.convert_field, name, convert)
            self.columns[name] = replace(self.columns.get(name, Column(ANY)), type=type_)
        for name, (type_, convert) in (changes if key_changes is None else key_changes).items():
            if self.key and name in self.key.fields:
                self.change_keys(kernels.convert_field, name, convert)
                retyped = {name: replace(type_, optional=False)}
                self.key = self.key.with_fields({**self.key.fields, **retyped})

    def end_stage(self) -> None:
        """Start a new function. When that fails for a record, the earlier ones do not run again."""
        self.code.line("return batch")
        self.code = new_stage(len(self.stages))
        self.stages.append(self.code)

    def call_custom_step(self, step: CustomStep) -> None:
        self.end_stage()
        self.custom_steps[len(self.stages) - 1] = self.path, step

    def rewrite(self, indices: str, change: str) -> None:
        """Replace some records by what a function makes of each: see `RecordBatch.rewrite`."""
        self.code.line(f"batch = batch.rewrite({indices}, {change})")

    def drop(self, reasons: str) -> None:
        """Drop records. `reasons` is an expression for a dict from their indices to the reasons."""
        self.code.line(f"dropped = {reasons}")
        self.tap("dropped")
        self.code.line("batch = batch.without(dropped)")

    def tap(self, dropped: str = "None") -> None:
        if self.has_taps:
            self.code.line(f"tap({self.code.bind(self.path, 'path')}, batch, {dropped})")

    # Code for one row at a time

    @contextmanager
    def each_row(self, **arrays: str) -> Iterator[None]:
        """Run the code written inside for each record, with a variable for each of `arrays`.

        An image holds only the fields that the code asks for, through `image` or `true_value`.
        """
        code = self.code
        loop = self._loop = _Loop({"index": code.call(count), "op": "batch.ops", **arrays})

        def header() -> str:
            for image, names in loop.fields.items():
                array = "batch.rows" if image == "row" else f"batch.{image}"
                if names is None:
                    loop.inputs.setdefault(image, code.call(to_values, array))
                else:
                    wanted = f"[{', '.join(map(code.literal, sorted(names)))}]"
                    loop.inputs.setdefault(image, code.call(kernels.read_objects, array, wanted))
            return f"for {', '.join(loop.inputs)} in zip({', '.join(loop.inputs.values())})"

        with code.block_headed_later(header):
            if self.shape == "row":
                with code.block(f"if {self.image('row')} is None"):
                    code.line("continue")
            yield
        self._loop = None

    @contextmanager
    def each_whole_row(self) -> Iterator[None]:
        """Like `each_row`, for code that changes `row` in place or assigns to it."""
        self.code.line(f"batch.rows = {self.code.call(copy_values, 'batch.rows')}")
        with self.each_row(row="batch.rows"):
            yield
            self.code.line("batch.rows[index] = row")

    @contextmanager
    def computing_field(self, name: str) -> Iterator[str]:
        """Like `each_row`, for code that computes one field. Yields the target to assign it to."""
        self.code.line("computed = [None] * len(batch)")
        with self.each_row():
            yield "computed[index]"
        self.set_field(name, "computed")

    def image(self, image: str, *names: str, is_whole: bool = False) -> str:
        """The variable `row`, `before` or `after`, with at least these fields."""
        assert self._loop is not None
        known = self._loop.fields.get(image, set())
        self._loop.fields[image] = None if is_whole or known is None else {*known, *names}
        return image

    def metadata(self, name: str) -> str:
        """A variable for a field of the envelope."""
        assert self._loop is not None
        self._loop.inputs[name] = self.code.call(to_values, self.metadata_array(name))
        return name

    def true_values(self) -> str:
        """An expression for the row's `TrueValues`."""
        return "batch.true_values[index]" if self.custom_steps else "None"

    def _has_field(self, name: str) -> str:
        if self._loop is None:
            return self.code.call(kernels.has_field, "batch.rows", self.code.literal(name))
        return f"{self.code.literal(name)} in {self.image('row', name)}"

    def true_value(self, image: str, name: str, column: Column) -> str:
        """An expression for a column's Python value in the dict `image`.

        It gives None for a null, and UNAVAILABLE for what is absent or was not sent.
        """
        code = self.code
        unavailable = code.bind(UNAVAILABLE, "UNAVAILABLE")
        absent = code.bind(PLACEHOLDER, "PLACEHOLDER")
        encoded = f"{self.image(image, name)}.get({code.literal(name)}, {absent})"
        decoded = f"{code.bind(decoder_for(column.type), f'decode_{name}')}({encoded})"
        if image == "after" or self.is_in_deletes(column) or not column.origins:
            return decoded
        conditions = [] if image == "before" else [f"op == {DELETE!r}"]
        if self.identity is None:
            conditions.append(f"{encoded} in {code.bind(fallback_values_for(column.type))}")
        if not conditions:
            return unavailable
        return f"({unavailable} if {' and '.join(conditions)} else {decoded})"

    @contextmanager
    def naming_column(self, name: str) -> Iterator[None]:
        """Name this column in any error that the enclosed code raises."""
        with self.code.block("try"):
            yield
        with self.code.block("except Exception as error"):
            named = self.code.call(kernels.in_column, "error", self.code.literal(name))
            self.code.line(f"raise {named} from error")

    def fail(self, message: str, fix: str) -> None:
        code = self.code
        code.line(f"raise {code.bind(EventError)}({code.literal(message)}, {code.literal(fix)})")
