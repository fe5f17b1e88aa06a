"""A spec's step, compiled for records that have no schema."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

from rowtailor.compiler.constants import fresh_copy
from rowtailor.compiler.context import Context
from rowtailor.compiler.custom import Record, RecordTransformation, Values
from rowtailor.compiler.flow import Flow
from rowtailor.compiler.step import Transform
from rowtailor.compiler.templates.options import FOR_PLAIN_RECORDS
from rowtailor.compiler.writer import Writer
from rowtailor.diagnostics import SpecError, SpecPath
from rowtailor.events.table import TableSchema
from rowtailor.events.types import OPEN_STRUCT
from rowtailor.spec.validation_errors import explain

_RECORDS = TableSchema("", "the record", None, OPEN_STRUCT, shape="row", is_typed=False)


class TransformationError(SpecError, ValueError):
    """A transformation's definition has mistakes. `diagnostics` lists them."""


class TransformationWarning(UserWarning):
    """A transformation will run, but probably not as its author meant."""


class _RecordFlow(Flow):
    """Airbyte's classes take one record and change it in place, so their code has no arrays."""

    @contextmanager
    def each_whole_row(self) -> Iterator[None]:
        yield

    @contextmanager
    def computing_field(self, name: str) -> Iterator[str]:
        yield f"row[{self.code.literal(name)}]"

    def set_constant(self, name: str, value: Any) -> None:
        self.code.line(f"row[{self.code.literal(name)}] = {fresh_copy(self.code, value)}")

    def drop_field(self, name: str) -> None:
        self.code.line(f"row.pop({self.code.literal(name)}, None)")


class CompiledTransformation(RecordTransformation):
    _run: Callable[[Record, Values, Values, Values], None]

    def _compile(
        self,
        model: type[Transform],
        options: Mapping[str, Any],
        parameters: Values,
        parameters_by_place: Mapping[SpecPath, Mapping[str, Any]] | None = None,
    ) -> None:
        data = {"type": model.type_name(), **options}
        try:
            step = model.model_validate(data, context=FOR_PLAIN_RECORDS)
        except ValidationError as failure:
            raise TransformationError(explain(failure, model, data)) from None

        code = Writer(model.type_name(), "row", "config", "stream_state", "stream_slice")
        by_place = {(): parameters or {}, **(parameters_by_place or {})}
        flow = _RecordFlow(code, _RECORDS, Context(pipeline={}, config={}, parameters=by_place))
        step.compile(flow)
        code.line("return")
        if errors := [diagnostic for diagnostic in flow.diagnostics if diagnostic.is_error]:
            raise TransformationError(errors)
        for diagnostic in flow.diagnostics:
            warnings.warn(str(diagnostic), TransformationWarning, stacklevel=4)
        self._run = code.load()

    def transform(
        self,
        record: Record,
        config: Values = None,
        stream_state: Values = None,
        stream_slice: Values = None,
    ) -> Record:
        """Change the record in place, and return it."""
        self._run(record, config, stream_state, stream_slice)
        return record
