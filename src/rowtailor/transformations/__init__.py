"""The field steps on plain records, in Airbyte's vocabulary. See docs/airbyte.md."""

from rowtailor.compiler.custom import RecordTransformation
from rowtailor.transformations.classes import (
    AddedFieldDefinition,
    AddFields,
    CustomTransformation,
    DpathFlattenFields,
    FlattenFields,
    KeysReplace,
    KeysToLower,
    KeysToSnakeCase,
    KeyTransformation,
    ParsedAddFieldDefinition,
    RemoveFields,
)
from rowtailor.transformations.compiled import TransformationError, TransformationWarning
from rowtailor.transformations.interpolated import InterpolatedString
from rowtailor.transformations.manifest import from_manifest

__all__ = [
    "AddFields",
    "AddedFieldDefinition",
    "CustomTransformation",
    "DpathFlattenFields",
    "FlattenFields",
    "InterpolatedString",
    "KeyTransformation",
    "KeysReplace",
    "KeysToLower",
    "KeysToSnakeCase",
    "ParsedAddFieldDefinition",
    "RecordTransformation",
    "RemoveFields",
    "TransformationError",
    "TransformationWarning",
    "from_manifest",
]
