"""What the `Python` step and the steps of other packages share: code that takes a row."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any, ClassVar, Literal

from rowtailor.compiler import constants
from rowtailor.compiler.custom import CustomCode, Record
from rowtailor.compiler.flow import Flow
from rowtailor.compiler.lineage import Column
from rowtailor.compiler.step import Stage, Transform
from rowtailor.compiler.true_values import TrueValues, recall
from rowtailor.diagnostics import Code, EventError
from rowtailor.events.codecs import decoder_for, encoder_for, in_field
from rowtailor.events.event import Json, Row
from rowtailor.events.types import ANY, FieldType

OutputType = Literal[
    "string", "integer", "number", "boolean", "decimal", "date", "timestamp", "any"
]


class CustomStep(Transform):
    stage: ClassVar[Stage] = Stage.FIELDS

    _loaded: CustomCode | None = None

    @property
    def title(self) -> str:
        return self.type_name()

    @property
    def output_types(self) -> Mapping[str, OutputType] | None:
        """The fields that it adds or gives another type. None makes the schema unknown."""
        return {}

    @property
    def removed_fields(self) -> Sequence[str]:
        return ()

    @abstractmethod
    def _to_code(self, config: Mapping[str, Any]) -> CustomCode: ...

    def load(self, config: Mapping[str, Any]) -> CustomCode:
        """The plans of all tables share one instance."""
        if self._loaded is None:
            self._loaded = self._to_code(config)
        return self._loaded

    def compile(self, flow: Flow) -> None:
        given = flow.row_type
        self._update_schema(flow)
        message = f'"{self.title}" is custom code, so what it does cannot be checked.'
        fix = "Test it on saved events, with `rowtailor apply`."
        if self.output_types is None:
            fix = "Declare its `output`, so that later steps can be checked."
        flow.report(Code.CUSTOM_STEP, message, fix)
        if not flow.has_taps:
            flow.call_custom_step(_Runner(self, flow, given).run)
            return
        # A preview's row takes the declared form, with nothing known about the new values.
        for name in self.output_types or ():
            flow.set_constant(name, None)
        for name in self.removed_fields:
            flow.drop_field(name)

    def _update_schema(self, flow: Flow) -> None:
        origins = frozenset[str]().union(*(column.origins for column in flow.columns.values()))
        for index, name in enumerate(self.removed_fields):
            if flow.find(name, "removes", index):
                flow.remove(name, "removed")
        if self.output_types is None:
            flow.columns, flow.gone, flow.is_open = {}, {}, True
        for name, type_name in (self.output_types or {}).items():
            flow.columns[name] = Column(constants.named_type(type_name, flow.formatted), origins)


class PluginStep(CustomStep):
    """A step that another package adds."""

    @abstractmethod
    def transform(self, record: Record) -> Record | None:
        """Change the record in place, or return the one that takes its place."""

    def _to_code(self, config: Mapping[str, Any]) -> CustomCode:
        return CustomCode(self.title, self.transform, {}, {"config": config})


_encode_any = encoder_for(ANY)


class _Runner:
    """Gives the user's code a row of Python values, and encodes only those that it changes."""

    def __init__(self, step: CustomStep, flow: Flow, given: FieldType) -> None:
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
            if name in step.removed_fields:
                continue
            is_unchanged = name in original and _is_same(original[name], value)
            try:
                if is_unchanged and name not in (step.output_types or ()):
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
            if name in (self._step.output_types or ()):
                shaped.setdefault(name, None)
            elif name in row and name not in shaped:
                message = f'the step removed "{name}", but does not declare that.'
                raise EventError(message, "List the field under `removes`.")


def _is_same(old: Any, new: Any) -> bool:
    """Compare strictly. `True == 1` and `1.0 == 1.00`, so equality would miss changes."""
    return old is new or (isinstance(old, dict | list | set) and repr(old) == repr(new))
