"""Python: a step of the user's own."""

from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from rowtailor.compiler import constants
from rowtailor.compiler.custom import CustomCode
from rowtailor.compiler.flow import Flow
from rowtailor.compiler.lineage import Column
from rowtailor.compiler.step import Example, Stage, Transform
from rowtailor.compiler.true_values import TrueValues, recall
from rowtailor.diagnostics import Code, EventError
from rowtailor.events.codecs import decoder_for, encoder_for, in_field
from rowtailor.events.event import Json, Row
from rowtailor.events.types import ANY, FieldType
from rowtailor.options import (
    LocalPath,
    Name,
    OneOrMore,
    OptionKind,
    YamlValue,
)

OutputType = Literal[
    "string", "integer", "number", "boolean", "decimal", "date", "timestamp", "any"
]


class Python(Transform):
    """Runs your own function, or your subclass of `RecordTransformation`, on each row.

    It sees true values, such as a `Decimal` or a `date`. It is imported at the first event, and
    never by a preview or a check. Without `output`, the schema after it is unknown.
    """

    stage: ClassVar[Stage] = Stage.FIELDS
    examples: ClassVar[tuple[Example, ...]] = (
        Example(
            {"call": "my_steps:initials", "options": {"dot": "."}, "output": {"short": "string"}},
            row={"name": "Ines Holm"},
            result={"name": "Ines Holm", "short": "I.H."},
        ),
    )

    type: Literal["Python"]
    call: Annotated[str, Field(pattern=r"^\w+(\.\w+)*[.:]\w+(\.\w+)*$"), OptionKind.CODE]
    """`module:name`. The module is installed, or lies in `folder`."""
    options: dict[str, YamlValue] = Field(default={})
    """Keyword arguments for the class, or for each call of the function."""
    folder: LocalPath = Field(default=Path(), validate_default=True)
    """Where else to look for the module. The default is the spec's folder."""
    output: dict[Name, OutputType] | None = None
    """The fields that it adds or gives another type. All others then keep their types."""
    removes: OneOrMore[Name] = Field(default=[])
    """With `output`: the fields that it takes out of the row."""

    _loaded: CustomCode | None = None

    def compile(self, flow: Flow) -> None:
        given = flow.row_type
        self._update_schema(flow)
        message = f'"{self.call}" is your own code, so what it does cannot be checked.'
        fix = "Test it on saved events, with `rowtailor apply`."
        if self.output is None:
            fix = "Declare its `output`, so that later steps can be checked."
        flow.report(Code.CUSTOM_STEP, message, fix)
        if not flow.has_taps:
            flow.call_custom_step(_Runner(self, flow, given).run)
            return
        # A preview's row takes the declared form, with nothing known about the new values.
        for name in self.output or ():
            flow.set_constant(name, None)
        for name in self.removes:
            flow.drop_field(name)

    def _update_schema(self, flow: Flow) -> None:
        origins = frozenset[str]().union(*(column.origins for column in flow.columns.values()))
        for index, name in enumerate(self.removes):
            if flow.find(name, "removes", index):
                flow.remove(name, "removed")
        if self.output is None:
            flow.columns, flow.gone, flow.is_open = {}, {}, True
        for name, type_name in (self.output or {}).items():
            flow.columns[name] = Column(constants.named_type(type_name, flow.formatted), origins)

    def load(self, config: Mapping[str, Any]) -> CustomCode:
        """The plans of all tables share one instance."""
        if self._loaded is None:
            offers = {"config": config, "parameters": {}}
            self._loaded = CustomCode(self.call, self.folder, self.options, offers)
        return self._loaded


_encode_any = encoder_for(ANY)


class _Runner:
    """Gives the user's code a row of Python values, and encodes only those that it changes."""

    def __init__(self, step: Python, flow: Flow, given: FieldType) -> None:
        promised = flow.row_type
        self._step, self._config, self._promised = step, flow.context.config, promised
        self._decoders = {name: decoder_for(type_) for name, type_ in given.fields.items()}
        self._encoders = {name: encoder_for(type_) for name, type_ in promised.fields.items()}
        self._old_encoders = {name: encoder_for(type_) for name, type_ in given.fields.items()}
        self._decode_any = decoder_for(ANY)

    def run(self, row: Row, known: TrueValues) -> tuple[Row, TrueValues]:
        step = self._step
        original = {name: self._decode(name, cell, known) for name, cell in row.items()}
        record = {
            name: deepcopy(value) if isinstance(value, dict | list | set) else value
            for name, value in original.items()
        }
        step.load(self._config).run(record, config=self._config, stream_state={}, stream_slice={})

        shaped = {}
        for name, value in record.items():
            if name in step.removes:
                continue
            is_unchanged = name in original and _is_same(original[name], value)
            try:
                if is_unchanged and name not in (step.output or ()):
                    shaped[name] = row[name]
                else:
                    shaped[name] = self._encode(name, value, original.get(name))
            except EventError as error:
                fix = "Declare the field and its type under `output`."
                raise EventError(in_field(error, name).message, fix) from None
        self._require_promised_fields(shaped, row)
        return shaped, (shaped, record)

    def _decode(self, name: str, cell: Json, known: TrueValues) -> Any:
        if name not in self._decoders:
            return recall(known, name, self._decode_any(cell))
        try:
            return self._decoders[name](cell)
        except EventError as error:
            raise in_field(error, name) from None

    def _encode(self, name: str, value: Any, old: Any) -> Json:
        if name in self._encoders:
            return self._encoders[name](value)
        if not self._promised.is_open:
            raise EventError("the step added it, but does not declare it.")
        # A changed value of the same kind is written as the column's other values are.
        keeps_type = name in self._old_encoders and (old is None or type(old) is type(value))
        if keeps_type:
            with suppress(EventError):
                return self._old_encoders[name](value)
        return _encode_any(value)

    def _require_promised_fields(self, shaped: Row, row: Row) -> None:
        for name in self._promised.fields:
            if name in (self._step.output or ()):
                shaped.setdefault(name, None)
            elif name in row and name not in shaped:
                message = f'the step removed "{name}", but does not declare that.'
                raise EventError(message, "List the field under `removes`.")


def _is_same(old: Any, new: Any) -> bool:
    """Compare strictly. `True == 1` and `1.0 == 1.00`, so equality would miss changes."""
    return old is new or (isinstance(old, dict | list | set) and repr(old) == repr(new))
