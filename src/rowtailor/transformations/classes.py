"""Airbyte's classes. Each passes its options to the spec's step of the same name."""

from collections.abc import Mapping, Sequence
from dataclasses import InitVar, asdict, dataclass, field
from typing import Any

from rowtailor.compiler.custom import (
    CustomCode,
    Record,
    RecordTransformation,
    Values,
    import_custom,
)
from rowtailor.diagnostics import Code, Diagnostic, RowtailorError, SpecPath
from rowtailor.steps import (
    add_fields,
    dpath_flatten_fields,
    flatten_fields,
    keys_replace,
    keys_to_lower,
    keys_to_snake_case,
    remove_fields,
)
from rowtailor.transformations.compiled import CompiledTransformation, TransformationError
from rowtailor.transformations.interpolated import InterpolatedString

FieldPointer = Sequence[str | int]

_TYPE_NAMES: dict[object, str] = {str: "string", int: "integer", float: "number", bool: "boolean"}


@dataclass
class AddedFieldDefinition:
    """A field to add. `value_type` is `str`, `int`, `float` or `bool`, or a manifest's name."""

    path: FieldPointer
    value: InterpolatedString | str
    parameters: InitVar[Values] = None
    value_type: type | str | None = None

    def __post_init__(self, parameters: Values) -> None:
        self.own_parameters = parameters or {}


@dataclass
class ParsedAddFieldDefinition(AddedFieldDefinition):
    """A field to add, whose value is a parsed template."""

    value: InterpolatedString


@dataclass
class AddFields(CompiledTransformation):
    """Adds or overwrites fields, making their parents and padding lists with null."""

    fields: Sequence[AddedFieldDefinition]
    parameters: InitVar[Values] = None
    condition: str = ""

    def __post_init__(self, parameters: Values) -> None:
        fields: list[dict[str, Any]] = []
        by_place: dict[SpecPath, Mapping[str, Any]] = {}
        for index, added in enumerate(self.fields):
            value, own = added.value, added.own_parameters
            if isinstance(value, InterpolatedString):
                own = {**own, **value.own_parameters}
            by_place["fields", index, "value"] = {**(parameters or {}), **own}
            is_class = isinstance(added.value_type, type)
            value_type = _TYPE_NAMES.get(added.value_type, "") if is_class else added.value_type
            fields.append(
                {"path": added.path, "value": _to_source(value), "value_type": value_type}
            )
        options = {"fields": fields, "condition": _to_condition(self.condition)}
        self._compile(add_fields.AddFields, options, parameters, by_place)


@dataclass
class RemoveFields(CompiledTransformation):
    """Removes the fields that are there. A list's item becomes null."""

    field_pointers: Sequence[FieldPointer]
    parameters: InitVar[Values] = None
    condition: str = ""

    def __post_init__(self, parameters: Values) -> None:
        options = {
            "field_pointers": self.field_pointers,
            "condition": _to_condition(self.condition),
        }
        # In Airbyte, this condition's `parameters` are empty.
        self._compile(remove_fields.RemoveFields, options, None)


@dataclass
class FlattenFields(CompiledTransformation):
    """Lifts all nested values into the record."""

    flatten_lists: bool = True

    def __post_init__(self) -> None:
        self._compile(flatten_fields.FlattenFields, {"flatten_lists": self.flatten_lists}, None)


@dataclass
class KeyTransformation:
    """What `DpathFlattenFields` puts around each name that it lifts."""

    prefix: str | None = None
    suffix: str | None = None


@dataclass
class DpathFlattenFields(CompiledTransformation):
    """Lifts one object's fields into the record, unless the record has any of their names."""

    field_path: Sequence[InterpolatedString | str | int]
    parameters: InitVar[Values] = None
    delete_origin_value: bool = False
    replace_record: bool = False
    key_transformation: KeyTransformation | None = None

    def __post_init__(self, parameters: Values) -> None:
        path = self.field_path
        options = {
            "field_path": list(map(_to_source, path)) if isinstance(path, list | tuple) else path,
            "delete_origin_value": self.delete_origin_value,
            "replace_record": self.replace_record,
            "key_transformation": self.key_transformation and asdict(self.key_transformation),
        }
        self._compile(dpath_flatten_fields.DpathFlattenFields, options, parameters)


@dataclass
class KeysToLower(CompiledTransformation):
    """Puts the record's own keys in lower case."""

    def __post_init__(self) -> None:
        self._compile(keys_to_lower.KeysToLower, {}, None)


@dataclass
class KeysToSnakeCase(CompiledTransformation):
    """Spells keys in ASCII snake case, in nested objects too."""

    def __post_init__(self) -> None:
        self._compile(keys_to_snake_case.KeysToSnakeCase, {}, None)


@dataclass
class KeysReplace(CompiledTransformation):
    """Replaces a text in keys, in nested objects too."""

    old: InterpolatedString | str
    new: InterpolatedString | str
    parameters: InitVar[Values] = None

    def __post_init__(self, parameters: Values) -> None:
        options = {"old": _to_source(self.old), "new": _to_source(self.new)}
        self._compile(keys_replace.KeysReplace, options, parameters)


@dataclass
class CustomTransformation(RecordTransformation):
    """A class or function of the user's, by its dotted name.

    A class is set up at the first record, since it may ask for that call's `config`. As in
    Airbyte, it is given only the options that it has a parameter for.
    """

    class_name: str
    parameters: InitVar[Values] = None
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self, parameters: Values) -> None:
        self._offers = {**(parameters or {}), **self.options, "parameters": parameters or {}}
        self._code: CustomCode | None = None
        try:
            import_custom(self.class_name, None)
        except RowtailorError as error:
            problem = Diagnostic(Code.INVALID_VALUE, ("class_name",), error.message, error.fix)
            raise TransformationError([problem]) from error

    def transform(
        self,
        record: Record,
        config: Values = None,
        stream_state: Values = None,
        stream_slice: Values = None,
    ) -> Record:
        if self._code is None:
            offers = {**self._offers, "config": config or {}}
            target = import_custom(self.class_name, None)
            self._code = CustomCode(self.class_name, target, {}, offers)
        self._code.run(record, config=config, stream_state=stream_state, stream_slice=stream_slice)
        return record


def _to_source(template: Any) -> Any:
    return template.source if isinstance(template, InterpolatedString) else template


def _to_condition(condition: object) -> str | None:
    return None if condition in (None, "") else str(_to_source(condition))
