"""DpathFlattenFields: lift one object's fields into the row."""

from copy import deepcopy
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field

from rowtailor.compiler import paths
from rowtailor.compiler.flow import Flow
from rowtailor.compiler.step import Example, Stage, Transform
from rowtailor.compiler.templates.evaluation import compile_name
from rowtailor.compiler.templates.options import NameTemplate
from rowtailor.diagnostics import Code, EventError
from rowtailor.events.event import Json, Row
from rowtailor.events.types import ANY, FieldType
from rowtailor.events.unavailable import Placeholder
from rowtailor.options import OneOrMore, Options, picks
from rowtailor.steps.remove_fields import remove_from_schema, require_one_any_depth

_CLASH_FIX = "Give the lifted names a prefix, with `key_transformation`."


class KeyTransformation(Options):
    """What is put around each lifted name."""

    type: Literal["KeyTransformation"] = "KeyTransformation"
    prefix: NameTemplate | None = None
    """Text before the name."""
    suffix: NameTemplate | None = None
    """Text after the name."""


class DpathFlattenFields(Transform):
    """Lifts the fields of one nested object, or of a JSON column, into the row.

    Nothing happens where the path holds no object. A name that the row already has is an error.
    """

    stage: ClassVar[Stage] = Stage.FIELDS
    caption: ClassVar[str] = "Flatten one field"
    examples: ClassVar[tuple[Example, ...]] = (
        Example(
            {
                "field_path": ["boat"],
                "delete_origin_value": True,
                "key_transformation": {"prefix": "boat_"},
            },
            row={"id": 7, "boat": {"id": 2, "name": "Wren"}},
            result={"id": 7, "boat_id": 2, "boat_name": "Wren"},
        ),
    )

    type: Literal["DpathFlattenFields"]
    field_path: Annotated[
        OneOrMore[NameTemplate],
        Field(min_length=1),
        AfterValidator(require_one_any_depth),
        picks("field_path"),
    ]
    """Where the object is. A glob takes its first match."""
    delete_origin_value: bool = False
    """Whether to remove the object once its fields are lifted."""
    replace_record: bool = False
    """Whether the object, unless it is empty, takes the place of all the row's fields."""
    key_transformation: KeyTransformation | None = None
    """A prefix and a suffix for the lifted names."""

    def compile(self, flow: Flow) -> None:
        code, affixes = flow.code, self.key_transformation or KeyTransformation()
        path = [compile_name(flow, each, "field_path", n) for n, each in enumerate(self.field_path)]
        prefix = compile_name(flow, affixes.prefix or "", "key_transformation", "prefix")
        suffix = compile_name(flow, affixes.suffix or "", "key_transformation", "suffix")
        row_type, known = flow.row_type, {}
        if not flow.context.is_plain:
            pointer = tuple(text or "" for _, text in path)
            if not paths.is_glob(pointer[0]) and flow.find(pointer[0], "field_path", 0) is None:
                return
            known = self._update_schema(flow, pointer, prefix[1] or "", suffix[1] or "")
        lift = code.bind(_Lifter(self, row_type, known, flow.context.is_plain).lift)
        segments = "".join(f"{segment} or '', " for segment, _ in path)
        with flow.each_whole_row():
            code.line(f"{lift}(row, ({segments}), {prefix[0]} or '', {suffix[0]} or '')")

    def _update_schema(self, flow: Flow, pointer: paths.Path, prefix: str, suffix: str) -> Row:
        """Gives a null for each field that the schema says the object has."""
        origin, type_ = flow.columns.get(pointer[0]), _type_at(flow.row_type, pointer)
        if not paths.is_json(type_) and (not paths.can_nest(type_) or type_.wire == "array"):
            message = f'"{".".join(pointer)}" of {flow.subject} is no object, so nothing is lifted.'
            flow.report(Code.MISSING_COLUMN, message, "Correct the path.", "field_path")
            return {}
        is_known = bool(type_.fields) and not type_.is_open
        if self.replace_record:
            for name in [name for name in flow.columns if not paths.is_metadata(name)]:
                if is_known:
                    flow.remove(name, "replaced")
                else:
                    del flow.columns[name]
        elif self.delete_origin_value:
            remove_from_schema(flow, pointer, is_certain=is_known)
        if origin is None or not is_known:
            flow.is_open = True
            return {}
        for name, member in type_.fields.items():
            if (lifted := prefix + name + suffix) in flow.columns:
                flow.claim(lifted, _CLASH_FIX, "field_path")
            flow.columns[lifted] = replace(origin, type=member.to_optional())
        return dict.fromkeys(type_.fields)


def _type_at(type_: FieldType, pointer: paths.Path) -> FieldType:
    """The type at a path. It is known only for a path of plain names through structs."""
    for segment in pointer:
        if type_.wire != "struct" or paths.is_glob(segment):
            return ANY
        type_ = type_.fields.get(segment, ANY)
    return type_


class _Lifter:
    def __init__(
        self, step: DpathFlattenFields, row_type: FieldType, known: Row, is_plain: bool
    ) -> None:
        self._step, self._row_type, self._known, self._is_plain = step, row_type, known, is_plain

    def lift(self, row: Row, pointer: paths.Path, prefix: str, suffix: str) -> None:
        lifted = {f"{prefix}{name}{suffix}": None for name in self._known}
        for number, (holder, key, type_) in enumerate(paths.find(row, pointer, self._row_type)):
            if number > 0 or (fields := self._fields_of(holder[key], type_)) is None:
                continue
            lifted = {f"{prefix}{name}{suffix}": deepcopy(cell) for name, cell in fields.items()}
            if self._is_plain and not self._step.replace_record and lifted.keys() & row.keys():
                return
            if self._step.delete_origin_value:
                paths.remove(holder, key)

        if self._step.replace_record and lifted:
            spared = [] if self._is_plain else filter(paths.is_metadata, row)
            paths.replace_contents(row, {name: row[name] for name in spared})
        if clashes := lifted.keys() & row.keys():
            raise EventError(f'the row already has a field "{min(clashes)}".', _CLASH_FIX)
        row.update(lifted)

    def _fields_of(self, cell: Json, type_: FieldType) -> Row | None:
        if self._known and isinstance(cell, Placeholder | None):
            return dict.fromkeys(self._known, cell)
        if paths.is_json(type_):
            cell, type_ = paths.to_document(cell, type_), ANY
        return cell if isinstance(cell, dict) and paths.is_container(cell, type_) else None
