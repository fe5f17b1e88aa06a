"""Where generated code finds a template's variables: in an event, or beside a plain record."""

from collections.abc import Collection, Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

from jinja2 import Undefined

from rowtailor.compiler.flow import Flow
from rowtailor.compiler.lineage import Column
from rowtailor.compiler.templates.options import SETTINGS, SLICES
from rowtailor.compiler.templates.results import NotSent
from rowtailor.compiler.templates.template import ROWS
from rowtailor.compiler.true_values import TrueValues, recall
from rowtailor.compiler.writer import Writer
from rowtailor.diagnostics import SpecPath
from rowtailor.events.codecs import decoder_for
from rowtailor.events.event import DELETE, UPDATE, Row
from rowtailor.events.types import ANY, FieldType
from rowtailor.events.unavailable import PLACEHOLDER, UNAVAILABLE

_decode_any = decoder_for(ANY)


class PlainScope:
    def __init__(
        self, code: Writer, parameters: Mapping[str, Any], variables: Mapping[str, str]
    ) -> None:
        self._variables = {
            "record": "row",
            "parameters": code.bind(parameters, "parameters"),
            **{name: f"({name} or {{}})" for name in ("config", "stream_state")},
            **dict.fromkeys(SLICES, "({} if stream_slice is None else stream_slice)"),
            **variables,
        }

    def variable(self, name: str) -> str:
        return self._variables[name]

    def column(self, row: str, name: str) -> str:
        raise AssertionError("A plain record is read as any other object.")


class EventScope:
    """Decodes a column only when the template reaches it. An unavailable one raises `NotSent`."""

    def __init__(
        self,
        flow: Flow,
        references: Collection[tuple[str, ...]],
        at: SpecPath,
        image: str,
        variables: Mapping[str, str],
    ) -> None:
        self._flow, self._code, self._variables = flow, flow.code, variables
        self._images = {"record": image, "before": "before"}
        self._columns = {"record": flow.columns, "before": flow.image_columns}
        self.read: dict[tuple[str, str], Column] = {}
        """The columns that the template may read, by variable and name."""
        for row, *keys in sorted(reference for reference in references if reference[0] in ROWS):
            for name in keys[:1] or self._columns[row]:
                if (row, name) not in self.read:
                    self.read[row, name] = (
                        self._find(row, name, at) if keys else self._of(row, name)
                    )

    def _find(self, row: str, name: str, at: SpecPath) -> Column:
        if row == "before" and name in self._columns[row]:
            return self._of(row, name)
        return self._flow.find_to_read(name, *at, is_needed=True) or Column(ANY)

    def _of(self, row: str, name: str) -> Column:
        return self._columns[row].get(name, Column(ANY))

    @property
    def origins(self) -> frozenset[str]:
        return frozenset().union(*(column.origins for column in self.read.values()))

    def column_type(self, row: str, name: str) -> FieldType:
        if row == "source":
            return self._flow.table.value.fields.get(row, ANY).fields.get(name, ANY)
        return self._of(row, name).type

    def variable(self, name: str) -> str:
        code = self._code
        if name in SETTINGS:
            return code.bind(getattr(self._flow.context, name), name)
        if name in ROWS:
            image = self._flow.image(self._images[name], is_whole=True)
            cells = (
                f"{code.literal(key)}: {self._true_value(name, key)}" for key in self._columns[name]
            )
            known = self._flow.true_values()
            whole = f"{code.bind(_TrueRow)}({image}, {{{', '.join(cells)}}}, {known})"
            return f"(None if before is None else {whole})" if name == "before" else whole
        if name in self._variables:
            return f"{code.bind(_require_sent)}({self._variables[name]})"
        return "op" if name == "op" else f"({self._flow.metadata(name)} or {{}})"

    def column(self, row: str, name: str) -> str:
        code = self._code
        cell, field, image = code.variable("cell"), code.literal(name), self._images[row]
        unavailable = code.bind(UNAVAILABLE, "UNAVAILABLE")
        # A field that comes from no column may simply be absent, and is then not unavailable.
        is_withheld = f"op == {DELETE!r}" if self._of(row, name).origins else "False"
        otherwise = f"{code.bind(_absent)}({image}, {field}, {is_withheld})"
        is_there = f"({cell} := {self._true_value(row, name)}) is not {unavailable}"
        read = f"({cell} if {is_there} else {otherwise})"
        if row == "record":
            return read
        return f"({code.bind(_without_before)}(op) if before is None else {read})"

    def write_copy(self, row: str, name: str) -> tuple[str, FieldType]:
        """Copy a column without decoding it. Gives an expression for the copy, and its type."""
        code, column = self._code, self._of(row, name)
        cell, unavailable = code.variable("cell"), code.bind(UNAVAILABLE, "UNAVAILABLE")
        is_withheld = f"{self._true_value(row, name)} is {unavailable}"
        encoded = f"{self._images[row]}.get({code.literal(name)})"
        if column.type.wire in ("struct", "array", "map", "any"):
            encoded = f"{code.bind(deepcopy)}({encoded})"
        before = self._flow.image("before")
        with code.block(f"if op == {DELETE!r} and {before} is not None and {is_withheld}"):
            code.line(f"{cell} = None")
        if row == "before":
            with code.block(f"elif before is None or {is_withheld}"):
                unsent = code.bind(PLACEHOLDER, "PLACEHOLDER")
                code.line(f"{cell} = {unsent} if op == {UPDATE!r} else None")
        with code.block("else"):
            code.line(f"{cell} = {encoded}")
        return cell, replace(column.type, optional=True, default=None)

    def _true_value(self, row: str, name: str) -> str:
        flow, image = self._flow, self._images[row]
        if name in self._columns[row] or not flow.is_open:
            return flow.true_value(image, name, self._of(row, name))
        cell = flow.true_value(image, name, Column(ANY, frozenset({name})))
        if image != "row":
            return cell
        return self._code.call(recall, flow.true_values(), self._code.literal(name), cell)


class _TrueRow(Mapping[str, Any]):
    """A whole row, for a template that does not say which columns it reads."""

    def __init__(self, encoded: Row, columns: Row, known: TrueValues) -> None:
        self._encoded, self._columns, self._known = encoded, columns, known

    def __getitem__(self, name: str) -> Any:
        encoded = self._encoded[name]
        if name in self._columns:
            return _require_sent(self._columns[name])
        return _require_sent(recall(self._known, name, _decode_any(encoded)))

    def __contains__(self, name: object) -> bool:
        return name in self._encoded

    def __iter__(self) -> Iterator[str]:
        return iter(self._encoded)

    def __len__(self) -> int:
        return len(self._encoded)

    def __repr__(self) -> str:
        return repr(dict(self))


def _require_sent(value: Any) -> Any:
    if value is UNAVAILABLE:
        raise NotSent
    return value


def _absent(image: Row, name: str, is_withheld: bool) -> Undefined:
    if is_withheld or name in image:
        raise NotSent
    return Undefined(obj=image, name=name)


def _without_before(op: str) -> Undefined:
    """Stand in for a missing before image: null for an insert, and unavailable otherwise."""
    if op in (UPDATE, DELETE):
        raise NotSent
    return Undefined()
